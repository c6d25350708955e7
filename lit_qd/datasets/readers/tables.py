"""Table files: CSV and its kin, plain or compressed, spreadsheets, and Parquet."""

import csv
import functools
import io
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TextIO

import pyarrow as pa
import pyarrow.parquet

from lit_qd.datasets.listing import COMPRESSED, kind
from lit_qd.datasets.log import Log, require_memory
from lit_qd.datasets.readers.cells import Cells, decimal_mark, is_text
from lit_qd.datasets.readers.columns import Columns
from lit_qd.datasets.readers.gathering import Table, gather, simplified
from lit_qd.datasets.readers.pivot import Pivoted
from lit_qd.datasets.readers.steps import log_of_rows
from lit_qd.datasets.readers.text import SAMPLED_LINES, TextTable
from lit_qd.errors import InputError

_TEXT, _SHEETS = (".csv", ".tsv", ".txt"), (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
TABLE_SUFFIXES = (*_TEXT, *(f".csv{suffix}" for suffix in COMPRESSED), *_SHEETS, ".parquet")
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]  # A header is too short a text to tell code pages apart.


def is_table(path: Path) -> bool:
    return kind(path) in _TEXT or path.suffix.lower() in TABLE_SUFFIXES


def read_tables(paths: Sequence[Path], name: str, columns: Columns) -> Log:
    """One table, or several files of one. Their rows are joined before any doubt is settled."""
    tables: Iterable[Table]
    tables = (table for path in paths for table in tables_in(path, str(path) if len(paths) > 1 else name, columns))
    if columns.pivot:
        wide = Pivoted(name, tables, columns)
        return log_of_rows(gather(name, [wide], wide.columns), wide.columns)
    return log_of_rows(gather(name, tables, columns), columns)


def tables_in(path: Path, name: str, columns: Columns) -> Iterator[Table]:
    if path.suffix.lower() == ".parquet":
        with pa.parquet.ParquetFile(path) as file:
            yield _Parquet(name, file, columns)
    elif path.suffix.lower() in _SHEETS:
        yield from _sheets(path, name, columns)
    else:
        yield TextTable(name, functools.partial(_text, path, _encoding(path, name)), columns)


@contextmanager
def _bytes(path: Path) -> Iterator[IO[bytes]]:
    from fsspec.compression import compr

    with path.open("rb") as stored:
        if (codec := COMPRESSED.get(path.suffix.lower())) == "zip":
            members = [name for name in zipfile.ZipFile(stored).namelist() if not name.startswith("__MACOSX")]
            if len(members) != 1:
                raise InputError(f"{path} holds {len(members)} files; unpack it, and give their folder.")
        yield compr[codec](stored, mode="rb")


def _encoding(path: Path, name: str) -> str:
    from charset_normalizer import from_bytes

    with _bytes(path) as file:
        opening = file.read(1 << 16)
    while len(opening) > 1 << 15 and max(opening[-4:]) > 127:  # It must not end inside a character.
        opening = opening[:-4]
    matches = from_bytes(opening, cp_isolation=_ENCODINGS, threshold=10, preemptive_behaviour=False)
    if not (possible := [encoding for match in matches for encoding in match.could_be_from_charset]):
        raise InputError(f"{name} is not text in UTF-8, UTF-16 or Windows-1252; save it as CSV UTF-8.")
    return "utf_8_sig" if "utf_8" in possible else possible[0]  # Other text is hardly ever valid UTF-8.


@contextmanager
def _text(path: Path, encoding: str, newline: str | None) -> Iterator[TextIO]:
    with _bytes(path) as file:
        yield io.TextIOWrapper(file, encoding, "backslashreplace", newline)


def _sheets(path: Path, name: str, columns: Columns) -> list[TextTable]:
    """The sheets with the best header. Each is read as the CSV that it would be saved as."""
    from python_calamine import CalamineError, CalamineWorkbook

    tables = {}
    try:
        with CalamineWorkbook.from_path(path) as book:
            for sheet in book.sheet_names:
                csv.writer(text := io.StringIO(), lineterminator="\n").writerows(
                    [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in row]
                    for row in book.get_sheet_by_name(sheet, load_merged_cells=False).to_python(skip_empty_area=False)
                )
                if text.getvalue().strip(",\n"):
                    label = f"{name} (sheet {sheet})" if len(book.sheet_names) > 1 else name
                    tables[sheet] = TextTable(label, functools.partial(io.StringIO, text.getvalue()), columns)
    except CalamineError as error:
        raise ValueError(error) from error
    if not tables:
        raise InputError(f"{name} has no header; put the names of its columns in the first row.")
    most = max(table.recognised for table in tables.values())
    read = [sheet for sheet, table in tables.items() if table.recognised == most]
    if len(tables) > 1:
        tables[read[0]].notes.append(f"Of the sheets {', '.join(tables)}, these are read: {', '.join(read)}.")
    return [tables[sheet] for sheet in read]


class _Parquet:
    def __init__(self, name: str, file: pa.parquet.ParquetFile, columns: Columns) -> None:
        self.name, self.names, self._file, self._decimal = name, file.schema_arrow.names, file, columns.decimal
        self.cells, self.notes = Cells(name, columns.missing_words), list[str]()
        self.leaves = list[str]()
        self.opaque = {x.name for x in file.schema_arrow if pa.types.is_nested(x.type) or "binary" in str(x.type)}

    def sample(self, label: str) -> pa.Array:
        first = next(self._file.iter_batches(SAMPLED_LINES, columns=[label]), None)
        return pa.array([]) if first is None else simplified(first[label])

    def settle_decimal(self, numeric: list[str]) -> None:
        texts = ((label, sample) for label in numeric if is_text(sample := self.sample(label)))
        self.cells.decimal = self._decimal or decimal_mark(self.name, texts, ".")

    def blocks(self, kinds: Mapping[str, pa.DataType]) -> Iterator[Mapping[str, pa.Array]]:
        groups = (self._file.metadata.row_group(index) for index in range(self._file.num_row_groups))
        chunks = (group.column(index) for group in groups for index in range(group.num_columns))
        require_memory(self.name, sum(x.num_values for x in chunks if x.path_in_schema.partition(".list.")[0] in kinds))
        for batch in self._file.iter_batches(1 << 15, columns=list(kinds)):
            yield {label: simplified(batch[label]) for label in kinds}
            self.cells.first_row += len(batch)
