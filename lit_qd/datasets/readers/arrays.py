"""Flat arrays under the names that D4RL, d3rlpy and most scripts use."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from lit_qd.datasets.log import Log, require_memory
from lit_qd.datasets.readers.columns import ENDS, VECTORS, Columns
from lit_qd.datasets.readers.rows import log_of_rows
from lit_qd.envs.spaces import named_parts
from lit_qd.errors import InputError


def read_arrays(name: str, arrays: Mapping[str, Any], columns: Columns) -> Log:
    """Read from anything that maps names to arrays, or to dictionaries of them. Others are never loaded."""
    found = columns.find(name, arrays.keys())
    for key in {"episode", "step"} & found.keys() - columns.named.keys():
        # Archives also use these names for counts, which say nothing about a row.
        if (
            found.keys() & ENDS - {key}
            and np.shape(arrays[found[key][0]])[:1] != np.shape(arrays[found["reward"][0]])[:1]
        ):
            del found[key]
    parts = {
        field: [
            (label or str(key), part if hasattr(part, "shape") else _listed(name, key, part))
            for key in keys
            for label, part in named_parts(arrays[key])
        ]
        for field, keys in found.items()
    }
    for field, members in parts.items():
        if not (members and all(part.shape for _, part in members)):
            raise InputError(f"In {name}, {found[field][0]!r} is not an array; store it with one row for each step.")
        if (
            len(found[field]) > 1
            and field.removeprefix("next_") not in columns.named
            and any(len(x.shape) > 1 for _, x in members)
        ):
            raise InputError(f"{name} has the arrays {', '.join(found[field])}; say which are {field} in columns.")
        if len({part.shape[0] for _, part in members}) > 1:
            raise InputError(f"In {name}, the parts of {field} differ in length; each step needs one row of each.")
    require_memory(name, sum(math.prod(part.shape) for members in parts.values() for _, part in members))
    if len(parts["obs"][0][1].shape) > 2:
        raise InputError(
            f"{name} has observations shaped {parts['obs'][0][1].shape}; each step needs a vector of numbers. "
            "Images are read from Minari datasets."
        )

    fields = {field: _joined(field, [part for _, part in members]) for field, members in parts.items()}
    nested = isinstance(arrays[found["obs"][0]], Mapping)
    if nested and "next_obs" in parts and dict(parts["obs"]).keys() != dict(parts["next_obs"]).keys():
        missing = min(dict(parts["obs"]).keys() ^ dict(parts["next_obs"]).keys())
        raise InputError(f"In {name}, the part {missing!r} is not in both the observations and the next ones; add it.")
    sizes = {label: math.prod(part.shape[1:]) for label, part in parts["obs"]} if nested else {}
    by_column = not nested and all(len(part.shape) == 1 for _, part in parts["obs"] + parts["action"])
    log = log_of_rows(name, fields, found, columns, sizes, by_column)
    if columns.discrete is None and not by_column:  # Unlike a table's column, an array says what it holds.
        log.discrete = log.action.ndim == 1 and log.action.dtype.kind in "iu" and log.action.min() >= 0
    return log


def _listed(name: str, key: str, values: Any) -> np.ndarray:
    try:
        return np.asarray(values)
    except ValueError:
        raise InputError(f"In {name}, the rows of {key!r} differ in size; give each step the same.") from None


def _joined(field: str, parts: list[Any]) -> np.ndarray:
    """Each part is narrowed as soon as it is read, so that float64 files do not double the memory needed."""
    loaded = []
    for part in parts:
        array = np.asarray(part)
        if field in VECTORS and array.dtype.kind == "f":
            with np.errstate(over="ignore"):
                array = array.astype(np.float32, copy=False)
        loaded.append(array)
    return loaded[0] if len(loaded) == 1 else np.column_stack([part.reshape(len(part), -1) for part in loaded])
