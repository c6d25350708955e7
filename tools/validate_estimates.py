#!/usr/bin/env python3
"""Compare estimates with true returns, for 24 agents of mixed quality on each of the suite's logs and the room."""

import argparse
import json
import re
import time
from pathlib import Path
from typing import Any

import numpy as np
import room
import suite
import yaml
from lightning.pytorch import seed_everything
from torch import Tensor

import lit_qd
from lit_qd.training.learner import Learner

# Each true return has enough episodes for this standard error, if they vary as much as the logged ones.
STANDARD_ERROR, FEWEST_EPISODES, MOST_EPISODES = 0.03, 20, 400
TUTORIAL = Path(__file__).parents[1] / "docs" / "own_logs.md"


def roster() -> dict[str, tuple[Learner, int | None]]:
    """Learners and their updates. Some suit the data and some do not; some are stopped early."""
    quick: dict[str, Any] = {"hidden_size": 128, "learning_rate": 1e-3}
    return {
        "near clones": (lit_qd.OffsetClones(num_agents=5, offset=0.3), 4000),
        "clones": (lit_qd.OffsetClones(num_agents=5, offset=0.8), 2000),
        "far clones": (lit_qd.OffsetClones(num_agents=3, offset=2.0), 1000),
        "early IQL": (lit_qd.IQL(**quick), 500),
        "IQL": (lit_qd.IQL(**quick), 4000),
        "TD3": (lit_qd.TD3(**quick), 2000),
        "TD3+BC": (lit_qd.TD3(cloning_weight=0.4, **quick), 4000),
        "early UB": (lit_qd.UB(num_agents=2, num_critics=4, hidden_size=64, standardize=True), 1500),
        "AnchoredUB": (lit_qd.AnchoredUB(), None),
    }


def logs(task: str, root: Path) -> Any:
    if task != "room":
        return suite.logs(task, root)[0]
    if not (path := root / "room.csv").exists():
        room.write(path)
    (mapping,) = re.findall("```yaml(.*?)```", TUTORIAL.read_text(), re.S)
    return lit_qd.load_dataset(path, columns=yaml.safe_load(mapping))


def true_returns(task: str, run: Path, logged: Tensor) -> list[float]:
    """They are kept in the run's folder."""
    episodes = int((logged.std() / logged.mean() / STANDARD_ERROR).square().clamp(FEWEST_EPISODES, MOST_EPISODES))
    if not (path := run / f"true_returns_{episodes}.json").exists():
        population = lit_qd.load_population(run)
        if task == "room":
            returns = [room.judge(population.controller(m).step)["return"] for m in range(population.num_agents)]
        else:
            returns = suite.play(suite.TASKS[task].make, population.act, population.num_agents, episodes)[0].tolist()
        path.write_text(json.dumps(returns))
    return json.loads(path.read_text())


def trained(name: str, dataset: Any, root: Path, seed: int) -> Path:
    """The run of one of the roster's learners. One that is in `root` already is used again."""
    if not list(root.glob("*/results.json")):
        seed_everything(seed, verbose=False)
        learner, updates = roster()[name]
        trainer = lit_qd.Trainer(updates, compile=False, default_root_dir=root, enable_progress_bar=False)
        trainer.fit(learner, lit_qd.OfflineData(dataset, batch_size=updates and 256, eval_episodes=0))
    return max(root.glob("*/results.json")).parent


def rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    def ranks(values: np.ndarray) -> np.ndarray:
        return (values[:, None] > values).sum(1) + (values[:, None] == values).sum(1) / 2

    return np.corrcoef(ranks(first), ranks(second))[0, 1].item()


def row(task: str, seed: int, root: Path, updates: int | None) -> str:
    dataset = logs(task, root)
    runs = [trained(name, dataset, root / task / f"seed{seed}" / name, seed) for name in roster()]
    true = np.concatenate([true_returns(task, run, dataset.episode_returns) for run in runs])
    started = time.perf_counter()
    results = lit_qd.evaluate(runs, episodes=0, off_policy=True, data=dataset, seed=seed, updates=updates)
    seconds = time.perf_counter() - started
    estimates, (low, high) = np.array(results["estimates"]), np.array(results["estimate_intervals"]).T
    size = np.maximum(abs(true), abs(results["data_return"]))
    good = true > true.max() - 0.3 * size[true.argmax()]
    cells = (
        f"{rank_correlation(estimates, true):.2f}",
        f"{rank_correlation(-np.array(results['deterministic_action_distances']), true):.2f}",
        f"{(true.max() - true[results['recommended']]) / abs(true.max()):.1%}",
        f"{np.median(abs(estimates - true) / size):.1%}",
        f"{((low <= true) & (true <= high)).sum()} of {len(true)}",
        f"{np.median(((high - low) / size)[good]):.0%}",
        f"{seconds:.0f}",
    )
    return f"| {task} | {' | '.join(cells)} |"


def main() -> None:
    tasks = [*(name for name in suite.TASKS if name != "cartpole"), "room"]  # The roster's actions are continuous.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=tasks, default=tasks)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--updates", type=int, help="of a new model, instead of AnchoredUB's held-out one")
    parser.add_argument("--root", type=Path, default=Path("runs/estimates"), help="where the logs and the runs go")
    args = parser.parse_args()
    args.root.mkdir(parents=True, exist_ok=True)
    titles = "Rank correlation", "By action distance", "Regret", "Median error", "Held", "Width, good agents", "Seconds"
    print(f"| Logs | {' | '.join(titles)} |\n" + "|---" * 8 + "|")
    for task in args.tasks:
        print(row(task, args.seed, args.root, args.updates), flush=True)


if __name__ == "__main__":
    main()
