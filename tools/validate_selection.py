#!/usr/bin/env python3
"""Set the rule of `lit-qd select` beside round-robin and random search, on made-up agents whose returns are known.

Regret is the best agent's return less the chosen one's, in standard deviations of the agents' returns.
"""

import argparse
from typing import NamedTuple

import numpy as np
import torch

from lit_qd.functional.diversity import distances
from lit_qd.functional.gaussian_process import Trials, advise

SIZES = (5, 5), (5, 15), (30, 10), (200, 10)  # Agents and trials.
CORRELATIONS = 0.8, 0.0, -0.5  # Of the estimates with the true returns.


class Problem(NamedTuple):
    """`episodes[m, k]` is what agent m earns in its k-th trial."""

    places: np.ndarray
    returns: np.ndarray
    estimates: np.ndarray
    episodes: np.ndarray


def problem(agents: int, trials: int, correlation: float, rng: np.random.Generator) -> Problem:
    """Hills over a cube, with one agent in ten broken, and heavy-tailed noise. The process assumes none of these."""
    places = rng.random((agents, 3))

    def hills() -> np.ndarray:
        heights = np.exp(-np.square(places[:, None] - rng.random((3, 3))).sum(-1) / 0.3) @ rng.random(3)
        heights = heights * np.where(rng.random(agents) < 0.1, 0.3, 1)
        return (heights - heights.mean()) / heights.std()

    returns = hills()
    estimates = correlation * returns + (1 - correlation**2) ** 0.5 * hills()
    noise = rng.choice([0.1, 0.3, 1.0]) * rng.standard_t(4, (agents, trials)) / 2**0.5
    return Problem(places, returns, estimates, returns[:, None] + noise)


def by_process(task: Problem, trials: int) -> tuple[int, int]:
    """The chosen agent, and the trials used."""
    estimates, gaps = torch.tensor(task.estimates), distances(torch.tensor(task.places))
    made: list[tuple[int, float, int]] = []
    while (advice := advise(estimates, gaps, Trials.of(made))).next is not None and len(made) < trials:
        repeats = sum(agent == advice.next for agent, *_ in made)
        made.append((advice.next, task.episodes[advice.next, repeats], 0))
    return advice.best, len(made)


def in_order(task: Problem, order: np.ndarray) -> int:
    """The agent with the best mean, after one trial for each entry of `order`."""
    agents, counts = np.unique(order, return_counts=True)
    return agents[np.argmax([task.episodes[agent, :count].mean() for agent, count in zip(agents, counts)])]


def regrets(agents: int, trials: int, correlation: float, problems: int, seed: int = 0) -> tuple[np.ndarray, float]:
    """[problems, 3] for the process, round-robin from the highest estimate down, and random search; and trials used."""
    rng, rows, used = np.random.default_rng(seed), [], []
    for _ in range(problems):
        task = problem(agents, trials, correlation, rng)
        chosen, count = by_process(task, trials)
        orders = np.resize(np.argsort(-task.estimates), trials), np.resize(rng.permutation(agents), trials)
        rows.append(task.returns.max() - task.returns[[chosen, *(in_order(task, order) for order in orders)]])
        used.append(count)
    return np.array(rows), np.mean(used).item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=100, help="for each row")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    print("| Agents | Budget | Estimates' correlation | `select` | Round-robin | Random search | Trials used |")
    print("|---" * 7 + "|")
    for agents, trials in SIZES:
        for correlation in CORRELATIONS:
            rows, used = regrets(agents, trials, correlation, args.problems, args.seed)
            cells = " | ".join(f"{x.mean():.2f} ± {x.std() / len(x) ** 0.5:.2f}" for x in rows.T)
            print(f"| {agents} | {trials} | {correlation:g} | {cells} | {used:.1f} |", flush=True)


if __name__ == "__main__":
    main()
