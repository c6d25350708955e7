"""What `lit-qd select` prints."""

import math
from typing import Any

from lit_qd.cli.tables import _aligned

MOST_ROWS = 10  # Untried agents are listed only while there is room.
_RETURNS = {"estimate": "estimate", "mean_return": "mean return", "expected_return": "expected"}


def selection(result: dict[str, Any]) -> str:
    agents, count = result["agents"], len(result["trials"])
    pooled = len({agent["run"] for agent in agents}) > 1

    def name(agent: dict[str, Any]) -> str:
        return f"agent {agent['agent']}" + f" of {agent['run']}" * pooled

    after = f"{count} trial{'s' * (count != 1)}"
    if result["next"]:
        verdict = f"Try {name(result['next'])} next." + f" After {after}, {name(result)} leads." * (count > 1)
    elif len(agents) == 1:
        verdict = "Deploy agent 0, which is the only one."
    elif count > 1 and len({trial["return"] for trial in result["trials"]}) == 1:
        verdict = f"All {after} earned the same, so nothing shows that {name(result)} is better or worse than another."
    elif result["settled"]:
        verdict = f"Stop, and deploy {name(result)}. After {after}, no other is expected to add much."
    else:
        verdict = f"Deploy {name(result)}, the best after {after}. The budget is spent; more might change the choice."
    return "\n".join([*result["notes"], *([*_table(agents, pooled), ""] if count else []), verdict])


def _table(agents: list[dict[str, Any]], pooled: bool) -> list[str]:
    shown = agents if len(agents) <= MOST_ROWS else [agent for agent in agents if agent["trials"]]
    columns = {key: [str(agent[key]) for agent in shown] for key in ["run"] * pooled + ["agent", "trials"]}
    for key, title in _RETURNS.items():
        if known := [abs(agent[key]) for agent in shown if agent[key] is not None]:
            decimals = max(0, 3 - math.floor(math.log10(max(known) or 1)))
            columns[title] = ["" if agent[key] is None else f"{agent[key]:.{decimals}f}" for agent in shown]
    if "expected" in columns:
        columns["chance better"] = [f"{x:.0%}" if (x := agent["chance_better"]) else "" for agent in shown]
    lines = [line.rstrip() for line in _aligned([list(columns), *map(list, zip(*columns.values()))])]
    return lines + [f"The other {len(agents) - len(shown)} agents are untried."] * (len(shown) < len(agents))
