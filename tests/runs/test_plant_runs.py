"""Evaluating and reporting runs whose policies remember, or whose logs have no rewards."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import lit_qd
from lit_qd.cli import tables
from lit_qd.datasets.history import with_history
from lit_qd.envs.task import Task
from lit_qd.evaluation.recommendation import recommendation
from lit_qd.networks.policies import Policy
from lit_qd.networks.scaling import Scaling
from lit_qd.rollouts.playing import rollout
from lit_qd.runs.estimates import estimate_returns
from lit_qd.types import Objectives
from tests.helpers import SLIDER, flat_arrays, slider_episodes, tiny, train
from tests.plants import plant


def test_agents_with_history_play_as_their_controllers_and_are_recorded_and_reported(tmp_path):
    dataset = lit_qd.load_dataset(flat_arrays(slider_episodes(20)), SLIDER)
    dataset = replace(dataset, spaces=replace(dataset.spaces, action_rate=[4.0, 9.0]), history=2)
    learner = tiny("UB", learning_rate=0.03, descriptors=[{"agent": 1, "feature": "action_1", "value": 60}])
    trainer = train(learner, lit_qd.OfflineData(dataset, eval_episodes=2), tmp_path / "runs", 5)
    assert np.shape(trainer.results["mean_states"]) == (3, 2)
    population = lit_qd.load_population(trainer.run_dir)
    episode, controller = rollout(population, Task(SLIDER), [0, 1])[2][1], population.controller(2)
    stepped = [controller.step(obs)["action"] for obs in episode.obs[:-1]]
    np.testing.assert_allclose(stepped, episode.action, atol=1e-3)
    recorded = lit_qd.load_dataset(lit_qd.record(population, "recorded", 60, env=SLIDER))
    moves = recorded.action.view(3, 20, 2).diff(dim=1).abs().amax((0, 1))
    assert recorded.obs.shape == (60, 2) and 3 < moves[0] <= 4 < moves[1] <= 9
    assert 'id="gaits"' in lit_qd.report(trainer.run_dir, episodes=2, data=dataset).read_text()


class Proportional(Policy):
    """The logs' controller without its noise, and one that opens the valve as fast as it may."""

    def act(self, obs):
        move = (2 * (20 - obs[0, :, :1]) / 15).clamp(-1, 1)
        return torch.stack([move, torch.ones_like(move)])


def test_estimates_follow_history_rate_and_replayed_inputs():
    dataset = with_history(plant(3000, cut=50, clock=False))
    population = lit_qd.Population(Proportional(num_agents=2), Scaling(dataset.spaces), dataset.spaces)
    results = estimate_returns([population], dataset, updates=300)
    assert results["staying"][0] > 0.9 > 0.5 > results["staying"][1]
    assert results["estimates"][1] < results["data_return"] and recommendation(results)["contenders"] == [0]


def test_without_rewards_learners_ask_for_one_and_no_return_is_shown(tmp_path):
    dataset = plant(400)
    dataset = replace(dataset, objectives=Objectives(rewarded=False), reward=0 * dataset.reward)
    with pytest.raises(lit_qd.InputError, match="IQL needs rewards"):
        train(tiny("IQL"), lit_qd.OfflineData(dataset), tmp_path, 1)
    run = train(tiny("OffsetClones"), lit_qd.OfflineData(dataset), tmp_path, 1).run_dir
    results = lit_qd.evaluate(run, data=dataset)
    assert "estimates" not in results and "no rewards" in tables.evaluation(results)
    assert "the data's return" not in lit_qd.report(run, data=dataset).read_text()
    with pytest.raises(lit_qd.InputError, match="without rewards"):
        lit_qd.evaluate(run, data=dataset, off_policy=True)


class Predicting(lit_qd.OffsetClones):
    def after_evaluation(self, population, results, played):
        results["violations"] = {"temp <= 22": [0.0, 0.0125]}

    def setup_schedule(self):
        self.population.measures = torch.tensor([[31.0, 2], [45, 3]])


def test_a_report_shows_a_last_evaluation_that_fell_between_the_regular_ones(tmp_path):
    data = lit_qd.OfflineData(replace(plant(400), objectives=Objectives(rewarded=False)))
    run = train(Predicting(2, 8), data, tmp_path, 3, val_check_interval=1000).run_dir
    assert "1.25%" in lit_qd.report(run, episodes=0, data=data.dataset).read_text()


def test_predicted_measures_are_stored_and_shown_with_violations(tmp_path):
    objectives = Objectives(measures={"energy": "valve", "travel": "abs(valve - prev(valve))"})
    data = lit_qd.OfflineData(replace(plant(400), objectives=objectives))
    run = train(Predicting(2, 8), data, tmp_path, 1).run_dir
    population, results = lit_qd.load_population(run), json.loads((run / "results.json").read_text())
    assert population.measures.tolist() == [[31, 2], [45, 3]] and population.agent(1).measures.tolist() == [[45, 3]]
    assert results["measures"] == {"energy": [31, 45], "travel": [2, 3]}
    titles, _, row, *_ = tables.evaluation(results).splitlines()
    assert titles.endswith("energy  travel  breaks temp <= 22") and row.split()[-3:] == ["45.0", "3", "1.25%"]
