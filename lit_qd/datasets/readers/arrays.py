"""Named arrays: a dictionary, a data frame, or the content of an NPZ or HDF5 file."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from lit_qd.datasets.log import Log, require_memory
from lit_qd.datasets.readers.buffers import OFFSETS, flattened
from lit_qd.datasets.readers.cells import Cells, Column, decimal_mark, is_text
from lit_qd.datasets.readers.columns import Columns, plain
from lit_qd.datasets.readers.gathering import Table, gather, simplified
from lit_qd.datasets.readers.rows import Fields, Rows
from lit_qd.datasets.readers.steps import log_of_rows
from lit_qd.datasets.readers.text import SAMPLED_LINES
from lit_qd.envs.spaces import named_parts
from lit_qd.errors import InputError


def read_arrays(
    name: str, arrays: Mapping[str, Any] | Sequence[Mapping[str, Any]], columns: Columns, part_names: Sequence[str] = ()
) -> Log:
    """Read from anything that maps names to arrays, or to dictionaries of them. Vectors not used are never loaded.

    A list holds one such mapping for each file or episode, which errors call by `part_names`. Their rows are joined
    before any doubt is settled.
    """
    if columns.pivot:
        raise InputError(f"pivot applies to table files, and {name} is none; pivot it first, and leave that key out.")
    parts = arrays if isinstance(arrays, Sequence) else [arrays]
    names = part_names or ([f"part {index} of {name}" for index in range(len(parts))] if len(parts) > 1 else [name])
    tables = (_Arrays(own, part, columns) for own, part in zip(names, parts))
    rows = gather(name, tables, columns, functools.partial(_arranged, columns))
    action = rows.fields["action"]
    log = log_of_rows(rows, columns)
    if not rows.scalars and not any(label in rows.words for label in rows.found["action"]):
        # Unlike a table's column, an array says what it holds, unless it came from text.
        if action.dtype.kind == "f" and action.ndim > 1:
            log.discrete = False
        elif action.dtype.kind in "iu" and action.ndim == 1 and log.action.min() >= 0:
            log.discrete = True
    return log


class _Arrays:
    def __init__(self, name: str, arrays: Any, columns: Columns) -> None:
        if any(getattr(getattr(arrays, "index", None), "names", [])):  # A data frame's named index is a column too.
            arrays = arrays.reset_index(allow_duplicates=True)
        self.name, self.cells, self.notes = name, Cells(name, columns.missing_words), list[str]()
        self._decimal = columns.decimal
        self.stored = {str(key): arrays[key] for key in arrays.keys()}  # noqa: SIM118
        self.names, self.leaves = list(self.stored), list[str]()
        if "/" in str([columns.named, columns.reward]):  # Only a mapping can name a path, and groups may be large.
            for key in self.names:
                self._open(key)
        self.opaque = {key for key, x in self.stored.items() if _kind(x) in set("OSV") and not hasattr(x, "iloc")}

    def _open(self, path: str) -> None:
        for key in self.stored[path] if isinstance(self.stored[path], Mapping) else ():
            self.leaves.append(leaf := f"{path}/{key}")
            self.stored[leaf] = self.stored[path][key]
            self._open(leaf)

    def shape(self, label: str) -> tuple[int, ...]:
        """Of a group, its rows and the numbers in each."""
        shapes = [self._shape(part) for _, part in named_parts(self.stored[label])]
        if not isinstance(self.stored[label], Mapping) or not (shapes and all(shapes)):
            return shapes[0] if len(shapes) == 1 else ()
        return shapes[0][0], sum(math.prod(shape[1:]) for shape in shapes)

    @staticmethod
    def _shape(part: Any) -> tuple[int, ...]:
        if hasattr(part, "shape"):
            return tuple(part.shape or ())
        return (len(part),) if hasattr(part, "__len__") and not isinstance(part, str | bytes) else ()

    def sample(self, label: str) -> Column:
        if len(shape := self.shape(label)) == 1:
            require_memory(self.name, shape[0])
            try:
                return self._column(label, self.stored[label])[:SAMPLED_LINES]
            except ValueError:  # It is refused if it is used.
                pass
        return np.empty((0, 0))

    def settle_decimal(self, numeric: list[str]) -> None:
        maybe = (label for label in numeric if _kind(self.stored[label]) not in set("fiub"))
        texts = ((label, sample) for label in maybe if is_text(sample := self.sample(label)))
        self.cells.decimal = self._decimal or decimal_mark(self.name, texts, ".")

    def blocks(self, kinds: Mapping[str, pa.DataType]) -> Iterator[Mapping[str, Column]]:
        require_memory(self.name, sum(math.prod(self.shape(label)) for label in kinds))
        yield _Loading(self)

    def load(self, label: str) -> Column:
        if not isinstance(self.stored[label], Mapping):
            return self._column(label, self.stored[label])
        parts = [self.cells.numbers(self._column(x, part), x) for x, part in named_parts(self.stored[label], label)]
        if not (parts and all(part.ndim for part in parts)):
            raise InputError(f"In {self.name}, {label!r} is not an array; store it with one row for each step.")
        if len({len(part) for part in parts}) > 1:
            raise InputError(f"In {self.name}, the parts of {label!r} differ in length; give each a row for each step.")
        return np.column_stack([part.reshape(len(part), -1) for part in parts])

    def _column(self, label: str, values: Any) -> Column:
        """Numbers as NumPy holds them, and text, times and lists as Arrow does."""
        if isinstance(values, pa.Array | pa.ChunkedArray):
            return simplified(values)
        if hasattr(values, "iloc") and not (isinstance(values.dtype, np.dtype) and values.dtype.kind in "fiub"):
            array = values
        elif isinstance(values, list | tuple):
            try:
                array = np.asarray(values)
            except ValueError:
                raise InputError(
                    f"In {self.name}, the rows of {label!r} differ in size; give each step the same."
                ) from None
        else:
            array = np.asarray(values)
        if isinstance(array, np.ndarray) and (array.ndim != 1 or array.dtype.kind not in "OSUMm"):
            return array
        try:
            return simplified(pa.array(array, from_pandas=True))
        except pa.ArrowException:  # Numbers among words.
            return pa.array([str(cell) for cell in array])


def _kind(values: Any) -> str | None:
    """NumPy's letter for the type, if that is known without loading the values."""
    return getattr(getattr(values, "dtype", None), "kind", None)


class _Loading(dict[str, Column]):
    """Loads an array each time that it is asked for, so that it is in memory only until it is narrowed."""

    def __init__(self, table: _Arrays) -> None:
        self.table = table

    def __missing__(self, label: str) -> Column:
        column = self.table.load(label)
        return column.reshape(1) if isinstance(column, np.ndarray) and not column.ndim else column


def _arranged(columns: Columns, table: Table, rows: Rows, fields: Fields) -> Fields:
    """Check what only arrays can get wrong, and bring them to one entry for each row."""
    assert isinstance(table, _Arrays)
    found = {role: [label for label in labels if label in table.stored] for role, labels in rows.found.items()}
    for role in fields.keys() & {"obs", "action", "reward"}:
        shapes = [table.shape(label) for label in found[role]]
        if not all(shapes):
            raise InputError(
                f"In {table.name}, {found[role][0]!r} is not an array; store it with one row for each step."
            )
        if len(shapes) > 1 and role not in columns.named and max(map(len, shapes)) > 1:
            raise InputError(f"{table.name} has the arrays {', '.join(found[role])}; say which are {role} in columns.")
    parts = {role: _parts(table, found.get(role, [])) for role in ("obs", "next_obs")}
    if parts["obs"] and found.get("next_obs") and (odd := parts["obs"].keys() ^ parts["next_obs"].keys()):
        raise InputError(
            f"In {table.name}, the part {min(odd)!r} is not in both the observations and the next ones; add it."
        )
    rows.obs_parts = parts["obs"]
    offsets = {}
    if not fields.keys() & {"episode", "first"} and "episode" not in columns.named:
        offsets = {label: np.asarray(table.stored[label]) for label in table.names if plain(label) in OFFSETS}
    for role in [role for role in rows.suspects if fields[role].shape != fields["action"].shape[:1]]:
        rows.suspects.remove(role)
        del fields[role]
    return flattened(table.name, rows, fields, offsets, columns)


def _parts(table: _Arrays, labels: list[str]) -> dict[str, int]:
    """The sizes inside one group of arrays."""
    if len(labels) != 1 or not isinstance(table.stored[labels[0]], Mapping):
        return {}
    return {key: math.prod(np.shape(part)[1:]) for key, part in named_parts(table.stored[labels[0]])}
