"""Finding runs, and reading what their files say of them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from lit_qd.errors import InputError
from lit_qd.folder import CELL_FILE, ENDED, RunFolder, find_checkpoint, read_cell
from lit_qd.shipped import read_config

MEASURES = {
    "mean_return": ("return", ".1f"),
    "worst_return": ("worst agent", ".1f"),
    "best_estimate": ("best estimate", ".1f"),
    "worst_estimate": ("worst estimate", ".1f"),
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
_CIRCUMSTANCES: tuple[str, ...] = ("seconds", "compile_seconds", "updates_per_second", "device", "data")
_CIRCUMSTANCES += ("best_estimate", "worst_estimate")
_OF_ONE_SEED = ("seed", "sources", "run")  # The data is known by its hash, wherever it lay.


@dataclass(frozen=True)
class Outcome:
    """A run that has ended, as its `results.json`, its `config.yaml` and in a study its `cell.json` have it."""

    folder: RunFolder
    results: dict[str, Any]
    config: dict[str, Any]
    cell: dict[str, Any] | None

    @classmethod
    def read(cls, folder: RunFolder) -> Self:
        cell = read_cell(folder.cell) if folder.cell.exists() else None
        try:
            outcome = cls(folder, json.loads(folder.results.read_bytes()), read_config(folder.config), cell)
            whole = outcome._is_whole()
        except (AttributeError, LookupError, TypeError, ValueError):
            whole = False
        if not whole:
            raise InputError(
                f"The results.json or config.yaml in {folder.path} is cut short or damaged; copy it again."
            )
        if estimates := folder.saved_estimates(outcome.results.get("updates"), outcome.results["num_agents"]):
            outcome.results.update(best_estimate=max(estimates), worst_estimate=min(estimates))
        return outcome

    def _is_whole(self) -> bool:
        """Whether everything that a comparison reads is there, and of its kind."""
        results, agents = self.results, self.results["num_agents"]
        texts = [results["learner"], self.data_name, *self.data]
        if "normalized_score" in results:
            texts.append(results["data"]["references"]["origin"])
        numbers = [results.get(key) for key in MEASURES]
        if "coverage_entropy" in results:
            history = results["history"]["evaluation"]
            numbers += [x[key] for x in history if "coverage_entropy" in x for key in ("steps", "coverage_entropy")]
        means = np.array(results.get("mean_states", [[0]] * agents), float)
        quantiles = np.array(results.get("action_distance_quantiles", [[0] * 5] * agents), float)
        return (
            all(isinstance(text, str) for text in texts)
            and all(isinstance(number, int | float | None) for number in numbers)
            and (means.shape[:-1], quantiles.shape) == ((agents,), (agents, 5))
            and bool(self.settings)
        )

    @property
    def settings(self) -> dict[str, Any]:
        """What was set, apart from the seed and the data. A study's seeds may end early, or meet other hardware."""
        data = {key: value for key, value in self.config["data"].items() if key not in ("sources", "env", "columns")}
        if self.cell:
            trainer = {key: self.config["trainer"].get(key) for key in ("max_steps", "precision")}
        else:
            trainer = {key: self.results[key] for key in ("updates", "precision")}
        return self.config["model"].get("init_args", {}) | data | trainer

    @property
    def earlier_training(self) -> str:
        """The stretches that it trained with other settings or data, as text that is the same for every seed."""

        def unseeded(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: unseeded(x) for key, x in value.items() if key not in _OF_ONE_SEED}
            return [*map(unseeded, value)] if isinstance(value, list) else value

        stretches = self.results.get("continued_from")
        return json.dumps(unseeded(stretches), sort_keys=True) if stretches else ""

    @property
    def figures(self) -> str:
        """Equal for a run and its copy, or its exact repetition."""
        return json.dumps({key: x for key, x in self.results.items() if key not in _CIRCUMSTANCES}, sort_keys=True)

    @property
    def data(self) -> tuple[Any, ...]:
        """Equal for runs whose returns and diversity are on one scale."""
        data = self.results["data"]
        return json.dumps(data["task"]), *(source["sha256"] for source in data["sources"])

    @property
    def shared_data(self) -> tuple[Any, ...]:
        """What all seeds of a row have in common: the data, unless another cell of the study collected it for each."""
        collectors = [Path(source["id"]).parent.parts[-2:] for source in self.results["data"]["sources"]]
        study = self.folder.cell.parent.parent.parent
        collected = any(len(parts) == 2 and study.joinpath(*parts, CELL_FILE).exists() for parts in collectors)
        return self.data[:1] if self.cell and collected else self.data

    @property
    def data_name(self) -> str:
        data = self.results["data"]
        names = [path.name if (path := Path(source["id"])).root else source["id"] for source in data["sources"]]
        name = " on ".join(filter(None, [" + ".join(names), data["task"] and data["task"]["id"]]))
        return name.encode(errors="replace").decode()  # A file's name need not be valid UTF-8.

    @property
    def control(self) -> str | None:
        """Which of the two controls this is, if it is one."""
        if self.results["learner"] == "OffsetClones":
            return "offset clones"
        return "λ = 0" if self.settings.get("uniqueness_weight") == 0 and self.results["num_agents"] > 1 else None


def find_runs(paths: Sequence[str | Path]) -> list[RunFolder]:
    """Each path is a run, a checkpoint, or a folder with runs anywhere inside. Of a study's cell, the latest counts."""
    found: dict[Path, RunFolder] = {}
    for path in (Path(each).expanduser().absolute() for each in paths):
        if path.is_file() and path.suffix != ".ckpt" and len(paths) > 1:
            continue  # `runs/*` also names the pages and tables of the comparison before.
        inside = [RunFolder(config.parent) for config in sorted(path.glob("**/config.yaml"))]
        runs = [run for run in inside if run.lock.exists() or run.results.exists() or run.checkpoint.exists()]
        for run in runs or [RunFolder.around(find_checkpoint(path))]:
            found[run.cell if run.cell.exists() else run.path] = run
    if not found:
        raise InputError("None of these is a run; give run folders or .ckpt files.")
    return list(found.values())


def read_outcomes(folders: list[RunFolder], roots: Sequence[str | Path]) -> tuple[list[Outcome], list[str]]:
    """The runs that have a result, and notes on the runs and cells that are left out."""
    outcomes, absent, damage = [], [], []
    for folder in folders:
        if folder.status() not in (*ENDED, "damaged"):
            absent.append(folder.path.parent.name if folder.cell.exists() else folder.path.name)
            continue
        try:
            outcomes.append(Outcome.read(folder))
        except InputError as error:
            damage.append(str(error))
    if not outcomes:
        raise InputError(
            damage[0] if damage else "None of these runs has ended yet; resume them, or report on one at a time."
        )
    cells = {cell for root in roots for cell in Path(root).expanduser().absolute().glob(f"**/{CELL_FILE}")}
    absent += sorted(cell.parent.name for cell in cells - {folder.cell for folder in folders})
    notes = [f"Left out, as they have not ended: {', '.join(absent)}."] if absent else []
    return outcomes, notes + [f"Left out: {text}" for text in damage]
