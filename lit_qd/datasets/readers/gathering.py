"""Reading the columns that are used, from one or several tables, into one array for each role."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Protocol

import numpy as np
import pyarrow as pa

from lit_qd.datasets.log import require_memory
from lit_qd.datasets.readers.cells import Cells, Column, StrayWords, is_text, joined_cells
from lit_qd.datasets.readers.columns import VECTORS, Columns, plain
from lit_qd.datasets.readers.names import EXTRA, FLAGS, Found, Header, formula_names
from lit_qd.datasets.readers.rows import Fields, Rows
from lit_qd.datasets.readers.timestamps import Stamps
from lit_qd.errors import InputError

SUSPECT = "flag "  # Begins the role of an unused column that may say why episodes end.
RESERVED = 1 << 25  # Bytes. So large an array gets its own pages, which cost nothing unused and grow with no copy.


class Table(Protocol):
    """Named columns.

    Attributes:
        leaves: The paths inside its groups.
        opaque: Columns of bytes or objects, such as images, which are not looked into unless they are used.
        notes: What it skipped.
    """

    name: str
    names: list[str]
    cells: Cells
    leaves: list[str]
    opaque: set[str]
    notes: list[str]

    def sample(self, label: str) -> Column:
        """A column's first rows."""

    def settle_decimal(self, numeric: list[str]) -> None:
        """Give `cells` the decimal mark of these columns."""

    def blocks(self, kinds: Mapping[str, pa.DataType]) -> Iterator[Mapping[str, Column]]:
        """These columns, some rows at a time. Text may be parsed as the given type already."""


def simplified(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """In one piece, and with the plain type of its values."""
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    column = column.storage if isinstance(column, pa.ExtensionArray) else column
    column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    return column.cast(pa.string()) if column.type in (pa.binary(), pa.string_view()) else column


def gather(
    name: str,
    tables: Iterable[Table],
    columns: Columns,
    arrange: Callable[[Table, Rows, Fields], Fields] | None = None,
) -> Rows:
    """`arrange` brings a block's arrays to one entry for each row, where they may have other shapes."""
    first = next(tables := iter(tables))
    header = Header(first.name, first.names, functools.partial(_holds_numbers, first), first.leaves)
    found = header.find(columns)
    rows = Rows(name, found, header.unused(found))
    if not ({"terminated", "done"} & {*found, *columns.named}):
        rows.suspects = [SUSPECT + label for label in rows.unused if _holds_flags(first, label)]
    gatherer, unused = _Gatherer(rows, first, columns), dict.fromkeys(rows.unused)
    for table in itertools.chain([first], tables):
        own = found if table.names == first.names else _same_columns(table, first, found, columns)
        unused |= dict.fromkeys(Header(table.name, table.names, bool, table.leaves).unused(own))
        gatherer.read(table, own, arrange)
        rows.notes += [note for note in table.notes if note not in rows.notes]
    used = {label for labels in rows.found.values() for label in labels}
    rows.unused = [label for label in unused | dict.fromkeys(rows.unused) if label not in used]
    return gatherer.finish()


def _numbers(table: Table, label: str) -> np.ndarray | None:
    """A column's first values, if it has one number in each row."""
    if label in table.opaque:
        return None
    sample = table.sample(label)
    for decimal in ".,":
        try:
            values = Cells(table.name, [], decimal).numbers(sample, label)
        except InputError:
            continue
        return values[np.isfinite(values)] if values.ndim == 1 and values.dtype.kind in "fiub" else None
    return None


def _holds_numbers(table: Table, label: str) -> bool:
    values = _numbers(table, label)
    if values is None or not len(values):
        return False
    return not (len(values) > 2 and (np.diff(values.astype(float)) == 1).all())


def _holds_flags(table: Table, label: str) -> bool:
    values = _numbers(table, label)
    return values is not None and len(values) > 0 and values[0] == 0 and bool(np.isin(values, (0, 1)).all())


def _same_columns(table: Table, first: Table, found: Found, columns: Columns) -> Found:
    """A later file's own spelling of the first one's columns."""
    own = Header(table.name, table.names, functools.partial(_holds_numbers, table), table.leaves).find(columns)
    spelled = {role: {plain(label): label for label in labels} for role, labels in own.items()}
    for role in found.keys() | own.keys():
        if odd := {*map(plain, found.get(role, []))} ^ {*spelled.get(role, [])}:
            raise InputError(f"Only one of {first.name} and {table.name} has {min(odd)!r}; give them the same columns.")
    return {role: [spelled[role][plain(label)] for label in labels] for role, labels in found.items()}


class _Growing:
    """An array that grows in place, so that its blocks and their whole are never in memory together."""

    def __init__(self, first: np.ndarray) -> None:
        self.array, self.size, self.owned = first, len(first), False

    def append(self, block: np.ndarray) -> None:
        if not self.owned or self.array.dtype != np.result_type(self.array, block):
            rows, kind = self.array[: self.size], np.result_type(self.array, block)
            spare = RESERVED // max(1, kind.itemsize * math.prod(block.shape[1:]))
            self.array, self.owned = np.empty((self.size + spare, *block.shape[1:]), kind), True
            self.array[: self.size] = rows
        if (end := self.size + len(block)) > len(self.array):
            self.array.resize((end + end // 8, *block.shape[1:]), refcheck=False)
        self.array[self.size : end], self.size = block, end

    def whole(self) -> np.ndarray:
        if self.owned:
            self.array.resize((self.size, *self.array.shape[1:]), refcheck=False)
        return self.array


class _Gatherer:
    def __init__(self, rows: Rows, first: Table, columns: Columns) -> None:
        self.rows, self.columns = rows, columns
        self.arrays: dict[str, _Growing] = {}
        self.episodes: dict[object, int] = {}
        self.stamps = Stamps(rows.name, " ".join(rows.found.get("time", [])), columns)
        self.stretches: list[tuple[int, int]] = []  # The part and the length of each block or lane.
        self.count = self.parts = 0
        self.strays: list[StrayWords] = []
        self.affordable = 0.0  # Memory is checked again at this many values.
        for role, labels in rows.found.items():
            if role == "action" or (role.startswith(EXTRA) and labels != rows.found.get("time")):
                rows.words |= {label: {} for label in labels if self._holds_words(first, role, label)}

    def _holds_words(self, table: Table, role: str, label: str) -> bool:
        """A column that only filters rows may mix words with numbers, or begin with blanks."""
        sample = table.sample(label)
        filters = role.removeprefix(EXTRA) in formula_names(self.columns, "where") and role != "action"
        if filters and is_text(sample) and isinstance(self.columns.where, dict):
            return table.cells.holds_words(sample) or _numbers(table, label) is None or not table.cells.filled(sample)
        quotes = filters and is_text(sample) and bool({*"'\""} & {*str(self.columns.where)})
        return table.cells.holds_words(sample) or (quotes and not table.cells.filled(sample))

    def read(self, table: Table, found: Found, arrange: Callable[[Table, Rows, Fields], Fields] | None) -> None:
        rows = self.rows
        roles = {role: labels for role, labels in found.items() if role == "time" or labels != found.get("time")}
        rows.suspects = [role for role in rows.suspects if role.removeprefix(SUSPECT) in table.names]
        roles |= {role: [role.removeprefix(SUSPECT)] for role in rows.suspects}
        kinds: dict[str, pa.DataType] = {}
        # A column with two roles is parsed as the more exact of them needs.
        for role, labels in sorted(roles.items(), key=lambda item: item[0] in ("step", "episode", "time")):
            for label, known in zip(labels, rows.found.get(role, labels)):
                text = role in ("episode", "time") or known in rows.words or role in rows.suspects
                kinds[label] = pa.string() if text else pa.float64() if self._precise(role) else pa.float32()
        table.settle_decimal([label for label, kind in kinds.items() if kind != pa.string()])
        rows.files.append((table.name, self.count))
        for block in table.blocks(kinds):
            fields = {role: self._field(role, labels, block, table.cells) for role, labels in roles.items()}
            self._append(table, arrange(table, rows, fields) if arrange else fields)
        self.parts += 1

    def _precise(self, role: str) -> bool:
        return role == "step" or role.startswith(EXTRA)

    def _field(self, role: str, labels: list[str], block: Mapping[str, Column], cells: Cells) -> np.ndarray:
        if role == "time":
            return self.stamps.add([block[label] for label in labels])
        if role == "episode" and not (len(labels) == 1 and _is_numeric(block[labels[0]])):
            parts = [block[label] for label in labels]
            return cells.labels(joined_cells(parts), self.episodes).reshape(getattr(parts[0], "shape", -1))
        if role.startswith(SUSPECT):
            try:
                return cells.numbers(block[labels[0]], labels[0]) > 0
            except InputError:
                return np.ones(len(block[labels[0]]), bool)
        numbers = [
            cells.labels(block[label], self.rows.words[known], blanks=role == "action")
            if known in self.rows.words and (role == "action" or role not in VECTORS)
            else self._numbers(cells, block[label], label, self._precise(role) or role == "episode")
            for label, known in zip(labels, self.rows.found[role])
        ]
        self.rows.widths[role] = [math.prod(part.shape[1:]) for part in numbers]
        if role in ("obs", "action") and any(part.ndim > 1 for part in numbers):
            self.rows.scalars = False
        if len({len(part) for part in numbers}) > 1:
            raise InputError(f"In {cells.name}, the parts of {role} differ in length; each step needs one row of each.")
        return numbers[0] if len(numbers) == 1 else _side_by_side(numbers)

    def _numbers(self, cells: Cells, column: Column, label: str, precise: bool) -> np.ndarray:
        """Reading goes on past stray words, so that one error can list them all."""
        try:
            return cells.numbers(column, label, precise)
        except StrayWords as error:
            self.strays.append(error)
            cells.take_as_blank(error.words)
            return cells.numbers(column, label, precise)

    def _append(self, table: Table, fields: Fields) -> None:
        count = len(fields["action"])
        lanes = fields.pop("part", None)
        for size in [count] if lanes is None else np.bincount(lanes).tolist():
            self.parts += lanes is not None
            self.stretches.append((self.parts, size))
        for role in fields.keys() & FLAGS:
            fields[role] = self._flags(table, role, fields[role])
        if self.arrays and (odd := (fields.keys() ^ self.arrays.keys()) - {x for x in self.arrays if SUSPECT in x}):
            raise InputError(f"Only some files of {self.rows.name} have {min(odd)}; give them the same columns.")
        for role, array in fields.items():
            if role not in self.arrays:
                self.arrays[role] = _Growing(array)
            elif array.shape[1:] != self.arrays[role].array.shape[1:]:
                raise InputError(f"In {table.name}, the rows of {role} differ in size; give each step the same.")
            else:
                self.arrays[role].append(array)
        self.count += count
        if (values := self.count * sum(math.prod(x.shape[1:]) for x in fields.values())) > self.affordable:
            require_memory(self.rows.name, values)
            self.affordable = 1.1 * values + 1e6

    def _flags(self, table: Table, role: str, values: np.ndarray) -> np.ndarray:
        if values.dtype == bool:
            return values
        values = np.nan_to_num(values)  # A blank cell is false.
        if len(odd := np.flatnonzero((values != 0) & (values != 1))):
            raise InputError(
                f"{table.name} has {values.flat[odd[0]]:g} in {self.rows.found[role][0]!r} at row "
                f"{self.count - self.rows.files[-1][1] + odd[0]} (counted from 0); use 0 or 1."
            )
        return values != 0

    def finish(self) -> Rows:
        rows = self.rows
        if self.strays:
            words = dict.fromkeys([*self.columns.missing, *(word for each in self.strays for word in each.words)])
            raise StrayWords(self.strays[0].place, list(words))
        if not self.count:
            raise InputError(f"{rows.name} has no steps; record some first.")
        rows.fields = {role: array.whole() for role, array in self.arrays.items()}
        rows.fields = {role: x for role, x in rows.fields.items() if SUSPECT not in role or role in rows.suspects}
        self.arrays.clear()
        pa.default_memory_pool().release_unused()
        parts, sizes = np.array(self.stretches).T
        if parts[0] != parts[-1]:
            rows.fields["part"] = parts.astype(np.int32).repeat(sizes)
        if "time" in rows.fields:
            self.stamps.resolve(rows)
        return rows


def _is_numeric(column: Column) -> bool:
    return isinstance(column, np.ndarray) and column.dtype.kind in "fiub"


def _side_by_side(parts: list[np.ndarray]) -> np.ndarray:
    """Parts [T], [T, K] or [T, lanes, K], joined along their last axis."""
    axes = max(2, *(part.ndim for part in parts))
    if axes == 3 and len({part.shape[:2] for part in parts}) == 1:
        return np.concatenate([part.reshape(*part.shape[:2], -1) for part in parts], 2)
    return np.concatenate([part.reshape(len(part), math.prod(part.shape[1:])) for part in parts], 1)
