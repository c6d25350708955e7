"""Learners as LightningModules: under Lightning's own Trainer, callbacks and loggers, and under ours."""

import csv
import math
import re
from datetime import timedelta
from pathlib import Path

import lightning
import pytest
import torch
import yaml
from lightning.pytorch import callbacks
from lightning.pytorch.loggers import CSVLogger

import lit_qd
from lit_qd.cli.configs import LEARNERS
from tests.helpers import ROOT, SLIDER, TINY, assert_identical, saved_weights, tiny, tiny_data, train

OBS = torch.tensor([[0.3, -1.0], [1.0, 0.5]])


def stock(**settings):
    lightning.seed_everything(0, verbose=False)
    quiet = {"accelerator": "cpu", "enable_progress_bar": False, "enable_model_summary": False}
    return lightning.Trainer(**quiet | settings)


def ours(**settings):
    lightning.seed_everything(0, verbose=False)
    return lit_qd.Trainer(**{"accelerator": "cpu", "precision": "32-true", "enable_progress_bar": False} | settings)


either = pytest.mark.parametrize("make", [stock, ours])


@pytest.fixture
def fit(slider_file):
    def call(trainer, name="UB", ckpt_path=None, **settings):
        learner = tiny(name, **settings)
        trainer.fit(learner, tiny_data(learner, slider_file), ckpt_path=ckpt_path)
        return learner

    return call


def column(logger, name):
    with Path(logger.log_dir, "metrics.csv").open() as file:
        return {int(row["step"]): float(row[name]) for row in csv.DictReader(file) if row.get(name)}


@pytest.mark.parametrize("name", LEARNERS)
def test_lightnings_trainer_fits_validates_and_saves_every_learner(name, fit, slider_file):
    trainer = stock(max_steps=40)
    learner = fit(trainer, name)
    assert trainer.global_step == 40 and TINY[name].items() <= learner.hparams.items()
    assert yaml.safe_load(Path(trainer.log_dir, "hparams.yaml").read_text())["hidden_size"] == 16

    reference = ours(max_steps=40, compile=False)
    fit(reference, name)
    assert_identical(learner.state_dict(), saved_weights(reference.run_dir))

    path = trainer.checkpoint_callback.best_model_path
    assert_identical(lit_qd.load_population(path).act(OBS), learner(OBS))
    loaded = type(learner).load_from_checkpoint(path)
    assert loaded.hparams == learner.hparams
    assert_identical(loaded.state_dict(), learner.state_dict())
    for model, ckpt_path in (loaded, None), (tiny(name), path):
        (measured,) = stock(logger=False).validate(model, tiny_data(model, slider_file), ckpt_path, verbose=False)
        assert measured["eval/mean_return"] == pytest.approx(reference.results["mean_return"])


@pytest.mark.filterwarnings("error:You have overridden")
def test_with_no_settings_at_all_it_makes_its_recipes_updates(slider_file):
    learner, trainer = lit_qd.OffsetClones(hidden_size=8), lightning.Trainer()
    trainer.fit(learner, lit_qd.OfflineData(slider_file, SLIDER, eval_episodes=2))
    assert trainer.global_step == learner.default_updates == 1000
    assert trainer.callback_metrics["eval/mean_return"] > 30  # Untrained, it earns about 20.


@pytest.mark.parametrize("name", ["SORL", "Explorer"])
@pytest.mark.parametrize("saved", ["step=14", "step=21"])
def test_a_model_checkpoint_resumes_exactly_within_and_between_epochs(name, saved, fit):
    saver = callbacks.ModelCheckpoint("kept", "{step}", every_n_train_steps=7, save_top_k=-1)
    settings = {"max_epochs": 2, "limit_train_batches": 21, "log_every_n_steps": 5}
    unbroken = fit(stock(callbacks=saver, **settings), name)
    resumed = fit(trainer := stock(**settings), name, f"kept/{saved}.ckpt")
    assert trainer.global_step == 42
    assert_identical(resumed.state_dict(), unbroken.state_dict())


@either
def test_each_logger_gets_each_mean_once_at_its_update_and_at_once(make, fit):
    loggers, seen = [CSVLogger("first"), CSVLogger("second")], []
    settings = {"max_steps": 55, "log_every_n_steps": 10, "val_check_interval": 20, "num_sanity_val_steps": 0}
    look = callbacks.LambdaCallback(on_validation_start=lambda *_: seen.append(max(column(loggers[0], "loss/vae"))))
    fit(make(logger=loggers, callbacks=[look], **settings), "CLUE")
    assert seen[0] == 20
    for logger in loggers:
        assert list(column(logger, "loss/vae")) == [10, 20, 30]  # Its stage ends at 25.
        assert list(column(logger, "loss/actor")) == [30, 40, 50, 55]
        assert list(column(logger, "eval/mean_return")) == list(column(logger, "agent_return/2")) == [20, 40, 55]


@pytest.mark.parametrize("stop", [20, 23])
def test_a_resumed_run_logs_what_an_unbroken_one_does(stop, fit):
    settings, loggers = {"log_every_n_steps": 10, "val_check_interval": 20}, [CSVLogger(name) for name in "ab"]
    fit(ours(max_steps=55, logger=loggers[0], **settings))
    fit(first := ours(max_steps=stop, **settings))
    fit(ours(max_steps=55, logger=loggers[1], **settings), ckpt_path=first.run_dir)
    unbroken, resumed = (column(logger, "loss/critic") for logger in loggers)
    assert list(resumed) == [30, 40, 50, 55]
    assert [resumed[step] for step in (40, 50, 55)] == [unbroken[step] for step in (40, 50, 55)]


@either
def test_early_stopping_and_model_checkpoint_see_every_evaluation(make, fit):
    stopper = callbacks.EarlyStopping("eval/mean_return", min_delta=1e3, patience=2, mode="max")
    fit(trainer := make(max_steps=100, val_check_interval=10, callbacks=[stopper]))
    assert trainer.global_step == 30

    saver = callbacks.ModelCheckpoint(filename="{step}", monitor="eval/mean_return", save_top_k=-1)
    fit(trainer := make(max_steps=25, val_check_interval=10, callbacks=[saver]))
    assert [Path(path).stem for path in saver.best_k_models] == ["step=10", "step=20", "step=25"]
    for path, score in saver.best_k_models.items():
        assert lit_qd.evaluate(path, episodes=2)["mean_return"] == pytest.approx(score.item())
    assert make is stock or Path(path).parent == (trainer.run_dir / "checkpoints").resolve()


@either
def test_the_learning_rate_monitor_shows_each_optimisers_schedule(make, fit):
    logger = CSVLogger("logs")
    fit(make(max_steps=200, log_every_n_steps=100, logger=logger, callbacks=[callbacks.LearningRateMonitor()]), "IQL")
    for step in 99, 199:
        cosine = 3e-4 * (1 + math.cos(math.pi * step / 1000)) / 2
        assert column(logger, "lr-Optimizers/actor_optimizer")[step] == pytest.approx(cosine)
    assert column(logger, "lr-Optimizers/values.optimizer")[99] == pytest.approx(3e-4)


@either
def test_epochs_and_fast_dev_run_limit_a_run(make, fit):
    fit(trainer := make(fast_dev_run=3))
    assert trainer.global_step == 3 and "eval/mean_return" in trainer.callback_metrics
    assert not list(Path().rglob("*.ckpt"))
    fit(trainer := make(max_epochs=1), "OffsetClones")
    assert trainer.global_step == 1000 and (make is stock or trainer.results["status"] == "finished")


def set_rate(trainer, *_):
    trainer.optimizers[0].param_groups[0]["lr"] = 0.1


@either
@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"gradient_clip_val": 1.0}, "gradient_clip_val"),
        ({"accumulate_grad_batches": 2}, "batch_size"),
        ({"overfit_batches": 1}, "overfit_batches"),
        ({"precision": "64-true"}, "bf16-mixed"),
        ({"callbacks": [callbacks.EMAWeightAveraging()]}, "EMAWeightAveraging: it would average"),
        ({"callbacks": [callbacks.StochasticWeightAveraging(0.1)]}, "StochasticWeightAveraging"),
        ({"callbacks": [callbacks.LearningRateFinder()]}, "LearningRateFinder"),
        ({"callbacks": [callbacks.ModelCheckpoint(train_time_interval=timedelta(1))]}, "train_time_interval"),
        ({"callbacks": [callbacks.LambdaCallback(on_after_backward=print)]}, "on_after_backward"),
        ({"callbacks": [callbacks.LambdaCallback(on_train_start=set_rate)]}, "lr cannot be set"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_work_is_refused_with_the_reason(make, settings, named, fit):
    with pytest.raises(lit_qd.InputError, match=named):
        fit(make(max_steps=2, **settings))


def test_other_data_than_a_datamodule_of_ours_is_refused():
    with pytest.raises(lit_qd.InputError, match="trains on OfflineData"):
        stock(max_steps=1).fit(tiny("UB"), torch.utils.data.DataLoader(range(4)))


@pytest.mark.parametrize("names", [("SORL", "AnchoredUB", "IQL"), ("Explorer", "SAC")])
def test_learners_share_a_datamodule_without_changing_it(names, slider_file, tmp_path):
    def weights(name, data):
        torch.manual_seed(0)
        return saved_weights(train(tiny(name), data, tmp_path, 3).run_dir)

    shared = tiny_data(tiny(names[0]), slider_file, batch_size=None)
    before = dict(shared.hparams)
    for name in names:
        assert_identical(weights(name, shared), weights(name, tiny_data(tiny(name), slider_file, batch_size=None)))
    assert shared.hparams == before and shared.batch_size is None


def test_a_learner_may_save_its_hyperparameters_in_lightnings_way(slider_file, tmp_path):
    class Narrow(lit_qd.IQL):
        def __init__(self, width: int = 4, label: str = "a") -> None:
            super().__init__(hidden_size=width)
            self.save_hyperparameters()

    run = train(Narrow(8, "b"), lit_qd.OfflineData(slider_file), tmp_path, 2).run_dir
    assert Narrow.load_from_checkpoint(run).hparams == {"width": 8, "label": "b"}


def test_no_private_attribute_of_lightnings_objects_is_touched():
    source = "".join(path.read_text() for path in (ROOT / "lit_qd").rglob("*.py"))
    assert "trainer.global_step" in source
    assert not re.findall(r"(?:trainer|strategy|callback|logger)\._[a-z]\w*|fit_loop|\b_trainer\b", source)
