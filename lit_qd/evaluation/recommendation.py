"""Which agent to deploy."""

import math
from typing import Any

BASES = {
    "returns": (max, "earned the most"),
    "estimates": (max, "has the best estimate"),
    "checked_returns": (max, "has the best checked return"),
    "deterministic_action_distances": (min, "acts most like the logs"),
}


def has_estimates(results: dict[str, Any]) -> bool:
    """Whether returns were estimated, in a model that could be trusted."""
    return "estimates" in results and all(x is not None and math.isfinite(x) for x in results["estimates"])


def recommendation(results: dict[str, Any]) -> dict[str, Any]:
    """The `recommended` agent, by the first of `BASES` that the results have, which `recommended_by` names.

    With estimates, the `contenders` are the best by those and all that cannot be told from it, in order.
    """
    found: dict[str, Any] = {}
    for key, (best, _) in BASES.items():
        if has_estimates(results) if key == "estimates" else results.get(key):
            found = {"recommended": results[key].index(best(results[key])), "recommended_by": key}
            break
    if "estimates" in results:
        estimates, intervals = results["estimates"], results["estimate_intervals"]
        found["contenders"] = list(range(len(estimates)))
        if has_estimates(results):
            order = sorted(found["contenders"], key=lambda agent: -estimates[agent])
            found["contenders"] = [agent for agent in order if intervals[agent][1] >= intervals[order[0]][0]]
    return found
