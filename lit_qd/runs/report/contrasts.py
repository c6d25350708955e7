"""A comparison's plots, with one panel for each dataset. A method has one colour throughout, and controls are grey."""

import textwrap
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lit_qd.functional.diversity import kernel_log_determinant
from lit_qd.runs.report.figures import boxes, panels_of
from lit_qd.runs.report.groups import Group

BANDWIDTHS = np.geomspace(0.05, 10, 40)
_CONTROL_STYLES = {"λ = 0": {"color": "0.15", "marker": "s"}, "offset clones": {"color": "0.55", "marker": "D"}}


def _draw(
    datasets: list[list[Group]], key: str, draw: Callable[[Axes, Group, int, dict[str, Any]], None], **axes: Any
) -> Figure | None:
    """Call `draw` for every group that has measured `key`."""
    shown = [own for groups in datasets if (own := [group for group in groups if len(group.values(key))])]
    if not shown:
        return None
    figure, panels = panels_of(len(shown), 2, 7 if len(shown) == 1 else 4.8, 3.6)
    styles: dict[str, dict[str, Any]] = {}
    for panel, groups in zip(panels, shown):
        for place, group in enumerate(groups):
            control, name = group.runs[0].control, group.name(groups)
            style = (
                _CONTROL_STYLES[control]
                if control
                else {"color": f"C{len(styles)}", "marker": "o^v"[len(styles) // 10 % 3]}
            )
            draw(panel, group, place, styles.setdefault(name, style))
        panel.set(**axes)
        # Matplotlib's own wrapping reads text between dollar signs as a formula, whatever `parse_math` says.
        title = textwrap.fill(groups[0].runs[0].data_name, 90 if len(shown) == 1 else 60)
        panel.set_title(title, fontsize=9, parse_math=False)
    handles = [panels[0].plot([], [], linestyle="", **style)[0] for style in styles.values()]
    for text in figure.legend(handles, list(styles), loc="outside lower center", ncols=3, frameon=False).get_texts():
        text.set_parse_math(False)
    return figure


def trade_off(datasets: list[list[Group]]) -> Figure | None:
    def draw(panel: Axes, group: Group, _: int, style: dict[str, Any]) -> None:
        spacing, mean, worst = (
            np.array([run.results.get(key) for run in group.runs], float)
            for key in ("spacing", "mean_return", "worst_return")
        )
        panel.vlines(spacing, worst, mean, style["color"], linewidth=1, alpha=0.6)
        panel.plot(spacing, mean, linestyle="", **style)

    return _draw(datasets, "spacing", draw, xlabel="spacing", ylabel="return")


def against_bandwidth(datasets: list[list[Group]]) -> Figure | None:
    def draw(panel: Axes, group: Group, _: int, style: dict[str, Any]) -> None:
        runs = torch.from_numpy(group.values("mean_states"))
        curve = [np.mean([kernel_log_determinant(means, h).exp().item() for means in runs]) for h in BANDWIDTHS]
        panel.plot(BANDWIDTHS, curve, markevery=8, markersize=4, **style)

    return _draw(datasets, "mean_states", draw, xscale="log", xlabel="bandwidth h", ylabel="state diversity")


def action_distances(datasets: list[list[Group]]) -> Figure | None:
    def draw(panel: Axes, group: Group, place: int, style: dict[str, Any]) -> None:
        boxes(panel, [group.values("action_distance_quantiles").mean((0, 1)).tolist()], [style["color"]], place)

    return _draw(datasets, "action_distance_quantiles", draw, xticks=[], ylabel="squared distance from the log")
