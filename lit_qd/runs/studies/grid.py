"""Expanding a study file into its cells."""

import itertools
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lit_qd.errors import InputError
from lit_qd.shipped import find_config, read_config

_GRID_KEYS = {"include", "data_from", "only", "set", "axes", "rules"}


@dataclass(frozen=True, eq=False)
class Cell:
    """One run of a study.

    Attributes:
        labels: Its place on each axis.
        settings: Options of `lit-qd fit`, without their dashes.
        parent: The cell whose run folder is this one's data.
        missing: The file that it needs and does not have.
    """

    grid: str
    labels: dict[str, str]
    settings: dict[str, Any]
    parent: "Cell | None" = None
    missing: str | None = None

    @property
    def name(self) -> str:
        """Also its folder, within the study's."""
        parts = (f"seed{label}" if axis == "seed" else label for axis, label in self.labels.items())
        return "/".join(re.sub(r"[^\w.+=-]+|^\.", "-", text) for text in (self.grid, "_".join(parts) or "run"))


def expand(study: str | Path, files: Path | None = None, overrides: dict[str, Any] | None = None) -> list[Cell]:
    """A study's cells, in an order that depends on the file alone. `files` is a folder of datasets to use."""
    path = find_config(study, "studies/")
    grids = read_config(path).get("grids")
    if not (isinstance(grids, dict) and grids):
        raise InputError(f"{path} is not a study: it needs a mapping under `grids:`. For one run, use lit-qd fit.")
    if files and not files.is_dir():
        raise InputError(f"{files} is not a folder; name the one that holds the dataset files.")
    cells: list[Cell] = []
    for name, grid in grids.items():
        try:
            cells += _cells(str(name), _merged(grid, path), cells)
        except InputError:
            raise
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"The grid {name} in {path} is malformed ({error!r}); see the manual's page on studies."
            ) from error
    if len(names := [cell.name for cell in cells]) > len(set(names)):
        raise InputError(f"Two cells of {path} are both named {max(names, key=names.count)}; change a label.")
    for cell in cells:
        cell.settings.update(overrides or {})
    return [_with_file(cell, files) for cell in cells]


def _merged(grid: dict[str, Any], path: Path) -> dict[str, Any]:
    """A grid with the parts that it includes, which come first."""
    if unknown := grid.keys() - _GRID_KEYS:
        raise InputError(f"A grid in {path} has the key {min(unknown)!r}; use {', '.join(sorted(_GRID_KEYS))}.")
    beside = [(path.parent / part, part) for part in grid.get("include", [])]
    parts = [*(read_config(near if near.is_file() else find_config(part, "studies/")) for near, part in beside), grid]
    merged = {key: {k: v for part in parts for k, v in part.get(key, {}).items()} for key in ("set", "axes")}
    return grid | merged | {"rules": [rule for part in parts for rule in part.get("rules", [])]}


def _cells(name: str, grid: dict[str, Any], earlier: list[Cell]) -> list[Cell]:
    parents: list[Cell | None] = [None]
    if source := grid.get("data_from"):
        parents = [cell for cell in earlier if cell.grid == source]
        if not parents:
            raise InputError(f"The grid {name} takes its data from {source}, which must be a grid above it.")
    axes = {axis: _choices(axis, values) for axis, values in grid["axes"].items()}
    cells = []
    for parent, *choices in itertools.product(parents, *(choices.items() for choices in axes.values())):
        labels = (parent.labels if parent else {}) | {axis: label for axis, (label, _) in zip(axes, choices)}
        settings = ({"seed_everything": int(labels["seed"])} if "seed" in labels else {}) | grid["set"]
        for _, chosen in choices:
            settings |= chosen
        for rule in grid["rules"]:
            settings |= rule["set"] if _matches(labels, rule["where"]) else {}
        if _matches(labels, grid.get("only", {})):
            cells.append(Cell(name, dict(sorted(labels.items(), key=lambda item: item[0] == "seed")), settings, parent))
    if not cells:
        raise InputError(f"The grid {name} has no cells; check its `only` against its labels.")
    return cells


def _choices(axis: str, values: Any) -> dict[str, dict[str, Any]]:
    """An axis is a mapping from labels to settings, or a list of values for the one setting that it is named after."""
    if isinstance(values, dict):
        return {str(label): dict(settings or {}) for label, settings in values.items()}
    if axis == "seed":
        return {str(int(value)): {} for value in values}
    return {f"{axis.rpartition('.')[2]}={value}": {axis: value} for value in values}


def _matches(labels: dict[str, str], wanted: dict[str, Any]) -> bool:
    """Whether each named axis has one of the wanted labels. `*` stands for any text."""

    def fits(label: str, pattern: object) -> bool:
        return re.fullmatch(re.escape(str(pattern)).replace(r"\*", ".*"), label) is not None

    options = {axis: values if isinstance(values, list) else [values] for axis, values in wanted.items()}
    return all(axis in labels and any(fits(labels[axis], each) for each in options[axis]) for axis in options)


def _with_file(cell: Cell, files: Path | None) -> Cell:
    """A cell's `file` replaces its sources if there is a folder of files, and is needed if it has no others."""
    wanted = cell.settings.pop("file", None)
    if wanted is None or (not files and "data.sources" in cell.settings):
        return cell
    for path in sorted(files.iterdir()) if files else []:
        if path.name.lower().replace("_", "-") == wanted.lower().replace("_", "-"):
            cell.settings["data.sources"] = [str(path.absolute())]
            return cell
    return replace(cell, missing=wanted)
