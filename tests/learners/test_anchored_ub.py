from unittest import mock

import numpy as np
import pytest
import torch

import lit_qd
from lit_qd.cli import tables
from lit_qd.datasets.weighting import episode_weights
from lit_qd.functional.diversity import most_spread, spacing_force
from lit_qd.functional.values import advantages
from lit_qd.learners.offset_clones import spread_evenly
from lit_qd.learners.residual_learner import TRACE_DECAY
from lit_qd.networks.optim import clip_each
from lit_qd.types import Episode
from lit_qd.world.check import Check, least_gain
from lit_qd.world.coverage import Typical
from lit_qd.world.rollouts import Rollout
from tests.helpers import (
    PIXEL_SWITCH,
    SLIDER,
    Slider,
    assert_identical,
    flat_arrays,
    saved_weights,
    slider_episodes,
    switch_data,
    tiny,
    train,
    write_hdf5,
)


def small(**settings):
    return lit_qd.AnchoredUB(3, hidden_size=32, horizon=6, imagined_episodes=24, **settings)


def test_agents_part_where_the_reward_does_not_care_and_follow_the_better_half(tmp_path):
    """Half the data holds the slider at 1 and earns about 37; the other half holds it at 0 and earns about 19."""
    source = write_hdf5("mixed.h5", **flat_arrays(slider_episodes(200) + slider_episodes(200, goal=0, seed=1)))

    def results(**settings):
        learner = small(model_updates=650, **settings)
        return train(learner, lit_qd.OfflineData(source, SLIDER, 128), tmp_path, 1000).results

    diverse, control = results(), results(uniqueness_weight=0, reward_weight=0)
    assert diverse["data"]["statistics"]["mean_return"] < 30
    assert diverse["worst_return"] > 0.85 * 37 and control["worst_return"] > 0.95 * 37
    assert diverse["spacing"] > 1 > 0.2 > control["spacing"] and diverse["identifiability"] > 0.8
    rewarded, free = np.std(diverse["mean_states"], 0)
    assert free > 2 * rewarded
    assert diverse["checked_returns"] == pytest.approx(diverse["returns"], rel=0.15)
    assert "checked" in tables.evaluation(diverse) and "little diversity" not in tables.evaluation(diverse)


def test_discrete_agents_beat_random_logs_and_differ(tmp_path):
    learner = small(model_updates=650, max_return_loss=0.3)  # At 0.1, all must stay near agent 0's eighteenfold gain.
    results = train(learner, lit_qd.OfflineData(switch_data(), None, 128, 30), tmp_path, 1000).results
    logged = results["data"]["statistics"]["mean_return"]
    assert results["returns"][0] > 2 * logged and results["worst_return"] > logged and results["spacing"] > 0.5


def test_the_check_pulls_back_an_agent_that_fails_and_the_run_says_so(slider_file, tmp_path, monkeypatch):
    conclude = lit_qd.AnchoredUB.conclude

    def spoil_then_conclude(learner):
        with torch.no_grad():
            learner.candidates.biases[-1][[1, 3, 4], 0, 0] = -20  # These push away from the goal as hard as they can.
        conclude(learner)

    monkeypatch.setattr(lit_qd.AnchoredUB, "conclude", spoil_then_conclude)
    trainer = train(small(model_updates=950, spacing=50), lit_qd.OfflineData(slider_file, SLIDER, 128), tmp_path, 1000)
    results = trainer.results
    seeker, (spoiled, other) = results["residual_scales"][0], sorted(results["residual_scales"][1:])
    assert other == 1 and spoiled < 0.6 and seeker == 0  # The logs' controller leaves nothing to gain.
    assert results["worst_return"] > 0.9 * results["data"]["statistics"]["mean_return"]
    assert lit_qd.evaluate(trainer.run_dir)["returns"] == results["returns"]  # The saved agents are the checked ones.
    assert f"agents 0, {results['residual_scales'].index(spoiled, 1)} had to move back" in tables.evaluation(results)
    assert "little diversity" in tables.evaluation(results)

    learner = trainer.lightning_module
    with torch.no_grad():
        learner.held_out_world.net.biases[-1][..., -3] -= 3  # The model now underrates every reward.
    conclude(learner)
    results = learner.evaluate(trainer.datamodule) | {"data": results["data"]}
    assert max(results["residual_scales"]) < 1 and "all agents stay closer" in tables.evaluation(results)


def test_agents_move_back_if_the_model_cannot_vouch_for_them_or_they_are_too_far_apart(slider_file, tmp_path):
    trainer = train(small(model_updates=650), lit_qd.OfflineData(slider_file, SLIDER, 128), tmp_path, 1000)
    learner, before = trainer.lightning_module, trainer.results
    with mock.patch("lit_qd.learners.residual_learner.noise_effect", return_value=torch.zeros(())):
        learner.conclude()
    obs = learner.logged_obs[:1000].expand(3, -1, -1)
    assert learner.policy.divergence(obs, learner.policy.residual(obs)).mean() < 0.3
    assert learner.evaluate(trainer.datamodule)["spacing"] < 0.7 * before["spacing"]

    learner.spacing = before["spacing"] / 3
    learner.conclude()
    after = learner.evaluate(trainer.datamodule)
    assert after["spacing"] == pytest.approx(learner.spacing, rel=0.5)
    assert all(0 < scale < 0.5 for scale in after["residual_scales"][1:])


def test_straying_from_the_logs_fails_the_check_even_where_its_charge_could_be_paid(slider_file, tmp_path):
    learner = small(model_updates=950, max_return_loss=0.5)  # An episode is charged at most 0.15.
    train(learner, lit_qd.OfflineData(slider_file, batch_size=128), tmp_path, 1000)

    def scales(score):
        def scored(obs, _):  # The clone plays alone, and the candidates together.
            return torch.full(obs.shape[:-1], score * (len(obs) > 1)), torch.zeros(obs.shape[:-1], dtype=torch.bool)

        with mock.patch.object(learner.held_out_world, "out_of_distribution", scored):
            return learner.check(learner.candidates)[0].scales[1:]

    assert scales(2.0).all() and not scales(3.0).any()


def test_a_run_too_short_to_be_checked_claims_no_check(slider_file, tmp_path, capsys):
    results = train(tiny("AnchoredUB"), lit_qd.OfflineData(slider_file, batch_size=32), tmp_path, 60).results
    assert not {"check", "checked_returns"} & results.keys()
    assert "agents are unchecked" in capsys.readouterr().err


def test_pixels_are_refused(tmp_path):
    with pytest.raises(lit_qd.InputError, match="cannot model pixels"):
        train(tiny("AnchoredUB"), lit_qd.OfflineData(switch_data(PIXEL_SWITCH, 4)), tmp_path, 2)


def test_training_never_steps_a_simulator(slider_file, tmp_path, monkeypatch):
    def weights(env, episodes):
        torch.manual_seed(0)
        data = lit_qd.OfflineData(slider_file, env, 32, episodes)
        return saved_weights(train(tiny("AnchoredUB"), data, tmp_path, 50, val_check_interval=10).run_dir)

    evaluated = weights(SLIDER, 2)
    monkeypatch.delattr(Slider, "step")
    assert_identical(weights(SLIDER, 0), evaluated)


def test_the_units_of_the_data_change_nothing(tmp_path):
    arrays = flat_arrays(slider_episodes(50))

    def actions(obs_scale, action_scale, reward_scale):
        factors = {
            "observations": obs_scale,
            "next_observations": obs_scale,
            "actions": action_scale,
            "rewards": reward_scale,
        }
        source = write_hdf5("scaled.h5", **arrays | {name: arrays[name] * factor for name, factor in factors.items()})
        torch.manual_seed(0)
        run = train(tiny("AnchoredUB"), lit_qd.OfflineData(source, batch_size=32), tmp_path, 60).run_dir
        return lit_qd.load_population(run).act(arrays["observations"][:20] * obs_scale) / action_scale

    torch.testing.assert_close(actions(np.array([4096, 1 / 1024]), 1 / 64, 2**20), actions(1, 1, 1), atol=1e-3, rtol=0)


@pytest.mark.parametrize(("max_steps", "model", "agents"), [(None, 506, 576), (2000, 916, 1060), (77, 36, 940)])
def test_both_phases_fit_the_length_of_the_run(max_steps, model, agents, slider_file):
    learner, data = small(), lit_qd.OfflineData(slider_file, SLIDER, batch_size=128)
    train(learner, data, "runs", max_steps, max_time={"seconds": 0}, limit_val_batches=0)
    assert (learner.model_optimizer.planned_steps, learner.agent_optimizer.planned_steps) == (model, agents)
    assert (learner.phase(model - 1), learner.phase(model)) == ("model", "baseline")
    assert (learner.phase(model + 23), learner.phase(model + 24)) == ("baseline", "agents")


def test_the_multiplier_falls_only_for_agents_that_earn_too_little_or_stray_too_far(slider_file, tmp_path):
    learner = tiny("AnchoredUB")
    train(learner, lit_qd.OfflineData(slider_file, batch_size=32), tmp_path, 1)
    typical, shape = learner.typical, (5, 20, 6)
    reward, never = torch.full(shape, typical.reward), torch.zeros(shape, dtype=torch.bool)
    reward[1, :, 3:] = 0  # Only in the disturbed episodes, which do not count.
    reward[2] -= 0.2 * typical.reward_size
    age = torch.arange(20.0)[:, None].expand(shape)
    obs = torch.zeros(*shape, 2)
    rollout = Rollout(obs, age, reward, never, torch.zeros(shape), never, obs[..., :0], obs, None)
    learner.clone_return.fill_(20 * typical.reward)
    before = learner.spacing_weights().flatten()
    learner.steer(rollout, ~never, torch.tensor([0, 0, 0, 99.0, 0]), learning=True)
    assert (learner.spacing_weights().flatten() - before).sign().tolist() == [0, 1, -1, -1, 1]


@pytest.mark.parametrize(("columns", "shares"), [(None, [5 / 20, 0, 0, 0, 0]), ({"reward": "obs_0"}, [1] * 5)])
def test_only_the_return_seeker_follows_a_learned_rewards_gradient(columns, shares, slider_file, tmp_path):
    learner = tiny("AnchoredUB")
    train(learner, lit_qd.OfflineData(slider_file, batch_size=32, columns=columns), tmp_path, 1)
    reward, zeros = torch.ones(5, 1, 1, requires_grad=True), torch.zeros(5, 1, 1)
    rollout = Rollout(None, None, reward, None, zeros, None, torch.zeros(5, 1, 1, 0), None, None)
    (gradient,) = torch.autograd.grad(learner.cost(rollout).sum(), reward)
    whole = -2 * learner.return_weights() / learner.typical.reward_size
    assert (gradient / whole).flatten().tolist() == pytest.approx(shares)


@pytest.mark.parametrize(
    ("reward", "lead", "least"), [(1, 0, -0.1), (1, 0.15, -0.1), (1, 1, 0.5), (-1, 0.15, -0.1), (-1, 0.5, 0.25)]
)
def test_agents_stay_near_the_logs_and_within_a_quarter_of_the_best(reward, lead, least):
    typical = Typical(length=10, limit=10, reward=reward, reward_size=1)
    assert least_gain(torch.tensor(lead), 0.1, typical).item() == pytest.approx(least)


def test_the_best_candidate_becomes_agent_0_and_replaces_those_that_failed(slider_file, tmp_path):
    learner = tiny("AnchoredUB")
    train(learner, lit_qd.OfflineData(slider_file, batch_size=32), tmp_path, 1)
    scales = torch.tensor([1, 1, 0, 0.5, 1])
    for gain, order in (0.11, [0, 1, 0, 3, 4]), (0.2, [3, 1, 3, 0, 4]):
        assert learner.standing(Check(scales, torch.tensor([0.1, 0, 0.3, gain, 0]), None, None)).tolist() == order


def test_the_force_parts_near_agents_and_gathers_far_ones():
    def force(distance):
        return spacing_force(torch.tensor([[0.0, 5], [distance, 5]]), torch.tensor(2.0)).flatten().tolist()

    assert force(1) == pytest.approx([-7 / 8, 0, 7 / 8, 0])
    assert force(2) == [0] * 4 == force(0) and force(9) == [1, 0, -1, 0]


def test_the_agents_kept_are_the_return_seeker_and_those_furthest_apart():
    states = torch.tensor([[0.0, 0], [0, 0.01], [1, 0], [1, 0.02], [-1, 0], [0, 0.7]])
    assert most_spread(states, 4, 1.4).tolist() in ([0, 2, 4, 5], [0, 3, 4, 5])
    assert most_spread(states, 1, 1.4).tolist() == [0]


def test_advantages_are_discounted_sums_of_errors_within_an_episode():
    reward, values, gamma = torch.randn(2, 5, 3), torch.randn(2, 6, 3), 0.8
    over, cut = torch.zeros(2, 2, 5, 3, dtype=torch.bool)
    over[0, 2, 1] = over[1, 3, 2] = cut[1, 3, 2] = True
    expected = torch.zeros(2, 5, 3)
    for m, start, p in np.ndindex(2, 5, 3):
        for t in range(start, 5):
            following = 0 if over[m, t, p] else values[m, t + 1, p]
            error = 0 if cut[m, t, p] else reward[m, t, p] + gamma * following - values[m, t, p]
            expected[m, start, p] += (gamma * TRACE_DECAY) ** (t - start) * error
            if over[m, t, p]:
                break
    torch.testing.assert_close(advantages(reward, values, over, cut, gamma, TRACE_DECAY), expected)


def test_clipping_treats_each_stacked_network_alone():
    weight, bias = torch.tensor([3.0, 0.3]).view(2, 1, 1), torch.tensor([4.0, 0.4]).view(2, 1, 1)
    assert torch.cat(clip_each((weight, bias), 1)).flatten().tolist() == pytest.approx([0.6, 0.3, 0.8, 0.4])


def weights_of(starts, rewards, lengths):
    episodes = [
        Episode(np.full((n + 1, 1), start), np.zeros((n, 1)), np.full(n, reward), False)
        for start, reward, n in zip(starts, rewards, lengths)
    ]
    return episode_weights(lit_qd.load_dataset(write_hdf5("d.h5", **flat_arrays(episodes))))


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-4, 0), (1, -1000), (1, 1000)])
def test_poor_episodes_are_left_out_but_hard_starts_are_not(scale, shift):
    starts, poor = np.repeat([0.0, 1.0], 100), np.arange(200) % 2 == 1
    weights = weights_of(starts, shift + scale * (5 - starts - 3 * poor), [10] * 200)
    assert weights[~poor].min() > 0.99 and weights[poor].max() < 0.01


def test_a_fragment_of_an_episode_is_judged_by_its_pace():
    weights = weights_of(np.zeros(4), [-1, -1, -1, -3], [100, 100, 5, 5])
    assert weights[:3].tolist() == [1, 1, 1] and weights[3] < 0.01


@pytest.mark.parametrize(("count", "size"), [(5, 6), (3, 2), (9, 28)])
def test_offsets_form_a_regular_simplex_where_there_is_room(count, size):
    points = spread_evenly(count, size)
    gaps = torch.pdist(points)
    assert gaps.max() / gaps.min() < 1.02 and points.mean(0).abs().max() < 1e-5
    assert points.square().mean().item() == pytest.approx(1)


def test_offset_clones_recover_the_logged_policy_and_shift_it_by_half_its_spread(tmp_path):
    source = write_hdf5("calm.h5", **flat_arrays(slider_episodes(200, noise=6)))
    learner = lit_qd.OffsetClones(3, 32)
    results = train(learner, lit_qd.OfflineData(source, SLIDER, 256), tmp_path, 1000).results
    actions = learner.population.act([[1.0, 0.0]])[:, 0]  # The logs have mean (70, 50) and spread 6 here.
    assert actions.mean(0).tolist() == pytest.approx([70, 50], abs=1.5)
    assert (actions - actions.mean(0)).square().mean().sqrt().item() == pytest.approx(3, rel=0.2)
    assert results["worst_return"] > 33
