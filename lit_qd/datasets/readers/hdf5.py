"""HDF5 files: flat arrays, a group for each episode, d3rlpy's arrays for each episode, or Tianshou's buffers."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from lit_qd.datasets.listing import listed, natural
from lit_qd.datasets.log import Log, require_memory
from lit_qd.datasets.readers.columns import Columns, plain
from lit_qd.datasets.readers.damage import reading
from lit_qd.datasets.readers.groups import Arrays, flagged_at_ends, is_episode, read_groups
from lit_qd.datasets.readers.lazy import Lazy
from lit_qd.datasets.readers.names import USUAL
from lit_qd.datasets.readers.selection import Selection
from lit_qd.datasets.readers.tianshou import buffer_steps, is_tianshou
from lit_qd.envs.capped import ANT_MOTION
from lit_qd.envs.references import DIVEOFF_REFERENCES
from lit_qd.envs.task import Task
from lit_qd.errors import InputError

_D4RL_NAME = re.compile(
    r"(hopper|halfcheetah|walker2d)[-_](random|medium|expert|mixed|medium[-_](expert|replay)|full[-_]replay)(-v\d)?"
)
_DIVEOFF_NAME = re.compile(r"(ant|hopper|halfcheetah|walker2d)vel-diverse-[-a-z]+-v\d")
_BODIES = {body.lower(): body for body in DIVEOFF_REFERENCES}


class _Files:
    """Keeps only the latest file open, since a folder may hold more than a process can."""

    def __init__(self) -> None:
        self._open: dict[Path, h5py.File] = {}

    def __getitem__(self, path: Path) -> h5py.File:
        if path not in self._open:
            self.close()
            with reading(path):
                self._open[path] = h5py.File(path, "r")
        return self._open[path]

    def arrays(self, path: Path, group: str) -> dict[str, Lazy]:
        """The datasets under a group, by their paths within it."""
        with reading(path):
            return {
                key: Lazy(dataset.shape, dataset.dtype, partial(self._load, path, f"{group}/{key}"))
                for key, dataset in _datasets(self[path][group], "")
            }

    def _load(self, path: Path, key: str) -> np.ndarray:
        with reading(path):
            return np.asarray(self[path][key][()])

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()


def _datasets(group: h5py.Group, prefix: str) -> Iterator[tuple[str, h5py.Dataset]]:
    for key, member in group.items():
        if isinstance(member, h5py.Group):
            yield from _datasets(member, f"{prefix}{key}/")
        elif isinstance(member, h5py.Dataset) and member.shape is not None:
            yield prefix + key, member


def read_hdf5(paths: Sequence[Path], name: str, columns: Columns, selection: Selection) -> Log:
    notes: list[str] = []
    with closing(_Files()) as files:
        if _episode_groups(files[paths[0]], columns, []):
            log = _read_episodes(files, paths, name, columns, selection, notes)
        else:
            taken = selection.of_files(paths, name, notes)
            log = read_groups(name, [_flat_arrays(files, path) for path in taken], columns, list(map(str, taken)))
            if len(paths) == 1:
                # These files name no environment. They are known by their names, or by the policy they describe.
                log.from_d4rl = all(key in files[paths[0]] for key in ("metadata/algorithm", "infos/qpos"))
                _recognise(paths[0], log)
    log.notes += notes
    return log


def _flat_arrays(files: _Files, path: Path) -> Arrays:
    if is_tianshou(file := files[path]):
        return buffer_steps(file, files.arrays(path, "_meta"), str(path))
    return _joined_episodes(file, str(path)) if _is_d3rlpy(file) else files.arrays(path, "/")


def _episode_groups(file: h5py.File, columns: Columns, others: list[str]) -> list[str]:
    """The groups that hold actions, at the top or one level down. What lies beside them is added to `others`."""
    wanted = {plain(path.partition("/")[0]) for path in columns.named.get("action", USUAL["action"])}

    def holds_actions(member: object) -> bool:
        return isinstance(member, h5py.Group) and not wanted.isdisjoint(map(plain, member))

    if holds_actions(file) or _is_d3rlpy(file):
        return []
    for prefix, parent in [("", file), *((f"{key}/", x) for key, x in file.items() if isinstance(x, h5py.Group))]:
        found = [key for key, member in parent.items() if holds_actions(member)]
        # If none has actions by these names, the refusal should list what one episode holds.
        found = found or [key for key, member in parent.items() if isinstance(member, h5py.Group) and is_episode(key)]
        if len(found) > 1 or any(map(is_episode, found)):
            others += [prefix + key for key in sorted(parent.keys() - found, key=natural)]
            others += [key for key in file if prefix not in ("", f"{key}/")]
            return [prefix + key for key in sorted(found, key=natural)]
    return []


def _read_episodes(
    files: _Files, paths: Sequence[Path], name: str, columns: Columns, selection: Selection, notes: list[str]
) -> Log:
    groups, others = [], list[str]()
    for path in paths:
        if not (found := _episode_groups(files[path], columns, others)):
            raise InputError(f"{paths[0]} has a group for each episode, but {path} has none; read them apart.")
        groups += [(path, group) for group in found]
    groups = list(selection.of(groups, notes))
    parts: Sequence[Arrays] = [files.arrays(*group) for group in groups]
    if all(is_episode(group) for _, group in groups):
        parts, columns = flagged_at_ends(name, parts, columns)
    if others:
        notes.append(f"Not read: {listed(list(dict.fromkeys(others)))}.")
    return read_groups(name, parts, columns, [f"{group} of {path}" for path, group in groups])


def _recognise(path: Path, log: Log) -> None:
    if match := _D4RL_NAME.fullmatch(path.stem.lower()):
        log.from_d4rl, log.task = True, Task(f"{_BODIES[match[1]]}-v5")
    elif match := _DIVEOFF_NAME.fullmatch(path.stem.lower()):
        body = _BODIES[match[1]]
        without_contacts = body == "Ant" and not log.obs[..., ANT_MOTION:].any()
        log.task = Task(f"litqd/{body}Vel-v0", {"contacts": False} if without_contacts else {})
        log.references = DIVEOFF_REFERENCES[body]


def _is_d3rlpy(file: h5py.File) -> bool:
    return "num_episodes" in file and ("observations_0" in file or "observations_0_0" in file)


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
