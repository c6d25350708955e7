"""Arrays in nested groups, as robots' recorders write them: a group for each episode, with cameras beside vectors."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from lit_qd.datasets.log import Log, require_memory
from lit_qd.datasets.readers.arrays import read_arrays
from lit_qd.datasets.readers.columns import Columns
from lit_qd.datasets.readers.lazy import WIDEST, Lazy, is_vector, nested
from lit_qd.datasets.readers.names import USUAL
from lit_qd.errors import InputError

Arrays = Mapping[str, Any]  # By their paths.
_ENDINGS = ("terminated", "truncated", "done")
ABOUT_ENDS = {*_ENDINGS, "time_limit"}  # With any of these keys, a mapping says for itself why episodes end.


def read_groups(name: str, parts: Sequence[Arrays], columns: Columns, part_names: Sequence[str]) -> Log:
    """Read several files or episodes as one log. Of the arrays in a group, only vectors are used unasked."""
    mapped = {path for paths in columns.named.values() for path in paths}
    unused: dict[str, None] = {}
    trees = []
    for arrays in parts:
        with_vectors = {path.partition("/")[0] for path, array in arrays.items() if is_vector(array)}
        kept = {}
        for path, array in arrays.items():
            if "/" not in path or is_vector(array):
                kept[path] = array
            elif path in mapped:
                kept[path] = _flat(name, path, array)
            elif path.partition("/")[0] in with_vectors:
                unused[path] = None
            else:
                kept[path] = array  # It may have an axis for environments.
        trees.append(nested(kept))
    log = read_arrays(name, trees, columns, part_names)
    add_unused(log, [path for path in unused if path.partition("/")[0] not in log.columns.get("unused", [])])
    return log


def add_unused(log: Log, names: list[str]) -> None:
    if names:
        log.columns["unused"] = log.columns.get("unused", []) + names


def _flat(name: str, path: str, array: Any) -> Lazy:
    if (width := math.prod(array.shape[1:])) > WIDEST:
        raise InputError(
            f"In {name}, {path!r} is shaped {array.shape}; each step needs a vector of numbers. "
            "Images are read from Minari datasets."
        )
    return Lazy((len(array), width), array.dtype, partial(np.reshape, array, (len(array), width)))


def is_episode(group: str) -> bool:
    """Whether a group's name says that it holds one episode, as `demo_3` and `traj_0` do."""
    return bool(re.search(r"(demo|traj|episode|rollout|\bep)\w*?[-_]?\d+$", group, re.IGNORECASE))


def flagged_at_ends(name: str, episodes: Sequence[Arrays], columns: Columns) -> tuple[list[Arrays], Columns]:
    """Recorders go on after a success or a time limit, and flag every step from there. Only the last flags count."""
    names = {path for role in _ENDINGS for path in columns.named.get(role, USUAL[role])} - {columns.reward}
    early, marked = set(), list[Arrays]()
    for arrays in episodes:
        ends = {}
        for path in names & arrays.keys():
            require_memory(name, math.prod(arrays[path].shape))
            if (flags := np.array(arrays[path])).ndim:
                early |= {path} if flags[:-1].any() else set()
                flags[:-1], ends[path] = 0, flags
        marked.append({**arrays, **ends})
    # A `done` that comes before the recording stops, as robomimic's does, tells of success and not of a time limit.
    succeeded = early & set(USUAL["done"])
    said = columns.setting.keys() & ABOUT_ENDS or episodes[0].keys() & set(USUAL["terminated"])
    defaults = {"episode": None} | ({"terminated": min(succeeded)} if succeeded and not said else {})
    return marked, Columns.parse(defaults | dict(columns.setting))
