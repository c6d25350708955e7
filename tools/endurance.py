#!/usr/bin/env python3
"""Put `lit-qd fit` through what long runs meet. Further options go to `fit`; a failed trial exits with 1."""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import torch

KILLS, MINUTES, GROWTH = 20, 60, 1.05


def start(root: Path, *options: str, **environment: str) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "lit_qd", "fit", *options, f"--trainer.default_root_dir={root}"]
    return subprocess.Popen([*command, "--trainer.enable_progress_bar=false"], env=os.environ | environment)


def checkpoint(root: Path) -> Path | None:
    return next(root.glob("*/checkpoints/last.ckpt"), None)


def same_weights(*roots: Path) -> bool:
    first, second = (torch.load(str(checkpoint(root)), weights_only=True)["state_dict"] for root in roots)
    return all(torch.equal(first[name], second[name]) for name in first)


def memory(root: Path, options: list[str]) -> bool:
    """Train for an hour. The last ten minutes may hold 5 % more memory than the second ten."""
    run, sizes = start(root, *options, f"--trainer.max_time={{minutes: {MINUTES}}}"), []
    while run.poll() is None:
        sizes.append(psutil.Process(run.pid).memory_info().rss / 1e6)
        time.sleep(10)
    spells = [statistics.median(sizes[first : first + 60]) for first in range(0, len(sizes) - 30, 60)]
    print("Median MB in each ten minutes:", *(f"{size:.0f}" for size in spells))
    return run.returncode == 0 and len(spells) >= MINUTES // 10 and spells[-1] <= GROWTH * spells[1]


def kills(root: Path, options: list[str]) -> bool:
    """Kill a run twenty times, resume it, and compare its weights with an unbroken run's. Give it a minute's work."""
    unbroken, broken = root / "unbroken", root / "broken"
    if start(unbroken, *options).wait():
        return False

    def saved() -> int | None:
        return path.stat().st_mtime_ns if (path := checkpoint(broken)) else None

    def go_on() -> subprocess.Popen[bytes]:
        resumed = [f"--ckpt_path={path}"] if (path := checkpoint(broken)) else options
        return start(broken, *resumed, "--trainer.checkpoint_minutes=0.002")

    chance, starting = random.Random(0), 0.0
    for kill in range(KILLS):
        before, began, run = saved(), time.monotonic(), go_on()
        if kill % 4 == 3:  # Every fourth falls while it is starting.
            time.sleep(chance.uniform(0, starting))
        else:
            while saved() == before and run.poll() is None:
                time.sleep(0.01)
            starting = time.monotonic() - began
            time.sleep(chance.uniform(0, 3))
        if run.poll() is not None:
            print(f"The run ended by itself, with {run.returncode}, before kill {kill + 1}.")
            return False
        run.kill()
        run.wait()
    return go_on().wait() == 0 and same_weights(unbroken, broken)


def together(root: Path, options: list[str]) -> bool:
    """Start two equal runs at once, with no dataset and nothing compiled yet. They must end with the same weights."""
    caches = {name: str(root) for name in ("MINARI_DATASETS_PATH", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR")}
    runs = [start(root / name, *options, "--trainer.compile=true", **caches) for name in "ab"]
    return [run.wait() for run in runs] == [0, 0] and same_weights(root / "a", root / "b")


def main() -> None:
    trials = {trial.__name__: trial for trial in (memory, kills, together)}
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "trial", choices=trials, help=" ".join(f"{name}: {x.__doc__}" for name, x in trials.items()).replace("%", "%%")
    )
    args, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as root:
        passed = trials[args.trial](Path(root), options)
    print(f"{args.trial}: {'passed' if passed else 'FAILED'}")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
