"""Training on several devices, here two CPU processes."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import lit_qd
from lit_qd.cli.configs import LEARNERS
from lit_qd.training.data.samplers import UniformSampler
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
    own = "episodes.obs", "episodes.age", "episodes.row"
    shared = [{key: x for key, x in rank["state"].items() if key not in own} for rank in (first, second)]
    assert_identical(*shared)
    assert not torch.equal(first["batches"][0][0], second["batches"][0][0])
    for rank in (first, second):
        assert_identical(rank["resumed"], rank["state"])
    assert first["results"]["training"] == second["results"]["training"]
    assert len(list(root.glob(f"{name}/*"))) == len(list(root.glob(f"{name}/*/results.json"))) == 3 + (name == "IQL")


@pytest.mark.parametrize("case", ["IQL", "compiled"])
def test_two_processes_equal_one_that_is_fed_the_joined_batch(case, ranks, slider_file, tmp_path, monkeypatch):
    """IQL's update draws no noise, so the batches alone decide it."""
    pairs = zip(ranks[1][case]["batches"], ranks[2][case]["batches"])
    joined = (Transition(*map(torch.cat, zip(*pair))) for pair in pairs)
    learner = tiny("IQL")
    data = tiny_data(learner, slider_file)
    monkeypatch.setattr(UniformSampler, "draw", lambda _: next(joined))
    alone = train(learner, data, tmp_path, 36, log_every_n_steps=1)
    torch.testing.assert_close(learner.state_dict(), ranks[1][case]["state"], rtol=1e-3, atol=1e-5)
    for key in ("loss/critic", "loss/actor", "q/mean"):
        assert alone.results["training"][key] == pytest.approx(ranks[1][case]["results"]["training"][key], rel=1e-3)


def test_lightnings_own_ddp_keeps_identical_weights_too(ranks):
    assert_identical(ranks[1]["stock"], ranks[2]["stock"])
    assert ranks[1]["stock"]["actor_optimizer.steps"] == 5


def interrupt(processes, number):
    """Signal the first process once it has saved, and require that all stop at one update, in one folder."""
    while not list(Path().glob("runs/*/checkpoints/last.ckpt")):
        assert all(process.poll() is None for process in processes), processes[0].communicate()
        time.sleep(0.02)
    processes[0].send_signal(number)
    errors = "".join(process.communicate(timeout=60)[1] for process in processes)
    (run,) = Path("runs").iterdir()
    results = json.loads((run / "results.json").read_text())
    assert processes[0].returncode == 128 + number, errors
    assert (results["status"], results["device"][:7]) == ("interrupted", "2 × cpu")
    assert errors.count("Run folder") == errors.count("Saved at") == 1
    assert saved_weights(run)["actor_optimizer.steps"] == results["updates"]


@pytest.fixture
def endless(slider_file):
    options = ["--model=IQL", "--model.hidden_size=8", f"--data.sources={slider_file}", "--trainer.compile=false"]
    return "fit", *options, "--trainer.accelerator=cpu", "--trainer.checkpoint_minutes=0.002"


@pytest.mark.parametrize("slurm", [False, True])
def test_the_command_starts_its_processes_and_stops_them_together(endless, slurm):
    """Also as the only task of a Slurm job, where Lightning would use one device without a word."""
    job = {"JOB_ID": "1", "JOB_NAME": "a", "NTASKS": "1", "PROCID": "0", "LOCALID": "0", "NODEID": "0"}
    env = os.environ | {f"SLURM_{name}": value for name, value in job.items() if slurm}
    interrupt([start(*endless, "--trainer.devices=2", "--trainer.strategy=ddp", env=env)], signal.SIGTERM)


def test_two_slurm_nodes_train_as_one_and_save_on_slurms_warning(endless):
    with socket.create_server(("127.0.0.1", 0)) as server:
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(server.getsockname()[1])}

    def as_srun_would(node):
        job = {"JOB_ID": 1, "JOB_NAME": "a", "NTASKS": 2, "NNODES": 2, "NTASKS_PER_NODE": 1}
        job |= {"LOCALID": 0, "PROCID": node, "NODEID": node}
        return os.environ | meeting | {f"SLURM_{name}": str(value) for name, value in job.items()}

    interrupt([start(*endless, "--trainer.num_nodes=2", env=as_srun_would(node)) for node in (0, 1)], signal.SIGUSR1)


def test_online_learners_and_other_strategies_are_refused(refusal):
    assert "collects on one device" in refusal("fit", "--model=SAC", "--data.env=Pendulum-v1", "--trainer.devices=2")
    assert "set it to ddp" in refusal("fit", "--data.sources=a-v0", "--trainer.strategy=fsdp")


def test_a_slurm_job_of_another_shape_is_refused(endless, refusal, monkeypatch):
    for name, value in {"JOB_NAME": "a", "NTASKS": "4", "PROCID": "0", "LOCALID": "0", "NODEID": "0"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert "--ntasks-per-node=4" in refusal(*endless)
    monkeypatch.setenv("SLURM_NTASKS_PER_NODE", "4")
    assert "does not match" in refusal(*endless, "--trainer.devices=2")
