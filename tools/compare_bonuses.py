"""Test whether UB's bonus makes agents differ, with arms that fork from one trained checkpoint for each seed.

python tools/compare_bonuses.py --seeds 1 2 3 4 5

Forking removes the differences between seeds, which are as large as the effect. Finished runs are kept under --root and
not repeated, so several processes can share the seeds. It needs SciPy.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
from lightning import seed_everything
from scipy import stats

import lit_qd
from lit_qd.checkpoint import Checkpoint
from lit_qd.folder import find_checkpoint
from lit_qd.learners.discriminator_ub import DiscriminatorUB
from lit_qd.learners.warm_start_ub import WarmStartUB


class WarmStartDiscriminatorUB(DiscriminatorUB, WarmStartUB):
    """The discriminator's bonus, from the same start as the others."""


CONTROL = "no bonus"
PAPER = {"uniqueness_weight": 1.0, "actor_bonus": False}
ARMS: dict[str, tuple[type[WarmStartUB], dict[str, Any]]] = {
    CONTROL: (WarmStartUB, {"uniqueness_weight": 0.0}),
    "in the target": (WarmStartUB, PAPER),
    "in the actor too": (WarmStartUB, {}),
    "discriminator": (WarmStartDiscriminatorUB, PAPER),
}


def finished(root: Path) -> Path | None:
    runs = (path for path in root.glob("*/results.json") if json.loads(path.read_text())["status"] == "finished")
    return next((path.parent for path in runs), None)


def train(arm: str, start: Path | None, updates: int, seed: int, args: argparse.Namespace) -> Path:
    root = args.root / f"seed{seed}" / (arm.replace(" ", "-") if start else "shared")
    if run := finished(root):
        return run
    kind, settings = ARMS[arm]
    seed_everything(seed, verbose=False)
    sizes = {"num_agents": args.agents, "hidden_size": args.width}
    learner = kind(critic_diversity_weight=5.0, **sizes, **settings)
    data = lit_qd.OfflineData(args.sources)
    if start:
        learner.cloning_weight = learner.final_cloning_weight  # It has faded already.
        data.setup("fit")
        learner.bind(data.profile)
        shared = Checkpoint.read(find_checkpoint(start))
        learner.load_state_dict(learner.state_dict() | shared.weights)
        learner.updates_made = shared.updates
    trainer = lit_qd.Trainer(updates, default_root_dir=root, val_check_interval=updates)
    trainer.fit(learner, data)
    return trainer.run_dir


def paired(values: np.ndarray, control: np.ndarray) -> str:
    """The mean difference from the control, with its 95 % interval."""
    if len(values) < 2:
        return f"{(values - control).mean():+.3g}"
    low, high = stats.ttest_rel(values, control).confidence_interval()
    return f"{(values - control).mean():+.3g} ({low:+.3g} to {high:+.3g})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sources", nargs="+", default=["litqd/walker2d/medium-v0", "litqd/walker2d/expert-v0"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    parser.add_argument("--agents", type=int, default=5)
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--shared-updates", type=int, default=3000)
    parser.add_argument("--updates", type=int, default=10_000)
    parser.add_argument("--root", type=Path, default=Path("runs/bonuses"))
    args = parser.parse_args()
    results: dict[str, list[dict[str, Any]]] = {arm: [] for arm in ARMS}
    for seed in args.seeds:
        shared = train(CONTROL, None, args.shared_updates, seed, args)
        for arm, found in results.items():
            found.append(json.loads((train(arm, shared, args.updates, seed, args) / "results.json").read_text()))
    for measure in "spacing", "identifiability", "mean_return", "worst_return":
        values = {arm: np.array([each[measure] for each in found]) for arm, found in results.items()}
        print(f"{measure}: {values[CONTROL].mean():.4g} with {CONTROL}")
        for arm in list(ARMS)[1:]:
            print(f"  {arm}: {paired(values[arm], values[CONTROL])}")


if __name__ == "__main__":
    main()
