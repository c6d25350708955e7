"""Every learner and command on the stand-in GPU."""

import gc
import json
import weakref
from pathlib import Path

import lightning
import pytest
import torch

import lit_qd
from lit_qd.cli.configs import LEARNERS
from lit_qd.cli.main import main
from lit_qd.envs.task import Task
from lit_qd.rollouts.playing import random_episodes
from lit_qd.runs.studies.processes import shares
from lit_qd.training import execution
from tests.cuda import pretend
from tests.cuda.pretend import Fault, pretend_cuda
from tests.helpers import (
    PIXEL_SWITCH,
    SLIDER,
    assert_identical,
    flat_arrays,
    saved_weights,
    slider_episodes,
    switch_data,
    tiny,
    tiny_data,
    train,
    write_hdf5,
)

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="the tests marked gpu use the real one")

STAGES = {
    "AnchoredUB": "model_updates",
    "Repertoire": "model_updates",
    "DiveOff": "vae_updates",
    "SORL": "clustering_updates",
    "CLUE": "embedding_updates",
}
CASES = {name: (name, {STAGES[name]: 3} if name in STAGES else {}, None) for name in LEARNERS} | {
    "icm": ("Explorer", {"raw_states": False}, None),
    **{reward: ("Explorer", {"reward": reward}, None) for reward in ("renyi", "rnd", "smm", "random")},
    "steered": ("UB", {"descriptors": [{"agent": 0, "path": [[0, 0], [1, 1]]}]}, None),
    "exorl": ("CQL", {"preset": "exorl"}, None),
    "pixels": ("DiscreteUB", {}, lambda: switch_data(PIXEL_SWITCH, 4)),
    "discrete-sorl": ("SORL", {"clustering_updates": 3}, switch_data),
    "discrete-clones": ("OffsetClones", {}, switch_data),
}


@pytest.fixture(scope="module")
def arrays():
    return flat_arrays(slider_episodes(30))


@pytest.fixture
def fit(arrays, monkeypatch):
    monkeypatch.setattr(lit_qd.Explorer, "after_evaluation", lambda *_: None)  # Slow, and on the host.

    def call(case, steps, prepare=lambda _: None, **settings):
        name, options, source = CASES[case]
        torch.manual_seed(0)
        prepare(learner := tiny(name, **options))
        data = tiny_data(learner, arrays, eval_episodes=0)
        data = lit_qd.OfflineData(source(), batch_size=32, eval_episodes=0) if source else data
        settings = {"accelerator": "cuda", "precision": "bf16-mixed", "logger": False} | settings
        with pretend_cuda() as gpu:
            gpu.ops = 0
            trainer = train(learner, data, "runs", steps, **settings)
            assert gpu.ops and "pretend" in trainer.results["device"]
        return trainer.run_dir

    return call


def without_capture(monkeypatch):
    monkeypatch.setattr(execution, "captured", lambda step, *_: step)


@pytest.mark.parametrize("case", CASES)
def test_replayed_and_resumed_updates_equal_eager_ones(case, fit, monkeypatch, capsys):
    resumed = fit(case, 8, seed=5, ckpt_path=fit(case, 5))
    said = capsys.readouterr().err
    assert said.count("replayed as a CUDA graph") == 2 and "failed" not in said
    without_capture(monkeypatch)
    assert_identical(saved_weights(resumed), saved_weights(fit(case, 8)))


REFUSED = {
    "factory": lambda self, x: x + torch.randn(x.shape),
    "generator": lambda self, x: x + torch.randn(x.shape, device=x.device, generator=torch.Generator()),
    "numpy": lambda self, x: x.numpy(),
    "unregistered": lambda self, x: x * self.loose,
}
UNCAPTURABLE = {
    "constant": lambda self, x: x * torch.tensor(2.0, device=x.device),
    "item": lambda self, x: x / x.abs().max().item(),
    "mask": lambda self, x: x + x[x > 0].mean(),
    "list": lambda self, x: x[:, [1, 0]],
}


@pytest.fixture
def fit_with(fit, monkeypatch):
    """The weights of clones whose update first passes the observations through a function."""
    update = lit_qd.OffsetClones.update

    def call(slip):
        def slipping(self, batch, phase):
            return update(self, batch._replace(obs=slip(self, batch.obs)), phase)

        monkeypatch.setattr(lit_qd.OffsetClones, "update", slipping)
        loose = {"loose": torch.ones(2), "counter": iter(range(1, 99))}
        return saved_weights(fit("OffsetClones", 3, lambda learner: vars(learner).update(loose)))

    return call


@pytest.mark.parametrize("slip", REFUSED)
def test_the_stand_in_refuses_what_a_gpu_would(slip, fit_with):
    with pytest.raises(Fault):
        fit_with(REFUSED[slip])


def test_the_stand_in_replays_without_python(fit_with, monkeypatch):
    replayed = fit_with(lambda self, x: x * next(self.counter))
    without_capture(monkeypatch)
    with pytest.raises(AssertionError):
        assert_identical(replayed, fit_with(lambda self, x: x * next(self.counter)))


@pytest.mark.parametrize("slip", UNCAPTURABLE)
def test_an_update_that_cannot_be_captured_says_so_and_runs_eagerly(slip, fit_with, monkeypatch, capsys):
    fallen_back = fit_with(UNCAPTURABLE[slip])
    assert "Capturing a CUDA graph failed" in capsys.readouterr().err
    without_capture(monkeypatch)
    assert_identical(fallen_back, fit_with(UNCAPTURABLE[slip]))


def test_a_kernel_that_the_gpu_refuses_at_launch_leaves_an_eager_run(fit, monkeypatch, capsys):
    def refused_midway(update, _):
        def step(batch):
            update(batch)
            raise RuntimeError("no kernel image is available")

        return step

    eager = saved_weights(fit("IQL", 3))
    monkeypatch.setattr(execution, "compiled", refused_midway)
    monkeypatch.setattr("lit_qd.hardware.compiler_obstacle", lambda _: None)
    monkeypatch.setattr("lit_qd.hardware.repays_compiling", lambda *_: True)
    assert_identical(saved_weights(fit("IQL", 3, compile=None)), eager)
    assert "no kernel image is available), so the run goes on eagerly" in capsys.readouterr().err


def test_no_earlier_graph_waits_for_the_collector_during_a_capture(fit, monkeypatch):
    graphs, waiting, begin = [], [], pretend.capturing

    def capturing(graph):
        waiting.extend(old for old in graphs if old() is not None)
        waiting.extend(["the collector"] if gc.isenabled() else [])
        graphs.append(weakref.ref(graph))
        return begin(graph)

    monkeypatch.setattr(pretend, "capturing", capturing)
    for _ in range(3):
        fit("OffsetClones", 2)
    assert len(graphs) == 3 and not waiting and gc.isenabled()


def test_frames_go_to_the_device_once():
    dataset = switch_data(PIXEL_SWITCH, 4)
    with pretend_cuda() as gpu:
        gpu.copied = 0
        dataset.to("cuda")
    assert dataset.obs.frames.nbytes < gpu.copied < 1.5 * dataset.obs.frames.nbytes


@pytest.mark.parametrize("case", ["steered", "SORL", "pixels"])
def test_data_larger_than_the_gpu_stays_on_the_host_and_trains_the_same(case, fit, monkeypatch, capsys):
    def overflow(*_):
        raise torch.OutOfMemoryError

    fitting = saved_weights(fit(case, 4))
    monkeypatch.setattr(lit_qd.Dataset, "to", overflow)
    assert_identical(saved_weights(fit(case, 4)), fitting)
    assert "does not fit on the GPU" in capsys.readouterr().err


def test_lightnings_own_trainer_uses_it_too(arrays):
    learner = tiny("UB")
    with pretend_cuda():
        trainer = lightning.Trainer(max_steps=3, accelerator="cuda", enable_model_summary=False)
        trainer.fit(learner, data := tiny_data(learner, arrays))
        assert learner.updater.captures
        score = trainer.callback_metrics["eval/mean_return"].item()
        assert trainer.validate(learner, data)[0]["eval/mean_return"] == pytest.approx(score)


LOGS = ["--data.sources=logs.hdf5", "--data.env=Walker2d-v5", "--data.eval_episodes=2", "--data.batch_size=32"]
CONFIGS = {
    "quickstart": [*LOGS, "--model.model_updates=2", "--model.horizon=5", "--report=false"],
    "walker_me": LOGS,
    "walker_be": ["--data.random_steps=50", "--data.batch_size=32"],
}


@pytest.mark.parametrize("config", CONFIGS)
def test_commands(config, capsys):
    write_hdf5("logs.hdf5", **flat_arrays(random_episodes(Task("Walker2d-v5"), 20)))
    with pretend_cuda() as gpu:
        small = ["--model.hidden_size=16", "--trainer.max_steps=4", "--trainer.val_check_interval=3"]
        main(["fit", f"--config=configs/{config}.yaml", *small, *CONFIGS[config]])
        (run,) = map(str, Path("runs").iterdir())
        main(["fit", f"--ckpt_path={run}", "--trainer.max_steps=6"])
        said = capsys.readouterr().err
        assert said.count("cuda:0 (pretend), bf16-mixed") == 2 and "failed" not in said
        if config != "quickstart":
            return
        for accelerator in "auto", "cpu":
            gpu.ops = 0
            main(["evaluate", run, "--episodes=2", "--off-policy", "--updates=5", f"--accelerator={accelerator}"])
            assert bool(gpu.ops) == (accelerator == "auto")
        gpu.ops = 0
        main(["dataset", "record", run, "-o", "recorded", "--steps=10"])
        main(["dataset", "info", "recorded"])
        main(["dataset", "convert", "logs.hdf5", "-o", "converted"])
        main(["report", "runs"])
        assert not gpu.ops
    main(["export", run, "--format=torch"])
    assert len(json.loads(Path(run, "export/policy.json").read_text())["agents"]) == 5


def test_a_report_and_a_film_of_a_run_on_the_gpu(slider_file, cli):
    options = f"--data.sources={slider_file}", f"--data.env={SLIDER}", "--data.eval_episodes=2", "--model.hidden_size=8"
    with pretend_cuda():
        made = json.loads(cli("fit", "--model=IQL", *options, "--trainer.max_steps=2", "--report=true", "--json"))
        film = json.loads(cli("render", made["run"], "-o", "film.gif", "--size=64", "--json"))["video"]
    assert "pretend" in made["device"] and Path(made["report"]).stat().st_size and Path(film).stat().st_size


def test_a_sweep_gives_each_cell_a_gpu_of_its_own():
    with pretend_cuda(count=2):
        assert [share["CUDA_VISIBLE_DEVICES"] for share in shares(None, 5)] == ["0", "1"]
