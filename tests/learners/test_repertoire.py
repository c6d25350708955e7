"""A grid of checked policies, on a task where one measure costs return and the other is free."""

import json
import shutil

import numpy as np
import pytest
import torch

import lit_qd
from lit_qd.envs.task import Task
from lit_qd.networks.policies import GaussianResidualPolicy
from lit_qd.networks.policies.residual import Residuals, bounded
from lit_qd.rollouts.playing import rollout
from tests.helpers import SLIDER, assert_identical, flat_arrays, slider_episodes, switch_data, tiny, train

pytestmark = pytest.mark.xdist_group("repertoire")
MEASURES = {"ahead": "obs_0", "side": "obs_1"}


def data(measures=MEASURES, episodes=200):
    arrays = flat_arrays(slider_episodes(episodes))
    return lit_qd.OfflineData(arrays, SLIDER, 256, eval_episodes=1, columns={"measures": measures})


@pytest.fixture(scope="module")
def trainer(tmp_path_factory):
    learner = lit_qd.Repertoire(hidden_size=32, horizon=8, imagined_episodes=8, generations=3, max_agents=60)
    return train(learner, data(), tmp_path_factory.mktemp("runs"), 1000)


def test_a_blend_is_the_weighted_sum_of_its_networks():
    policy, networks, obs = GaussianResidualPolicy(5, 2, 3, 20, blended=4), Residuals(4, 2, 3, 20), torch.randn(5, 7, 2)
    networks.like_torch()
    policy.adopt(networks, slice(4))
    blend = policy.residuals.blend.normal_()
    for m in range(5):
        outputs = networks(obs[m].expand(4, -1, -1))
        torch.testing.assert_close(policy.residual(obs)[m], bounded(sum(blend[m, c] * outputs[c] for c in range(4))))


def test_agents_are_good_and_lie_where_they_were_predicted_to(trainer):
    population, logs = lit_qd.load_population(trainer.run_dir), trainer.datamodule.dataset
    played = rollout(population, Task(SLIDER), range(20), False)
    shares = np.array([np.mean([episode.reward.sum() for episode in own]) for own in played]) / logs.mean_return
    means = np.array([np.concatenate([episode.obs[:-1] for episode in own]).mean(0) for own in played])
    assert (shares >= 0.9).mean() >= 0.9
    assert len(np.unique((means[shares >= 0.9] / logs.obs.std(0).numpy() / 0.1).round(), axis=0)) >= 30
    assert all(np.corrcoef(means[:, k], population.measures[:, k].tolist())[0, 1] >= 0.9 for k in range(2))


def test_the_archive_has_one_agent_in_each_cell_and_the_reported_scores(trainer):
    archive, grid = lit_qd.load_archive(trainer.run_dir), trainer.results["repertoire"]
    assert sorted(archive.data("solution")[:, 0]) == list(range(trainer.results["num_agents"])) and len(archive) <= 60
    assert (archive.stats.coverage, archive.stats.qd_score) == pytest.approx((grid["coverage"], grid["qd_score"]))
    assert grid["shares"] == sorted(grid["shares"], reverse=True)


def test_a_finished_run_loads_and_goes_on(trainer, tmp_path):
    obs, old = torch.randn(9, 2), trainer.lightning_module
    for load in lit_qd.Repertoire.load_from_checkpoint, lit_qd.Repertoire.from_run:
        assert_identical(load(trainer.run_dir)(obs), old(obs))
    torch.testing.assert_close(lit_qd.load_population(trainer.run_dir).agent(17).act(obs)[0], old(obs)[17])
    run = shutil.copytree(trainer.run_dir, tmp_path / "copy")
    longer = train(lit_qd.Repertoire(**old.hparams), data(), tmp_path, 1004, ckpt_path=run).results
    assert len(longer["repertoire"]["shares"]) == longer["num_agents"] >= 30


def test_an_agent_is_picked_and_exported_by_its_measures(trainer, cli, refusal, tmp_path):
    run, measures = trainer.run_dir, trainer.results["measures"]
    wanted = {name: values[17] for name, values in measures.items()}
    assert lit_qd.nearest_agent(run, wanted) == 17
    assert lit_qd.nearest_agent(run, {"side": max(measures["side"])}) == np.argmax(measures["side"])
    cli("export", run, "--measures", json.dumps(wanted), "--format=torch", "-o", "one")
    assert sorted(path.name for path in (tmp_path / "one").iterdir()) == ["agent_17.pt2", "policy.json"]
    obs = torch.randn(4, 2)
    torch.testing.assert_close(
        torch.export.load("one/agent_17.pt2").module()(obs)[0], trainer.lightning_module(obs)[17]
    )
    assert "ahead, side" in refusal("export", run, "--measures={height: 1}")
    assert "choose a number from" in refusal("export", run, "--measures={side: 50}")
    assert "no agent 99" in refusal("export", run, "--agent=99", "-o", "none")


def test_the_table_and_the_report_give_the_grid(trainer, cli, tmp_path):
    run = shutil.copytree(trainer.run_dir, tmp_path / "copy")
    sentence = f"The agents fill {trainer.results['num_agents']} of 441 cells"
    assert sentence in cli("evaluate", run, "--episodes=1")
    page = lit_qd.report(run, episodes=1).read_text("utf-8")
    assert sentence in page and "Each coloured cell" in page


@pytest.mark.parametrize("count", [1, 3])
def test_one_measure_and_three_are_drawn(count, tmp_path):
    measures = dict([*MEASURES.items(), ("$effort$", "abs(action_0 - 50)")][:count])
    finished = train(
        tiny("Repertoire", generations=2, max_agents=12, model_updates=960), data(measures), tmp_path, 1000
    )
    assert len(lit_qd.load_archive(finished.run_dir).dims) == count
    assert "Each coloured cell" in lit_qd.report(finished.run_dir, episodes=1).read_text("utf-8")


def test_choices_fill_a_grid_too(tmp_path):
    logs = lit_qd.load_dataset(flat_arrays(list(switch_data().episodes())), columns={"measures": {"side": "obs_1"}})
    learner = tiny("Repertoire", generations=2, model_updates=900)
    results = train(learner, lit_qd.OfflineData(logs, batch_size=128), tmp_path, 1000).results
    assert len(learner(torch.randn(50, 2)).unique(dim=0)) == len(results["repertoire"]["shares"]) > 1


def test_it_needs_measures_and_other_runs_hold_no_archive(run, tmp_path):
    for logs in lit_qd.OfflineData(switch_data()), data(dict.fromkeys("abcd", "obs_0"), 5):
        with pytest.raises(lit_qd.InputError, match="one to three measures"):
            train(tiny("Repertoire"), logs, tmp_path, 2)
    with pytest.raises(lit_qd.InputError, match="holds no repertoire"):
        lit_qd.load_archive(run)
    with pytest.raises(lit_qd.InputError, match="predicts no measures"):
        lit_qd.nearest_agent(run, {"side": 0})
