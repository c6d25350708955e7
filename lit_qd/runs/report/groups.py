"""Sorting many runs into the rows of a comparison, in which runs that differ only in their seed are pooled."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from lit_qd.runs.report.outcomes import Outcome

_DIFFERING = "trained with"  # The column that tells apart cells with the same labels.


@dataclass
class Group:
    """One row. `table` names the study's grid, and is empty for loose runs."""

    table: str
    labels: dict[str, str]
    runs: list[Outcome] = field(default_factory=list)

    def values(self, key: str) -> np.ndarray:
        return np.array([run.results[key] for run in self.runs if run.results.get(key) is not None], float)

    def count(self, status: str) -> int:
        return sum(run.results["status"] == status for run in self.runs)

    def name(self, among: Sequence["Group"]) -> str:
        """The labels that tell it from the others."""
        telling = [text for axis, text in self.labels.items() if any(x.labels.get(axis) != text for x in among)]
        return ", ".join(telling) or self.runs[0].results["learner"]


def pool(outcomes: list[Outcome]) -> tuple[list[Group], list[str]]:
    """The rows, and notes on what is not pooled. A run's own files decide, whatever a study's labels say."""
    loose = [outcome for outcome in outcomes if not outcome.cell]
    rows = [_study_row(outcome) if outcome.cell else Group("", _labels(outcome, loose)) for outcome in outcomes]
    keys = [repr(row) for row in rows]
    groups: dict[str, Group] = {}
    copies = []
    for outcome, row, key in zip(outcomes, rows, keys):
        if outcome.cell and (differences := _differences(outcome, [x for x, own in zip(outcomes, keys) if own == key])):
            row.labels[_DIFFERING] = " ".join(differences)
        runs = groups.setdefault(repr(row), row).runs
        if any(run.figures == outcome.figures for run in runs):
            copies.append(str(outcome.folder.path))
        else:
            runs.append(outcome)
    notes = [f"Left out, as they repeat another run's seed and results: {', '.join(copies)}."] if copies else []
    if any(_DIFFERING in row.labels for row in rows):
        notes.append("Kept apart: some cells with the same labels were not trained alike, as “trained with” shows.")
    return list(groups.values()), notes


def _study_row(outcome: Outcome) -> Group:
    assert outcome.cell is not None
    labels = {axis: label for axis, label in outcome.cell["labels"].items() if axis != "seed"}
    if overridden := outcome.cell.get("overridden"):
        labels["--set"] = overridden
    return Group(f"{outcome.folder.cell.parents[2].name}: {outcome.cell['grid']}", labels)


def _differences(outcome: Outcome, seeds: list[Outcome]) -> list[str]:
    """How a cell's run differs from those that the study takes for its other seeds."""
    learner = outcome.results["learner"]
    found = [learner] if any(run.results["learner"] != learner for run in seeds) else []
    if data := _numbered(outcome.shared_data, [run.shared_data for run in seeds]):
        found.append(f"data{data}")
    return found + _training(outcome, [run for run in seeds if run.results["learner"] == learner])


def _labels(outcome: Outcome, among: list[Outcome]) -> dict[str, str]:
    """Its data, and its learner with every setting that differs between that learner's runs."""
    learner = outcome.results["learner"]
    peers = [run for run in among if run.results["learner"] == learner and run.data == outcome.data]
    namesakes = [run.data for run in among if run.data_name == outcome.data_name]
    data = outcome.data_name + _numbered(outcome.data, namesakes)
    return {"data": data, "method": " ".join([learner, *_training(outcome, peers)])}


def _training(outcome: Outcome, peers: list[Outcome]) -> list[str]:
    """The settings in which it differs from some peer, and whether it began with others."""
    others = [peer.settings for peer in peers]
    found = [f"{key}={x}" for key, x in outcome.settings.items() if any(other.get(key, x) != x for other in others)]
    if earlier := outcome.earlier_training:
        found.append("continued" + _numbered(earlier, [x.earlier_training for x in peers if x.earlier_training]))
    return found


def _numbered(own: Hashable, among: Sequence[Hashable]) -> str:
    """Which of several kinds this is; nothing if all are alike."""
    kinds = list(dict.fromkeys(among))
    return f" ({kinds.index(own) + 1})" if len(kinds) > 1 else ""
