"""The report's plots. Each of up to ten agents has the same colour in all of them."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lit_qd.types import Episode

TRACE_STEPS = 150  # Of a gait: a few strides.


def panels_of(count: int, columns: int, width: float = 3.4, height: float = 2.5) -> tuple[Figure, list[Axes]]:
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    figure = Figure((width * columns, height * rows), layout="constrained")
    panels = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
        panel.locator_params(nbins=5)
    return figure, panels


def _ticks(agents: int) -> range:
    return range(0, agents, math.ceil(agents / 12))


def _data_line(panel: Axes, data_return: float | None) -> None:
    if data_return is not None:
        panel.axhline(data_return, color="0.3", linestyle="--", linewidth=1, label="the data")
        panel.legend(loc="lower left", framealpha=0.9)


def returns(results: dict[str, Any], data_return: float | None) -> Figure:
    figure, (panel,) = panels_of(1, 1, 5, 3.4)
    for agent, episodes in enumerate(results["episode_returns"]):
        panel.bar(agent, results["returns"][agent], color=f"C{agent}", alpha=0.45)
        panel.plot(agent + np.linspace(-0.25, 0.25, len(episodes)), episodes, ".", color=f"C{agent}")
    _data_line(panel, data_return)
    panel.set(xticks=_ticks(len(results["returns"])), xlabel="agent", ylabel="return")
    return figure


def estimates(results: dict[str, Any]) -> Figure:
    figure, (panel,) = panels_of(1, 1, 5, 3.4)
    panel.axhspan(*results["data_return_interval"], color="0.9")
    for agent, (value, interval) in enumerate(zip(results["estimates"], results["estimate_intervals"])):
        panel.plot([agent] * 2, interval, color=f"C{agent}", linewidth=6, alpha=0.45, solid_capstyle="butt")
        panel.plot(agent, value, "o", color=f"C{agent}")
    _data_line(panel, results["data_return"])
    panel.set(xticks=_ticks(len(results["estimates"])), xlabel="agent", ylabel="estimated return")
    return figure


def pairwise_distances(gaps: np.ndarray) -> Figure:
    figure, (panel,) = panels_of(1, 1, 5, 3.4)
    figure.colorbar(panel.imshow(gaps, cmap="Blues", vmin=0))
    if len(gaps) <= 10:
        for (row, column), gap in np.ndenumerate(gaps):
            colour = "white" if gap > 0.6 * gaps.max() else "black"
            panel.text(column, row, f"{gap:.2f}", ha="center", va="center", color=colour, fontsize=8)
    panel.set(xticks=_ticks(len(gaps)), yticks=_ticks(len(gaps)), xlabel="agent", ylabel="agent")
    return figure


def separating_dimensions(played: list[list[Episode]], scale: np.ndarray) -> list[int]:
    """State dimensions, first those whose distributions differ most between agents. Amplitude counts too."""
    levels = np.linspace(0.05, 0.95, 10)
    quantiles = np.stack([np.quantile(np.concatenate([e.obs for e in agent]), levels, 0) for agent in played])
    return np.argsort(-(quantiles / scale).var(0).mean(0), kind="stable").tolist()


def gaits(played: dict[int, list[Episode]], scale: np.ndarray, names: list[str]) -> Figure:
    """The three most separating dimensions over time, and against each other."""
    dimensions = separating_dimensions([*played.values()], scale)[:3]
    pairs = list(zip(dimensions, dimensions[1:] + dimensions[:1]))[: math.comb(len(dimensions), 2)]
    figure, panels = panels_of(len(dimensions) + len(pairs), 3, height=2.9)
    for place, (agent, episodes) in enumerate(played.items()):
        obs = episodes[0].obs
        start = max(0, (len(obs) - TRACE_STEPS) // 2)
        steps = np.arange(len(obs))[start : start + TRACE_STEPS]
        style: dict[str, Any] = {"color": f"C{place}", "linewidth": 1.1}
        for panel, dimension in zip(panels, dimensions):
            panel.plot(steps, obs[steps, dimension], label=f"agent {agent}", **style)
            panel.set(xlabel="step", ylabel=names[dimension])
        for panel, (across, up) in zip(panels[len(dimensions) :], pairs):
            panel.plot(*obs[start : start + 2 * TRACE_STEPS, [across, up]].T, alpha=0.7, **style)
            panel.set(xlabel=names[across], ylabel=names[up])
    for label in (axis.label for panel in panels for axis in (panel.xaxis, panel.yaxis)):
        label.set_parse_math(False)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False)
    return figure


def boxes(panel: Axes, quantiles: list[list[float]], colours: list[str], first: int = 0) -> None:
    """Box plots from rows of five quantiles, at whole positions from `first`."""
    figures = [dict(zip(("whislo", "q1", "med", "q3", "whishi"), row)) for row in quantiles]
    style: dict[str, Any] = {"showfliers": False, "patch_artist": True, "medianprops": {"color": "black"}}
    drawn = panel.bxp(figures, range(first, first + len(figures)), widths=0.6, manage_ticks=False, **style)
    for box, colour in zip(drawn["boxes"], colours):
        box.set(facecolor=colour, alpha=0.6)


def action_distances(quantiles: list[list[float]]) -> Figure:
    figure, (panel,) = panels_of(1, 1, 5, 3.4)
    boxes(panel, quantiles, [f"C{agent}" for agent in range(len(quantiles))])
    panel.set_xticks(_ticks(len(quantiles)))
    panel.set(xlabel="agent", ylabel="squared distance from the logged action")
    return figure


def evaluation_curves(history: list[dict[str, Any]], data_return: float | None) -> Figure:
    """`history` holds the evaluations that played episodes."""
    measures = [name for name in ("spacing", "identifiability") if all(name in entry for entry in history)]
    figure, (first, *others) = panels_of(1 + len(measures), 3)
    updates = [entry["updates"] for entry in history]
    first.plot(updates, [entry["returns"] for entry in history], ".-")
    first.set(xlabel="updates", title="each agent's return")
    _data_line(first, data_return)
    for panel, name in zip(others, measures):
        panel.plot(updates, [entry[name] for entry in history], ".-", color="0.2")
        panel.set(xlabel="updates", title=name, ylim=(0, None))
    return figure


def training_curves(history: list[dict[str, float]]) -> Figure:
    names = dict.fromkeys(name for entry in history for name in entry)
    shown = [name for name in names if name != "updates" and not name.startswith(("agent_", "q/allowed"))]
    figure, panels = panels_of(len(shown), 4, 2.6, 2.0)
    for panel, name in zip(panels, shown):
        updates, values = zip(*((entry["updates"], entry[name]) for entry in history if name in entry))
        panel.plot(updates, values, ".-" if len(values) < 5 else "-", color="0.2", linewidth=1)
        panel.set_title(name, fontsize=10, parse_math=False)
        panel.locator_params(axis="x", nbins=3)
    return figure
