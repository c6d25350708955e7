"""Nothing is lost, whatever stops a run."""

import errno
import json
import os
import pickle
import signal
import time
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from lightning.pytorch.callbacks import LambdaCallback

import lit_qd
from lit_qd.errors import Diverged
from tests.helpers import assert_identical, saved_weights, start, tiny, tiny_data, train


@pytest.fixture
def fit(slider_file, tmp_path):
    def call(steps, model=None, **settings):
        learner = tiny("UB", **model or {})
        return train(learner, tiny_data(learner, slider_file), tmp_path / "runs", steps, **settings)

    return call


def before_update(number, action):
    return LambdaCallback(on_train_batch_start=lambda t, learner, *_: t.global_step + 1 == number and action(learner))


def only_run():
    (run,) = Path("runs").iterdir()
    return run


def saved_step(run):
    return torch.load(run / "checkpoints/last.ckpt", weights_only=True)["global_step"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_finishes_the_update_and_saves(fit, number):
    handler = signal.getsignal(number)
    with pytest.raises(SystemExit) as stop:
        fit(40, callbacks=before_update(13, lambda _: os.kill(os.getpid(), number)))
    run = only_run()
    assert (stop.value.code, saved_step(run)) == (128 + number, 13)
    assert json.loads((run / "results.json").read_text())["status"] == "interrupted"
    assert signal.getsignal(number) == handler

    assert fit(40, ckpt_path=run).run_dir == run.absolute()
    assert_identical(saved_weights(run), saved_weights(fit(40).run_dir))


def test_kill_9_leaves_a_checkpoint_that_resumes_exactly(slider_file, cli):
    options = [f"--data.sources={slider_file}", "--model.hidden_size=8", "--trainer.compile=false"]
    process = start("fit", *options, "--trainer.checkpoint_minutes=0")  # Nearly all its time goes into saving.
    deadline = time.monotonic() + 120
    while not list(Path().glob("runs/*/checkpoints/last.ckpt")):
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.05)
    time.sleep(0.3)
    process.kill()
    process.communicate()
    run = only_run()
    end = f"--trainer.max_steps={saved_step(run) + 5}"
    cli("fit", "--ckpt_path", run, end)
    assert only_run() == run
    assert_identical(saved_weights(run), saved_weights(json.loads(cli("fit", *options, end, "--json"))["run"]))


def test_a_full_disk_leaves_the_last_checkpoint_whole(fit, monkeypatch):
    def fill_disk(checkpoint, file):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    sabotage = before_update(4, lambda _: monkeypatch.setattr(torch, "save", fill_disk))
    with pytest.raises(OSError, match=r"No space left on device.*still whole"):
        fit(10, checkpoint_minutes=0, callbacks=sabotage)
    assert saved_step(only_run()) == 3
    assert [file.name for file in (only_run() / "checkpoints").iterdir()] == ["last.ckpt"]


@pytest.mark.parametrize("settings", [{"checkpoint_minutes": 0}, {"checkpoint_minutes": 0, "log_every_n_steps": 1}])
def test_nan_stops_the_run_and_is_never_saved(fit, settings):
    poison = before_update(6, lambda learner: learner.critics.net.weights[0].data.fill_(torch.nan))
    with pytest.raises(Diverged, match=r"update 6.*last finite weights"):
        fit(20, callbacks=poison, **settings)
    assert saved_step(only_run()) == 5
    assert all(tensor.isfinite().all() for tensor in saved_weights(only_run()).values())
    assert json.loads((only_run() / "results.json").read_text())["status"] == "diverged"


def test_values_far_beyond_what_rewards_allow_are_called_diverged(fit):
    assert fit(10).results["status"] == "finished"
    results = fit(
        10, callbacks=before_update(1, lambda learner: learner.critics.net.biases[-1].data.fill_(1e5))
    ).results
    assert results["status"] == "diverged"
    assert results["training"]["q/mean"] > results["training"]["q/allowed_max"]


def test_extending_a_finished_run_leaves_it_as_it_was(fit):
    first = fit(10).run_dir
    files = {path: path.read_bytes() for path in first.rglob("*.*")}
    assert fit(20, ckpt_path=first).run_dir != first
    assert {path: path.read_bytes() for path in first.rglob("*.*")} == files


def test_resuming_at_the_end_writes_the_missing_results(fit):
    trainer = fit(10)
    (trainer.run_dir / "results.json").unlink()
    again = fit(10, ckpt_path=trainer.run_dir)
    assert (again.run_dir, again.results["returns"]) == (trainer.run_dir, trainer.results["returns"])


def test_what_cannot_be_resumed_is_refused(fit):
    run = fit(10).run_dir
    with pytest.raises(lit_qd.InputError, match="resume with hidden_size=16"):
        fit(20, {"hidden_size": 8}, ckpt_path=run)
    with pytest.raises(lit_qd.InputError, match="at update 10, past max_steps=5"):
        fit(5, ckpt_path=run)
    with FileLock(run / ".lock"), pytest.raises(lit_qd.InputError, match="Another process"):
        fit(10, ckpt_path=run)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


def test_bad_checkpoints_are_refused_and_run_no_code(run):
    whole = run / "checkpoints/last.ckpt"
    Path("cut.ckpt").write_bytes(whole.read_bytes()[:5000])
    Path("pickled.ckpt").write_bytes(pickle.dumps(Trap(), 2))
    torch.save({"population": Trap()}, "trap.ckpt")
    torch.save({"state_dict": {}}, "foreign.ckpt")
    torch.save(torch.load(whole, weights_only=True) | {"format_version": 99}, "future.ckpt")
    reasons = {
        "cut": "cut short",
        "pickled": "plain data",
        "trap": "plain data",
        "foreign": "not a lit_qd",
        "future": "Upgrade",
    }
    for name, reason in reasons.items():
        with pytest.raises(lit_qd.InputError, match=reason):
            lit_qd.load_population(f"{name}.ckpt")
    assert not Path("sprung").exists()
