#!/usr/bin/env python3
"""Plot return against diversity as AnchoredUB's λ grows, beside offset clones."""

import argparse
from pathlib import Path
from typing import Any

from lightning.pytorch import seed_everything
from lightning.pytorch.callbacks import LambdaCallback
from matplotlib.figure import Figure

import lit_qd
from lit_qd.outputs import Outputs
from lit_qd.runs.report.pictures import earlier_png, png

INCHES, DPI = (9, 4), 110


def fit(learner: Any, args: argparse.Namespace, start: Path | None = None, **settings: Any) -> Any:
    seed_everything(args.seed, verbose=False)
    trainer = lit_qd.Trainer(default_root_dir=args.root, val_check_interval=10**9, **settings)
    trainer.fit(learner, lit_qd.OfflineData(args.sources), start)
    return trainer


def stop_before_agents(trainer: Any, learner: Any, *_: Any) -> None:
    trainer.should_stop = learner.phase(trainer.global_step) == "agents"


def shares(results: dict[str, Any]) -> tuple[float, float]:
    """The mean and the worst agent's return, over the data's."""
    logged = results["data"]["statistics"]["mean_return"]
    return results["mean_return"] / logged, results["worst_return"] / logged


def plot(series: dict[str, dict[str, dict[str, Any]]]) -> bytes:
    figure = Figure(INCHES, layout="constrained")
    panel = figure.subplots()
    for index, (name, runs) in enumerate(series.items()):
        spacing, colour = [results["spacing"] for results in runs.values()], f"C{index}"
        mean, worst = zip(*map(shares, runs.values()))
        panel.plot(spacing, mean, "o-", color=colour, label=f"{name}, mean")
        panel.plot(spacing, worst, ".:", color=colour, label=f"{name}, worst agent")
        for label, point in zip(runs, zip(spacing, worst if index else mean)):
            offset = (0, -14 if index else 8)
            panel.annotate(label, point, offset, textcoords="offset points", ha="center", color=colour, fontsize=8)
    panel.set(xlabel="spacing", ylabel="return, as a share of the data's")
    panel.margins(0.05, 0.12)
    panel.legend(frameon=False)
    return png(figure, DPI)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sources", nargs="+", default=["litqd/walker2d/expert-v0"])
    parser.add_argument("--weights", nargs="+", type=float, default=[0, 0.5, 1, 2], help="values of λ")
    parser.add_argument("--offsets", nargs="+", type=float, default=[0.25, 0.5, 1], help="for the offset clones")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--root", type=Path, default=Path("runs/frontier"), help="where the runs and the plot go")
    args = parser.parse_args()
    picture = args.root / "frontier.png"
    try:
        outputs = Outputs({picture: earlier_png(INCHES, DPI)}, "choose another --root")
    except lit_qd.InputError as error:
        parser.error(str(error))

    # The clone and the model do not depend on λ, so they are trained once. Each λ continues a copy of that run.
    shared = fit(lit_qd.AnchoredUB(), args, callbacks=LambdaCallback(on_train_batch_end=stop_before_agents)).run_dir
    start = (shared / "checkpoints/last.ckpt").rename(shared / "checkpoints/model.ckpt")
    series = {
        "AnchoredUB": {
            f"λ = {weight:g}": fit(lit_qd.AnchoredUB(uniqueness_weight=weight), args, start).results
            for weight in args.weights
        },
        "OffsetClones": {
            f"offset {offset:g}": fit(lit_qd.OffsetClones(offset=offset), args).results for offset in args.offsets
        },
    }
    outputs.write({picture: plot(series)})
    print("| Learner | Setting | Mean return | Worst agent | Identifiability | Spacing |\n|---|---|---|---|---|---|")
    for name, runs in series.items():
        for label, results in runs.items():
            cells = " | ".join(
                f"{value:.2f}" for value in (*shares(results), results["identifiability"], results["spacing"])
            )
            print(f"| {name} | {label} | {cells} |")
    print(f"\n{picture}")


if __name__ == "__main__":
    main()
