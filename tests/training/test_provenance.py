"""What a run's files say is what produced its weights."""

import copy
import json
import shlex
import shutil
import signal
from pathlib import Path

import pytest
import yaml
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import LambdaCallback

import lit_qd
from lit_qd.cli.main import main
from tests.helpers import (
    SLIDER,
    assert_identical,
    flat_arrays,
    saved_weights,
    slider_episodes,
    tiny,
    tiny_data,
    train,
    write_hdf5,
)


class Interrupt(Callback):
    def __init__(self, update: int) -> None:
        self.update = update

    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step + 1 == self.update:
            signal.raise_signal(signal.SIGTERM)


def stop_at(update):
    return LambdaCallback(on_train_batch_end=lambda t, *_: setattr(t, "should_stop", t.global_step == update))


def files(run):
    return {path: path.read_bytes() for path in run.rglob("*") if path.is_file() and path.name != ".lock"}


def read(run):
    return yaml.safe_load((run / "config.yaml").read_text()), json.loads((run / "results.json").read_text())


@pytest.fixture
def fit(slider_file, tmp_path):
    def call(name, steps, model=None, source=slider_file, **settings):
        learner = tiny(name, **model or {})
        return train(learner, tiny_data(learner, source), tmp_path / "kept", steps, **settings)

    return call


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--seed_everything=7"], "seed_everything=7 would have no effect"),
        (["--seed_everything=7", "--trainer.max_steps=9"], "seed_everything=7 would have no effect"),
        (["--trainer.precision=bf16-mixed"], "another precision than 32-true would have no effect"),
        (["--model.learning_rate=0.1"], "would have no effect"),
        (["--model.offset=2"], "Resume with offset=0.5"),
        (["--model.offset=2", "--trainer.max_steps=9"], "Resume with offset=0.5"),
    ],
)
def test_a_setting_that_cannot_take_effect_is_refused(options, message, fit, refusal):
    run = fit("OffsetClones", 5).run_dir
    before = files(run.parent)
    assert message in refusal("fit", f"--ckpt_path={run}", *options)
    assert files(run.parent) == before


def test_a_finished_run_is_left_as_it_is_and_refuses_edited_data(fit, slider_file, cli, refusal):
    run = fit("OffsetClones", 5, source=shutil.copy(slider_file, "logs.hdf5")).run_dir
    before = files(run.parent)
    assert json.loads(cli("fit", f"--ckpt_path={run}", "--json"))["returns"] == read(run)[1]["returns"]
    write_hdf5("logs.hdf5", **flat_arrays(slider_episodes(20)))
    assert "other data would have no effect" in refusal("fit", f"--ckpt_path={run}")
    assert files(run.parent) == before


def test_a_run_that_goes_on_otherwise_lists_what_came_before(fit, cli):
    first = fit("UB", 10, seed=3, callbacks=stop_at(4)).run_dir
    before = files(first)
    second = fit("UB", 10, {"gamma": 0.5}, seed=8, ckpt_path=first, callbacks=stop_at(6)).run_dir
    third = Path(json.loads(cli("fit", f"--ckpt_path={second}", "--trainer.precision=bf16-mixed", "--json"))["run"])
    assert files(first) == before and len({first, second, third}) == 3 and "continued_from" not in read(first)[1]
    config, results = read(third)
    assert config["seed_everything"] == results["seed"] == 3 and results["precision"] == "bf16-mixed"
    earlier = [(each["updates"], each["model"]["gamma"], each["precision"]) for each in results["continued_from"]]
    assert earlier == [(4, 0.99, "32-true"), (6, 0.5, "32-true")]
    assert "continued_from" in (third / "config.yaml").read_text()


def test_the_printed_command_resumes_with_callbacks_loggers_and_accelerator(slider_file, capsys, cli):
    trainer = {
        "max_steps": 8,
        "log_every_n_steps": 2,
        "accelerator": "cpu",
        "default_root_dir": "my runs",
        "callbacks": [{"class_path": f"{__name__}.Interrupt", "init_args": {"update": 3}}],
        "logger": {"class_path": "lightning.pytorch.loggers.CSVLogger", "init_args": {"save_dir": "secret"}},
    }
    Path("mine.yaml").write_text(yaml.safe_dump({"trainer": trainer, "model": {"hidden_size": 8}}))
    with pytest.raises(SystemExit):
        main(["fit", "--config=mine.yaml", f"--data.sources={slider_file}"])
    command = shlex.split(capsys.readouterr().err.partition("Resume: ")[2])
    (run,) = Path("my runs").iterdir()
    before = read(run)[0]
    assert b"secret" not in (run / "checkpoints/last.ckpt").read_bytes()

    with pytest.raises(SystemExit):
        main(["fit", f"--ckpt_path={run}"])
    assert "--config" in capsys.readouterr().err and read(run)[1]["status"] == "interrupted"
    cli(*command[1:])
    config, results = read(run)
    assert config == before and results["status"] == "finished" and len(list(Path("secret").rglob("metrics.csv"))) == 2


STAGES = {
    "SORL": ("clustering_updates", "values.optimizer.steps"),
    "CLUE": ("embedding_updates", "embedding_optimizer.steps"),
    "DiveOff": ("vae_updates", "vae_optimizer.steps"),
    "AnchoredUB": ("model_updates", "model_optimizer.steps"),
}


@pytest.mark.parametrize("name", STAGES)
def test_a_short_run_has_every_stage_and_a_resume_keeps_those_it_has_made(name, fit):
    setting, counter = STAGES[name]
    default = {setting: None}
    whole = fit(name, 20, default)
    first = int(saved_weights(whole.run_dir)[counter])
    assert 0 < first < 20 and whole.results["status"] == "finished"
    assert saved_weights(fit(name, 40, default, ckpt_path=whole.run_dir).run_dir)[counter] == first
    with pytest.raises(lit_qd.InputError, match=f"Resume with {setting}={first}"):
        fit(name, 40, {setting: 30}, ckpt_path=whole.run_dir)

    cut = fit(name, 900, default, callbacks=stop_at(15)).run_dir
    assert saved_weights(fit(name, 18, default, ckpt_path=cut).run_dir)[counter] == 15
    assert fit(name, 5, {setting: 5}).results["status"] == "stopped"


def test_a_shortened_sorl_still_starts_its_second_stage_from_the_first(fit):
    default = {"clustering_updates": None}
    cut = fit("SORL", 900, default, callbacks=stop_at(15)).run_dir
    before = saved_weights(cut)
    after = saved_weights(fit("SORL", 18, default, ckpt_path=cut).run_dir)
    assert_identical(after["styles.net.weights.0"], before["population.policy.net.weights.0"])


def test_a_learner_fitted_again_records_its_new_task_and_what_came_before(slider_file, tmp_path):
    learner, other = tiny("IQL"), lit_qd.load_dataset(flat_arrays(slider_episodes(20, goal=-1)), SLIDER)
    first = train(learner, tiny_data(learner, slider_file), tmp_path, 4)
    second = train(learner, lit_qd.OfflineData(other), tmp_path, 3)
    assert lit_qd.evaluate(second.run_dir, 1)["data"]["sources"] == other.sources != first.results["data"]["sources"]
    (earlier,) = second.results["continued_from"]
    assert (earlier["updates"], earlier["sha256"]) == (4, [first.results["data"]["sources"][0]["sha256"]])
    assert saved_weights(second.run_dir)["actor_optimizer.steps"] == 3
    for model in learner, tiny("IQL"):
        with pytest.raises(lit_qd.InputError, match="make a new one"):
            second.fit(model, lit_qd.OfflineData(other))


@pytest.mark.parametrize("name", ["${x} $5.hdf5", "a${b.hdf5"])
def test_a_path_that_looks_like_a_reference_is_text(name, slider_file, cli):
    shutil.copy(slider_file, name)
    options = "--model.hidden_size=8", "--trainer.max_steps=2", "--trainer.default_root_dir=${y}", "--json"
    run = Path(json.loads(cli("fit", f"--data.sources={name}", *options))["run"])
    assert run.parent.name == "${y}"
    for again in [f"--config={run}/config.yaml"], [f"--ckpt_path={run}", "--trainer.max_steps=3"]:
        assert json.loads(cli("fit", *again, "--json"))["data"]["sources"][0]["id"].endswith(name)


def test_a_run_that_ran_out_of_time_goes_on_when_it_is_resumed(slider_file, cli):
    options = "--model.hidden_size=8", "--trainer.max_steps=3", "--trainer.max_time=00:00:00:00", "--json"
    stopped = json.loads(cli("fit", f"--data.sources={slider_file}", *options))
    resumed = json.loads(cli("fit", f"--ckpt_path={stopped['run']}", "--json"))
    assert (stopped["status"], resumed["status"], resumed["updates"]) == ("stopped", "finished", 3)


def test_a_loaded_or_copied_learner_keeps_its_weights_and_their_settings(fit):
    trainer = fit("OffsetClones", 3)
    with pytest.raises(lit_qd.InputError, match=r"offset=0\.5"):
        lit_qd.OffsetClones.load_from_checkpoint(trainer.run_dir, offset=2.0)
    assert lit_qd.OffsetClones.load_from_checkpoint(trainer.run_dir, learning_rate=0.1).optimizer.learning_rate == 0.1
    assert_identical(copy.deepcopy(trainer.lightning_module).state_dict(), saved_weights(trainer.run_dir))
