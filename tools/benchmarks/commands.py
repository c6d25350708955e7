"""Everything but training, as a command and as a function."""

import functools
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow.csv
import torch

import lit_qd
from benchmarks.timing import WALKER, Wanted, apart, command, fit, header, measured, row

# The words of each function's command.
_COMMANDS = {"load_dataset": "dataset info", "record": "dataset record", "relabel": "dataset relabel"}
_MAPPING = {"time": "time", "obs": ["a", "b"], "exogenous": ["c", "d"], "action": "e", "reward": "-abs(next(a) - c)"}
# A row's name, the function, what makes its first argument, and its other arguments.
Work = tuple[str, str, Callable[[], object], dict[str, Any]]


def commands(root: Path, wanted: Wanted) -> None:
    """Seconds for a whole command, start-up included, and for its function; and the memory that the function adds."""
    header("Work", "Command", "Function", "GB")
    output = root / "output"
    for name, function, make, settings in _works(root, output):
        if wanted(name):
            subject = make()
            options = [
                f"--{key.replace('_', '-')}" + f"={value}" * (value is not True) for key, value in settings.items()
            ]
            seconds = command(*_COMMANDS.get(function, function).split(), subject, *options)[0]
            shutil.rmtree(output, ignore_errors=True)
            row(name, seconds, *apart(_call, function, subject, settings))
            shutil.rmtree(output, ignore_errors=True)
    if wanted(name := "Entropy of 100,000 × 24 samples"):
        row(name, None, *apart(_entropy))
    if wanted(name := "Act 1000 times, all five agents"):
        row(name, None, *apart(_act, _run(root)))
    _tables(root, wanted)


def _tables(root: Path, wanted: Wanted) -> None:
    """CPU seconds to load a CSV file and for pyarrow to parse it; and the GB added at the peak and by the result."""
    print()
    header("Table", "Load", "pyarrow", "Peak GB", "Loaded GB")
    for kind, make in ("Wide", functools.partial(_log, suffix="csv")), ("Narrow", _export):
        for steps in 10**6, 10**7:
            if wanted(name := f"{kind} table, {steps:,} rows"):
                small = make(root, 10**4).rename(root / "small.csv")
                path, columns = make(root, steps), _MAPPING if kind == "Narrow" else None
                seconds, *memory = apart(_load, small, path, columns)
                row(name, seconds, apart(_parse, small, path), *memory)


def _works(root: Path, output: Path) -> Iterator[Work]:
    run, made = functools.partial(_run, root), {"output": output / "made"}
    for suffix in "csv", "hdf5", "npz":
        for steps in (10**4, 10**6, 10**7)[suffix != "csv" :]:
            yield (
                f"Load {steps:,} steps, {suffix.upper()}",
                "load_dataset",
                functools.partial(_log, root, steps, suffix),
                {},
            )
    for episodes in 1, 50:
        yield f"Evaluate, {episodes} × 5 episodes", "evaluate", run, {"episodes": episodes}
    for steps in 10_000, 500_000:
        yield f"Record {steps:,} steps", "record", run, made | {"steps": steps}
    for domain, steps in ("walker", 10_000), ("walker", 500_000), ("quadruped", 500_000):
        source, task = functools.partial(_explored, root, domain, steps), {"env": f"dm_control/{domain}-run-v0"}
        yield f"Relabel {steps:,} {domain.title()} steps", "relabel", source, made | task
    estimating = {"episodes": 1, "off_policy": True}
    yield "Estimate returns from 10,000 steps", "evaluate", functools.partial(_run, root, 10_000), estimating
    yield "Estimate returns from 500,000 steps", "evaluate", run, estimating
    for steps, size in (100, 128), (1000, 512):
        yield f"Render {steps} steps at {size} pixels", "render", run, {"steps": steps, "size": size}
    yield "Report one run", "report", run, {}
    yield "Report a comparison of 20", "report", functools.partial(_study, root, 20), {}
    yield "Export five agents", "export", run, made


@functools.cache
def _run(root: Path, steps: int | None = None) -> str:
    """Five agents that walk, from the built-in data or from so many `steps` of it."""
    source: object = WALKER
    if steps:
        source = lit_qd.record(_run(root), root / f"walker-{steps}", steps)
    options = "--model=OffsetClones", "--model.offset=0.2", "--trainer.max_steps=4000", f"--data.sources={source}"
    return fit(root / "runs", *options)["run"]


def _study(root: Path, count: int) -> Path:
    options = "--model=OffsetClones", "--trainer.max_steps=10", f"--data.sources={WALKER}", "--data.eval_episodes=2"
    run = fit(root / "runs", *options)["run"]
    for index in range(count):
        shutil.copytree(run, root / "study" / str(index))
    return root / "study"


def _log(root: Path, steps: int, suffix: str) -> Path:
    """Noise with Walker2d's sizes."""
    values = np.random.default_rng(0).standard_normal((24, steps), np.float32)
    ends, path = np.arange(steps) % 1000 == 999, root / f"log.{suffix}"
    arrays: dict[str, Any] = {"obs": values[:17].T, "action": values[17:23].T, "reward": values[23], "terminated": ends}
    if suffix == "csv":
        names = [*(f"obs_{i}" for i in range(17)), *(f"action_{i}" for i in range(6)), "reward", "terminated"]
        pyarrow.csv.write_csv(pyarrow.table([*values, ends], names), path)
    elif suffix == "npz":
        np.savez(path, allow_pickle=False, **{key: array.copy() for key, array in arrays.items()})
    else:
        with h5py.File(path, "w") as file:
            file.update(arrays)
    return path


def _export(root: Path, steps: int) -> Path:
    """A historian's export: a timestamp, five tags and a mode."""
    values = np.random.default_rng(0).normal(20, 1, (5, steps)).round(2)
    stamps = np.datetime64("2020-01-01T00:00:00") + 300 * np.arange(steps)
    table = pyarrow.table([stamps, *values, pyarrow.repeat("AUTO", steps)], ["time", *"abcde", "mode"])
    pyarrow.csv.write_csv(table, root / "export.csv", pyarrow.csv.WriteOptions(quoting_style="none"))
    return root / "export.csv"


def _load(small: Path, path: Path, columns: dict[str, Any] | None) -> tuple[float, float, float]:
    """The `small` file is read first, so that imports are not counted."""
    lit_qd.load_dataset(small, columns=columns)
    loaded, start = [], time.process_time()
    peak = measured(lambda: loaded.append(lit_qd.load_dataset(path, columns=columns)))[1]
    tensors = [*loaded[0].transitions, loaded[0].times]
    return time.process_time() - start, peak, sum(each.nbytes for each in tensors if each is not None) / 1e9


def _parse(small: Path, path: Path) -> float:
    pyarrow.csv.read_csv(small)
    start = time.process_time()
    pyarrow.csv.read_csv(path)
    return time.process_time() - start


def _explored(root: Path, domain: str, steps: int) -> Path:
    short = root / domain
    if not short.exists():
        apart(lit_qd.record, "random", short, 10_000, 0, f"dm_control/{domain}-walk-v0")
    return lit_qd.convert([short] * (steps // 10_000), root / f"{domain}-{steps}-explored")


def _call(function: str, subject: object, settings: dict[str, Any]) -> tuple[float, float]:
    return measured(functools.partial(getattr(lit_qd, function), subject, **settings))


def _entropy() -> tuple[float, float]:
    metric, samples = lit_qd.metrics.KNNEntropy(), torch.randn(10**5, 24)
    metric.update(samples)
    return measured(metric.compute)


def _act(run: str) -> tuple[float, float]:
    population, obs = lit_qd.load_population(run), np.zeros((1, 17))
    return measured(lambda: [population.act(obs) for _ in range(1000)])
