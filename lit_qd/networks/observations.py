"""The names under which users give observations and take actions."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from torch import Tensor

from lit_qd.errors import InputError
from lit_qd.types import Spaces


class Names(NamedTuple):
    """The readings and the actions in order, each with its length, which is None for a single number."""

    readings: dict[str, int | None]
    actions: dict[str, int | None]

    @classmethod
    def of(cls, spaces: Spaces, by_column: bool) -> Self:
        """With `by_column` each reading has a name. Otherwise each part has, or the whole is `obs`."""
        readings: dict[str, int | None] = dict(spaces.obs_parts or {"obs": spaces.obs_size})
        if by_column:
            readings = dict.fromkeys(spaces.obs_labels)
        if spaces.action_names or (by_column and not spaces.obs_names):
            return cls(readings, dict.fromkeys(spaces.action_labels))
        count = len(spaces.action_labels)
        return cls(readings, {"action": None if spaces.action_choices and count == 1 else count})


def part(obs: Any, name: str, spaces: Spaces) -> Any:
    """The named part of nested dictionaries and tuples, or with no name the whole. Integer codes become one-hot."""
    path = [name] if isinstance(obs, Mapping) and name in obs else name.split("/") if name else []
    for key in path:
        members = {str(index): each for index, each in enumerate(obs)} if isinstance(obs, tuple) else obs
        if not isinstance(members, Mapping) or key not in members:
            present = ", ".join(map(repr, members)) if isinstance(members, Mapping) else "no parts"
            raise InputError(f"The observation lacks its part {name!r}; it has {present}.")
        obs = members[key]
    if not (codes := spaces.obs_choices.get(name)):
        return obs
    values = np.asarray(obs.cpu() if isinstance(obs, Tensor) else obs)
    if values.dtype.kind not in "iu":  # It is one-hot already.
        return obs
    numbers = values[..., None] if len(codes) == 1 else values
    if numbers.shape[-1:] != (len(codes),):
        raise InputError(f"The observation's part {name!r} is shaped {list(values.shape)}; give {len(codes)} codes.")
    hot = np.concatenate([numbers[..., [index]] == each for index, each in enumerate(codes)], -1)
    return np.where(hot.sum(-1, keepdims=True) == len(codes), hot, np.nan)  # An unknown code is no reading.
