import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import lit_qd
from lit_qd.cli import tables
from lit_qd.envs.task import Task
from lit_qd.evaluation.intervals import intervals
from lit_qd.evaluation.recommendation import recommendation
from lit_qd.evaluation.table import verdicts
from lit_qd.networks.policies import Policy
from lit_qd.networks.population import Population
from lit_qd.networks.scaling import Scaling
from lit_qd.rollouts.playing import rollout
from lit_qd.runs import estimates
from tests.helpers import SLIDER, SWITCH, flat_arrays, slider_episodes, switch_data, tiny, train, write_hdf5


class Given(Policy):
    def __init__(self, function, count):
        super().__init__(num_agents=count)
        self.act = lambda obs: function(obs.expand(count, -1, -1))


def holding(spaces, goals):
    """Agents that steer the first coordinate to each of `goals`."""
    aims = torch.tensor([[[goal, 0.0]] for goal in goals])
    return Population(Given(lambda obs: (1.36 * aims - 0.96 * obs).clamp(-1, 1), len(goals)), Scaling(spaces), spaces)


def estimate_returns(*args, **settings):
    results = estimates.estimate_returns(*args, **settings)
    return results | recommendation(results)


def true_returns(population, env=SLIDER):
    return [np.mean([episode.reward.sum() for episode in own]) for own in rollout(population, Task(env), range(50))]


def test_estimates_are_near_true_returns_at_any_scale_of_reward():
    arrays = flat_arrays([e for goal in (0, 1) for e in slider_episodes(200, goal, noise=30, seed=goal)])
    dataset = lit_qd.load_dataset(arrays | {"rewards": 1000 * arrays["rewards"]}, SLIDER)
    population, state = holding(dataset.spaces, [0.1, 0.5, 0.9]), torch.get_rng_state()
    results = estimate_returns([population], dataset, updates=300)
    assert torch.equal(state, torch.get_rng_state())
    assert np.array(results["estimates"]) / 1000 == pytest.approx(true_returns(population), abs=1.5)
    assert results["contenders"] == [2] and "above all others" in verdicts(results)[1]


def test_lost_episodes_count_against_an_agent_only_beyond_those_that_the_clone_loses():
    """Sound episodes earn 1. Lost ones earn nonsense: the clones and agent 0 lose a fifth, and agent 1 three fifths."""
    lost = torch.arange(1000) % 10 < torch.tensor([2, 2, 2, 6, 0])[:, None]
    found = intervals(1 + 30 * lost.double(), 80 * lost.double(), 1, 1)
    assert found.model_error < 1e-6 and found.clone_return == pytest.approx(1)
    low, estimated, high = found.values
    assert estimated.tolist() == pytest.approx([1, 0.4 / 0.8, 1])
    assert (low < estimated).all() and (high > 1).all() and (high - low)[0] < 0.15


def test_a_clone_that_fails_without_its_noise_does_not_excuse_the_agents():
    lost = torch.arange(1000) % 10 < torch.tensor([0, 9, 9])[:, None]
    low, estimated, _ = intervals(torch.ones(3, 1000).double(), 80 * lost.double(), 1, 1).values
    assert estimated < 0.25 and low < 0.1


def test_it_says_when_agents_are_alike_and_distrusts_actions_that_the_logs_lack():
    dataset = lit_qd.load_dataset(flat_arrays(slider_episodes(200, goal=0.5, noise=4)), SLIDER)
    alike = estimate_returns([holding(dataset.spaces, [0.5, 0.5])], dataset, updates=300)
    assert "cannot tell these agents apart" in verdicts(alike)[1] and max(alike["unsupported"]) < 0.01
    stray = estimate_returns([holding(dataset.spaces, [0.5, 3])], dataset, updates=300)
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
    results = estimate_returns([Population(steady, Scaling(dataset.spaces), dataset.spaces)], dataset, updates=300)
    assert results["estimates"] == pytest.approx([5 / 0.4, 5 / 0.5, 5 / 0.8], rel=0.12)


def test_discrete_agents_are_ranked():
    dataset = switch_data()
    # The first stops pushing once it is paid. The others push on for ever, and so leave the logged states.
    pushes = Given(
        lambda obs: torch.tensor([[1], [2], [1]]) * ((obs[..., 0] < 0.6) | (torch.arange(3)[:, None] > 0)), 3
    )
    population = Population(pushes, Scaling(dataset.spaces), dataset.spaces)
    results = estimate_returns([population], dataset, updates=300)
    found = results["estimates"]
    assert found[0] > dataset.episode_returns.mean() + 5 and found[1] < 1 < 15 < true_returns(population, SWITCH)[0]
    assert found[2] > found[1] and "Do not trust agents 1, 2" in verdicts(results)[-1]


def test_evaluate_estimates_where_there_is_no_environment_and_needs_the_logs(tmp_path, cli, refusal):
    path = write_hdf5(tmp_path / "logs.h5", **flat_arrays(slider_episodes(40)))
    run = train(tiny("UB"), lit_qd.OfflineData(path), tmp_path / "kept", 3).run_dir
    assert "disagreement" in json.loads((run / "results.json").read_text())
    printed = cli("evaluate", run, "--updates=60")
    assert all(word in printed for word in ("estimate", "interval", "action distance", "own mean return"))
    moved = path.rename("moved.h5")
    assert "--data" in refusal("evaluate", run)
    assert cli("evaluate", run, "--updates=60", "--data", moved) == printed


def test_estimates_stay_on_the_cpu_when_told_to(run, cli, refusal, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "no CUDA device" in refusal("report", run, "-o", "page.html", "--accelerator=gpu")
    options = "evaluate", run, "--off-policy", "--updates=5", "--episodes=1", "--json"
    expected = json.loads(cli(*options))["estimates"]
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert json.loads(cli(*options, "--accelerator=cpu"))["estimates"] == expected


def test_a_model_that_misses_the_logs_return_says_so_and_gives_no_figure():
    """A rare prize that no observation foretells is most of the return, and a robust fit leaves it out."""
    generator = np.random.default_rng(0)
    reward = 1 + 100.0 * (generator.random(4000) < 0.05)
    hidden = {"obs": generator.normal(size=(4000, 1)), "action": generator.uniform(-1, 1, (4000, 1))}
    dataset = lit_qd.load_dataset(hidden | {"reward": reward, "truncated": np.arange(4000) % 40 == 39})
    steady = Population(Given(lambda obs: 0 * obs, 2), Scaling(dataset.spaces), dataset.spaces)
    results = estimate_returns([steady], dataset, updates=100)
    assert np.isnan(results["estimates"]).all() and not results["estimate_check"]["model_trusted"]
    assert "cannot be estimated" in verdicts(results)[0] and results["contenders"] == [0, 1]


def test_several_runs_share_a_table_and_a_recommendation_and_each_keeps_its_part(tmp_path, cli, refusal, slider_file):
    near, far = (
        train(tiny("OffsetClones", offset=offset), lit_qd.OfflineData(slider_file), tmp_path / "kept", 1000).run_dir
        for offset in (0.1, 30)
    )
    results = json.loads(cli("evaluate", far, near, "--updates=200", "--json"))
    count, best = results["runs"][0]["num_agents"], results["agents"][results["recommended"]]
    assert best["run"] == str(near) and results["recommended"] == np.argmax(results["estimates"]) >= count
    assert f"(agent {best['agent']} of {near}), which has the best estimate" in tables.evaluation(results)
    true = [x for run in (far, near) for x in true_returns(lit_qd.load_population(run))]
    assert all(low <= x <= high for x, (low, high) in [*zip(true, results["estimate_intervals"])][count:])

    saved = json.loads((near / "evaluation.json").read_text())
    assert saved["estimates"] == results["estimates"][count:] and saved["recommended"] == best["agent"]
    assert lit_qd.select([far, near], SLIDER, 1)["run"] == str(near)
    assert f"{max(saved['estimates']):.1f}" in lit_qd.report([far, near]).with_suffix(".md").read_text()

    other = train(tiny("IQL"), lit_qd.OfflineData(write_hdf5("other.h5", **flat_arrays(slider_episodes(9)))), "kept", 1)
    assert "different logs" in refusal("evaluate", near, other.run_dir)


def test_a_file_of_the_users_own_is_not_replaced_by_saved_results(run, capsys):
    own = Path(shutil.copytree(run, "copy"), "evaluation.json")
    own.write_text('{"mine": 1}')
    results = lit_qd.evaluate("copy", episodes=1)
    assert own.read_text() == '{"mine": 1}' and "not saved" in capsys.readouterr().err
    assert results["recommended"] == np.argmax(results["returns"])


def test_the_quick_learners_held_out_model_is_used_again_for_the_same_logs_only(slider_file, tmp_path, capsys):
    learner = lit_qd.AnchoredUB(2, hidden_size=32, horizon=4, imagined_episodes=4, model_updates=950)
    run = train(learner, lit_qd.OfflineData(slider_file, batch_size=128), tmp_path, 1000).run_dir
    results = lit_qd.evaluate(run)
    assert "Fitting a model" not in capsys.readouterr().err
    assert results["estimates"] == pytest.approx(true_returns(lit_qd.load_population(run)), rel=0.05)
    lit_qd.evaluate(run, data=flat_arrays(slider_episodes(2)))
    assert "Fitting a model" in capsys.readouterr().err
