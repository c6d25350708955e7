"""Training: every learner's update, the time to the first one, and several devices."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import lit_qd
from benchmarks.peers import baseline_ms, d3rlpy_ms
from benchmarks.timing import WALKER, Wanted, apart, command, fit, header, row

PRECISIONS = "bf16-mixed", "32-true"
LENGTH = 50 if torch.cuda.is_available() else 1  # A GPU needs that many times the updates for a steady figure.
URLB_MODEL = {"raw_states": False, "standardize": False, "representation_size": 512}
URLB_DATA = {"env": "dm_control/walker-walk-v0", "num_envs": 2, "random_steps": 4000}


class Case(NamedTuple):
    """A learner with a width and a batch size, and how many of its updates to time."""

    learner: str
    width: int
    batch: int
    updates: int
    model: dict[str, Any] = {}  # noqa: RUF012
    data: dict[str, Any] = {"sources": WALKER}  # noqa: RUF012

    def options(self) -> list[str]:
        groups = {"model": self.model | {"hidden_size": self.width}, "data": self.data | {"batch_size": self.batch}}
        settings = [f"--{group}.{key}={value}" for group, given in groups.items() for key, value in given.items()]
        return [f"--model={self.learner}", *settings, f"--trainer.max_steps={LENGTH * self.updates}"]


def _cases(root: Path) -> dict[str, Case]:
    """Each learner at its published size. Of one with stages, the stage that takes most of its time."""
    return {
        "IQL": Case("IQL", 256, 256, 1500),
        "CQL": Case("CQL", 256, 256, 150),
        "SAC": Case("SAC", 256, 256, 1000, {"record_steps": 0}, {"env": "Walker2d-v5", "random_steps": 1000}),
        "TD3+BC": Case("TD3", 256, 256, 1000, {"cloning_weight": 0.4}),
        "CRR": Case("CRR", 256, 256, 500),
        "TD3": Case("TD3", 1024, 1024, 60),
        "OffsetClones": Case("OffsetClones", 256, 1024, 2000),
        "EDAC": Case("EDAC", 256, 256, 300),
        "UB": Case("UB", 256, 256, 80),
        "DiscriminatorUB": Case("DiscriminatorUB", 256, 256, 80),
        "DiscreteUB": Case("DiscreteUB", 256, 256, 600, data={"sources": _noise(root, 17, 0)}),
        "AnchoredUB, model": Case("AnchoredUB", 160, 2048, 500, {"model_updates": 10**6}),
        "AnchoredUB, agents": Case("AnchoredUB", 160, 2048, 80, {"model_updates": 1}),
        "DiveOff": Case("DiveOff", 256, 256, 800, {"vae_updates": 0}),
        "SORL": Case("SORL", 256, 256, 800, {"clustering_updates": 10**6}),
        "CLUE": Case("CLUE", 256, 256, 400, {"embedding_updates": 1}),
        "Explorer": Case("Explorer", 1024, 1024, 50, URLB_MODEL, URLB_DATA),
    }


def _noise(root: Path, obs: int, actions: int) -> str:
    """A dataset of these sizes; with 0 actions, of six discrete ones."""
    generator, steps, path = np.random.default_rng(0), 100_000, root / f"noise-{obs}-{actions}.npz"
    np.savez(
        path,
        obs=generator.standard_normal((steps, obs)),
        action=generator.uniform(-1, 1, (steps, actions)) if actions else generator.integers(6, size=steps),
        reward=generator.random(steps),
        truncated=np.arange(steps) % 1000 == 999,
        terminated=np.zeros(steps, bool),
    )
    return str(path)


def _compiled_ms(root: Path, case: Case) -> list[float]:
    """Through the command line, in each precision."""
    return [fit(root, *case.options(), "--trainer.compile=true", f"--trainer.precision={x}")["ms"] for x in PRECISIONS]


def _eager_ms(root: Path, case: Case) -> list[float]:
    """Through the Python API, in each precision."""
    times = []
    for precision in PRECISIONS:
        learner = getattr(lit_qd, case.learner)(hidden_size=case.width, **case.model)
        data = lit_qd.OnlineData if learner.online else lit_qd.OfflineData
        trainer = lit_qd.Trainer(LENGTH * case.updates // 3, precision, compile=False, default_root_dir=root)
        trainer.fit(learner, data(batch_size=case.batch, eval_episodes=0, **case.data))
        times.append(1e3 / trainer.results["updates_per_second"])
    return times


def ub(root: Path, wanted: Wanted) -> None:
    """UB's update in ms, beside baseline.py."""
    header("Size", "`baseline.py`", "bf16", "float32", "Ratio, bf16", "Ratio, float32", "bf16 / MN", "float32 / MN")
    for agents, critics, obs, actions in (5, 10, 17, 6), (9, 10, 17, 6), (5, 50, 11, 3), (5, 10, 39, 28):
        if wanted(name := f"M = {agents}, N = {critics}, {actions} actions"):
            count, sizes = agents * critics, {"num_agents": agents, "num_critics": critics}
            times = _compiled_ms(
                root, Case("UB", 256, 256, 5000 // count, sizes, {"sources": _noise(root, obs, actions)})
            )
            slow = baseline_ms(agents, critics, obs, actions)
            row(name, slow, *times, *(slow / ms for ms in times), *(ms / count for ms in times))


def learners(root: Path, wanted: Wanted) -> None:
    """Every learner's update in ms, beside d3rlpy's."""
    _compare(root, _cases(root), wanted)


def small(root: Path, wanted: Wanted) -> None:
    """The same for some with width 64 and batch 64."""
    cases, names = _cases(root), ("IQL", "CQL", "SAC", "TD3+BC", "CRR", "UB")
    _compare(root, {name: cases[name]._replace(width=64, batch=64, updates=1200) for name in names}, wanted)


def _compare(root: Path, cases: dict[str, Case], wanted: Wanted) -> None:
    paths = "bf16", "float32", "Eager bf16", "Eager float32"
    header("Learner", "Width, batch", *paths, "d3rlpy", "Ratio, bf16", "Ratio, float32")
    for name, case in cases.items():
        if wanted(name):
            times, theirs = _compiled_ms(root, case), d3rlpy_ms(name, case.width, case.batch)
            ratios = [theirs and theirs / ms for ms in times]
            row(name, f"{case.width}, {case.batch}", *times, *apart(_eager_ms, root, case), theirs, *ratios)


def startup(root: Path, wanted: Wanted) -> None:
    """Seconds for a whole run of one update: compiled with an empty cache, again with a warm one, and eager."""
    header("Command", "Empty cache", "Warm cache", "Eager")
    if wanted("--help"):
        row("`--help`", None, None, min(command("--help")[0] for _ in range(3)))
    cases = _cases(root)
    for name in filter(wanted, ("UB", "IQL", "AnchoredUB, model", "Explorer")):
        options = *cases[name].options(), "--trainer.max_steps=1"
        with tempfile.TemporaryDirectory() as cache:
            # Inductor keeps its precompiled headers in the temporary folder, whatever its own cache is.
            runs = [
                fit(root, *options, f"--trainer.compile={each}", TORCHINDUCTOR_CACHE_DIR=cache, TMPDIR=cache)
                for each in ("true", "true", "false")
            ]
        row(name, *(run["wall"] for run in runs))


def devices(root: Path, wanted: Wanted) -> None:
    """Eager ms an update: one process on all cores, DDP on two halves, and two runs side by side."""
    header("Learner", "Rows in an update", "One process", "DDP on two", "Two runs at once")
    cases = _cases(root)
    for name, batch in ("UB", 256), ("UB", 2048), ("IQL", 256), ("IQL", 8192):
        if not wanted(name):
            continue
        case = cases[name]._replace(batch=batch, updates=max(10, cases[name].updates * 128 // batch))
        whole, half = (
            (*case._replace(batch=rows).options(), "--trainer.compile=false") for rows in (batch, batch // 2)
        )
        alone, shared = fit(root, *whole), fit(root, *half, "--trainer.devices=2")
        threads = str(max(1, torch.get_num_threads() // 2))
        with ThreadPoolExecutor(2) as pool:
            pair = [pool.submit(fit, root, *whole, OMP_NUM_THREADS=threads, CUDA_VISIBLE_DEVICES=i) for i in "01"]
        row(name, batch, alone["ms"], shared["ms"], sum(run.result()["ms"] for run in pair) / 2)
