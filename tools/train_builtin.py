"""Train the policies from which the built-in medium-replay and diverse datasets are rolled out.

python tools/train_builtin.py medium-replay Hopper --output hopper-medium-replay.ckpt
python tools/train_builtin.py diverse HalfCheetah --output halfcheetah-diverse.ckpt
"""

import argparse
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import seed_everything

import lit_qd
from lit_qd.checkpoint import Checkpoint
from lit_qd.datasets.profile import Profile
from lit_qd.envs.references import DIVEOFF_REFERENCES
from lit_qd.envs.task import Task
from lit_qd.networks.population import Population
from lit_qd.rollouts.builtin import NAMESPACE, POLICIES
from lit_qd.types import Episode

SNAPSHOTS, STYLES = 10, 3
STYLE_SHARE = 0.85  # Of DiveOff's expert return. Every style stops there, so that their returns are about equal.
MOST_UPDATES = 200_000
EVALUATION_INTERVALS = {"Hopper-v5": 250}  # Elsewhere 2500. Hopper's medium return comes within two of those.


class Snapshots(lit_qd.SAC):
    """Keeps its policy at every evaluation, and stops at the first whose median episode earns `goal`."""

    goal: float
    snapshots: list[dict[str, Any]]
    reached = False

    def after_evaluation(self, population: Population, results: dict[str, Any], played: list[list[Episode]]) -> None:
        self.snapshots.append(population.state())
        earned = np.median([episode.reward.sum() for episode in played[0]])
        print(f"{self.updates_made} updates: {earned:.0f} of {self.goal:.0f}", flush=True)
        if earned >= self.goal:
            self.reached = self.trainer.should_stop = True


def train(env: str, goal: float, seed: int) -> list[dict[str, Any]]:
    """The policies of one SAC run. They are narrow, so that many fit in the package."""
    seed_everything(seed, verbose=False)
    learner = Snapshots(hidden_size=64, learning_rate=1e-3, tau=0.02, record_steps=0)
    learner.goal, learner.snapshots = goal, []
    with tempfile.TemporaryDirectory() as root:
        trainer = lit_qd.Trainer(
            MOST_UPDATES,
            default_root_dir=root,
            val_check_interval=EVALUATION_INTERVALS.get(env, 2500),
            enable_progress_bar=False,
        )
        trainer.fit(learner, lit_qd.OnlineData(env, num_envs=4, eval_episodes=3))
    if not learner.reached:
        raise SystemExit(f"Seed {seed} did not earn {goal:.0f}; try another --seed.")
    return learner.snapshots


def joined(states: list[dict[str, Any]]) -> dict[str, Any]:
    """Single policies as one population."""
    weights = {
        name: torch.cat([state["weights"][name] for state in states]) if name.startswith("policy.") else tensor
        for name, tensor in states[0]["weights"].items()
    }
    return states[0] | {"sizes": states[0]["sizes"] | {"num_agents": len(states)}, "weights": weights}


def medium_replay(body: str, seed: int) -> tuple[list[dict[str, Any]], Profile]:
    """Evenly spaced policies of a run that ends at the return of the built-in medium policy."""
    medium = POLICIES[f"{NAMESPACE}{body.lower()}/medium-v0"]
    states = train(f"{body}-v5", lit_qd.evaluate(medium)["mean_return"], seed)
    kept = np.linspace(0, len(states) - 1, min(SNAPSHOTS, len(states))).round().astype(int)
    return [states[index] for index in kept], Profile.from_dict(Checkpoint.read(medium).profile)


def diverse(body: str, seed: int) -> tuple[list[dict[str, Any]], Profile]:
    """The last policies of independent runs on the speed-capped task, each of which finds a gait of its own."""
    task, references = Task(f"{NAMESPACE}{body}Vel-v0"), DIVEOFF_REFERENCES[body]
    states = [train(task.id, STYLE_SHARE * references.high, seed + style)[-1] for style in range(STYLES)]
    return states, Profile(task.inspect()[0], task, references=references)


def main() -> None:
    kinds = {"medium-replay": medium_replay, "diverse": diverse}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=kinds)
    parser.add_argument("body", choices=["HalfCheetah", "Hopper", "Walker2d"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, required=True)
    args = parser.parse_args()
    states, profile = kinds[args.kind](args.body, args.seed)
    Checkpoint.of_policies(joined(states), asdict(profile), {}).write(args.output)


if __name__ == "__main__":
    main()
