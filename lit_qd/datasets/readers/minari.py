"""Minari datasets. Their metadata can name code to run, so it is read here and never handed to Gymnasium."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from minari.dataset.minari_storage import MinariStorage
from PIL import EpsImagePlugin

from lit_qd.datasets.log import Log, log_of_episodes, require_memory
from lit_qd.datasets.writing import FORMAT_VERSION
from lit_qd.envs.references import References
from lit_qd.envs.spaces import FRAME_SPACE, describe, flatten, to_frame
from lit_qd.envs.task import Task
from lit_qd.errors import InputError
from lit_qd.types import Episode

_HARMLESS_WRAPPERS = ("RecordEpisodeStatistics", "RecordVideo")


def read_minari(folder: Path, name: str) -> Log:
    """Read the `data` folder of a Minari dataset, of any version."""
    metadata = MinariStorage.read_raw_metadata(folder)
    own = metadata.get("lit_qd", {})
    if own.get("format_version", 0) > FORMAT_VERSION:
        raise InputError(f"{name} was recorded by a later release. Upgrade lit_qd.")
    if not {"observation_space", "action_space"} <= metadata.keys():
        # Minari would find the spaces by running the environment that the file names.
        raise InputError(f"{folder / 'metadata.json'} does not state the spaces. Download or record the dataset again.")
    storage = MinariStorage.read(folder)
    spaces = describe(storage.observation_space, storage.action_space, name)
    steps, count = metadata["total_steps"], metadata["total_episodes"]
    # A frame is stored once, in bytes.
    require_memory(name, steps * (spaces.obs_size // 6 if spaces.pixels else 2 * spaces.obs_size + spaces.action_size))
    frames = np.empty((steps + count, *FRAME_SPACE.shape), np.uint8) if spaces.pixels else None
    flags: list[np.ndarray] = []  # [2, T] for each episode.

    def episodes() -> Iterator[Episode]:
        filled = 0
        for episode in storage.get_episodes(range(count)):
            length, stored = len(episode["rewards"]), episode["observations"]
            obs = np.zeros((len(stored), 1), np.float32) if spaces.pixels else flatten(stored, keep_first_axis=True)
            if {len(obs) - 1, *(len(episode[key]) for key in ("actions", "terminations", "truncations"))} != {length}:
                raise InputError(
                    f"Episode {episode['id']} of {name} has {len(obs)} observations, {len(episode['actions'])} actions "
                    f"and {length} rewards. Record it again with one of each per step, end flags too, and a final "
                    "observation."
                )
            for image in stored if frames is not None and length else ():
                frames[filled], filled = to_frame(image), filled + 1  # type: ignore[index]
            physics = (episode["infos"] or {}).get("physics")
            flags.append(np.array([episode["terminations"], episode["truncations"]], bool).reshape(2, length))
            physics = physics if isinstance(physics, np.ndarray) and physics.shape[:-1] == (len(obs),) else None
            yield Episode(obs.astype(np.float32, copy=False), episode["actions"], episode["rewards"], False, physics)

    with _without_postscript():
        log = log_of_episodes(name, episodes())
    log.terminated, log.truncated = np.concatenate(flags, 1)
    log.spaces = replace(spaces, **{key: own["names"][key] for key in ("obs_names", "action_names") if "names" in own})
    if frames is not None and log.ended is not None:
        log.frames = frames[: len(log.ended) + log.ended.sum()]
    log.task = Task(**own["task"]) if own.get("task") else _task(metadata, log.notes)
    low, high = metadata.get("ref_min_score"), metadata.get("ref_max_score")
    if low is not None and high is not None and high > low:
        origin = own.get("reference_origin", "the Minari dataset's metadata")
        log.references = References(float(low), float(high), origin)
    return log


@contextmanager
def _without_postscript() -> Iterator[None]:
    """Minari lets Pillow guess a stored image's format. PostScript is a program, which Ghostscript would run."""
    before, EpsImagePlugin.gs_binary = getattr(EpsImagePlugin, "gs_binary", None), False
    try:
        yield
    finally:
        EpsImagePlugin.gs_binary = before


def _task(metadata: dict[str, Any], notes: list[str]) -> Task | None:
    """The environment by its id. The entry point in the stored specification is never called."""
    if not (stored := metadata.get("eval_env_spec") or metadata.get("env_spec")):
        return None
    spec = json.loads(stored)
    if wrappers := [
        each["name"] for each in spec.get("additional_wrappers", []) if each["name"] not in _HARMLESS_WRAPPERS
    ]:
        notes.append(
            f"No episodes can be played, since {spec['id']} was wrapped in {', '.join(wrappers)}. "
            "Register the wrapped environment and name it with --data.env."
        )
        return None
    robotics = str(spec.get("entry_point")).startswith("gymnasium_robotics.")
    registered = gym.registry.get(spec["id"])
    defaults = registered.kwargs if registered else {}
    kwargs = {
        key: value
        for key, value in (spec.get("kwargs") or {}).items()
        if key != "render_mode" and (key, value) not in defaults.items()
    }
    limit = spec.get("max_episode_steps")
    return Task(
        f"gymnasium_robotics:{spec['id']}" if robotics else spec["id"],
        kwargs,
        None if registered and limit == registered.max_episode_steps else limit,
    )
