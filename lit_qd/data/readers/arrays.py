"""Flat arrays under the names that D4RL, d3rlpy and most scripts use."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from lit_qd.data.log import Log, require_memory
from lit_qd.errors import InputError

NAMES = {
    "obs": ("observations", "observation", "obs"),
    "action": ("actions", "action"),
    "reward": ("rewards", "reward"),
    "next_obs": ("next_observations", "next_observation", "next_obs"),
    "terminated": ("terminals", "terminal", "terminations", "terminated"),
    "truncated": ("timeouts", "timeout", "truncations", "truncated"),
    "ended": ("episode_terminals",),
}


def read_arrays(name: str, arrays: Mapping[str, Any]) -> Log:
    """Read from anything that maps names to arrays. Those that are not needed are never loaded."""
    keys = {key.lower(): key for key in arrays}
    found = {field: arrays[keys[key]] for field, options in NAMES.items() for key in reversed(options) if key in keys}
    for group in (["obs"], ["action"], ["reward"], ["terminated", "truncated", "ended"]):
        if not found.keys() & group:
            wanted = " or ".join(repr(NAMES[field][0]) for field in group[:2])
            raise InputError(f"{name} has no {wanted}; it holds {', '.join(map(repr, arrays)) or 'nothing'}. Add it.")
    for field, array in found.items():
        if not getattr(array, "shape", None):
            raise InputError(f"In {name}, {NAMES[field][0]!r} is not an array; store it with one row for each step.")
    require_memory(name, sum(math.prod(array.shape) for array in found.values()))

    fields = {field: np.asarray(array) for field, array in found.items()}
    none = np.zeros(len(fields["reward"]), bool)
    fields = {"terminated": none, "truncated": none} | fields
    if (ended := fields.pop("ended", None)) is not None:
        if ended.shape != fields["terminated"].shape:
            raise InputError(f"{name} has 'episode_terminals' shaped {ended.shape}; each step needs one flag.")
        # d3rlpy's files may flag a terminal on the row before the end as well.
        ended, terminated = ended != 0, fields["terminated"] != 0
        fields |= {"terminated": ended & terminated, "truncated": ended & ~terminated}
    return Log(name, **fields)  # type: ignore[arg-type]
