"""What every learner must do."""

import json

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import lit_qd
from lit_qd.cli.configs import LEARNERS
from lit_qd.hardware import compiler_obstacle
from lit_qd.training.execution import trace
from tests.helpers import assert_identical, saved_weights, tiny, tiny_data, train

pytestmark = pytest.mark.parametrize("name", LEARNERS)
REORDERED = ("DiveOff", "CLUE")  # Before torch 2.13, Inductor draws their noise in another order than eager runs do.


@pytest.fixture
def fit(name, slider_file, tmp_path):
    def call(steps, seed=0, **settings):
        torch.manual_seed(seed)
        learner = tiny(name)
        return train(learner, tiny_data(learner, slider_file), tmp_path / "runs", steps, seed, **settings)

    return call


def test_steps_count_updates_everywhere(name, fit, monkeypatch):
    calls, kind = [], getattr(lit_qd, name)
    update = kind.update
    monkeypatch.setattr(kind, "update", lambda *args: calls.append(1) or update(*args))
    run = fit(100, log_every_n_steps=30, val_check_interval=40).run_dir
    events = EventAccumulator(str(run)).Reload()
    assert len(calls) == json.loads((run / "results.json").read_text())["updates"] == 100
    assert torch.load(run / "checkpoints/last.ckpt", weights_only=True)["global_step"] == 100
    losses = [tag for tag in events.Tags()["scalars"] if tag.startswith(("loss/", "policy/"))]
    assert {event.step for tag in losses for event in events.Scalars(tag)} == {30, 60, 90, 100}
    assert [event.step for event in events.Scalars("eval/mean_return")] == [40, 80, 100]


@pytest.mark.parametrize(("precision", "stop"), [("32-true", 77), ("bf16-mixed", 50)])
def test_a_resumed_run_equals_an_unbroken_one(fit, precision, stop):
    settings = {"precision": precision, "val_check_interval": 50}
    unbroken = fit(200, **settings)
    resumed = fit(200, seed=5, ckpt_path=fit(stop, **settings).run_dir, **settings)
    assert_identical(saved_weights(resumed.run_dir), saved_weights(unbroken.run_dir))
    assert resumed.results["history"]["evaluation"] == unbroken.results["history"]["evaluation"]


def test_the_seed_decides_the_result_and_evaluating_changes_nothing(fit):
    rarely, often, other = fit(60), fit(60, val_check_interval=7), fit(60, seed=1)
    assert_identical(saved_weights(rarely.run_dir), saved_weights(often.run_dir))
    assert rarely.results["returns"] == often.results["returns"] != other.results["returns"]


def test_the_saved_population_acts_as_the_trained_one(fit):
    trainer = fit(60)
    obs = torch.randn(5, 2)
    assert_identical(lit_qd.load_population(trainer.run_dir).act(obs), trainer.lightning_module.population.act(obs))


def test_updates_never_read_a_value_on_the_host(fit):
    """Tracing runs on tensors without values, so it fails on anything that would stall a GPU."""
    trainer = fit(1)
    learner = trainer.lightning_module
    for phase in {learner.phase(step) for step in range(100)}:
        graph = trace(learner.as_update(phase), learner.sampler.draw())
        targets = [str(node.target) for node in graph.graph.nodes]
        assert any("bmm" in target for target in targets)
        assert not any("_local_scalar_dense" in target or "nonzero" in target for target in targets)
        assert not any(node.op == "get_attr" for node in graph.graph.nodes)  # A constant is a copy from the host.


@pytest.mark.skipif(bool(compiler_obstacle(torch.device("cpu"))), reason="needs a C++ compiler")
def test_compiled_updates_equal_eager_ones_and_resume_exactly(name, fit):
    if name == "EDAC":
        pytest.skip("its update is UB's and SAC's, and compiling is slow")
    eager, compiled = fit(40), fit(40, compile=True)
    assert compiled.results["compiled"] and not eager.results["compiled"]
    if torch.__version__ >= "2.13" or name not in REORDERED:
        torch.testing.assert_close(saved_weights(compiled.run_dir), saved_weights(eager.run_dir), rtol=1e-2, atol=2e-4)
    resumed = fit(40, compile=True, ckpt_path=fit(17, compile=True).run_dir)
    assert_identical(saved_weights(resumed.run_dir), saved_weights(compiled.run_dir))


@pytest.mark.gpu
@pytest.mark.parametrize("compile", [False, True])
def test_captured_updates_equal_eager_ones(name, fit, compile, monkeypatch):
    if compile and torch.__version__ < "2.13" and name in REORDERED:
        pytest.skip("this torch draws their noise in another order")
    captured = fit(40, accelerator="cuda", compile=compile)
    monkeypatch.setattr("lit_qd.training.execution.captured", lambda step, *_: step)
    eager = fit(40, accelerator="cuda")
    torch.testing.assert_close(saved_weights(captured.run_dir), saved_weights(eager.run_dir), rtol=1e-2, atol=2e-4)
