"""The values of nested and discrete Gymnasium spaces as flat arrays, and back."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from lit_qd.errors import InputError

Keys = tuple[str | int, ...]


class Parts:
    """The innermost spaces of a space. Those of a Dict are sorted by name, so that the order of keys never matters.

    In an observation, each number of a Discrete or MultiDiscrete part is one-hot. An action whose parts are all
    discrete is one joint choice, which counts through their combinations, the last fastest.

    Attributes:
        codes: For each part, the values that each of its numbers can take. It is empty for a part that is not discrete.
    """

    def __init__(self, space: Space, owner: str) -> None:
        self.space, self.owner = space, owner
        self.leaves = dict(_leaves(space, ()))
        self.codes = {keys: _codes(leaf) for keys, leaf in self.leaves.items()}
        self._one_hot = {
            keys: [] if isinstance(leaf, spaces.MultiBinary) else self.codes[keys] for keys, leaf in self.leaves.items()
        }

    @property
    def choices(self) -> list[range]:
        """The codes of every number of a joint choice, or none if any part is not discrete."""
        return [each for codes in self.codes.values() for each in codes] if all(self.codes.values()) else []

    @property
    def sizes(self) -> dict[str, int]:
        """The length of each part in a flat observation."""
        return {_name(keys): sum(map(len, self._one_hot[keys])) or _size(leaf) for keys, leaf in self.leaves.items()}

    @property
    def one_hot(self) -> dict[str, list[list[int]]]:
        """The codes of the parts that are one-hot in a flat observation."""
        return {_name(keys): list(map(list, codes)) for keys, codes in self._one_hot.items() if codes}

    def vectors(self, values: Any, count: int) -> np.ndarray:
        """[count, O] from so many observations, which are stacked within each part."""
        columns = []
        for keys, part in self._split(values, count):
            if codes := self._one_hot[keys]:
                places = self._places(part, codes)
                columns += [place[:, None] == np.arange(len(each)) for place, each in zip(places, codes)]
            else:
                columns.append(part)
        return np.concatenate(columns, 1, dtype=np.float32)

    def from_vectors(self, vectors: np.ndarray) -> Any:
        """The inverse of `vectors`."""
        parts = {}
        for (keys, leaf), part in zip(self.leaves.items(), _cut(vectors, list(self.sizes.values()))):
            if codes := self._one_hot[keys]:
                hot = _cut(part, list(map(len, codes)))
                part = np.stack([each.start + columns.argmax(1) for each, columns in zip(codes, hot)], 1)
            part = part.astype(leaf.dtype) if self.codes[keys] else part
            parts[keys] = part.reshape(len(part), *leaf.shape)
        return _nested(self.space, parts, ())

    def actions(self, values: Any, count: int) -> np.ndarray:
        """[count, A], or [count] joint choices, from so many actions."""
        joined = np.concatenate([part for _, part in self._split(values, count)], 1)
        if choices := self.choices:
            return np.ravel_multi_index(tuple(self._places(joined, choices)), list(map(len, choices)))
        return joined

    def from_actions(self, actions: np.ndarray) -> Any:
        """The inverse of `actions`. It also takes one action, without the first axis."""
        if choices := self.choices:
            places = np.unravel_index(actions, list(map(len, choices)))
            actions = np.stack([each.start + place for each, place in zip(choices, places)], -1)
        parts = {}
        for (keys, leaf), part in zip(self.leaves.items(), _cut(actions, list(map(_size, self.leaves.values())))):
            part = part.astype(leaf.dtype).reshape((*actions.shape[:-1], *leaf.shape))
            if isinstance(leaf, spaces.Box):  # A bound rounded to float32 can lie outside the space.
                part = part.clip(leaf.low, leaf.high)
            parts[keys] = part[()] if isinstance(leaf, spaces.Discrete) else part  # A number can be a key or an index.
        return _nested(self.space, parts, ())

    def length(self, values: Any) -> int:
        """How many values are stacked in `values`."""
        return len(reduce(operator.getitem, next(iter(self.leaves)), values))

    def _split(self, values: Any, count: int) -> Iterator[tuple[Keys, np.ndarray]]:
        for keys in self.leaves:
            yield keys, np.reshape(reduce(operator.getitem, keys, values), (count, -1))

    def _places(self, values: np.ndarray, codes: Sequence[range]) -> np.ndarray:
        """[K, count]: where each of `values` [count, K] stands among its codes."""
        places = values - np.array([each.start for each in codes])
        wrong = (places < 0) | (places >= [len(each) for each in codes]) | (places % 1 != 0)
        if wrong.any():
            raise InputError(
                f"{self.owner} has the value {values[wrong][0]}, which {self.space} does not allow. "
                "Correct the value or the space."
            )
        return places.astype(np.int64).T


def action_converter(space: Space, owner: str) -> Callable[[np.ndarray], Any]:
    """From one flat action or joint choice to what an environment's `step` takes."""
    if isinstance(space, spaces.Box) and len(space.shape) == 1:
        return lambda action: action
    if isinstance(space, spaces.Discrete):
        return lambda choice: choice + space.start
    return Parts(space, owner).from_actions


def _leaves(space: Any, keys: Keys) -> Iterator[tuple[Keys, Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, inner in sorted(space.items()) if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(inner, (*keys, key))
    else:
        yield keys, space


def _nested(space: Space, parts: dict[Keys, Any], keys: Keys) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _nested(inner, parts, (*keys, key)) for key, inner in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_nested(inner, parts, (*keys, key)) for key, inner in enumerate(space))
    return parts[keys]


def _codes(space: Space) -> list[range]:
    if isinstance(space, spaces.Discrete):
        return [range(int(space.start), int(space.start) + int(space.n))]
    if isinstance(space, spaces.MultiDiscrete):
        return [range(start, start + n) for start, n in zip(space.start.ravel().tolist(), space.nvec.ravel().tolist())]
    return [range(2)] * _size(space) if isinstance(space, spaces.MultiBinary) else []


def _name(keys: Keys) -> str:
    return "/".join(map(str, keys))


def _size(space: Any) -> int:
    return math.prod(space.shape)


def _cut(array: np.ndarray, sizes: list[int]) -> list[np.ndarray]:
    return np.split(array, np.cumsum(sizes)[:-1], -1)
