#!/usr/bin/env python3
"""Time learners through `lit-qd fit`, beside their peers, and the work on data. Use an otherwise idle machine."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import timeit
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow.csv
import torch

import lit_qd
from lit_qd.types import Logs, Transition

CASES = {"walker2d": 10, "hopper": 50}  # The paper's number of critics for each body.
WALKER = "litqd/walker2d/expert-v0"
_NARROW = "--model.hidden_size=256 --data.batch_size=256"
# How many updates to time, and the options. The first two have their references' sizes, and the rest d3rlpy's.
LEARNERS = {
    "Explorer": "60 --config=configs/walker_be.yaml --data.env=dm_control/walker-walk-v0",
    "TD3": "60 --model=TD3",
    "CQL": "100 --model=CQL",
    "IQL": "1000 --model=IQL",
    "SAC": "1000 --model=SAC --model.record_steps=0 --data.env=Walker2d-v5 --data.random_steps=1000",
    "TD3+BC": f"1000 --model=TD3 --model.cloning_weight=0.4 {_NARROW}",
    "CRR": f"500 --model=CRR {_NARROW}",
}
PEERS: dict[str, tuple[str, int, dict[str, Any]]] = {
    "CQL": ("CQLConfig", 3, {"n_action_samples": 10, "alpha_learning_rate": 0}),
    "IQL": ("IQLConfig", 2, {}),
    "SAC": ("SACConfig", 2, {}),
    "TD3+BC": ("TD3PlusBCConfig", 2, {"update_actor_interval": 1}),
    "CRR": ("CRRConfig", 2, {"n_action_samples": 10, "n_critics": 2, "target_update_type": "soft"}),
}


class Idle(lit_qd.UB):
    """Logs as much as UB and learns nothing, so that its steps cost only sampling, Lightning and logging."""

    def update(self, batch: Transition, phase: str) -> Logs:
        return {f"value/{index}": batch.reward[0] for index in range(14)}

    def value_range(self, logs: dict[str, float]) -> None:
        return None


def baseline_ms(critics: int, obs: int, actions: int, device: str) -> float:
    options = [f"--critics={critics}", f"--obs={obs}", f"--actions={actions}", f"--device={device}"]
    command = [sys.executable, str(Path(__file__).with_name("baseline.py")), *options]
    return float(subprocess.check_output([*command, f"--updates={200 // critics}"]).split()[-1])


def fit(root: str, *options: str) -> tuple[float, float]:
    """Milliseconds for an update, and the process's peak memory in GB."""
    command = [sys.executable, "-m", "lit_qd", "fit", "--json", f"--trainer.default_root_dir={root}", *options]
    with subprocess.Popen(
        [*command, "--data.eval_episodes=0"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as run:
        assert run.stdout is not None
        output = run.stdout.read().decode()
        _, status, usage = os.wait4(run.pid, 0)
    if status:
        sys.exit(output)
    results = json.loads(output[output.index("{\n") :])
    return 1e3 / results["updates_per_second"], usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def overhead_ms(root: str, source: str) -> float:
    trainer = lit_qd.Trainer(5000, compile=False, default_root_dir=root)
    trainer.fit(Idle(hidden_size=1), lit_qd.OfflineData(source, eval_episodes=0))
    return 1e3 / trainer.results["updates_per_second"]


def time_ub(args: argparse.Namespace) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    print("| Data | N | Path | ms an update | Updates/s | Against the baseline | Peak GB above the data |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as root:
        for body in args.bodies:
            critics, sources = CASES[body], [f"litqd/{body}/medium-v0", f"litqd/{body}/expert-v0"]
            dataset = lit_qd.load_dataset(sources)
            data_gb = sum(field.nbytes for field in dataset.transitions) / 1e9
            slow = baseline_ms(critics, dataset.spaces.obs_size, dataset.spaces.action_size, device)
            del dataset  # A child's peak memory counts from what this process holds.
            print(f"| {body} | {critics} | `baseline.py` | {slow:.1f} | {1e3 / slow:.1f} | 1 | |", flush=True)
            for compile in (True, False)[: 1 + args.eager]:
                for precision in ("bf16-mixed", "32-true"):
                    ms, peak = fit(
                        root,
                        f"--data.sources={json.dumps(sources)}",
                        f"--model.num_critics={critics}",
                        f"--trainer.max_steps={(50_000 if device == 'cuda' else 1000) // critics}",
                        f"--trainer.precision={precision}",
                        f"--trainer.compile={str(compile).lower()}",
                    )
                    path = f"{precision}, {'compiled' if compile else 'eager'}"
                    cells = f"{ms:.1f} | {1e3 / ms:.1f} | {slow / ms:.2f} | {peak - data_gb:.2f}"
                    print(f"| {body} | {critics} | {path} | {cells} |", flush=True)
        print(f"\nSampling, Lightning and logging: {overhead_ms(root, sources[0]):.2f} ms an update.")


def d3rlpy_ms(name: str) -> float | None:
    """Sampling and updating, with the same networks, batch and samples as ours, and the actor updated at every step."""
    if name not in PEERS or not find_spec("d3rlpy"):
        return None
    import d3rlpy

    kind, depth, settings = PEERS[name]
    data = lit_qd.load_dataset(WALKER)
    obs, action, reward, _, terminated = (field[:20_000].numpy() for field in data.transitions)
    buffer = d3rlpy.dataset.MDPDataset(obs, action, reward, terminated, ~terminated & (np.arange(20_000) % 1000 == 999))
    encoder = d3rlpy.models.VectorEncoderFactory([256] * depth)
    config = getattr(d3rlpy.algos, kind)(
        batch_size=256, actor_encoder_factory=encoder, critic_encoder_factory=encoder, **settings
    )
    algorithm = config.create(device=torch.cuda.is_available())
    algorithm.build_with_dataset(buffer)
    return (
        1e3
        * min(timeit.repeat(lambda: algorithm.update(buffer.sample_transition_batch(256)), number=10, repeat=4))
        / 10
    )


def time_learners(args: argparse.Namespace) -> None:
    rows = ["| Learner | bf16 ms | float32 ms | d3rlpy ms |", "|---|---|---|---|"]
    with tempfile.TemporaryDirectory() as root:
        for name in args.learners:
            updates, *options = LEARNERS[name].split()
            options += [] if "data.env" in LEARNERS[name] else [f"--data.sources={WALKER}"]
            options += [f"--trainer.max_steps={updates}", "--trainer.compile=true"]
            times = [fit(root, *options, f"--trainer.precision={each}")[0] for each in ("bf16-mixed", "32-true")]
            rows.append(
                f"| {name} | " + " | ".join(f"{ms:.1f}" if ms else "" for ms in [*times, d3rlpy_ms(name)]) + " |"
            )
    print(*rows, sep="\n")


def measured(setup: str, work: str) -> str:
    """Two cells: the seconds that `work` takes in a new process, and the GB by which it raises the peak."""
    script = f"""
import time, numpy as np, psutil, torch, lit_qd
lit_qd.load_dataset, lit_qd.metrics
{setup}
before, start = psutil.Process().memory_info().rss, time.perf_counter()
{work}
seconds = time.perf_counter() - start
peak = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(f"{{seconds:.3g}} | {{(1024 * peak - before) / 1e9:.2f}}")
"""
    return subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1]


def time_data(args: argparse.Namespace) -> None:
    def row(name: str, work: str, setup: str = "") -> None:
        print(f"| {name} | {measured(setup, work)} |", flush=True)

    print("| Work | Seconds | Peak GB |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as root:
        for millions in args.millions:
            steps = millions * 10**6
            values = np.random.default_rng(0).standard_normal((24, steps), np.float32)
            arrays = {"obs": values[:17].T, "action": values[17:23].T, "reward": values[23]}
            arrays = {key: array.copy() for key, array in arrays.items()} | {
                "terminated": np.arange(steps) % 1000 == 999
            }
            np.savez(f"{root}/a.npz", allow_pickle=False, **arrays)
            with h5py.File(f"{root}/a.hdf5", "w") as file:
                file.update(arrays)
            names = [*(f"obs_{i}" for i in range(17)), *(f"action_{i}" for i in range(6)), "reward", "terminated"]
            pyarrow.csv.write_csv(pyarrow.table([*values, arrays["terminated"]], names), f"{root}/a.csv")
            del values, arrays
            for suffix in ("hdf5", "npz", "csv"):
                row(
                    f"Load {millions} million transitions, {suffix.upper()}",
                    f"lit_qd.load_dataset('{root}/a.{suffix}')",
                )
        for domain, task in (("walker", "run"), ("quadruped", "run")):
            short = lit_qd.record("random", f"{root}/{domain}", 10_000, env=f"dm_control/{domain}-walk-v0")
            whole = lit_qd.convert([short] * 50, f"{root}/{domain}-whole")
            row(
                f"Relabel 500,000 {domain} steps",
                f"lit_qd.relabel('{whole}', '{whole}2', 'dm_control/{domain}-{task}-v0')",
            )
        row(
            "Entropy of 100,000 × 24 samples",
            "m.update(x); m.compute()",
            "m, x = lit_qd.metrics.KNNEntropy(), torch.randn(10**5, 24)",
        )
        for learner in (lit_qd.UB(), lit_qd.AnchoredUB(), lit_qd.TD3()):
            trainer = lit_qd.Trainer(1, default_root_dir=root, enable_progress_bar=False)
            trainer.fit(learner, lit_qd.OfflineData(WALKER, eval_episodes=0))
            setup = f"p, x = lit_qd.load_population('{trainer.run_dir}'), np.zeros((1, 17)); p.act(x)"
            row(
                f"1000 single actions of all {type(learner).__name__}'s agents", "for _ in range(1000): p.act(x)", setup
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = parser.add_subparsers(required=True)
    ub = parts.add_parser("ub", help="UB beside baseline.py")
    ub.add_argument("--bodies", nargs="+", choices=CASES, default=list(CASES))
    ub.add_argument("--eager", action="store_true", help="also time the path taken without a compiler")
    learners = parts.add_parser("learners", help="other learners, beside d3rlpy if it is installed")
    learners.add_argument("--learners", nargs="+", choices=LEARNERS, default=list(LEARNERS))
    data = parts.add_parser("data", help="loading, relabelling, entropy and acting; Linux only")
    data.add_argument("--millions", nargs="+", type=int, default=[1, 10])
    for part, function in ((ub, time_ub), (learners, time_learners), (data, time_data)):
        part.set_defaults(function=function)
    args = parser.parse_args()
    args.function(args)


if __name__ == "__main__":
    main()
