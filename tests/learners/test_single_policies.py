"""TD3, CRR, CQL and IQL: their gradients against the formulas written out, and that they learn."""

import math

import pytest
import torch
from torch.distributions import Normal

import lit_qd
from lit_qd.types import Spaces
from tests.helpers import (
    SLIDER,
    assert_gradients,
    built,
    flat_arrays,
    plain,
    random_batch,
    recorded_gradients,
    slider_episodes,
    train,
)

B, O, A = 7, 5, 3  # noqa: E741
SPACES = Spaces(O, [-1] * A, [1] * A)


def twins(critics, obs, action):
    return [plain(critics.net, j, torch.cat([obs, action], -1))[..., 0] for j in range(2)]


def noisy(mean):
    action = mean + (0.2 * torch.randn_like(mean)).clamp(-0.3, 0.3)
    return action - action.detach() + action.detach().clamp(-1 + 1e-6, 1 - 1e-6)


def td3_critic_loss(learner, batch):
    following = torch.min(
        *twins(learner.targets, batch.next_obs, noisy(plain(learner.actor.net, 0, batch.next_obs).tanh()))
    )
    target = (batch.reward + 0.99 * (1 - batch.terminated) * following).detach()
    return sum(((q - target) ** 2).mean() for q in twins(learner.critics, batch.obs, batch.action))


@pytest.mark.parametrize("cloning", [0, 0.4])
def test_td3_follows_its_losses(cloning):
    td3, batch = built(lit_qd.TD3(hidden_size=6, cloning_weight=cloning), SPACES), random_batch(B, SPACES)
    recorded = recorded_gradients(td3, batch)
    critic_loss, mean = td3_critic_loss(td3, batch), plain(td3.actor.net, 0, batch.obs).tanh()
    q = torch.min(*twins(td3.critics, batch.obs, noisy(mean)))
    actor_loss = -2.5 * q.mean() / q.abs().mean().item() + ((mean - batch.action) ** 2).mean() if cloning else -q.mean()
    assert_gradients(td3, recorded, critic_optimizer=critic_loss, actor_optimizer=actor_loss)


@pytest.mark.parametrize("weighting", ["binary", "exponential"])
def test_crr_follows_its_losses(weighting):
    crr, batch = built(lit_qd.CRR(weighting, 4, hidden_size=6), SPACES), random_batch(B, SPACES)
    recorded = recorded_gradients(crr, batch)
    critic_loss, mean = td3_critic_loss(crr, batch), plain(crr.actor.net, 0, batch.obs).tanh()
    value = sum(torch.min(*twins(crr.critics, batch.obs, own)) for own in noisy(mean.repeat(4, 1, 1))) / 4
    advantage = (torch.min(*twins(crr.critics, batch.obs, batch.action)) - value).detach()
    weight = advantage > 0 if weighting == "binary" else advantage.exp().clamp_max(20)
    actor_loss = -(weight * Normal(mean, 0.2).log_prob(batch.action).sum(-1)).mean()
    assert 0 < (advantage > 0).sum() < B
    assert_gradients(crr, recorded, critic_optimizer=critic_loss, actor_optimizer=actor_loss)


@pytest.mark.parametrize(("preset", "weight", "count"), [("corl", 10, 10), ("exorl", 0.01, 3)])
def test_cql_follows_its_losses(preset, weight, count):
    cql, batch = built(lit_qd.CQL(preset, hidden_size=6), SPACES), random_batch(B, SPACES)
    recorded = recorded_gradients(cql, batch)

    def act(obs, noise):
        mean, log_std = plain(cql.population.policy.net, 0, obs).chunk(2, -1)
        policy = Normal(mean, log_std.clamp_max(2).exp())
        raw = mean + policy.scale * noise
        return raw.tanh(), (policy.log_prob(raw) + 2 * raw.cosh().log()).sum(-1)

    def noise(*shape):
        return torch.randn(*shape, B, A, dtype=torch.float64)

    following = torch.min(*twins(cql.targets, batch.next_obs, act(batch.next_obs, noise())[0]))
    target = (batch.reward + 0.99 * (1 - batch.terminated) * following).detach()
    drawn = [act(batch.obs if i < count else batch.next_obs, each) for i, each in enumerate(noise(2 * count))]
    drawn += [(2 * each - 1, torch.tensor(-A * math.log(2))) for each in torch.rand(count, B, A, dtype=torch.float64)]
    critic_loss = 0
    for j, logged in enumerate(twins(cql.critics, batch.obs, batch.action)):
        values = [twins(cql.critics, batch.obs, a.detach())[j] - p.detach() * (preset == "corl") for a, p in drawn]
        soft = torch.stack(values + [logged] * (preset == "exorl")).logsumexp(0)
        critic_loss += ((logged - target) ** 2).mean() + weight * (soft - logged).mean()
    action, log_prob = act(batch.obs, noise())
    log_temperature = cql.log_temperature[0][0]
    actor_loss = (log_temperature.exp().item() * log_prob - torch.min(*twins(cql.critics, batch.obs, action))).mean()
    temperature_loss = -log_temperature * (log_prob.detach() - A).mean()
    losses = {"critic_optimizer": critic_loss, "actor_optimizer": actor_loss, "temperature_optimizer": temperature_loss}
    assert_gradients(cql, recorded, **losses)


def test_iql_follows_its_losses():
    iql, batch = built(lit_qd.IQL(hidden_size=6), SPACES), random_batch(B, SPACES)
    recorded, values, actor = recorded_gradients(iql, batch), iql.values, iql.population.policy
    advantage = torch.min(*twins(values.targets[1], batch.obs, batch.action)) - plain(values.v, 0, batch.obs)[:, 0]
    target = (batch.reward + 0.99 * (1 - batch.terminated) * plain(values.v, 0, batch.next_obs)[:, 0]).detach()
    value_loss = ((0.7 - (advantage < 0).double()).abs() * advantage**2).mean()
    critic_loss = sum(((q - target) ** 2).mean() for q in twins(values.q[1], batch.obs, batch.action)) / 2
    log_prob = Normal(plain(actor.net, 0, batch.obs).tanh(), actor.log_std[0].exp()).log_prob(batch.action).sum(-1)
    actor_loss = -((3 * advantage.detach()).exp().clamp_max(100) * log_prob).mean()
    assert_gradients(iql, recorded, values__optimizer=value_loss + critic_loss, actor_optimizer=actor_loss)


QUICK = {"hidden_size": 32, "gamma": 0.9, "tau": 0.05, "learning_rate": 3e-3}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("TD3", {}),
        ("TD3", {"cloning_weight": 0.05}),
        ("CRR", {"value_samples": 4}),
        ("IQL", {}),
        ("CQL", {"preset": "exorl", "actor_learning_rate": 3e-3}),
        ("CQL", {"conservative_weight": 0.5, "samples": 3, "actor_learning_rate": 3e-3}),
    ],
    ids=str,
)
def test_it_learns_the_best_of_mixed_logs(name, settings, tmp_path):
    """A third of the logs each hold 0, 1 and 1.6, and earn 28 on average. Holding 1 without noise earns about 39."""
    episodes = [episode for seed, goal in enumerate((0, 1, 1.6)) for episode in slider_episodes(70, goal, 25, seed)]
    dataset = lit_qd.load_dataset(flat_arrays(episodes), SLIDER)
    learner = getattr(lit_qd, name)(**QUICK | settings)
    results = train(learner, lit_qd.OfflineData(dataset, batch_size=64), tmp_path, 1000).results
    assert dataset.episode_returns.mean() < 29 and results["mean_return"] > 36
    assert results["status"] == "finished"
