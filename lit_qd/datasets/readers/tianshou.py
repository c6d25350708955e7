"""Tianshou's replay buffers, as `save_hdf5` writes them."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import h5py
import numpy as np

from lit_qd.datasets.log import require_memory
from lit_qd.datasets.readers.lazy import Lazy, taken
from lit_qd.errors import InputError

_ARRAYS = ("ndarray", "Tensor")


def is_tianshou(file: h5py.File) -> bool:
    return "_meta" in file and "maxsize" in file.attrs


def buffer_steps(file: h5py.File, stored: Mapping[str, Any], name: str) -> dict[str, Any]:
    """The filled rows of `stored`, which are the arrays under `_meta` by their paths, oldest first, with `episode`.

    A buffer is a ring. A vectorised one has a ring for each environment, one after another.
    """
    if "_lengths" in file:
        offsets, lengths = file["_offset"][()], file["_lengths"][()]
        oldest = file["last_index"][()] + 1 - offsets
    else:
        offsets, lengths = [0], [file.attrs["_size"]]
        oldest = [file.attrs["_insertion_idx" if "_insertion_idx" in file.attrs else "_index"]]
    if not sum(lengths):
        raise InputError(f"{name} has no steps; record some first.")
    require_memory(name, int(sum(lengths)))
    rings = [offset + np.roll(np.arange(length), -start) for offset, length, start in zip(offsets, lengths, oldest)]
    rows = np.concatenate(rings)
    ended = np.asarray(stored["done"])[rows].astype(bool)
    ended[np.cumsum(lengths) - 1] = True
    pickled = Lazy((len(rows),), np.dtype(object), partial(_refuse_pickle, name))
    steps = {
        path: taken(array, rows) if file["_meta"][path].attrs.get("__data_type__", "ndarray") in _ARRAYS else pickled
        for path, array in stored.items()
    }
    return steps | {"episode": np.cumsum(ended) - ended}


def _refuse_pickle(name: str) -> np.ndarray:
    raise InputError(f"{name} holds its steps as pickles, which are never opened; store arrays of numbers in it.")
