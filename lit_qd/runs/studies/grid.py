"""Expanding a study file into its cells."""

import itertools
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from lit_qd.errors import InputError
from lit_qd.shipped import find_config, read_config

_GRID_KEYS = {"include", "data_from", "only", "set", "axes", "rules"}
# Each rule's `where`, with the labels that it was tried on. Grids may share a rule that only some of them need.
_Conditions = dict[str, tuple[dict[str, Any], list[dict[str, str]]]]


@dataclass(frozen=True, eq=False)
class Cell:
    """One run of a study.

    Attributes:
        labels: Its place on each axis.
        settings: Options of `lit-qd fit`, without their dashes.
        parent: The cell whose run folder is this one's data.
        missing: The file that it needs and does not have.
        chosen: For each axis, the settings that its label stands for.
        overridden: Those of them that the user replaced for every cell, as text.
    """

    grid: str
    labels: dict[str, str]
    settings: dict[str, Any]
    parent: "Cell | None" = None
    missing: str | None = None
    chosen: dict[str, dict[str, Any]] = field(default_factory=dict)
    overridden: str = ""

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
    conditions: _Conditions = {}
    for name, grid in grids.items():
        try:
            cells += _cells(str(name), _merged(grid, path), cells, conditions)
        except InputError:
            raise
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"The grid {name} in {path} is malformed ({error!r}); see the manual's page on studies."
            ) from error
    if len(names := [cell.name for cell in cells]) > len(set(names)):
        raise InputError(f"Two cells of {path} are both named {max(names, key=names.count)}; change a label.")
    for condition, labelled in conditions.values():
        _require_matches(condition, labelled, path)
    final: dict[Cell | None, Cell] = {}
    for cell in cells:
        final[cell] = replace(_with_file(_overridden(cell, overrides or {}), files), parent=final.get(cell.parent))
    _require_distinct(cells, overrides or {})
    return list(final.values())


def flattened(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Each setting under one dotted name, however it was nested or spelled."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        name = f"{prefix}{key}".replace(".init_args", "").replace("model.class_path", "model")
        flat |= flattened(value, f"{name}.") if isinstance(value, dict) and value else {name: value}
    return flat


def _values(settings: dict[str, Any]) -> dict[str, Any]:
    """`flattened`, with text read as `lit-qd fit` reads it."""

    def parsed(value: Any) -> Any:
        with suppress(yaml.YAMLError):
            return yaml.safe_load(value) if isinstance(value, str) else value
        return value

    return flattened({key: parsed(value) for key, value in settings.items()})


def _overridden(cell: Cell, overrides: dict[str, Any]) -> Cell:
    """The cell with `overrides`. A label that spells out a value must stay true; beside any other, they are shown."""
    settings, replaced = cell.settings | overrides, {}
    final, given = _values(settings), _values(overrides)
    for axis, chosen in cell.chosen.items():
        for key, value in _values(chosen).items():
            if final.get(key, value) == value:
                continue
            spelled_out = chosen.keys() == {axis} and cell.labels[axis].startswith(f"{axis.rpartition('.')[2]}=")
            if spelled_out or (axis, key) == ("seed", "seed_everything"):
                cause = "--set" if key in given else "another of the study's settings"
                raise InputError(
                    f"The cell {cell.name} would run with {key}={final[key]}, as {cause} replaces the value of its "
                    f"axis {axis}. Leave that out, or change the axis."
                )
            if key in given:
                replaced[key] = final[key]
    return replace(cell, settings=settings, overridden=" ".join(f"{key}={x}" for key, x in replaced.items()))


def _require_distinct(cells: list[Cell], overrides: dict[str, Any]) -> None:
    """Refuse overrides that take away all that tells two cells apart."""
    seen: dict[tuple[str, Cell | None, str], Cell] = {}
    for cell in cells if overrides else []:
        other = seen.setdefault((cell.grid, cell.parent, str(sorted(_values(cell.settings | overrides).items()))), cell)
        if other.settings != cell.settings:
            raise InputError(
                f"With --set, the cells {other.name} and {cell.name} would run alike, as it replaces what their axis "
                "varies. Leave that out, or change the axis."
            )


def _require_matches(condition: dict[str, Any], labelled: list[dict[str, str]], path: Path) -> None:
    """Refuse a `where` that no cell meets."""
    if not any(_matches(labels, condition) for labels in labelled):
        axes = dict.fromkeys(axis for labels in labelled for axis in labels)
        known = "; ".join(
            f"{axis}: {', '.join(dict.fromkeys(x[axis] for x in labelled if axis in x))}" for axis in axes
        )
        raise InputError(
            f"The rule for {condition} in {path} matches no cell. Mend or remove it; the labels are {known}."
        )


def _merged(grid: dict[str, Any], path: Path) -> dict[str, Any]:
    """A grid with the parts that it includes, which come first."""
    if unknown := grid.keys() - _GRID_KEYS:
        raise InputError(f"A grid in {path} has the key {min(unknown)!r}; use {', '.join(sorted(_GRID_KEYS))}.")
    beside = [(path.parent / part, part) for part in grid.get("include", [])]
    parts = [*(read_config(near if near.is_file() else find_config(part, "studies/")) for near, part in beside), grid]
    merged = {key: {k: v for part in parts for k, v in part.get(key, {}).items()} for key in ("set", "axes")}
    return grid | merged | {"rules": [rule for part in parts for rule in part.get("rules", [])]}


def _cells(name: str, grid: dict[str, Any], earlier: list[Cell], conditions: _Conditions) -> list[Cell]:
    parents: list[Cell | None] = [None]
    if source := grid.get("data_from"):
        parents = [cell for cell in earlier if cell.grid == source]
        if not parents:
            raise InputError(f"The grid {name} takes its data from {source}, which must be a grid above it.")
    axes = {axis: _choices(axis, values) for axis, values in grid["axes"].items()}
    cells = []
    for parent, *choices in itertools.product(parents, *(choices.items() for choices in axes.values())):
        labels = (parent.labels if parent else {}) | {axis: label for axis, (label, _) in zip(axes, choices)}
        seed = {"seed_everything": int(labels["seed"])} if "seed" in labels else {}
        chosen = {axis: own for axis, (_, own) in zip(axes, choices)}
        settings = seed | grid["set"]
        for own in chosen.values():
            settings |= own
        if "seed" in axes:
            chosen["seed"] = seed | chosen["seed"]
        for rule in grid["rules"]:
            conditions.setdefault(str(rule), (rule["where"], []))[1].append(labels)
            settings |= rule["set"] if _matches(labels, rule["where"]) else {}
        if _matches(labels, grid.get("only", {})):
            ordered = dict(sorted(labels.items(), key=lambda item: item[0] == "seed"))
            cells.append(Cell(name, ordered, settings, parent, chosen=chosen))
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
