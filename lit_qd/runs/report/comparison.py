"""One page that compares many runs, from their `results.json`. Nothing is played again."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from lit_qd.envs.planes import plane_of
from lit_qd.outputs import Outputs, named_by_user
from lit_qd.runs.report import contrasts, maps, tables
from lit_qd.runs.report.groups import Group, pool
from lit_qd.runs.report.html import CLUE_NOTE, fill, is_page, page_path
from lit_qd.runs.report.outcomes import find_runs, read_outcomes
from lit_qd.sources import load_dataset

_REMEDIES = {"λ = 0": "--model.uniqueness_weight=0", "offset clones": "--model=OffsetClones"}


def compare(runs: Sequence[str | Path], output: str | Path | None = None) -> Path:
    """Write the page, with its tables beside it as Markdown and CSV, and return its path."""
    folders = find_runs(runs)
    home = Path(runs[0]).expanduser() if len(runs) == 1 else Path(os.path.commonpath([x.path.parent for x in folders]))
    path = page_path(output, home)
    markdown, sheet = path.with_suffix(".md"), path.with_suffix(".csv")
    outputs = Outputs(
        {
            path: named_by_user if output else is_page,
            markdown: lambda file: tables.is_markdown(file, path),
            sheet: tables.is_comma_separated,
        },
        "give lit-qd report another --output",
    )
    outcomes, unread = read_outcomes(folders, runs)
    groups, unpooled = pool(outcomes)
    for warning in (notes := unread + unpooled):
        print(warning, file=sys.stderr)
    datasets = _by_data([group for group in groups if len({run.data for run in group.runs}) == 1])
    populations = [own for own in datasets if any(_is_population(group) for group in own)]

    for own in populations:
        for control in sorted(_REMEDIES.keys() - {group.runs[0].control for group in own}):
            notes.append(
                f"The control {control} is missing for {own[0].runs[0].data_name}, so its diversity cannot be judged. "
                f"Add a run with {_REMEDIES[control]}."
            )
    if any(group.runs[0].results["learner"] == "CLUE" for group in groups):
        notes.append(CLUE_NOTE)
    references = {
        run.results["data"]["references"]["origin"]
        for group in groups
        for run in group.runs
        if "normalized_score" in run.results
    }
    if references:
        notes.append(f"Scores run from 0 to 100 between reference returns from: {'; '.join(sorted(references))}.")

    plots = {
        "trade_off": contrasts.trade_off(populations),
        "bandwidth": contrasts.against_bandwidth(populations),
        "actions": contrasts.action_distances([own for own in datasets if len(own) > 1 or own in populations]),
    }
    explorers = _by_data([group for group in groups if len(group.values("coverage_entropy"))])
    for index, own in enumerate(explorers):
        plots |= {f"{name}{index}": figure for name, figure in _coverage(own).items()}
    found = tables.tables(groups)
    page = fill(
        "comparison.html",
        {name: figure for name, figure in plots.items() if figure},
        name=home.absolute().name,
        count=sum(len(group.runs) for group in groups),
        tables=found,
        notes=notes,
        explored=[own[0].runs[0].data_name for own in explorers],
    )
    texts = {markdown: tables.markdown(found, notes), sheet: tables.comma_separated(groups)}
    outputs.write({path: page} | {file: text.encode(errors="replace") for file, text in texts.items()})
    return path


def _by_data(groups: list[Group]) -> list[list[Group]]:
    keys = dict.fromkeys(group.runs[0].data for group in groups)
    return [[group for group in groups if group.runs[0].data == key] for key in keys]


def _is_population(group: Group) -> bool:
    return group.runs[0].results["num_agents"] > 1 and bool(group.runs[0].results["data"]["sources"])


def _coverage(groups: list[Group]) -> dict[str, Figure]:
    """Curves for every run, and pictures of each group's first."""
    curves, states = {}, {}
    for group in groups:
        histories = [run.results["history"]["evaluation"] for run in group.runs if "coverage_entropy" in run.results]
        curves[group.name(groups)] = [maps.growth(history) for history in histories]
        if (first := group.runs[0].folder).dataset.exists() or first.checkpoint.exists():
            dataset = load_dataset(first.path)
            states[group.name(groups)], task = dataset.obs.numpy(), dataset.task
    return maps.coverage(curves, states, plane_of(task) if states else None)
