"""Arrays whose shape is known before they are read, so that those which are not used are never loaded."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from lit_qd.errors import InputError

WIDEST = 1024  # More bytes than this in a row, or a matrix of more numbers, are taken for an image.


@dataclass(frozen=True)
class Lazy:
    shape: tuple[int, ...]
    dtype: np.dtype
    load: Callable[[], np.ndarray]

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        return self.load()

    def __len__(self) -> int:
        return self.shape[0]


def is_vector(array: Any) -> bool:
    """Whether each row is a number or a list of numbers, rather than text, a matrix, or a picture's bytes."""
    encoded = array.dtype == np.uint8 and math.prod(array.shape[1:]) > WIDEST
    return array.dtype.kind in "fiub" and sum(side > 1 for side in array.shape[1:]) <= 1 and not encoded


def taken(array: Any, rows: np.ndarray) -> Lazy:
    return Lazy((len(rows), *array.shape[1:]), array.dtype, lambda: np.asarray(array)[rows])


def joined(name: str, pieces: Sequence[Mapping[str, Any]]) -> dict[str, Lazy]:
    """The arrays of each name, one piece after another. That they do not fit is said only of those that are read."""
    if not (pieces := [piece for piece in pieces if piece]):
        raise InputError(f"{name} has no steps; record some first.")
    rows = sum(len(next(iter(piece.values()))) for piece in pieces)

    def load(key: str, example: Any) -> np.ndarray:
        if any(key not in piece or piece[key].shape[1:] != example.shape[1:] for piece in pieces):
            raise InputError(f"In {name}, {key!r} is missing in places or changes its size; read those parts apart.")
        return np.concatenate([np.asarray(piece[key]) for piece in pieces])

    examples = {key: array for piece in pieces for key, array in piece.items()}
    return {key: Lazy((rows, *x.shape[1:]), x.dtype, partial(load, key, x)) for key, x in examples.items()}


def nested(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """From paths such as `obs/hand` to dictionaries within dictionaries."""
    tree: dict[str, Any] = {}
    for path, array in arrays.items():
        *outer, last = path.split("/")
        parent = tree
        for key in outer:
            parent = parent.setdefault(key, {})
        parent[last] = array
    return tree
