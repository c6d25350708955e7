"""An evaluation's results, one row for each agent."""

from typing import Any

_COLUMNS = {
    "return": ("returns", ".1f"),
    "±": ("return_stds", ".1f"),
    "score": ("normalized_scores", ".1f"),
    "steps": ("episode_lengths", ".0f"),
    "action distance": ("action_distances", ".3f"),
}


def agent_table(results: dict[str, Any]) -> list[list[str]]:
    """The titles and then the rows, with the columns that were measured."""
    shown = {
        title: [format(x, spec) for x in results[key]] for title, (key, spec) in _COLUMNS.items() if key in results
    }
    return [["agent", *shown], *([str(agent), *cells] for agent, cells in enumerate(zip(*shown.values())))]
