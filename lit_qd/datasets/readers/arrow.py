"""Arrow's list and struct columns as arrays."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from lit_qd.datasets.readers.damage import reading
from lit_qd.datasets.readers.lazy import Lazy
from lit_qd.errors import InputError


def to_array(column: pa.Array | pa.ChunkedArray, label: str) -> np.ndarray:
    """[rows, ...], with an axis for each level of lists. `label` names the column in errors."""
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    column = column.storage if isinstance(column, pa.ExtensionArray) else column
    if not hasattr(column.type, "value_field"):
        return column.to_numpy(zero_copy_only=False)
    if column.null_count or len(pc.unique(pc.list_value_length(column))) > 1:
        raise InputError(f"The lists in {label} differ in length; give each row the same.")
    values = to_array(column.flatten(), label)
    return values.reshape(len(column), len(values) // max(1, len(column)), *values.shape[1:])


def leaves(table: pa.Table | pa.RecordBatch) -> Iterator[tuple[str, pa.Array]]:
    """The columns, with each field of a struct as `column/field`."""

    def within(name: str, column: pa.Array) -> Iterator[tuple[str, pa.Array]]:
        if pa.types.is_struct(column.type):
            for field, inner in zip(column.type, column.flatten()):
                yield from within(f"{name}/{field.name}", inner)
        else:
            yield name, column

    for name, column in zip(table.column_names, table.columns):
        yield from within(name, column)


def parquet_arrays(path: Path) -> dict[str, Lazy]:
    """A Parquet file's columns. Their shapes are taken from the first row."""
    with reading(path), pa.parquet.ParquetFile(path) as file:
        rows, first = file.metadata.num_rows, next(file.iter_batches(1, use_threads=False), None)
    arrays = {}
    for name, column in leaves(first) if first else ():
        try:
            example = to_array(column, name)
        except InputError:  # Such as a list that is missing. That matters only if the column is used.
            example = np.empty(1, object)
        arrays[name] = Lazy((rows, *example.shape[1:]), example.dtype, partial(_column, path, name))
    return arrays


def _column(path: Path, name: str) -> np.ndarray:
    with reading(path), pa.parquet.ParquetFile(path) as file:
        outer = name if name in file.schema_arrow.names else name.partition("/")[0]
        return to_array(dict(leaves(file.read([outer], use_threads=False)))[name], f"{name!r} of {path}")


def column_names(paths: Sequence[Path]) -> list[str]:
    """Those of the first file, if it is a Parquet file."""
    with reading(paths[0]):
        return pa.parquet.read_schema(paths[0]).names if paths[0].suffix.lower() == ".parquet" else []
