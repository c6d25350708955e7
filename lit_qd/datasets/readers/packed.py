"""NumPy arrays as RLlib packs them. Nothing is unpickled: the numbers are copied out of the bytes."""

import base64
import math
import pickletools
import re
from typing import Any

import numpy as np
import pyarrow as pa

from lit_qd.errors import InputError

_TUPLES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_IDLE = ("MEMOIZE", "BINPUT", "STOP")


def from_text(text: str, name: str) -> np.ndarray:
    """A compressed cell, which is base64 of LZ4 of a pickle. Its opcodes are listed, and none is carried out."""
    with pa.CompressedInputStream(pa.BufferReader(base64.b64decode(text)), "lz4") as stream:
        listed = [(op.name, value) for op, value, _ in pickletools.genops(stream.read()) if op.name not in _IDLE]
    values: list[Any] = [value for _, value in listed]
    words = [value for value in values if isinstance(value, str)]
    kinds = [word for word in words if re.fullmatch(r"[fiub][1248]", word)]
    buffers = [index for index, value in enumerate(values) if isinstance(value, bytes | bytearray)]
    one_array = len(kinds) == 1 and buffers and listed[-1][0] in ("REDUCE", "BUILD")
    # Fortran's order is the word F in protocol 5, and before that a True ahead of the bytes.
    if one_array and not {"F", ">"} & set(words) and listed[buffers[-1] - 1][0] != "NEWTRUE":
        numbers = np.frombuffer(values[buffers[-1]], kinds[0])
        for shape in (values[index - _TUPLES[op] : index] for index, (op, _) in enumerate(listed) if op in _TUPLES):
            if all(type(side) is int for side in shape) and math.prod(shape) == numbers.size:
                return numbers.reshape(shape)
    raise InputError(
        f"{name} holds pickled objects that are not plain arrays, and those are never opened. "
        "Record it again with output_compress_columns=[]."
    )


def from_msgpack(value: dict[Any, Any]) -> Any:
    """An array or a number as msgpack-numpy writes it. Arrays of objects, which are pickles, stay as they are."""
    if b"nd" not in value or value.get(b"kind"):
        return value
    return np.frombuffer(value[b"data"], value[b"type"]).reshape(value.get(b"shape", ()))
