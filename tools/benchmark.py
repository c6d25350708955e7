#!/usr/bin/env python3
"""Time UB through `lit-qd fit`, beside `baseline.py` in the same run. Use a machine that is otherwise idle."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

import lit_qd
from lit_qd.types import Logs, Transition

CASES = {"walker2d": 10, "hopper": 50}  # The paper's number of critics for each body.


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
        [*command, "--data.eval_episodes=1"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bodies", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--eager", action="store_true", help="also time the path taken without a compiler")
    args = parser.parse_args()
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


if __name__ == "__main__":
    main()
