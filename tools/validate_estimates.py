#!/usr/bin/env python3
"""Check off-policy estimates against true returns, on agents of mixed quality that are trained here from the logs."""

import argparse
from pathlib import Path

import numpy as np
from lightning.pytorch import seed_everything

import lit_qd
from lit_qd.evaluation.off_policy.returns import estimate_returns
from lit_qd.training.learner import Learner


def roster() -> dict[str, tuple[Learner, int]]:
    """Learners and their updates. Some suit the data and some do not; some are stopped early."""
    quick = {"hidden_size": 128, "learning_rate": 1e-3}
    return {
        "clones": (lit_qd.OffsetClones(num_agents=3, offset=0.5), 6000),
        "near clones": (lit_qd.OffsetClones(num_agents=5, offset=0.2), 9000),
        "far clones": (lit_qd.OffsetClones(num_agents=3, offset=1.5), 6000),
        "early IQL": (lit_qd.IQL(**quick), 1000),
        "IQL": (lit_qd.IQL(**quick), 10_000),
        "TD3": (lit_qd.TD3(**quick), 5000),
        "TD3+BC": (lit_qd.TD3(cloning_weight=0.4, **quick), 10_000),
        "early UB": (lit_qd.UB(num_agents=2, num_critics=4, hidden_size=64, standardize=True), 3000),
    }


def rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    def ranks(values: np.ndarray) -> np.ndarray:
        return (values[:, None] > values).sum(1) + (values[:, None] == values).sum(1) / 2

    return np.corrcoef(ranks(first), ranks(second))[0, 1].item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", metavar="SOURCE")
    parser.add_argument("--env", help="for the true returns; by default the one that the data names")
    parser.add_argument("--root", required=True, help="where the agents are kept; those already there are used again")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    dataset = lit_qd.load_dataset(args.sources, args.env)
    names, populations, true, lengths, distances = [], [], [], [], []
    seed_everything(args.seed, verbose=False)
    for name, (learner, updates) in roster().items():
        root = Path(args.root, f"seed{args.seed}", name)
        if not list(root.glob("*/results.json")):
            trainer = lit_qd.Trainer(updates, compile=False, default_root_dir=root, enable_progress_bar=False)
            trainer.fit(learner, lit_qd.OfflineData(dataset, batch_size=256, eval_episodes=0))
        run = max(root.glob("*/results.json")).parent
        measured = lit_qd.evaluate(run, episodes=20, data=dataset)
        populations.append(lit_qd.load_population(run))
        names += [name] * populations[-1].num_agents
        true += measured["returns"]
        lengths += measured["episode_lengths"]
        distances += measured["deterministic_action_distances"]

    results = estimate_returns(populations, dataset, seed=args.seed)
    estimates, (low, high) = np.array(results["estimates"]), np.array(results["estimate_intervals"]).T
    print("| Agent | True return | Steps | Estimate | Interval | Unsupported | Stays |\n|---|---|---|---|---|---|---|")
    for row in zip(names, true, lengths, estimates, low, high, results["unsupported"], results["staying"]):
        print("| {} | {:.0f} | {:.0f} | {:.0f} | {:.0f} to {:.0f} | {:.0%} | {:.0%} |".format(*row))
    falling = np.array(lengths) < 0.9 * dataset.episode_lengths.max().item()
    top = estimates > np.median(estimates)
    print(f"\nRank correlation {rank_correlation(estimates, np.array(true)):.2f}", end="; ")
    print(f"by action distance alone {rank_correlation(-np.array(distances), np.array(true)):.2f}.")
    print(f"{falling.sum()} of {len(true)} agents fall, {(falling & top).sum()} of them in the top half.")
    print(f"{((low <= true) & (true <= high)).sum()} intervals hold the true return.")


if __name__ == "__main__":
    main()
