"""Measuring work in processes of its own, and printing the rows."""

import json
import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

Wanted = Callable[[str], bool]  # Whether to run the row of this name.
WALKER = "litqd/walker2d/expert-v0"


def header(*titles: str) -> None:
    row(*titles)
    print("|" + "---|" * len(titles))


def row(*cells: str | float | None) -> None:
    shown = (x if isinstance(x, str) else "" if x is None else f"{x:,.0f}" if x >= 100 else f"{x:.3g}" for x in cells)
    print("| " + " | ".join(shown) + " |", flush=True)


def command(*args: object, **environment: str) -> tuple[float, str]:
    """The seconds that `lit-qd` takes from start to end, and what it prints."""
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "lit_qd", *map(str, args)], capture_output=True, text=True, env=os.environ | environment
    )
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start, done.stdout


def fit(root: Path, *options: str, **environment: str) -> dict[str, Any]:
    """A run's results, with its `ms` for an update and the `wall` seconds of the whole command."""
    common = "--json", f"--trainer.default_root_dir={root}", "--data.eval_episodes=0"
    seconds, printed = command("fit", *common, *options, **environment)
    results = json.loads(printed)
    return results | {"ms": 1e3 / (results["updates_per_second"] or float("nan")), "wall": seconds}


def apart[T](function: Callable[..., T], *args: Any) -> T:
    """Call `function` in a new interpreter, so that no measurement warms or burdens the next."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _silence) as pool:
        return pool.submit(function, *args).result()


def _silence() -> None:
    sys.stdout = sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115


def measured(work: Callable[[], object]) -> tuple[float, float]:
    """The seconds that `work` takes, and the GB by which it raises this process's peak memory."""

    def gigabytes(field: str) -> float:
        return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) * 1024 / 1e9

    before, start = gigabytes("VmRSS"), time.perf_counter()
    work()
    return time.perf_counter() - start, round(gigabytes("VmHWM") - before, 2)
