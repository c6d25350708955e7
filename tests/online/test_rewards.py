import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import Normal, kl_divergence

import lit_qd
from lit_qd.functional.entropy import conditioned_beta
from lit_qd.online.apt import behavioral_reward, in_units_of_change, neighbour_radius, renyi_reward, shannon_reward
from lit_qd.types import Spaces, Window
from tests.helpers import assert_gradients, built, plain, random_batch, recorded_gradients

B, O, A = 17, 5, 3  # noqa: E741
SPACES = Spaces(O, [-1] * A, [1] * A)


@pytest.mark.parametrize(
    ("alpha", "beta", "expected"),
    [
        (0.2, 4.32568, [0.00418632, 0.0166851, 0.0689051]),
        (0.5, 2.49766, [0.0142788, 0.104069, 0.323749]),
        (0.9, 1.20090, [0.0104315, 0.303208, 1.57025]),
        (1, 1, [0.00866456, 0.346574, 2.17990]),
        (2, 0.160299, [9.07081e-4, 0.444839, 22.8754]),
        (5, 6.6028e-4, [7.86496e-7, 0.159986, 752.346]),
    ],
)
def test_the_behavioral_reward(alpha, beta, expected):
    assert conditioned_beta(alpha, 512) == pytest.approx(beta, rel=1e-5)
    rewards = behavioral_reward(torch.tensor([0, 0.1, 1, 10]).double(), alpha, conditioned_beta(alpha, 512))
    assert rewards.tolist() == pytest.approx([0, *expected], rel=1e-5)


@given(st.floats(0.1, 5))
def test_every_reward_rises_over_the_distances_that_representations_reach(setting):
    radius = torch.linspace(0.01, 2 * math.sqrt(512), 200).double()
    behavioral = behavioral_reward(radius, setting, conditioned_beta(setting, 512))
    assert all(
        (reward.diff() > 0).all() for reward in (behavioral, renyi_reward(radius, setting), shannon_reward(radius))
    )


def test_the_renyi_reward_is_log_r_at_order_one():
    radius = torch.tensor([0, 0.5, 4]).double()
    assert renyi_reward(radius, 0.5).tolist() == pytest.approx([2 * (r**0.5 - 1) for r in (1e-3, 0.5, 4)])
    torch.testing.assert_close(renyi_reward(radius, 1), renyi_reward(radius, 1 + 1e-9))


def test_neighbours_exclude_a_point_itself_but_not_its_twin():
    points = torch.tensor([[0.0], [0], [3], [7]]) + 1000
    assert neighbour_radius(points, 2, kth=False).tolist() == [1.5, 1.5, 3, 5.5]
    assert neighbour_radius(points, 2, kth=True).tolist() == [3, 3, 3, 7]


def explorer(reward, **settings):
    sizes = {"hidden_size": 6, "representation_size": 4, "neighbours": 3}
    learner = built(lit_qd.Explorer(reward, gamma=0.99, **sizes, **settings), SPACES)
    return learner, Window(
        *random_batch(B, SPACES), 1 + torch.arange(B) % 3, torch.arange(B) % learner.intrinsic.skills
    )


def ddpg_losses(learner, batch, reward, skill=None):
    obs, next_obs = (x if skill is None else torch.cat([x, skill], 1) for x in (batch.obs, batch.next_obs))

    def twins(critics, obs, action):
        return [plain(critics.net, j, torch.cat([obs, action], -1))[:, 0] for j in range(2)]

    def act(obs):
        action = plain(learner.actor.net, 0, obs).tanh() + (0.2 * torch.randn(B, A, dtype=obs.dtype)).clamp(-0.3, 0.3)
        return action - action.detach() + action.detach().clamp(-1 + 1e-6, 1 - 1e-6)

    assert len(learner.critics.net.trunk.weight) == 1
    discount = 0.99 ** batch.steps.double() * (1 - batch.terminated)
    target = (reward + discount * torch.min(*twins(learner.targets, next_obs, act(next_obs)))).detach()
    critic_loss = sum(((q - target) ** 2).mean() for q in twins(learner.critics, obs, batch.action))
    return {
        "critic_optimizer": critic_loss,
        "actor_optimizer": -torch.min(*twins(learner.critics, obs, act(obs))).mean(),
    }


def test_icm_apt_follows_its_losses():
    learner, batch = explorer("behavioral", prelec_alpha=2, raw_states=False)
    recorded, apt = recorded_gradients(learner, batch), learner.intrinsic
    here, there = (
        torch.layer_norm(
            obs @ apt.trunk.weight[0] + apt.trunk.bias[0], [4], apt.trunk.gain[0, 0], apt.trunk.shift[0, 0]
        ).tanh()
        for obs in (batch.obs, batch.next_obs)
    )
    loss = (there - plain(apt.predictor, 0, torch.cat([here, batch.action], 1))).norm(dim=1).mean()
    loss += (batch.action - plain(apt.inverse, 0, torch.cat([here, there], 1)).tanh()).norm(dim=1).mean()
    radius = (here[:, None] - here).norm(dim=-1).sort().values[:, 1:4].mean(1)
    reward = behavioral_reward(radius, 2, 1 / math.log(4)) / math.log(4)
    assert_gradients(learner, recorded, intrinsic__optimizer=loss, **ddpg_losses(learner, batch, reward))


def test_the_default_reward_follows_its_formula():
    learner, batch = explorer("behavioral", prelec_alpha=2)
    recorded, beta = recorded_gradients(learner, batch), 1 / math.log(O)
    points = batch.obs / ((batch.next_obs - batch.obs) ** 2).mean(0) ** 0.5
    radius = (points[:, None] - points).norm(dim=-1).sort().values[:, 1:4].mean(1)
    at_mean = math.exp(-beta * math.log(2) ** 2) * math.log(2) ** 2
    reward = behavioral_reward(radius / radius.mean(), 2, beta) / at_mean
    assert_gradients(learner, recorded, **ddpg_losses(learner, batch, reward))


@given(st.lists(st.floats(1e-3, 1e3), min_size=O, max_size=O))
def test_the_default_reward_is_the_same_in_any_units(units):
    learner, batch = explorer("behavioral")
    units = torch.tensor(units).double()
    converted = batch._replace(obs=batch.obs * units + 5, next_obs=batch.next_obs * units + 5)
    torch.testing.assert_close(learner.intrinsic(converted)[0], learner.intrinsic(batch)[0])


def test_slow_coordinates_count_most_and_fixed_ones_not_at_all():
    obs = torch.tensor([-1.0, 0, 1])[:, None].expand(3, 4)
    points = in_units_of_change(obs, obs + torch.tensor([2, 0.25, 1e-4, 0]))
    assert points[-1].tolist() == pytest.approx([0.5, 4, 20, 0])


def test_rnd_follows_its_losses_and_keeps_the_variance_of_all_errors():
    learner, batch = explorer("rnd")
    recorded, rnd = recorded_gradients(learner, batch), learner.intrinsic
    obs = torch.nn.functional.batch_norm(batch.obs, None, None, training=True).clamp(-5, 5)
    error = ((plain(rnd.predictor, 0, obs) - plain(rnd.target, 0, obs)) ** 2).mean(1)
    weights, mean = torch.tensor([1e-4] + [1] * B).double() / (B + 1e-4), error.sum() / (B + 1e-4)
    variance = weights @ torch.cat([1 + mean[None] ** 2, (error - mean) ** 2])
    losses = ddpg_losses(learner, batch, error / (variance.sqrt() + 1e-8))
    assert_gradients(learner, recorded, intrinsic__optimizer=error.mean(), **losses)
    errors = 3 + 2 * torch.randn(3000).double()
    for part in errors.split(700):
        rnd.merge(part)
    assert rnd.moments.tolist() == pytest.approx(
        [3000, errors.mean().item(), errors.var(correction=0).item()], rel=1e-5
    )


@pytest.mark.parametrize(("settings", "sign"), [({}, 1), ({"confusion_weight": 1}, -1)])
def test_smm_follows_its_losses(settings, sign):
    learner, batch = explorer("smm", **settings)
    with torch.no_grad():
        learner.intrinsic.encoder.weights[-1].mul_(0.05)
    recorded, smm, skill = recorded_gradients(learner, batch), learner.intrinsic, torch.eye(4)[batch.agent]
    pair = torch.cat([batch.obs, skill], 1)
    mean, log_variance = plain(smm.encoder, 0, pair).chunk(2, 1)
    posterior = Normal(mean, (log_variance / 2).exp())
    error = (plain(smm.decoder, 0, posterior.rsample()) - pair) ** 2
    log_prob = plain(smm.discriminator, 0, batch.obs).log_softmax(1)[torch.arange(B), batch.agent]
    assert_gradients(
        learner,
        recorded,
        intrinsic__vae_optimizer=error.mean() + 0.5 * kl_divergence(posterior, Normal(0, 1)).sum(1).mean(),
        intrinsic__discriminator_optimizer=-log_prob.mean(),
        **ddpg_losses(learner, batch, error.sum(1) + math.log(4) + sign * log_prob, skill),
    )
