import json

import numpy as np
import pytest
import torch

import lit_qd
from lit_qd.envs.task import Task
from lit_qd.evaluation.off_policy.returns import estimate_returns
from lit_qd.evaluation.table import verdicts
from lit_qd.networks.policies import Policy
from lit_qd.networks.population import Population
from lit_qd.networks.scaling import Scaling
from lit_qd.rollouts.playing import rollout
from tests.helpers import SLIDER, SWITCH, flat_arrays, slider_episodes, switch_data, tiny, train, write_hdf5


class Given(Policy):
    def __init__(self, function, count):
        super().__init__(num_agents=count)
        self.act = lambda obs: function(obs.expand(count, -1, -1))


def holding(spaces, goals):
    """Agents that steer the first coordinate to each of `goals`."""
    aims = torch.tensor([[[goal, 0.0]] for goal in goals])
    return Population(Given(lambda obs: (1.36 * aims - 0.96 * obs).clamp(-1, 1), len(goals)), Scaling(spaces), spaces)


def true_returns(population, env=SLIDER):
    return [np.mean([episode.reward.sum() for episode in own]) for own in rollout(population, Task(env), range(50))]


def test_estimates_are_near_true_returns_at_any_scale_of_reward():
    arrays = flat_arrays([e for goal in (0, 1) for e in slider_episodes(200, goal, noise=30, seed=goal)])
    dataset = lit_qd.load_dataset(arrays | {"rewards": 1000 * arrays["rewards"]}, SLIDER)
    population, state = holding(dataset.spaces, [0.1, 0.5, 0.9]), torch.get_rng_state()
    results = estimate_returns([population], dataset, gamma=0.9, updates=800)
    assert torch.equal(state, torch.get_rng_state())
    assert np.array(results["estimates"]) / 1000 == pytest.approx(true_returns(population), abs=1.5)
    assert results["contenders"] == [2] and "above all others" in verdicts(results)[1]


def test_it_says_when_agents_are_alike_and_distrusts_actions_that_the_logs_lack():
    dataset = lit_qd.load_dataset(flat_arrays(slider_episodes(200, goal=0.5, noise=4)), SLIDER)
    alike = estimate_returns([holding(dataset.spaces, [0.5, 0.5])], dataset, gamma=0.9, updates=300)
    assert "cannot tell these agents apart" in verdicts(alike)[1] and max(alike["unsupported"]) < 0.01
    stray = estimate_returns([holding(dataset.spaces, [0.5, 3])], dataset, gamma=0.9, updates=300)
    assert stray["estimates"][1] < stray["estimates"][0] and "Do not trust agent 1" in verdicts(stray)[-1]


def test_terminations_cost_the_rewards_they_cut_off():
    """Each step pays 1, and action a ends the episode with chance a/5. So a steady a earns 5/a."""
    generator = np.random.default_rng(0)
    action = generator.uniform(0, 1, (30_000, 1))
    ended = generator.random(30_000) < action[:, 0] / 5
    dataset = lit_qd.load_dataset(
        {"obs": generator.normal(size=(30_000, 1)), "action": action, "reward": np.ones(30_000), "terminated": ended}
    )
    steady = Given(lambda obs: torch.tensor([[[-0.2]], [[0.0]], [[0.6]]]).expand(-1, obs.shape[1], -1), 3)
    results = estimate_returns([Population(steady, Scaling(dataset.spaces), dataset.spaces)], dataset, updates=1000)
    assert results["estimates"] == pytest.approx([5 / 0.4, 5 / 0.5, 5 / 0.8], rel=0.12)


def test_discrete_agents_are_ranked():
    dataset = switch_data()
    pushes = Given(lambda obs: torch.tensor([[1], [2]]).expand(-1, obs.shape[1]), 2)
    population = Population(pushes, Scaling(dataset.spaces), dataset.spaces)
    estimates = estimate_returns([population], dataset, gamma=0.9, updates=500)["estimates"]
    assert (
        estimates[0] > dataset.episode_returns.mean() + 5
        and estimates[1] < 1 < 15 < true_returns(population, SWITCH)[0]
    )


def test_evaluate_estimates_where_there_is_no_environment_and_needs_the_logs(tmp_path, cli, refusal):
    path = write_hdf5(tmp_path / "logs.h5", **flat_arrays(slider_episodes(40)))
    run = train(tiny("UB"), lit_qd.OfflineData(path), tmp_path / "kept", 3).run_dir
    assert "disagreement" in json.loads((run / "results.json").read_text())
    printed = cli("evaluate", run, "--updates=20")
    assert all(word in printed for word in ("estimate", "interval", "action distance", "own mean return"))
    moved = path.rename("moved.h5")
    assert "--data" in refusal("evaluate", run)
    assert cli("evaluate", run, "--updates=20", "--data", moved) == printed


def test_estimates_stay_on_the_cpu_when_told_to(run, cli, refusal, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "no CUDA device" in refusal("report", run, "-o", "page.html", "--accelerator=gpu")
    options = "evaluate", run, "--off-policy", "--updates=5", "--episodes=1", "--json"
    expected = json.loads(cli(*options))["estimates"]
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert json.loads(cli(*options, "--accelerator=cpu"))["estimates"] == expected
