"""An evaluation's results: one row for each agent, and in words what estimates do and do not show."""

import math
from collections.abc import Callable
from typing import Any

from lit_qd.evaluation.recommendation import BASES, has_estimates

UNSUPPORTED, STAYING = 0.05, 0.7  # An agent with more unsupported actions, or that stays for less, is called out.


def _amount(value: float) -> str:
    """A return of any size, with one decimal where that is enough."""
    return f"{value:.1f}" if abs(value) >= 10 else f"{value:.3g}"


_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "return": ("returns", _amount),
    "±": ("return_stds", _amount),
    "score": ("normalized_scores", "{:.1f}".format),
    "steps": ("episode_lengths", "{:.0f}".format),
    "checked": ("checked_returns", _amount),
    "residual": ("residual_scales", "{:.0%}".format),
    "estimate": ("estimates", _amount),
    "interval": ("estimate_intervals", lambda ends: " to ".join(map(_amount, ends))),
    "gain": ("estimated_gains", "{:+.0%}".format),
    "unsupported": ("unsupported", "{:.0%}".format),
    "stays": ("staying", "{:.0%}".format),
    "action distance": ("action_distances", "{:.3f}".format),
}


def agent_table(results: dict[str, Any]) -> list[list[str]]:
    """The titles and then the rows, with the columns that were measured."""
    hidden = () if has_estimates(results) else ("estimate", "interval", "gain")
    shown = {"run": [f"{each['run']}: {each['agent']}" for each in results["agents"]]} if "agents" in results else {}
    for title, (key, show) in _COLUMNS.items():
        if key in results and title not in hidden:
            shown[title] = [*map(show, results[key])]
    for index, matches in enumerate(results.get("descriptor_matches", [])):
        shown[f"descriptor {index}"] = [f"{match:.2f}" for match in matches]
    for name, means in results.get("measures", {}).items():
        shown[f"mean {name}" if name in shown else name] = [*map(_amount, means)]
    for limit, shares in results.get("violations", {}).items():
        shown[f"breaks {limit}"] = [f"{share:.2%}" for share in shares]
    return [["agent", *shown], *([str(agent), *cells] for agent, cells in enumerate(zip(*shown.values())))]


def logged_return(results: dict[str, Any]) -> float | None:
    """The data's mean return, unless it has no rewards or no whole episodes."""
    statistics, objectives = results["data"]["statistics"], results["data"].get("objectives", {})
    mean = statistics["mean_return"] if statistics and objectives.get("rewarded", True) else None
    return mean if mean is not None and math.isfinite(mean) else None


def check_verdicts(results: dict[str, Any]) -> list[str]:
    """Sentences about a learner's check of its own agents; none if it made no check."""
    if not (check := results.get("check")):
        return []
    lines = ["With no reward, agents were checked to get as far as the logs do, in a model that training never saw."]
    if check["logged_return"] is not None:
        logged = _amount(check["logged_return"])
        lines = [
            f"Checked returns are pessimistic, from a model that training never saw; the better logs earn {logged}."
        ]
    if not check["model_trusted"]:
        lines.append(
            f"That model is off by {check['model_error']:.0%} on the logs' own behaviour, so all agents stay closer to "
            "it. More episodes would help, or observations that hold more of the state."
        )
    elif pulled := [agent for agent, scale in enumerate(results["residual_scales"]) if scale < 1]:
        lines.append(f"To pass the check, {_agents(pulled)} had to move back towards the logged behaviour.")
    if check["spacing"] is not None and check["spacing"] < check["wanted_spacing"] / 2:
        lines.append(
            f"These logs support little diversity: a spacing of about {check['spacing']:.2f}, where "
            f"{check['wanted_spacing']:g} was wanted. Logs with more varied actions, or from several controllers, "
            "would help."
        )
    return lines


def repertoire_summary(results: dict[str, Any]) -> list[str]:
    """A sentence about a repertoire's grid; none for other runs."""
    if not (grid := results.get("repertoire")):
        return []
    filled, cells = len(grid["shares"]), grid["cells"] ** len(grid["ranges"])
    return [
        f"The agents fill {filled} of {cells} cells: coverage {grid['coverage']:.1%}, QD-score {grid['qd_score']:.1f}."
    ]


def verdicts(results: dict[str, Any]) -> list[str]:
    """Sentences about off-policy estimates; none if there are no estimates."""
    if "estimates" not in results:
        return []
    if not has_estimates(results):
        check = results["estimate_check"]
        return [
            f"Returns cannot be estimated, as a model of the logs is off by {check['model_error']:.0%} on their own "
            f"behaviour: that earns {_amount(results['data_return'])} in the logs and {_amount(check['clone_return'])} "
            "in the model. More episodes would help, or observations that hold more of the state."
        ]
    lines = [f"These are estimates from the logs, whose own mean return is {_amount(results['data_return'])}."]
    best, *rivals = results["contenders"]
    if rivals and len(rivals) == len(results["estimates"]) - 1:
        lines.append("The logs cannot tell these agents apart: every interval overlaps the best estimate's.")
    elif rivals:
        lines.append(f"Agent {best} has the best estimate, but the logs cannot tell it from {_agents(sorted(rivals))}.")
    elif len(results["estimates"]) > 1:
        lines.append(f"Agent {best} has the best estimate, and its interval lies above all others.")
    if bold := [agent for agent, share in enumerate(results["unsupported"]) if share > UNSUPPORTED]:
        lines.append(f"The logs seldom show the actions of {_agents(bold)}, so the estimates there are extrapolations.")
    if strays := [agent for agent, share in enumerate(results["staying"]) if share < STAYING]:
        lines.append(f"Do not trust {_agents(strays)}: in a model of the logs, episodes leave the logged states.")
    return lines


def advice(results: dict[str, Any]) -> list[str]:
    """A sentence on which agent to deploy; none if there is no choice."""
    if "recommended" not in results or results["num_agents"] == 1:
        return []
    agent = results["recommended"]
    origin = " (agent {agent} of {run})".format(**results["agents"][agent]) if "agents" in results else ""
    return [f"Recommended: agent {agent}{origin}, which {BASES[results['recommended_by']][1]}."]


def _agents(indices: list[int]) -> str:
    return f"{'agents' if len(indices) > 1 else 'agent'} {', '.join(map(str, indices))}"
