"""A repertoire's grid, coloured by checked return. pyribs' own plot fails on a single elite of a single measure."""

from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from lit_qd.runs.report.figures import panels_of


def heatmap(results: dict[str, Any]) -> Figure:
    """One panel for each pair of measures, or for the only one. A cell shows the best of the agents in it."""
    grid, measures = results["repertoire"], results["measures"]
    views, shares = list(combinations(measures, min(2, len(measures)))), grid["shares"]
    figure, panels = panels_of(len(views), 3, 5, 4)
    for panel, view in zip(panels, views):
        edges = [np.linspace(low, high, grid["cells"] + 1) for low, high in map(grid["ranges"].get, view)]
        places = [np.digitize(measures[name], each[1:-1]) for name, each in zip(view, edges)]
        best = np.full([grid["cells"]] * len(view), np.nan)
        np.fmax.at(best, tuple(places), shares)
        across, up, *_ = *edges, np.arange(2)
        mesh = panel.pcolormesh(across, up, np.atleast_2d(best.T), vmin=min(shares), vmax=max(shares))
        for axis, name in zip((panel.xaxis, panel.yaxis), view):
            axis.set_label_text(name, parse_math=False)
        panel.yaxis.set_visible(len(view) > 1)
    figure.colorbar(mesh, ax=panels, label="checked share")
    return figure
