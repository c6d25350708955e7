"""Results as text for a terminal."""

from collections import Counter
from typing import Any


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return ["  ".join(cell.rjust(width) for cell, width in zip(row, widths)) for row in rows]


def evaluation(results: dict[str, Any]) -> str:
    from lit_qd.evaluation.differences import descriptions
    from lit_qd.evaluation.table import advice, agent_table, check_verdicts, logged_return, repertoire_summary, verdicts

    lines = _aligned(table) if len(table := agent_table(results)) > 1 else []
    if described := descriptions(results):
        lines += ["", "Beside the logs:", *described]
    data = results["data"]
    if "mean_return" in results:
        logged = "" if (mean := logged_return(results)) is None else f"; the data's is {mean:.1f}"
        lines += ["", f"Mean return {results['mean_return']:.1f}, worst agent {results['worst_return']:.1f}{logged}."]
    elif data["statistics"] and logged_return(results) is None:
        lines += ["", "The logs have no rewards or no whole episodes, so returns can only be measured with --env."]
    if "check" in results:
        lines += ["", *check_verdicts(results)]
    if "estimates" in results:
        lines += ["", *verdicts(results)]
    if "normalized_score" in results:
        lines.append(f"Scores run from 0 to 100 between reference returns from {data['references']['origin']}.")
    names: tuple[str, ...] = (
        "spacing",
        "identifiability",
        "state_diversity",
        "action_diversity",
        "state_entropy",
        "disagreement",
    )
    names += ("coverage_entropy", "coverage_cells", "coverage_radius")
    if measures := [f"{name.replace('_', ' ')} {results[name]:.3g}" for name in names if name in results]:
        lines.append(", ".join(measures).capitalize() + ".")
    return "\n".join(lines + repertoire_summary(results) + advice(results))


def dataset(info: dict[str, Any]) -> str:
    return "\n".join(([f"Written to {info['path']}."] if "path" in info else []) + info["reading"])


def paths(named: dict[str, Any]) -> str:
    width = max(map(len, named))
    return "\n".join(f"{name:{width}}  {value}" for name, value in named.items())


def study(results: dict[str, Any]) -> str:
    cells = results["cells"]
    width = max(len(cell["name"]) for cell in cells)
    lines = [f"{cell['index']:4}  {cell['name']:{width}}  {cell['status']}" for cell in cells]
    counts = Counter("need --files" if cell["status"].startswith("needs") else cell["status"] for cell in cells)
    total = ", ".join(f"{count} {status}" for status, count in counts.items())
    return "\n".join(
        [*lines, "", paths({"cells": total} | {k: results[k] for k in ("folder", "report") if k in results})]
    )
