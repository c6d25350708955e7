#!/usr/bin/env python3
"""Fit Repertoire with its defaults, and set what it predicts beside what its agents do in the simulator."""

import argparse
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import room
import suite
import validate_estimates
from lightning.pytorch import seed_everything

import lit_qd


class Case(NamedTuple):
    """Some of the suite's logs. Each measure is one observation, by its index, or with `absolute` its size."""

    logs: str
    indices: dict[str, int]
    absolute: bool = False


CASES = {
    "swimmer_bend": Case("swimmer", {"front joint": 1, "rear joint": 2}),
    "swimmer_stroke": Case("swimmer", {"front joint": 1, "rear joint": 2}, absolute=True),
    "walker": Case("walker", {"height": 0, "lean": 1}),
    # These had no part in choosing the defaults.
    "cheetah": Case("cheetah", {"back thigh": 2, "front thigh": 5}),
    "hopper": Case("hopper", {"lean": 1, "knee": 3}),
}
WIDTH, GOOD = 0.1, 0.9  # Of a cell, in standard deviations; and the share of the logs' return that confirms an agent.


def logs(task: str, root: Path) -> tuple[Any, float]:
    if task == "room":
        return validate_estimates.logs(task, root), room.judge(None)["return"]
    case = CASES[task]
    formula = "abs(obs_{})" if case.absolute else "obs_{}"
    return suite.logs(case.logs, root, {"measures": {name: formula.format(k) for name, k in case.indices.items()}})


def played(task: str, population: Any, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each agent's true return, and its true measures."""
    if task == "room":
        results = [room.judge(population.controller(m).step) for m in range(population.num_agents)]
        return np.array([x["return"] for x in results]), np.array([[x[name] for name in names] for x in results])
    case = CASES[task]
    measured = np.abs if case.absolute else np.asarray
    returns, states = suite.play(suite.TASKS[case.logs].make, population.act, population.num_agents, 5, measured)
    return returns, states[:, list(case.indices.values())]


def judged(task: str, learner: Any, logged: float) -> list[str]:
    population = lit_qd.Population.from_state(learner.population.state())
    returns, measures = played(task, population, list(learner.profile.objectives.measures))
    shares, predicted = 1 + (returns - logged) / abs(logged), np.array(population.measures)
    features = (measures - learner.known.measure_mean.numpy()) / learner.known.measure_scale.numpy()
    correlations = (np.corrcoef(one, other)[0, 1] for one, other in zip(predicted.T, measures.T))
    return [
        str(len(shares)),
        str(len(np.unique((features[shares >= GOOD] / WIDTH).round(), axis=0))),
        f"{(shares >= GOOD).mean():.0%}",
        f"{shares.min():.2f}",
        ", ".join(f"{x:.2f}" for x in correlations),
    ]


def row(task: str, seed: int, root: Path) -> str:
    dataset, logged = logs(task, root)
    seed_everything(seed, verbose=False)
    learner, started = lit_qd.Repertoire(), time.process_time()
    trainer = lit_qd.Trainer(default_root_dir=root / task, val_check_interval=10**9, enable_progress_bar=False)
    trainer.fit(learner, lit_qd.OfflineData(dataset, eval_episodes=0))
    seconds = time.process_time() - started
    return f"| {task} | {seed} | {' | '.join(judged(task, learner, logged))} | {seconds:.0f} |"


def main() -> None:
    tasks = [*CASES, "room"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=tasks, default=tasks)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1])
    parser.add_argument("--root", type=Path, default=Path("runs/repertoire"), help="where the logs and the runs go")
    args = parser.parse_args()
    args.root.mkdir(parents=True, exist_ok=True)
    titles = "Seed", "Agents", "Confirmed cells", "Good agents", "Worst share", "Correlations", "CPU seconds"
    print(f"| Logs | {' | '.join(titles)} |\n" + "|---" * 8 + "|")
    for seed in args.seeds:
        for task in args.tasks:
            print(row(task, seed, args.root), flush=True)


if __name__ == "__main__":
    main()
