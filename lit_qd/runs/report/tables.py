"""A comparison's tables: mean ± standard deviation over seeds, as text, Markdown and CSV."""

import csv
import hashlib
import html
import io
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lit_qd.runs.report.groups import Group
from lit_qd.runs.report.html import is_page
from lit_qd.runs.report.outcomes import MEASURES

_SEAL = "<!-- Written by lit_qd, which replaces this file only while it is unchanged: {} -->\n"


class Table(NamedTuple):
    """`rows` begin with the titles, and their first `labels` cells are text."""

    title: str
    labels: int
    rows: list[list[str]]


def tables(groups: list[Group]) -> list[Table]:
    found = []
    for title in dict.fromkeys(group.table for group in groups):
        own = [group for group in groups if group.table == title]
        axes = list(dict.fromkeys(axis for group in own for axis in group.labels))
        keys = [key for key in MEASURES if any(len(group.values(key)) for group in own)]
        single = all(group.values("num_agents").max() == 1 for group in own)
        keys = [key for key in keys if not (key == "worst_return" and (single or "spacing" not in keys))]
        # The Behavioral Entropy paper reports this maximum, so it stands beside the mean.
        best = single and "mean_return" in keys
        rows = [[*axes, "runs", *(MEASURES[key][0] for key in keys), *(["best run"] if best else [])]]
        for group in own:
            ends = ", ".join(f"{group.count(end)} {end}" for end in ("diverged", "stopped") if group.count(end))
            count = f"{len(group.runs)} ({ends})" if ends else str(len(group.runs))
            cells = [_spread(group.values(key), MEASURES[key][1]) for key in keys]
            if best:
                cells.append(_spread(np.sort(group.values("mean_return"))[-1:], ".1f"))
            rows.append([*(group.labels.get(axis, "") for axis in axes), count, *cells])
        found.append(Table(title, len(axes), rows))
    return found


def _spread(values: np.ndarray, spec: str) -> str:
    if len(values) < 2:
        return format(values[0], spec) if len(values) else ""
    return f"{values.mean():{spec}} ± {values.std(ddof=1):{spec}}"


def markdown(found: list[Table], notes: list[str]) -> str:
    def text(cell: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", " ".join(cell.split()))

    blocks = []
    for title, _, rows in found:
        lines = [f"| {' | '.join(map(text, row))} |" for row in rows]
        lines.insert(1, "|---" * len(rows[0]) + "|")
        if title:
            blocks.append(f"## {text(title)}")
        blocks.append("\n".join(lines))
    return _sealed("\n\n".join([*blocks, *map(text, notes), ""]).encode(errors="replace").decode())


def _sealed(body: str) -> str:
    return body + _SEAL.format(hashlib.sha256(body.encode()).hexdigest()[:16])


def is_markdown(path: Path, page: Path) -> bool:
    """Whether `markdown` wrote it, and nobody has added to it since.

    Release 0.3.0 wrote no seal. Its file is known by saying nothing that the `page` beside it does not.
    """
    text = path.read_text("utf-8")
    if text == _sealed(text.rpartition("<!--")[0]):
        return True
    shown = html.unescape(re.sub(r"<[^>]*>", "", page.read_text("utf-8")))
    said, shown = (re.sub(r"[\W_]", "", each) for each in (text, shown))
    return is_page(page) and "| runs |" in text and said in shown


def comma_separated(groups: list[Group]) -> str:
    """One row for each group, with unrounded numbers. A label that a spreadsheet would run is kept as text."""
    axes = list(dict.fromkeys(axis for group in groups for axis in group.labels))
    keys = [key for key in MEASURES if any(len(group.values(key)) for group in groups)]
    rows: list[list[object]] = [["table", *axes, "runs", "diverged", *(key + x for key in keys for x in ("", "_std"))]]
    for group in groups:
        labels = [group.labels.get(axis, "") for axis in axes]
        rows.append([group.table, *labels, len(group.runs), group.count("diverged")])
        for values in map(group.values, keys):
            rows[-1] += [values.mean() if len(values) else None, values.std(ddof=1) if len(values) > 1 else None]
    buffer = io.StringIO()
    guarded = ([re.sub(r"^(?=\s*[=+\-@])", "'", x) if isinstance(x, str) else x for x in row] for row in rows)
    csv.writer(buffer, lineterminator="\n").writerows(guarded)
    return buffer.getvalue()


def is_comma_separated(path: Path) -> bool:
    """Whether it has the columns that `comma_separated` writes, and no others."""
    with path.open(encoding="utf-8") as file:
        header = file.readline(1 << 16)
    return re.fullmatch(rf"table,(.*,)?runs,diverged(,({'|'.join(MEASURES)}),\3_std)*\n", header) is not None
