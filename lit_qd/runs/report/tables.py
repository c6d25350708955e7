"""A comparison's tables: mean ± standard deviation over seeds, as text, Markdown and CSV."""

import csv
import io
import re
from typing import NamedTuple

import numpy as np

from lit_qd.runs.report.groups import Group

MEASURES = {
    "mean_return": ("return", ".1f"),
    "worst_return": ("worst agent", ".1f"),
    "normalized_score": ("score", ".1f"),
    "spacing": ("spacing", ".2f"),
    "identifiability": ("identifiability", ".2f"),
    "state_diversity": ("state diversity", ".2g"),
    "action_diversity": ("action diversity", ".2g"),
    "action_distance": ("action distance", ".2f"),
    "disagreement": ("disagreement", ".2f"),
    "coverage_entropy": ("entropy", ".1f"),
    "coverage_cells": ("cells visited", ".2f"),
    "coverage_radius": ("radius", ".1f"),
}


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
        best = single and "mean_return" in keys  # The poster reports this maximum, so it stands beside the mean.
        rows = [[*axes, "runs", *(MEASURES[key][0] for key in keys), *["best run"] * best]]
        for group in own:
            diverged = sum(run.results["status"] == "diverged" for run in group.runs)
            count = str(len(group.runs)) + f" ({diverged} diverged)" * bool(diverged)
            cells = [_spread(group.values(key), MEASURES[key][1]) for key in keys]
            cells += [_spread(np.sort(group.values("mean_return"))[-1:], ".1f")] * best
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
        blocks += [f"## {text(title)}"] * bool(title) + ["\n".join(lines)]
    return "\n\n".join([*blocks, *map(text, notes)]) + "\n"


def comma_separated(groups: list[Group]) -> str:
    """One row for each group, with unrounded numbers. A label that a spreadsheet would run is kept as text."""
    axes = list(dict.fromkeys(axis for group in groups for axis in group.labels))
    keys = [key for key in MEASURES if any(len(group.values(key)) for group in groups)]
    rows: list[list[object]] = [["table", *axes, "runs", "diverged", *(key + x for key in keys for x in ("", "_std"))]]
    for group in groups:
        diverged = sum(run.results["status"] == "diverged" for run in group.runs)
        rows.append([group.table, *(group.labels.get(axis, "") for axis in axes), len(group.runs), diverged])
        for values in map(group.values, keys):
            rows[-1] += [values.mean() if len(values) else None, values.std(ddof=1) if len(values) > 1 else None]
    buffer = io.StringIO()
    guarded = ([re.sub(r"^(?=\s*[=+\-@])", "'", x) if isinstance(x, str) else x for x in row] for row in rows)
    csv.writer(buffer, lineterminator="\n").writerows(guarded)
    return buffer.getvalue()
