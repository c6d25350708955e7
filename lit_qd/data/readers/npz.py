"""NumPy archives of flat arrays."""

from pathlib import Path

import gymnasium as gym
import numpy as np

from lit_qd.data.log import Log
from lit_qd.data.readers.arrays import read_arrays
from lit_qd.envs.task import Task


def read_npz(path: Path, name: str) -> Log:
    with np.load(path, allow_pickle=False) as archive:
        log = read_arrays(name, archive)
    if path.stem in gym.registry:
        log.task = Task(path.stem)
    return log
