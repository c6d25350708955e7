#!/usr/bin/env python3
"""Does a population cope with damage better than the clone? Train on logs, change the body, and select by trials.

Each chosen agent is scored on episodes that no trial saw. Runs and scores are kept, so the same command resumes.
"""

import argparse
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from lightning.pytorch import seed_everything
from PIL import ImageDraw, ImageFont

import lit_qd
from lit_qd.datasets.profile import Profile
from lit_qd.envs.changed import CHANGED
from lit_qd.envs.task import Task
from lit_qd.evaluation.population import play
from lit_qd.files import to_json, write_text
from lit_qd.folder import RunFolder
from lit_qd.outputs import Outputs, named_by_user
from lit_qd.runs.frames import Footage, film
from lit_qd.runs.video import gif

LOGS = {"Walker2d": "litqd/walker2d/expert-v0", "Hopper": "litqd/hopper/expert-v0", "Ant": None}
FIRST_SEED = 7000  # Of the final score. The trials' are counted from 0.
CHANGES: dict[str, dict[str, Any]] = {
    **{f"motor-{motor}": {"motors": {motor: 0.5}} for motor in range(4)},
    "heavy": {"mass": 2},
    "more-gravity": {"gravity": 1.3},
    "less-gravity": {"gravity": 0.75},
    "uphill": {"slope": 4},
    "downhill": {"slope": -4},
    "slippery": {"friction": 0.5},
}
CLONE, POPULATION, REPERTOIRE = "Clone", "AnchoredUB", "Repertoire"
MEASURES = {"height": "obs_0", "lean": "obs_1"}  # The repertoire's.
# Each arm's learner, and its trials. The clone is the one that AnchoredUB's agents are anchored to, and needs none.
ARMS: dict[str, tuple[Callable[[], Any], int]] = {
    POPULATION: (lambda: lit_qd.AnchoredUB(), 5),
    REPERTOIRE: (lambda: lit_qd.Repertoire(), 10),
    "AnchoredUB, λ = 0": (lambda: lit_qd.AnchoredUB(uniqueness_weight=0), 5),
    "Offset clones": (lambda: lit_qd.OffsetClones(), 5),
}
FILM_STEPS, FILM_SIZE = 1000, 256


class Body:
    """One body's logs, with the runs and scores that have been made from them."""

    def __init__(self, name: str, logs: str, args: argparse.Namespace) -> None:
        self.name, self.args, self.dataset = name, args, lit_qd.load_dataset(logs)
        self.measured = lit_qd.load_dataset(logs, columns={"measures": MEASURES})
        self.task = self.dataset.task or Task(f"{name}-v5")
        if name == "Ant" and not self.dataset.task and self.dataset.spaces.obs_size == 27:
            self.task = Task("Ant-v5", {"include_cfrc_ext_in_observation": False})
        self.root = args.root / f"{name}-{joblib.hash([self.dataset.sources[0]['sha256'], args.updates])[:8]}"
        motors = range(self.dataset.spaces.action_size)
        self.changes = [each for each in args.changes if all(x in motors for x in CHANGES[each].get("motors", []))]
        # Logs of another body are refused before any training.
        lit_qd.select(lit_qd.Population.uniform(self.dataset.spaces), CHANGED, env_args=self.arguments())

    def arguments(self, change: str | None = None) -> dict[str, Any]:
        return {"body": self.task.id} | self.task.kwargs | CHANGES.get(change or "", {})

    def run(self, arm: str, seed: int) -> Path:
        """The arm's finished run, which never steps the simulator."""
        root = self.root / "".join(filter(str.isalnum, arm.replace("λ", "lambda"))) / f"seed-{seed}"
        last = max(root.glob("*/checkpoints/last.ckpt"), default=None)
        if last and RunFolder.around(last).status() == "finished":
            return last.parents[1]
        seed_everything(seed, verbose=False)
        trainer = lit_qd.Trainer(self.args.updates, default_root_dir=root, val_check_interval=10**9)
        dataset = self.measured if arm == REPERTOIRE else self.dataset
        trainer.fit(ARMS[arm][0](), lit_qd.OfflineData(dataset, eval_episodes=0), last)
        return trainer.run_dir

    def agent(self, arm: str, seed: int, index: int) -> Any:
        agent = lit_qd.load_population(self.run(POPULATION if arm == CLONE else arm, seed)).agent(index)
        if arm == CLONE:
            agent.policy.scales.zero_()
        return agent

    def score(self, arm: str, seed: int, change: str) -> dict[str, Any]:
        """The chosen `agent`, its `trials`, and its `returns` in fresh episodes."""
        run, trials = (self.run(POPULATION, seed), 0) if arm == CLONE else (self.run(arm, seed), ARMS[arm][1])
        arguments, episodes = self.arguments(change), self.args.episodes
        path = run / "adaptation" / f"{change}-{joblib.hash([arguments, trials, episodes])[:8]}.json"
        if not path.exists():
            print(f"{self.name}, seed {seed}, {change}: {arm}", file=sys.stderr)
            chosen: Any = lit_qd.select(run, CHANGED, trials, arguments) if trials else {"agent": 0, "trials": []}
            agent = self.agent(arm, seed, chosen["agent"])
            (played,) = play(agent, Profile(agent.spaces, Task(CHANGED, arguments)), episodes, FIRST_SEED)
            returns = [episode.reward.sum().item() for episode in played]
            write_text(path, to_json({"agent": chosen["agent"], "trials": chosen["trials"], "returns": returns}))
        return json.loads(path.read_text())

    def returns(self) -> np.ndarray:
        """[seeds, changes, the clone and the arms]"""
        scores = [
            [[self.score(arm, seed, change)["returns"] for arm in (CLONE, *ARMS)] for change in self.changes]
            for seed in self.args.seeds
        ]
        return np.mean(scores, -1)

    def film(self, seed: int, change: str) -> bytes:
        """The clone beside the chosen agent, in the first of the episodes that scored them."""
        task, sides, font = Task(CHANGED, self.arguments(change)), [], ImageFont.load_default(FILM_SIZE // 16)
        for arm in (CLONE, POPULATION):
            score = self.score(arm, seed, change)
            footage = film(self.agent(arm, seed, score["agent"]), task, self.args.film_steps, FILM_SIZE, FIRST_SEED)
            caption = "The clone" if arm == CLONE else f"After {len(score['trials'])} trials"
            sides.append([footage.frame(0, moment) for moment in range(footage.moments)])
            for draw in map(ImageDraw.Draw, sides[-1]):
                draw.rectangle((0, 0, FILM_SIZE, FILM_SIZE // 10), "white")
                draw.text((4, 4), f"{caption}: return {score['returns'][0]:.0f}", "black", font)
        both = Footage(sides, max(map(len, sides)), footage.fps)
        return gif(both.side_by_side(), both.fps)


def table(name: str, changes: list[str], returns: np.ndarray) -> str:
    """From returns [seeds, changes, the clone and the arms]. A gain is that of the mean over changes."""
    rows = [[name, CLONE, *(f"{arm}, {trials} trials" for arm, (_, trials) in ARMS.items())]]
    rows.append(["---"] * len(rows[0]))
    means = [*returns.mean(0), returns.mean((0, 1))]
    rows += [[label, *(f"{x:.0f}" for x in row)] for label, row in zip([*changes, "Mean"], means)]

    def gains(mean: np.ndarray) -> np.ndarray:
        return (mean[..., 1:] - mean[..., :1]) / abs(mean[..., :1])

    rows.append(["Gain over the clone", "", *(f"{gain:+.0%}" for gain in gains(means[-1]))])
    rows.append(["For each seed", "", *(", ".join(f"{x:+.0%}" for x in arm) for arm in gains(returns.mean(1)).T)])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bodies", nargs="+", choices=LOGS, default=list(LOGS))
    for name, logs in LOGS.items():
        parser.add_argument(f"--{name.lower()}-logs", default=logs, help=f"a dataset (default: {logs or 'none'})")
    parser.add_argument("--changes", nargs="+", choices=CHANGES, default=list(CHANGES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--episodes", type=int, default=10, help="for each final score")
    parser.add_argument("--updates", type=int, help="cut training short, to try the command")
    parser.add_argument("--root", type=Path, default=Path("runs/adaptation"), help="where the runs and the scores go")
    parser.add_argument("--gif", type=Path, help="film the first body, seed and change into this file")
    parser.add_argument("--film-steps", type=int, default=FILM_STEPS)
    args = parser.parse_args(words)
    sources = {name: getattr(args, f"{name.lower()}_logs") for name in args.bodies}
    if None in sources.values():
        parser.error("No logs of Ant are built in. Give some with --ant-logs, or leave Ant out of --bodies.")
    if min(args.episodes, args.film_steps) < 1:
        parser.error("--episodes and --film-steps must be at least 1.")
    if args.gif and args.gif.suffix.lower() != ".gif":
        parser.error("--gif must end in .gif.")
    try:
        outputs = Outputs({args.gif: named_by_user} if args.gif else {}, "choose another --gif")
        bodies = [body for name, logs in sources.items() if (body := Body(name, logs, args)).changes]
        for body in bodies:
            print(table(body.name, body.changes, body.returns()), flush=True)
        if args.gif and bodies:
            outputs.write({args.gif: bodies[0].film(args.seeds[0], bodies[0].changes[0])})
    except lit_qd.InputError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
