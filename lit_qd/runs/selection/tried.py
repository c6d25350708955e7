"""The table in which a user keeps the trials made on real hardware."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from lit_qd.datasets.readers.columns import Columns
from lit_qd.datasets.readers.damage import reading
from lit_qd.datasets.readers.gathering import Table
from lit_qd.datasets.readers.names import quoted, without_unit
from lit_qd.datasets.readers.tables import tables_in
from lit_qd.errors import InputError

Row = tuple[str, dict[str, Any]]  # Where it stands, and its `agent`, `return` and `run`.
_HEADER = {"obs": ["agent", "return", "return_*", "run"]}  # The line with most of these is the header.


def read_trials(path: Path, runs: list[str]) -> tuple[list[Row], list[str]]:
    """The rows that have a return, and notes on what was skipped. `runs` are the names that rows may hold."""
    if not path.exists():
        return [], [f"{path} does not exist, so there are no trials yet."]
    if path.is_dir():
        raise InputError(f"{path} is a folder; give a table with the columns agent and return.")
    rows, notes = list[Row](), list[str]()
    # A last row that begins with a word is taken for a footer, unless the reader is told to expect that word.
    columns = Columns(named=_HEADER, missing=[run for run in runs if not run[:1].isdigit()])
    with reading(path):
        if not path.read_bytes().strip(b" \t\r\n\0\xef\xbb\xbf\xfe\xff"):  # An editor may leave a byte order mark.
            return [], []
        for table in tables_in(path, str(path), columns):
            rows += _rows(table)
            notes += table.notes
    notes += [f"{place} has no return, and is left out." for place, row in rows if math.isnan(row["return"])]
    return [(place, row) for place, row in rows if not math.isnan(row["return"])], notes


def _rows(table: Table) -> Iterator[Row]:
    labels = _labels(table)
    try:
        table.settle_decimal([labels["return"]])
    except InputError:
        raise InputError(
            f"In {table.name}, the returns have a mark that may separate decimals or thousands. Write them with no "
            "thousands separators, and one of them with other than three decimals."
        ) from None
    count = 0
    for block in table.blocks(dict.fromkeys(labels.values(), pa.string())):
        cells = {key: pa.array(block[label]).cast(pa.string()).fill_null("") for key, label in labels.items()}
        cells["agent"] = pa.compute.replace_substring_regex(cells["agent"], r"(?i)^\s*agent[ _]?", "")
        try:
            agents, returns = (table.cells.numbers(cells[key], labels[key], True) for key in ("agent", "return"))
        except InputError as error:  # Its last remedy is a setting that only datasets have.
            raise InputError(re.sub(r", and flags as .*", ".", str(error))) from None
        runs = cells["run"].to_pylist() if "run" in cells else [""] * len(agents)
        for agent, value, run in zip(agents.tolist(), returns.tolist(), runs):
            count += 1
            yield f"Trial {count} in {table.name}", {"agent": agent, "return": value, "run": run.strip()}


def _labels(table: Table) -> dict[str, str]:
    """The table's own spelling of each column that it has."""
    labels = {}
    for key in ("agent", "return", "run"):
        found = [name for name in table.names if without_unit(name) == key]
        if len(found) > 1 or not (found or key == "run"):
            raise InputError(
                f"{table.name} needs one column named {key}, and has {quoted(table.names)}. Begin it with the line "
                "agent,return or, for several runs, run,agent,return."
            )
        if found:
            labels[key] = found[0]
    return labels
