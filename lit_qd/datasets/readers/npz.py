"""NumPy archives of flat arrays."""

import zipfile
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.lib import format as npy

from lit_qd.datasets.log import Log
from lit_qd.datasets.readers.arrays import read_arrays
from lit_qd.datasets.readers.columns import Columns
from lit_qd.envs.task import Task


class Member:
    """An array in an archive, whose shape is known before it is read. Pickled objects are never read."""

    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self.archive, self.name = archive, name
        with archive.open(name) as file:
            read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
            self.shape = read_header(file)[0]

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        with self.archive.open(self.name) as file:
            return npy.read_array(file, allow_pickle=False)


def members(archive: zipfile.ZipFile) -> dict[str, Member]:
    return {name.removesuffix(".npy"): Member(archive, name) for name in archive.namelist() if name.endswith(".npy")}


def read_npz(path: Path, name: str, columns: Columns) -> Log:
    with zipfile.ZipFile(path) as archive:
        log = read_arrays(name, members(archive), columns)
    if path.stem in gym.registry:
        log.task = Task(path.stem)
    return log
