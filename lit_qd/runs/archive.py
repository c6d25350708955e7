"""A run's agents by their measures: the one nearest to those wanted, or all of them as a pyribs archive."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lit_qd.errors import InputError, require_extra
from lit_qd.runs.load import load_run

SLACK = 0.1  # The share of the agents' range by which a wanted measure may lie beyond it.


def nearest_agent(run: str | Path, measures: Mapping[str, float]) -> int:
    """The agent whose predicted measures are nearest to these, each in units of the agents' range."""
    loaded = load_run(run)
    names, predicted = list(loaded.profile.objectives.measures), loaded.population.measures
    if predicted is None:
        raise InputError(f"{run} predicts no measures. Finish a run of Repertoire or AnchoredUB with some in columns.")
    if not (isinstance(measures, Mapping) and measures and set(measures) <= set(names)):
        raise InputError(f"Give a value for one or more of this run's measures, which are {', '.join(names)}.")
    distances = np.zeros(len(predicted))
    for name, wanted in measures.items():
        values = predicted[:, names.index(name)].numpy()
        low, high = values.min(), values.max()
        if not (
            isinstance(wanted, int | float) and low - SLACK * (high - low) <= wanted <= high + SLACK * (high - low)
        ):
            raise InputError(f"No agent's {name} is near {wanted}; choose a number from {low:.4g} to {high:.4g}.")
        distances += ((values - wanted) / (high - low or math.inf)) ** 2
    return int(distances.argmin())


def load_archive(run: str | Path) -> Any:
    """A `Repertoire` run as a pyribs `GridArchive`. Solutions are agents' indices, and objectives checked shares."""
    if "repertoire" not in (results := load_run(run).stored_results()):
        raise InputError(f"{run} holds no repertoire. Give the folder of a finished run of --model Repertoire.")
    require_extra("repertoire", "A repertoire's archive", "ribs")
    from ribs.archives import GridArchive

    grid, names = results["repertoire"], list(results["measures"])
    archive = GridArchive(
        solution_dim=1,
        dims=[grid["cells"]] * len(names),
        ranges=[grid["ranges"][name] for name in names],
        solution_dtype=np.int64,
    )
    agents = np.arange(len(grid["shares"]))[:, None]
    archive.add(agents, grid["shares"], np.array([results["measures"][name] for name in names]).T)
    return archive
