"""HDF5 files: flat arrays as D4RL, DiveOff and early d3rlpy write them, and d3rlpy's arrays for each episode."""

import math
import re
from pathlib import Path

import h5py
import numpy as np

from lit_qd.datasets.log import Log, require_memory
from lit_qd.datasets.readers.arrays import read_arrays
from lit_qd.datasets.readers.columns import Columns
from lit_qd.envs.capped import ANT_MOTION
from lit_qd.envs.references import DIVEOFF_REFERENCES
from lit_qd.envs.task import Task
from lit_qd.errors import InputError

_D4RL_NAME = re.compile(
    r"(hopper|halfcheetah|walker2d)[-_](random|medium|expert|mixed|medium[-_](expert|replay)|full[-_]replay)(-v\d)?"
)
_DIVEOFF_NAME = re.compile(r"(ant|hopper|halfcheetah|walker2d)vel-diverse-[-a-z]+-v\d")
_BODIES = {body.lower(): body for body in DIVEOFF_REFERENCES}


def read_hdf5(path: Path, name: str, columns: Columns) -> Log:
    with h5py.File(path, "r") as file:
        log = read_arrays(name, _joined_episodes(file, name) if "num_episodes" in file else file, columns)
        # These files name no environment. They are known by their names, or by the policy they describe.
        log.from_d4rl = "metadata/algorithm" in file and "infos/qpos" in file
    if match := _D4RL_NAME.fullmatch(path.stem.lower()):
        log.from_d4rl, log.task = True, Task(f"{_BODIES[match[1]]}-v5")
    elif match := _DIVEOFF_NAME.fullmatch(path.stem.lower()):
        body = _BODIES[match[1]]
        without_contacts = body == "Ant" and not log.obs[..., ANT_MOTION:].any()
        log.task = Task(f"litqd/{body}Vel-v0", {"contacts": False} if without_contacts else {})
        log.references = DIVEOFF_REFERENCES[body]
    return log


def _joined_episodes(file: h5py.File, name: str) -> dict[str, np.ndarray]:
    """d3rlpy 2 stores `observations_0`, `actions_0` and so on, and tuples of observations as `observations_0_0`."""
    count = int(file["num_episodes"][()])
    if not 0 < count <= len(file):
        raise InputError(f"{name} declares {count:,} episodes and does not hold them; record it again.")
    suffixes = (
        [""] if "observations_0" in file else [f"_{i}" for i in range(len(file)) if f"observations_0_{i}" in file]
    )

    def joined(key: str, suffix: str = "") -> np.ndarray:
        parts = [file[f"{key}_{episode}{suffix}"] for episode in range(count)]
        require_memory(name, 2 * sum(math.prod(part.shape) for part in parts))
        return np.concatenate([part[()] for part in parts])

    obs = [joined("observations", suffix) for suffix in suffixes]
    action, reward = joined("actions"), joined("rewards")
    ended, terminated = np.zeros((2, len(reward)), bool)
    last = np.cumsum([len(file[f"rewards_{episode}"]) for episode in range(count)]) - 1
    ended[last], terminated[last] = True, [file[f"terminated_{episode}"][()] for episode in range(count)]
    return {
        "observations": obs[0] if len(obs) == 1 else np.column_stack(obs),
        "actions": action.ravel() if action.dtype.kind in "iu" and action.size == len(action) else action,
        "rewards": reward,
        "terminals": terminated,
        "episode_terminals": ended,
    }
