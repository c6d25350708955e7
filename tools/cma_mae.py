#!/usr/bin/env python3
"""How many simulator steps does pyribs' CMA-MAE need to fill as many good cells as Repertoire does from logs?

It evolves linear policies from zero, on the grid of `validate_repertoire.py`. One episode is enough to count a cell.
"""

import argparse
from pathlib import Path

import gymnasium as gym
import numpy as np
import suite
import validate_repertoire
from ribs.archives import GridArchive
from ribs.emitters import EvolutionStrategyEmitter
from ribs.schedulers import Scheduler
from validate_repertoire import CASES, GOOD, WIDTH

CELLS = 21
EMITTERS, BATCH, SIGMA, LEARNING_RATE = 3, 24, 0.2, 0.01


def episode(env: gym.Env, gains: np.ndarray, mean: np.ndarray, std: np.ndarray, seed: int) -> tuple[float, np.ndarray]:
    """Its return and its states."""
    states, total, over = [env.reset(seed=seed)[0]], 0.0, False
    while not over:
        obs, reward, terminated, truncated, _ = env.step((gains @ ((states[-1] - mean) / std)).clip(-1, 1))
        states.append(obs)
        total, over = total + float(reward), terminated or truncated
    return total, np.array(states[:-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=CASES)
    parser.add_argument("--steps", type=int, default=10_000_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--root", type=Path, default=Path("runs/repertoire"), help="where the logs go")
    args = parser.parse_args()
    args.root.mkdir(parents=True, exist_ok=True)
    case, (dataset, logged) = CASES[args.task], validate_repertoire.logs(args.task, args.root)
    env, obs, actions = suite.TASKS[case.logs].make(), dataset.obs.numpy(), dataset.spaces.action_size

    def measures(states: np.ndarray) -> np.ndarray:
        chosen = states[:, list(case.indices.values())]
        return abs(chosen) if case.absolute else chosen

    mean, std, centre, scale = obs.mean(0), obs.std(0), measures(obs).mean(0), measures(obs).std(0)
    size, count = actions * obs.shape[1], len(centre)
    grid = {"solution_dim": size, "dims": [CELLS] * count, "ranges": [(-CELLS * WIDTH / 2, CELLS * WIDTH / 2)] * count}
    archive, results = (
        GridArchive(**grid, learning_rate=LEARNING_RATE, threshold_min=0, seed=args.seed),
        GridArchive(**grid),
    )
    options = {"x0": np.zeros(size), "sigma0": SIGMA, "ranker": "imp", "selection_rule": "mu", "restart_rule": "basic"}
    emitters = [
        EvolutionStrategyEmitter(archive, **options, batch_size=BATCH, seed=EMITTERS * args.seed + index)
        for index in range(EMITTERS)
    ]
    scheduler, steps = Scheduler(archive, emitters, result_archive=results), 0
    print("| Steps | Best share | Good cells |\n|---|---|---|")
    while steps < args.steps:
        played = [episode(env, x.reshape(actions, -1), mean, std, steps) for x in scheduler.ask()]
        shares = [1 + (total - logged) / abs(logged) for total, _ in played]
        scheduler.tell(shares, [(measures(states).mean(0) - centre) / scale for _, states in played])
        steps += sum(len(states) for _, states in played)
        best = results.data("objective")
        print(f"| {steps} | {best.max():.2f} | {(best >= GOOD).sum()} |", flush=True)


if __name__ == "__main__":
    main()
