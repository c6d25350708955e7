import gymnasium as gym
import numpy as np
import pytest

import lit_qd
from lit_qd.datasets.profile import Profile, Statistics
from lit_qd.envs.references import References
from lit_qd.envs.task import Task
from lit_qd.evaluation.rollouts import diversity, returns
from lit_qd.rollouts.playing import rollout, run_episodes
from lit_qd.types import Episode, Spaces
from tests.helpers import SLIDER

PROFILE = Profile(Spaces(2, [-1.0], [1.0]), None, Statistics([0, 0], [1.999, 0.999], [0.999], 0, 1, 1, 1, 5))


def agents_at(positions, noise, reward=1.0):
    generator = np.random.default_rng(0)
    return [
        [
            Episode(
                generator.normal([x, 0], noise, (201, 2)), np.full((200, 1), x / 2), np.full(200, reward * x), False
            )
            for _ in range(10)
        ]
        for x in positions
    ]


def test_agents_far_apart_are_spaced_in_the_datas_spread_and_told_apart():
    results = diversity(agents_at([0, 2, 4], 0.01), PROFILE)
    assert (results["spacing"], results["min_spacing"]) == pytest.approx((4 / 3, 1), abs=1e-3)
    assert (results["state_diversity"], results["action_diversity"]) == pytest.approx((0.3455, 0.3455), abs=1e-3)
    assert results["identifiability"] == 1


def test_agents_that_are_alike_score_at_chance():
    results = diversity(agents_at([1] * 4, 1), PROFILE)
    assert results["identifiability"] == pytest.approx(0.25, abs=0.04)
    assert results["spacing"] < 0.1 and results["state_diversity"] < 1e-4


def test_diversity_waits_for_no_other_process(monkeypatch):
    alone = diversity(played := agents_at([0, 2], 1), PROFILE)
    monkeypatch.setattr("torch.distributed.is_initialized", lambda: True)
    monkeypatch.setattr("torch.distributed.get_rank", lambda: 0)
    monkeypatch.setattr("torch.distributed.barrier", lambda **_: pytest.fail("it waits for the others"))
    monkeypatch.setattr("torchmetrics.metric.gather_all_tensors", lambda *_, **__: pytest.fail("it gathers"))
    assert diversity(played, PROFILE) == alone


def test_one_agent_has_no_diversity():
    assert list(diversity(agents_at([1], 1), PROFILE)) == ["state_entropy"]


def test_scores_appear_only_with_references():
    played = agents_at([1, 3], 1)
    assert "normalized_score" not in returns(played, PROFILE)
    results = returns(played, Profile(PROFILE.spaces, None, references=References(100, 1100, "test")))
    assert [results[key] for key in ("mean_return", "worst_return", "normalized_score")] == [400, 200, 30]


def test_episodes_of_different_lengths_equal_a_plain_gymnasium_loop():
    def act(obs):
        return np.tanh(obs[..., 2:5], dtype=np.float32)

    episodes = run_episodes(Task("Hopper-v5"), range(4), act)
    assert len({len(episode.reward) for episode in episodes}) > 1
    env = gym.make("Hopper-v5")
    for seed, episode in enumerate(episodes):
        obs, rewards, terminated = env.reset(seed=seed)[0], [], False
        while not terminated:
            obs, reward, terminated, *_ = env.step(act(obs.astype(np.float32)))
            rewards.append(reward)
        assert episode.terminated and episode.reward.tolist() == rewards
        assert np.array_equal(episode.obs[-1], obs.astype(np.float32))


def test_each_agent_plays_its_own_policy_from_shared_starts(run):
    population = lit_qd.load_population(run)
    played = rollout(population, Task(SLIDER), [3, 4])
    for agent, episodes in enumerate(played):
        for episode, first in zip(episodes, played[0]):
            assert np.array_equal(episode.obs[0], first.obs[0])
            np.testing.assert_allclose(episode.action, population.act(episode.obs[:-1])[agent], rtol=1e-5)
