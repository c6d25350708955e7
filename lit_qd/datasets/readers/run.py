"""The steps in an online run's checkpoint."""

from pathlib import Path

from lit_qd.checkpoint import Checkpoint
from lit_qd.datasets.log import Log, log_of_episodes
from lit_qd.datasets.profile import Profile
from lit_qd.datasets.replay import Replay
from lit_qd.errors import InputError


def read_run(path: Path, name: str) -> Log:
    checkpoint = Checkpoint.read(path)
    if not (state := checkpoint.replay):
        raise InputError(
            f"{name} collected no steps; only an Explorer's or SAC's run is a dataset. "
            "Make one from its agents with lit-qd dataset record."
        )
    with checkpoint.decoding():
        profile = Profile.from_dict(checkpoint.profile)
        replay = Replay.from_state(profile.spaces, len(state["seeds"]), state)
    del checkpoint, state
    log = log_of_episodes(name, replay.episodes(replay.size))
    log.spaces, log.task = profile.spaces, profile.task
    return log
