"""The quick learner with formulas, limits, measures, masks, no reward, and an earlier run's agents."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import lit_qd
from lit_qd.cli import tables
from lit_qd.envs.task import Task
from lit_qd.rollouts.playing import rollout
from lit_qd.types import Objectives
from tests.helpers import SLIDER, flat_arrays, slider_episodes, tiny, train
from tests.plants import switches


def small():
    return lit_qd.AnchoredUB(3, hidden_size=32, horizon=6, imagined_episodes=24, model_updates=650)


def test_agents_keep_a_limit_that_the_reward_would_break_and_part_along_the_measure(tmp_path):
    """The logs hold `obs_0` at 1, and more would pay more."""
    mapping = {"reward": "obs_0", "limits": ["obs_0 <= 1.5"], "measures": {"side": "obs_1"}}
    dataset = lit_qd.load_dataset(flat_arrays(slider_episodes(300)), SLIDER, columns=mapping)
    trainer = train(small(), lit_qd.OfflineData(dataset, batch_size=128, eval_episodes=0), tmp_path, 1000)
    population = lit_qd.load_population(trainer.run_dir)
    episodes = rollout(population, Task(SLIDER), range(100))
    played = torch.tensor(np.array([np.concatenate([episode.obs[:-1] for episode in own]) for own in episodes]))
    assert played[0, :, 0].mean() > 1.05 * dataset.obs[:, 0].mean() and (played[..., 0] > 1.5).float().mean() < 0.005
    assert max(trainer.results["violations"]["obs_0 <= 1.5"]) < 0.002
    sides, spread = played[..., 1].mean(1), dataset.obs[:, 1].std().item()
    assert sides.max() - sides.min() > spread
    assert population.measures.flatten().tolist() == pytest.approx(sides.tolist(), abs=spread / 2)


def test_with_no_reward_agents_do_what_the_logs_do_in_different_ways(tmp_path):
    rewarded = lit_qd.load_dataset(flat_arrays(slider_episodes(300)), SLIDER)
    dataset = replace(rewarded, objectives=Objectives(rewarded=False), reward=0 * rewarded.reward)
    results = train(small(), lit_qd.OfflineData(dataset, batch_size=128), tmp_path, 1000).results
    assert results["worst_return"] > 0.8 * rewarded.mean_return and results["spacing"] > 0.5
    assert results["residual_scales"][0] == 0 and "checked_returns" not in results
    assert "With no reward" in tables.evaluation(results)


def test_model_rollouts_take_no_masked_choice(tmp_path):
    learner = tiny("AnchoredUB")
    train(learner, lit_qd.OfflineData(dataset := switches(masked=True), batch_size=32), tmp_path, 1)
    policy, obs = learner.policy, learner.population.scaling.obs(dataset.obs)
    chosen = policy.noisy_action(obs, torch.tensor([0.0, 0, 30]), policy.noise(len(obs))).argmax(-1)
    assert torch.equal(chosen == 2, dataset.obs[:, -1] == 1)


def test_a_new_run_begins_with_the_agents_that_the_check_kept(slider_file, tmp_path, monkeypatch):
    monkeypatch.setattr("lit_qd.learners.anchored_ub.most_spread", lambda *_: torch.tensor([0, 4, 3]))
    learner = tiny("AnchoredUB")
    trainer = train(learner, lit_qd.OfflineData(slider_file, batch_size=32), tmp_path, 60)
    learner.max_return_loss = np.inf
    learner.conclude()
    trainer.save_checkpoint("checked.ckpt")
    grown = lit_qd.AnchoredUB.from_run("checked.ckpt", num_agents=4)
    assert torch.equal(grown.candidates.weights[0][1:3], learner.candidates.weights[0][[4, 3]])
