"""Long tables, in which each row holds one tag's value at one time, as tables with a column for each tag."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lit_qd.datasets.log import require_memory
from lit_qd.datasets.readers.cells import Cells
from lit_qd.datasets.readers.cleaning import among
from lit_qd.datasets.readers.columns import Columns, plain
from lit_qd.datasets.readers.gathering import Table, simplified
from lit_qd.datasets.readers.names import quoted
from lit_qd.datasets.readers.text import SAMPLED_LINES
from lit_qd.errors import InputError


class Pivoted:
    """Its rows are the times of the tags that are used, in the order in which they first come.

    Attributes:
        columns: The mapping that is left, once `where` has been applied to the long tables' own columns.
    """

    def __init__(self, name: str, tables: Iterable[Table], columns: Columns) -> None:
        if not columns.named.get("time"):
            raise InputError(f"To pivot {name}, also name its column of times in the columns setting: {{time: NAME}}.")
        self.name, self.columns, self.notes = f"{name}, once pivoted,", columns, list[str]()
        self.cells, self.leaves, self.opaque = Cells(self.name, columns.missing_words), list[str](), set[str]()
        self._keys = columns.named["time"] + columns.named.get("episode", [])
        blocks, size = [], 0
        for block in (block for table in tables for block in self._records(table, columns)):
            blocks.append(block)
            require_memory(name, (size := size + block.nbytes) // 4)
        if not blocks:
            raise InputError(f"{name} has no steps; record some first.")
        self._long = pa.concat_tables(blocks, promote_options="permissive")
        self._tags: dict[object, int] = {}
        self._tag = self.cells.labels(simplified(self._long[columns.pivot[0]].cast(pa.string())), self._tags)
        self.names = self._keys + list(map(str, self._tags))

    def _records(self, table: Table, columns: Columns) -> Iterator[pa.Table]:
        spelled = {plain(label): label for label in table.names if label.strip()}
        where = columns.where if isinstance(columns.where, dict) else {}
        own = {key: wanted for key, wanted in where.items() if plain(key) in spelled}
        self.columns = replace(columns, where={x: where[x] for x in where if x not in own} if where else columns.where)
        keys = [*self._keys, *columns.pivot]
        if lacking := [key for key in keys if plain(key) not in spelled]:
            raise InputError(
                f"{table.name} has no {lacking[0]!r}, which columns names; it holds {quoted(table.names)}."
            )
        labels = {key: spelled[plain(key)] for key in [*keys, *own]}
        table.settle_decimal([labels[columns.pivot[1]]])
        self.cells.decimal = table.cells.decimal
        for block in table.blocks(dict.fromkeys(labels.values(), pa.string())):
            records = {key: block[labels[key]] for key in keys}
            for key, wanted in own.items():  # A value that is filtered out is a missing reading.
                words: dict[object, int] = {}
                kept = among(self.cells.labels(block[labels[key]], words), words, wanted)
                records[columns.pivot[1]] = pc.if_else(kept, records[columns.pivot[1]], None)
            yield pa.table(records)
        if unused := [label for label in spelled.values() if label not in labels.values()]:
            table.notes.append(f"Unused beside the tags and their values: {', '.join(unused)}.")
        self.notes += [note for note in table.notes if note not in self.notes]

    def sample(self, label: str) -> pa.Array:
        if label in self._keys:
            return simplified(self._long[label][:SAMPLED_LINES])
        return self._values(np.flatnonzero(self._tag == self._tags[label])[:SAMPLED_LINES])

    def settle_decimal(self, numeric: list[str]) -> None:
        """The long tables have settled it."""

    def blocks(self, kinds: Mapping[str, pa.DataType]) -> Iterator[Mapping[str, pa.Array]]:
        tags = [label for label in kinds if label not in self._keys]
        used = np.flatnonzero(np.isin(self._tag, [self._tags[label] for label in tags]))
        frame = self._long.select(self._keys).take(used).to_pandas().assign(_tag=self._tag[used])
        # A tag that comes twice at one time gives two rows, which are then judged as in any table.
        frame["_turn"] = frame.groupby([*self._keys, "_tag"], sort=False, dropna=False).cumcount()
        row = frame.groupby([*self._keys, "_turn"], sort=False, dropna=False).ngroup().to_numpy()
        first = used[np.unique(row, return_index=True)[1]]
        block = {key: simplified(self._long[key].take(first)) for key in self._keys}
        for label in tags:
            records, own = np.full(len(first), -1), self._tag[used] == self._tags[label]
            records[row[own]] = used[own]
            block[label] = self._values(records)
        yield block

    def _values(self, records: np.ndarray) -> pa.Array:
        """Blank where the record is −1."""
        return simplified(self._long[self.columns.pivot[1]].take(pa.array(records, mask=records < 0)))
