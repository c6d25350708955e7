import numpy as np
import pytest
import torch

import lit_qd
from lit_qd.datasets.weighting import episode_weights
from lit_qd.learners.offset_clones import spread_evenly
from lit_qd.networks.optim import clip_each
from lit_qd.networks.policies import FixedOffsetPolicy
from lit_qd.types import Episode
from lit_qd.world.model import MEMBERS, Outcome
from lit_qd.world.rollouts import Ground, Imagination
from tests.helpers import (
    SLIDER,
    Slider,
    assert_identical,
    flat_arrays,
    saved_weights,
    slider_episodes,
    tiny,
    train,
    write_hdf5,
)


def small(**settings):
    return lit_qd.AnchoredUB(3, hidden_size=32, horizon=6, imagined_episodes=24, **settings)


def test_agents_part_where_the_reward_does_not_care_and_follow_the_better_half(tmp_path):
    """Half the data holds the slider at 1 and earns about 37; the other half holds it at 0 and earns about 19."""
    source = write_hdf5("mixed.h5", **flat_arrays(slider_episodes(200) + slider_episodes(200, goal=0, seed=1)))

    def results(weight):
        return train(small(uniqueness_weight=weight), lit_qd.OfflineData(source, SLIDER, 128), tmp_path, 1200).results

    diverse, control = results(1), results(0)
    assert diverse["data"]["statistics"]["mean_return"] < 30
    assert diverse["worst_return"] > 0.85 * 37 and control["worst_return"] > 0.95 * 37
    assert diverse["spacing"] > 1 > 0.2 > control["spacing"] and diverse["identifiability"] > 0.8
    rewarded, free = np.std(diverse["mean_states"], 0)
    assert free > 2 * rewarded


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


@pytest.mark.parametrize(("max_steps", "model", "agents"), [(None, 1875, 1600), (2000, 1080, 920), (77, 42, 958)])
def test_both_phases_fit_the_length_of_the_run(max_steps, model, agents, slider_file):
    learner, data = small(), lit_qd.OfflineData(slider_file, SLIDER, batch_size=128)
    train(learner, data, "runs", max_steps, max_time={"seconds": 0}, limit_val_batches=0)
    assert (learner.model_optimizer.planned_steps, learner.agent_optimizer.planned_steps) == (model, agents)
    assert (learner.phase(model - 1), learner.phase(model)) == ("model", "agents")


def test_each_imagined_episode_keeps_its_own_agent_member_and_row():
    def world(obs, action):
        member = torch.arange(MEMBERS).view(-1, 1).expand(obs.shape[:2]).float()
        return Outcome(torch.stack([member, action[..., 0]], -1), obs[..., 0], torch.full_like(member, -99))

    policy = FixedOffsetPolicy(2, 2, 1, 4)
    policy.offsets.copy_(torch.tensor([-50.0, 50]).view(2, 1, 1))
    zeros, wide = torch.zeros(1, 2), torch.full((2,), 99.0)
    imagination = Imagination(2, 12, 5, 2)
    imagination.setup(Ground(zeros, zeros, torch.zeros(1), -wide, wide, torch.ones(2)), 100, 100)
    rollout = imagination.play(policy, world)
    members = torch.tensor([0.0, 1, 2, 0])  # Of the four trials, which are not jostled.
    torch.testing.assert_close(rollout.obs[:, -1, :4, 0], 5 * members.expand(2, -1))
    torch.testing.assert_close(rollout.obs[:, -1, :4, 1], torch.tensor([[-5.0], [5]]).expand(-1, 4))
    torch.testing.assert_close(rollout.reward[:, 1:], rollout.obs[:, :-1, :, 0])


def test_caution_grows_only_for_the_agents_that_fail_or_earn_too_little(slider_file, tmp_path):
    learner = tiny("AnchoredUB")
    train(learner, lit_qd.OfflineData(slider_file, batch_size=32), tmp_path, 1)
    failed = torch.zeros(3, 6, dtype=torch.bool)
    failed[0, 0] = failed[1, 2:] = True  # Agent 1 fails in drills only.
    reward = torch.full((3, 5, 6), learner.usual_reward)
    reward[2] -= 0.2 * learner.reward_size
    for _ in range(100):
        learner.adjust_caution(failed, reward, torch.ones(3, 5, 6))
    assert learner.caution[1] == 0 and learner.caution[[0, 2]].min() > 0.1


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


@pytest.mark.parametrize(("pace", "reach"), [(0.1, 8), (0.9, 2)])
def test_gradients_reach_back_fewer_steps_where_steps_are_coarse(pace, reach):
    push = torch.zeros((), requires_grad=True)

    def world(obs, action):
        return Outcome(push.expand_as(obs), obs[..., 0], obs[..., 0] - 99)

    zeros, wide = torch.zeros(1, 1), torch.full((1,), 99.0)
    imagination = Imagination(1, 3, 8, 1)
    imagination.setup(Ground(zeros, zeros, torch.zeros(1), -wide, wide, torch.full((1,), pace)), 50, 50)
    last = imagination.play(FixedOffsetPolicy(1, 1, 1, 4), world).obs[0, -1, 0, 0]
    assert torch.autograd.grad(last, push)[0].item() == pytest.approx(reach * pace)
