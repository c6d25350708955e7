"""NumPy archives of flat arrays."""

import zipfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
from numpy.lib import format as npy

from lit_qd.datasets.log import Log, require_memory
from lit_qd.datasets.readers.arrays import read_arrays
from lit_qd.datasets.readers.columns import Columns
from lit_qd.datasets.readers.damage import reading
from lit_qd.datasets.readers.groups import ABOUT_ENDS
from lit_qd.datasets.readers.imitation import is_imitation, with_done
from lit_qd.datasets.readers.lazy import Lazy
from lit_qd.envs.task import Task

_OGBENCH, _OGBENCH_EXTRAS = {"observations", "actions", "terminals"}, {"qpos", "qvel", "button_states"}


def members(path: Path) -> dict[str, Lazy]:
    """The arrays in an archive. Pickled objects are never read."""
    found = {}
    with reading(path), zipfile.ZipFile(path) as archive:
        for member in [member for member in archive.namelist() if member.endswith(".npy")]:
            with archive.open(member) as file:
                read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
                shape, _, dtype = read_header(file)
            found[member.removesuffix(".npy")] = Lazy(shape, dtype, partial(_load, path, member))
    return found


def _load(path: Path, member: str) -> np.ndarray:
    with reading(path), zipfile.ZipFile(path) as archive, archive.open(member) as file:
        return npy.read_array(file, allow_pickle=False)


def read_npz(paths: Sequence[Path], name: str, columns: Columns) -> Log:
    archives = [members(path) for path in paths]
    notes = []
    if all(map(is_imitation, archives)):
        archives = list(map(with_done, archives))
    elif not columns.setting.keys() & ABOUT_ENDS and all(_is_ogbench(each, name) for each in archives):
        columns = Columns.parse({"terminated": None, "truncated": "terminals", **columns.setting})
        notes.append("As in OGBench, terminals are read as time limits; if not, set terminated: terminals in columns.")
    log = read_arrays(name, archives, columns, list(map(str, paths)))
    log.notes += notes
    if len(paths) == 1 and paths[0].stem in gym.registry:
        log.task = Task(paths[0].stem)
    return log


def _is_ogbench(arrays: Mapping[str, Lazy], name: str) -> bool:
    """It has these arrays and no others, and its trajectories are all of one length."""
    if arrays.keys() - _OGBENCH_EXTRAS != _OGBENCH or len(arrays["terminals"].shape) != 1:
        return False
    require_memory(name, len(arrays["terminals"]))
    lengths = np.diff(np.flatnonzero(arrays["terminals"]), prepend=-1)
    return len(lengths) > 1 and bool(lengths.min() == lengths.max() > 1)
