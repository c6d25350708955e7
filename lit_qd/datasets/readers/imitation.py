"""The demonstrations that the `imitation` library saves: a folder of Arrow streams, or in its early releases an NPZ."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lit_qd.datasets.log import Log, require_memory
from lit_qd.datasets.readers.arrays import read_arrays
from lit_qd.datasets.readers.arrow import to_array
from lit_qd.datasets.readers.columns import Columns
from lit_qd.datasets.readers.groups import add_unused
from lit_qd.datasets.readers.selection import Selection
from lit_qd.errors import InputError

STATE = "state.json"
_KEYS = ("obs", "acts", "rews", "terminal")


def is_imitation_folder(folder: Path) -> bool:
    return (folder / STATE).is_file() and (folder / "dataset_info.json").is_file()


def read_imitation_folder(folder: Path, name: str, columns: Columns, selection: Selection) -> Log:
    """Each row is an episode. `infos` holds jsonpickle text, which can name code to run, and is never read."""
    listed = json.loads((folder / STATE).read_text(encoding="utf-8"))["_data_files"]
    table = pa.concat_tables(pa.ipc.open_stream(pa.memory_map(str(folder / x["filename"]))).read_all() for x in listed)
    if not {"obs", "acts", "terminal"} <= set(table.column_names):
        raise InputError(
            f"{name} holds {', '.join(table.column_names)}, and not imitation's obs, acts and terminal. "
            "Save it with to_parquet, and read that as a table."
        )
    notes: list[str] = []
    unused = [key for key in table.column_names if key not in _KEYS]
    table = table.select([key for key in _KEYS if key in table.column_names])
    rows = selection.of(range(len(table)), notes)
    require_memory(name, table.nbytes * len(rows) // max(1, 2 * len(table)))
    table = table.take(np.array(rows, int))
    arrays = {key: to_array(pc.list_flatten(table[key]), f"{key!r} of {name}") for key in table.column_names[:-1]}
    arrays["indices"] = pc.list_value_length(table["acts"]).to_numpy().cumsum()[:-1]
    log = read_arrays(name, with_done(arrays | {"terminal": table["terminal"].to_numpy()}), columns)
    log.notes += notes
    add_unused(log, unused)
    return log


def is_imitation(arrays: Mapping[str, Any]) -> bool:
    return {"obs", "acts", "indices", "terminal"} <= arrays.keys()


def with_done(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """`terminal` is set for every whole episode, also at a time limit, so it is what others call `done`."""
    return {"done" if key == "terminal" else key: array for key, array in arrays.items()}
