"""Training on several devices, here two CPU processes."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import lit_qd
from lit_qd.cli.configs import LEARNERS
from lit_qd.types import Transition
from tests.helpers import ROOT, assert_identical, saved_weights, start, tiny, tiny_data, train

pytestmark = pytest.mark.xdist_group("processes")


@pytest.fixture(scope="module")
def ranks(slider_file, tmp_path_factory):
    root = tmp_path_factory.mktemp("ranks")
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    subprocess.run([*launcher, "-m", "tests.training.ranks", slider_file, root], cwd=ROOT, check=True, timeout=500)
    return root, *(torch.load(root / f"rank{rank}.pt", weights_only=True) for rank in range(2))


@pytest.mark.parametrize("name", [name for name in LEARNERS if not getattr(lit_qd, name).online])
def test_ranks_draw_different_batches_keep_identical_weights_and_resume_exactly(name, ranks):
    root, first, second = ranks[0], ranks[1][name], ranks[2][name]
    shared = [
        {key: x for key, x in rank["state"].items() if not key.startswith("imagination")} for rank in (first, second)
    ]
    assert_identical(*shared)
    assert not torch.equal(first["batches"][0][0], second["batches"][0][0])
    for rank in (first, second):
        assert_identical(rank["resumed"], rank["state"])
    assert first["results"]["training"] == second["results"]["training"]
    assert len(list(root.glob(f"{name}/*"))) == len(list(root.glob(f"{name}/*/results.json"))) == 3 + (name == "IQL")


@pytest.mark.parametrize("case", ["IQL", "compiled"])
def test_two_processes_equal_one_that_is_fed_the_joined_batch(case, ranks, slider_file, tmp_path):
    """IQL's update draws no noise, so the batches alone decide it."""
    pairs = zip(ranks[1][case]["batches"], ranks[2][case]["batches"])
    joined = (Transition(*map(torch.cat, zip(*pair))) for pair in pairs)
    learner = tiny("IQL")
    data = tiny_data(learner, slider_file)
    data.next_batch = joined.__next__
    alone = train(learner, data, tmp_path, 36, log_every_n_steps=1)
    torch.testing.assert_close(learner.state_dict(), ranks[1][case]["state"], rtol=1e-3, atol=1e-5)
    for key in ("loss/critic", "loss/actor", "q/mean"):
        assert alone.results["training"][key] == pytest.approx(ranks[1][case]["results"]["training"][key], rel=1e-3)


def test_the_command_starts_its_processes_and_stops_them_together(slider_file):
    options = ["--model=IQL", "--model.hidden_size=8", f"--data.sources={slider_file}", "--trainer.compile=false"]
    options += ["--trainer.devices=2", "--trainer.strategy=ddp", "--trainer.checkpoint_minutes=0.002"]
    process = start("fit", *options)
    while not list(Path().glob("runs/*/checkpoints/last.ckpt")):
        assert process.poll() is None, process.communicate()
        time.sleep(0.02)
    process.send_signal(signal.SIGTERM)
    errors = process.communicate(timeout=60)[1]
    (run,) = Path("runs").iterdir()
    results = json.loads((run / "results.json").read_text())
    assert (process.returncode, results["status"], results["device"][:7]) == (143, "interrupted", "2 × cpu")
    assert errors.count("Run folder") == errors.count("Saved at") == 1
    assert saved_weights(run)["actor_optimizer.steps"] == results["updates"]


def test_online_learners_and_other_strategies_are_refused(refusal):
    assert "collects on one device" in refusal("fit", "--model=SAC", "--data.env=Pendulum-v1", "--trainer.devices=2")
    assert "set it to ddp" in refusal("fit", "--data.sources=a-v0", "--trainer.strategy=fsdp")
