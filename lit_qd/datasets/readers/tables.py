"""CSV and Parquet tables, read in blocks with Arrow."""

import csv
import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from lit_qd.datasets.log import Log, require_memory
from lit_qd.datasets.readers.cells import Cells
from lit_qd.datasets.readers.columns import FLAGS, VECTORS, Columns
from lit_qd.datasets.readers.rows import log_of_rows
from lit_qd.errors import InputError

OPENING_LINES = 50  # The header must be among these.
_SEPARATORS = ",;\t|"


def read_parquet(path: Path, name: str, columns: Columns) -> Log:
    with pa.parquet.ParquetFile(path) as file:
        found = columns.find(name, file.schema_arrow.names)
        wanted = [*dict.fromkeys(itertools.chain(*found.values()))]
        groups = (file.metadata.row_group(index) for index in range(file.num_row_groups))
        chunks = (group.column(index) for group in groups for index in range(group.num_columns))
        require_memory(name, sum(chunk.num_values for chunk in chunks if _column_of(chunk.path_in_schema, wanted)))
        return _read_blocks(name, file.iter_batches(1 << 15, columns=wanted), found, columns, Cells(name, 0, ","))


def _column_of(leaf: str, wanted: list[str]) -> bool:
    return leaf in wanted or leaf.partition(".list.")[0] in wanted


def read_csv(path: Path, name: str, columns: Columns) -> Log:
    try:
        with path.open(encoding="utf-8-sig") as file:
            lines = list(itertools.islice(iter(lambda: file.readline(1 << 20), ""), OPENING_LINES))
    except UnicodeDecodeError:
        raise InputError(f"{name} is not UTF-8 text; save it as CSV UTF-8.") from None
    skipped, separator, header = _header(name, lines, columns)
    found = columns.find(name, header)
    # Arrow knows columns by position here, since those that are not read may have blank or repeated names.
    places = {str(header.index(label)): label for label in itertools.chain(*found.values())}
    require_memory(name, path.stat().st_size * len(places) // max(1, min(max(map(len, lines)), 20 * len(header))))
    ragged: list[Any] = []

    def misshapen(row: Any) -> str:
        if not row.text.strip(f' "{_SEPARATORS}'):
            return "skip"
        ragged.append(row)
        return "error"

    try:
        with pa.csv.open_csv(
            path,
            pa.csv.ReadOptions(
                use_threads=False,
                skip_rows=skipped + 1,
                column_names=list(map(str, range(len(header)))),
                block_size=1 << 20,
            ),
            pa.csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=misshapen),
            pa.csv.ConvertOptions(include_columns=list(places), column_types=dict.fromkeys(places, pa.string())),
        ) as reader:
            blocks = (block.rename_columns(list(places.values())) for block in reader)
            return _read_blocks(name, blocks, found, columns, Cells(name, skipped + 1, separator))
    except pa.ArrowInvalid as error:
        if "Empty CSV" in str(error):
            raise InputError(f"{name} has no steps; record some first.") from error
        if not ragged:
            raise
        raise InputError(
            f"A row of {name} has {ragged[0].actual_columns} cells, but the header has {len(header)}: "
            f"{ragged[0].text[:80]!r}. Complete or remove it. Decimal commas need semicolons between the cells."
        ) from error


def _header(name: str, lines: list[str], columns: Columns) -> tuple[int, str, list[str]]:
    """The lines before the header, the separator and the header. It is the first line that names all we need."""
    candidates = [
        (index, separator, next(csv.reader([line], delimiter=separator), []))
        for index, line in enumerate(lines)
        for separator in _SEPARATORS
        if len(line) < csv.field_size_limit()
    ]
    for candidate in candidates:
        try:
            columns.find(name, candidate[2])
            return candidate
        except InputError:
            continue
    if not any(line.strip() for line in lines) or not candidates:
        raise InputError(f"{name} has no header; put the names of its columns in the first line.")
    # None does, so the error should list the likeliest: the line with the most cells that are words.
    return max(candidates, key=lambda each: sum(cell.strip()[:1].isalpha() for cell in each[2]))


def _read_blocks(
    name: str, blocks: Iterable[pa.RecordBatch], found: dict[str, list[str]], columns: Columns, cells: Cells
) -> Log:
    parts: dict[str, list[np.ndarray]] = {field: [] for field in found}
    for block in blocks:
        fields = {}
        for field, labels in found.items():
            if field == "episode":
                fields[field] = cells.labels(block[labels[0]])[:, None]
            else:
                fields[field] = np.vstack([cells.numbers(block[x], x, precise=field == "step") for x in labels]).T
        filled = ~np.logical_and.reduce([np.isnan(values).all(1) for values in fields.values()])
        for field, values in fields.items():
            parts[field].append(np.ascontiguousarray(values if filled.all() else values[filled]))
        cells.rows += len(block)
    cells.require_unambiguous()
    if not parts["reward"]:
        raise InputError(f"{name} has no steps; record some first.")
    fields = {field: np.concatenate(parts.pop(field)) for field in found}
    for field in found.keys() & FLAGS:
        fields[field] = flags = np.nan_to_num(fields[field])  # A blank cell is false.
        if len(odd := np.flatnonzero((flags != 0) & (flags != 1))):
            raise InputError(
                f"{name} has {flags.flat[odd[0]]:g} in {found[field][0]!r} at row {odd[0]} (from 0); use 0 or 1."
            )
    by_column = all(fields[field].shape[1] == len(found[field]) for field in VECTORS[:2])
    return log_of_rows(name, fields, found, columns, {}, by_column)
