"""HDF5 files of flat arrays: D4RL's layout, and d3rlpy's first one."""

import re
from pathlib import Path

import h5py

from lit_qd.data.log import Log
from lit_qd.data.readers.arrays import read_arrays
from lit_qd.envs.task import Task

_D4RL_NAME = re.compile(
    r"(hopper|halfcheetah|walker2d)[-_](random|medium|expert|mixed|medium[-_](expert|replay)|full[-_]replay)(-v\d)?"
)
_D4RL_ENVS = {"hopper": "Hopper-v5", "halfcheetah": "HalfCheetah-v5", "walker2d": "Walker2d-v5"}


def read_hdf5(path: Path, name: str) -> Log:
    with h5py.File(path, "r") as file:
        log = read_arrays(name, file)
        # D4RL's files name no environment. They are known by their names, or by the policy they describe.
        log.from_d4rl = "metadata/algorithm" in file and "infos/qpos" in file
    if match := _D4RL_NAME.fullmatch(path.stem.lower()):
        log.from_d4rl, log.task = True, Task(_D4RL_ENVS[match[1]])
    return log
