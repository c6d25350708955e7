"""Sorting many runs into the rows of a comparison, in which runs that differ only in their seed are pooled."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from lit_qd.errors import InputError
from lit_qd.folder import CELL_FILE, RunFolder, find_checkpoint
from lit_qd.shipped import read_config


@dataclass(frozen=True)
class Outcome:
    """A run that has ended, as its `results.json` and `config.yaml` have it."""

    folder: RunFolder
    results: dict[str, Any]
    config: dict[str, Any]

    @property
    def data(self) -> tuple[Any, ...]:
        """Equal for runs whose returns and diversity are on one scale."""
        data = self.results["data"]
        return json.dumps(data["task"]), *(source["sha256"] for source in data["sources"])

    @property
    def data_name(self) -> str:
        data = self.results["data"]
        names = [
            Path(source["id"]).name if source["id"].startswith("/") else source["id"] for source in data["sources"]
        ]
        return " on ".join(filter(None, [" + ".join(names), data["task"] and data["task"]["id"]]))

    @property
    def control(self) -> str | None:
        """Which of the two controls this is, if it is one."""
        settings = self.config["model"]["init_args"]
        if self.results["learner"] == "OffsetClones":
            return "offset clones"
        return "λ = 0" if settings.get("uniqueness_weight") == 0 and self.results["num_agents"] > 1 else None


@dataclass
class Group:
    """One row. `table` names the study's grid, and is empty for loose runs."""

    table: str
    labels: dict[str, str]
    runs: list[Outcome] = field(default_factory=list)

    def values(self, key: str) -> np.ndarray:
        return np.array([run.results[key] for run in self.runs if run.results.get(key) is not None])

    def name(self, among: Sequence["Group"]) -> str:
        """The labels that tell it from the others."""
        telling = [text for axis, text in self.labels.items() if any(x.labels.get(axis) != text for x in among)]
        return ", ".join(telling) or self.runs[0].results["learner"]


def find_runs(paths: Sequence[str | Path]) -> list[RunFolder]:
    """Each path is a run, a checkpoint, or a folder with runs anywhere inside. Of a study's cell, the latest counts."""
    found: dict[Path, RunFolder] = {}
    for path in (Path(each).expanduser().absolute() for each in paths):
        inside = [RunFolder(config.parent) for config in sorted(path.glob("**/config.yaml"))]
        runs = [run for run in inside if run.lock.exists() or run.results.exists() or run.checkpoint.exists()]
        for run in runs or [RunFolder.around(find_checkpoint(path))]:
            found[run.cell if run.cell.exists() else run.path] = run
    return list(found.values())


def collect(folders: list[RunFolder], roots: Sequence[str | Path]) -> tuple[list[Group], list[str]]:
    """The groups, and the runs and cells that are left out because they have no result."""
    outcomes, absent = [], []
    for folder in folders:
        if folder.status() in ("finished", "stopped", "diverged"):
            outcomes.append(Outcome(folder, json.loads(folder.results.read_bytes()), read_config(folder.config)))
        else:
            absent.append(folder.path.parent.name if folder.cell.exists() else folder.path.name)
    cells = {cell for root in roots for cell in Path(root).expanduser().absolute().glob(f"**/{CELL_FILE}")}
    absent += sorted(cell.parent.name for cell in cells - {folder.cell for folder in folders})
    if not outcomes:
        raise InputError("None of these runs has ended yet; resume them, or report on one at a time.")
    loose = [outcome for outcome in outcomes if not outcome.folder.cell.exists()]
    groups: dict[str, Group] = {}
    for outcome in outcomes:
        if outcome.folder.cell.exists():
            cell = json.loads(outcome.folder.cell.read_bytes())
            study = outcome.folder.cell.parents[2].name
            group = Group(f"{study}: {cell['grid']}", {k: v for k, v in cell["labels"].items() if k != "seed"})
        else:
            group = Group("", _labels(outcome, loose))
        groups.setdefault(repr(group), group).runs.append(outcome)
    return list(groups.values()), absent


def _labels(outcome: Outcome, among: list[Outcome]) -> dict[str, str]:
    """Its data, and its learner with every setting that differs between that learner's runs."""

    def settings(run: Outcome) -> dict[str, Any]:
        data = {key: value for key, value in run.config["data"].items() if key not in ("sources", "env", "columns")}
        trainer = {"updates": run.results["updates"], "precision": run.results["precision"]}
        return run.config["model"]["init_args"] | data | trainer

    own, learner = settings(outcome), outcome.results["learner"]
    peers = [settings(run) for run in among if run.results["learner"] == learner and run.data == outcome.data]
    differing = [f"{key}={value}" for key, value in own.items() if any(peer.get(key, value) != value for peer in peers)]
    namesakes = list(dict.fromkeys(run.data for run in among if run.data_name == outcome.data_name))
    data = outcome.data_name + f" ({namesakes.index(outcome.data) + 1})" * (len(namesakes) > 1)
    return {"data": data, "method": " ".join([learner, *differing])}
