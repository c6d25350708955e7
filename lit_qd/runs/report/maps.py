"""Pictures of where agents went: routes, occupancy, embeddings, and entropy as data grows."""

import warnings
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.figure import Figure

from lit_qd.envs.planes import Plane
from lit_qd.errors import install_command
from lit_qd.evaluation.coverage import Yardstick, subsample
from lit_qd.runs.report.figures import panels_of
from lit_qd.types import Episode

EMBEDDED_STATES = 3000  # From each dataset.
COLUMNS = 3


def _backdrop(panel: Axes, plane: Plane) -> None:
    if plane.walls is None:
        panel.set(xlabel=plane.names[0], ylabel=plane.names[1])
        return
    walls = np.ma.masked_equal(plane.walls, False)
    panel.imshow(walls, ListedColormap(["0.75"]), extent=plane.extent, interpolation="nearest", zorder=1)
    panel.set_axis_off()


def routes(played: list[list[Episode]], plane: Plane, paths: Sequence[tuple[int, np.ndarray]] = ()) -> Figure:
    """One panel for each agent. `paths` pairs an agent with the polyline it was asked to follow."""
    figure, panels = panels_of(len(played), 5, 2.2, 2.4)
    for agent, (panel, episodes) in enumerate(zip(panels, played)):
        _backdrop(panel, plane)
        for episode in episodes:
            panel.plot(*episode.obs[:, plane.columns].T, color=f"C{agent}", alpha=0.5, linewidth=1.2)
            panel.plot(*episode.obs[0, plane.columns], ".", color="0.2", markersize=3)
        for path in (path for owner, path in paths if owner == agent):
            panel.plot(*path.T, "--", color="0.1", linewidth=1)
        if plane.goal is not None:
            panel.plot(*plane.goal, "*", color="gold", markeredgecolor="0.2", markersize=13)
        panel.set_title(f"agent {agent}", fontsize=10)
    return figure


def occupancy(states: dict[str, np.ndarray], plane: Plane) -> Figure:
    counts = {
        name: plane.counts(obs, 60 if plane.walls is None else 5 * np.array(plane.walls.shape))
        for name, obs in states.items()
    }
    scale = LogNorm(1, max(2, *(each.max() for each in counts.values())))
    figure, panels = panels_of(len(states), COLUMNS, *((6, 4) if len(states) == 1 else (3.4, 2.7)))
    for panel, (name, visits) in zip(panels, counts.items()):
        image = panel.imshow(visits, "viridis", scale, extent=plane.extent, aspect="auto", interpolation="nearest")
        _backdrop(panel, plane)
        panel.set_title(name, fontsize=10, parse_math=False)
    figure.colorbar(image, ax=panels, shrink=0.7, label="visits")
    return figure


def embedding(states: dict[str, np.ndarray]) -> Figure:
    """One fit to all datasets, since separate fits have unrelated scales. Without PHATE it is PCA, and says so."""
    count = min(EMBEDDED_STATES, *map(len, states.values()))
    pooled = np.concatenate([subsample(obs, count) for obs in states.values()])
    pooled = (pooled - pooled.mean(0)) / Yardstick.pooled([pooled]).scale
    pooled = np.pad(pooled, ((0, 0), (0, max(0, 2 - pooled.shape[1]))))
    if find_spec("phate") and len(pooled) > 100:
        import phate

        with warnings.catch_warnings(action="ignore"):
            method, points = "PHATE", phate.PHATE(random_state=0, verbose=-1).fit_transform(pooled)
    else:
        method, points = "PCA", pooled @ np.linalg.eigh(pooled.T @ pooled)[1][:, :-3:-1]
    figure, panels = panels_of(len(states), COLUMNS, *((6, 4) if len(states) == 1 else (3.4, 2.9)))
    if not find_spec("phate"):
        figure.supxlabel(f"For PHATE instead: {install_command('phate')}", fontsize=8, color="0.4")
    for index, (panel, name) in enumerate(zip(panels, states)):
        # All datasets in grey, which also fixes the axes.
        panel.scatter(points[:, 0], points[:, 1], 2, "0.88", linewidths=0, rasterized=True)
        own = points[index * count : (index + 1) * count]
        panel.scatter(own[:, 0], own[:, 1], 3, f"C{index}", linewidths=0, alpha=0.7, rasterized=True)
        panel.set(xticks=[], yticks=[], xlabel=f"{method} 1", ylabel=f"{method} 2")
        panel.set_title(name, fontsize=10, parse_math=False)
    return figure


def entropy_curves(curves: dict[str, list[list[tuple[float, float]]]]) -> Figure:
    """For each label, one or more lists of (steps, entropy)."""
    figure, (panel,) = panels_of(1, 1, 7, 3.6)
    lines = []
    for index, runs in enumerate(curves.values()):
        style: dict[str, Any] = {
            "color": f"C{index}",
            "marker": ".os"[index // 10 % 3],
            "markersize": 4,
            "linewidth": 1.2,
        }
        drawn = [panel.plot(*zip(*curve), **style)[0] for curve in runs]
        lines.append(drawn[0])
    panel.set(xlabel="steps", ylabel="entropy (nats)")
    for text in figure.legend(lines, list(curves), loc="outside right upper", frameon=False).get_texts():
        text.set_parse_math(False)
    return figure


def growth(history: Sequence[dict[str, Any]]) -> list[tuple[float, float]]:
    """The (steps, entropy) in a list of evaluations."""
    return [
        (entry["steps"], entry["coverage_entropy"]) for entry in history if entry.get("coverage_entropy") is not None
    ]


def coverage(
    curves: dict[str, list[list[tuple[float, float]]]], states: dict[str, np.ndarray], plane: Plane | None
) -> dict[str, Figure]:
    """The pictures of coverage that these datasets allow."""
    figures = {"entropy": entropy_curves(curves)} if all(all(runs) for runs in curves.values()) else {}
    if states:
        figures["embedding"] = embedding(states)
    return figures | ({"occupancy": occupancy(states, plane)} if states and plane else {})
