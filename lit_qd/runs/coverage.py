"""Comparing how much of an environment several datasets cover."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lit_qd.envs.spaces import require_match
from lit_qd.errors import InputError
from lit_qd.evaluation.coverage import SAMPLE_SIZE, Yardstick
from lit_qd.outputs import Outputs
from lit_qd.runs.report import maps
from lit_qd.runs.report.pictures import earlier_png, png
from lit_qd.sources import load_dataset

DPI = 130


def coverage(
    sources: Sequence[str | Path] | str | Path, output: str | Path | None = None, labels: Sequence[str] | None = None
) -> dict[str, Any]:
    """Measure each dataset's coverage, whole and at every tenth. Returns the `datasets`' figures and the `pictures`.

    Args:
        sources: Datasets of one environment, such as explorers' run folders.
        output: A folder for `embedding.png`, `entropy.png` and, where a task has a map, `occupancy.png`.
        labels: A name for each source.
    """
    sources = [sources] if isinstance(sources, str | Path) else list(sources)
    names = list(labels or map(str, sources))
    if not 0 < len(sources) == len(names) == len(set(names)):
        raise InputError(f"There are {len(sources)} datasets and {len(set(names))} distinct labels; give one for each.")
    states: dict[str, np.ndarray] = {}
    for name, source in zip(names, sources):
        dataset = load_dataset(source)
        if not states:
            spaces, task = dataset.spaces, dataset.task
        if spaces.pixels or len(dataset) < 200:
            raise InputError(f"Coverage needs at least 200 steps of vector observations, which {name} does not have.")
        require_match(spaces, dataset.spaces, names[0], name)
        states[name] = dataset.obs.numpy()
    yardstick = Yardstick.of_task(task) if task else Yardstick.pooled(list(states.values()))
    count = min(SAMPLE_SIZE, *map(len, states.values()))  # Estimates compare only at equal sample sizes.
    measures: dict[str, Any] = {}
    for name, obs in states.items():
        prefixes = [len(obs) * tenth // 10 for tenth in range(1, 11)]
        curve = [{"steps": steps} | yardstick.measure(obs[:steps], count) for steps in prefixes]
        measures[name] = curve[-1] | {"curve": curve}

    pictures = {}
    if output:
        curves = {name: [maps.growth(own["curve"])] for name, own in measures.items()}
        figures = maps.coverage(curves, states, yardstick.plane)
        drawn = {Path(output).expanduser() / f"{name}.png": figure for name, figure in figures.items()}
        outputs = Outputs({path: earlier_png(tuple(x.get_size_inches()), DPI) for path, x in drawn.items()})
        outputs.write({path: png(figure, DPI) for path, figure in drawn.items()})
        pictures = {path.stem: str(path) for path in drawn}
    return {"datasets": measures, "pictures": pictures}
