import itertools
import math

import numpy as np
import pytest
import torch
from torch.distributions import Normal

import lit_qd
from lit_qd.datasets.profile import Profile
from lit_qd.training.optim import Adam
from lit_qd.types import Spaces, Transition
from tests.helpers import (
    SLIDER,
    built,
    flat_arrays,
    plain,
    random_batch,
    recorded_gradients,
    slider_episodes,
    train,
    write_hdf5,
)

M, N, B, O, A = 3, 4, 7, 5, 2  # noqa: E741


def plain_gradients(ub, batch, next_noise, noise):
    """The update's losses written one agent and one critic at a time, with autograd's double backward."""

    def policy(agent, obs):
        mean, log_std = plain(ub.population.policy.net, agent, obs).chunk(2, -1)
        return Normal(mean, log_std.clamp(-5, 2).exp())

    def q(critics, agent, critic, obs, action):
        return plain(critics.net, agent * N + critic, torch.cat([obs, action], -1))[:, 0]

    def act(agent, obs, noise):
        own = policy(agent, obs)
        raw = own.loc + own.scale * noise[agent]
        density = own.log_prob(raw).sum(-1)
        others = [policy(k, obs) for k in range(M) if k != agent]
        mixture = density.exp() + sum(
            Normal(p.loc.detach(), p.scale.detach()).log_prob(raw).sum(-1).exp() for p in others
        )
        return raw.tanh(), density - (1 - raw.tanh() ** 2).log().sum(-1), density - (mixture / M).log()

    critic_loss = actor_loss = temperature_loss = 0
    for m in range(M):
        log_temperature = ub.log_temperature[0][m, 0]
        temperature = log_temperature.exp().item()
        action, log_prob, bonus = act(m, batch.next_obs, next_noise)
        value = torch.stack([q(ub.targets, m, j, batch.next_obs, action) for j in range(N)]).min(0).values
        future = ub.uniqueness_weight * bonus + ub.gamma * (value - ub.backup_entropy * temperature * log_prob)
        target = (batch.reward + (1 - batch.terminated) * future).detach()
        directions = []
        for j in range(N):
            probe = batch.action.clone().requires_grad_()
            value = q(ub.critics, m, j, batch.obs, probe)
            critic_loss += ((value - target) ** 2).mean()
            (action_gradient,) = torch.autograd.grad(value.sum(), probe, create_graph=True)
            directions.append(action_gradient / (action_gradient.norm(dim=-1, keepdim=True) + 1e-10))
        for first, second in itertools.permutations(directions, 2):
            critic_loss += ub.critic_diversity_weight * (first * second).sum(-1).mean() / (N - 1)

        action, log_prob, bonus = act(m, batch.obs, noise)
        value = torch.stack([q(ub.critics, m, j, batch.obs, action) for j in range(N)]).min(0).values
        actor_loss += (temperature * log_prob - value - ub.actor_bonus * ub.uniqueness_weight * bonus).mean()
        temperature_loss += -log_temperature * (log_prob.detach() - A).mean()
    pairs = {"critic": critic_loss, "actor": actor_loss, "temperature": temperature_loss}
    return {name: getattr(ub, f"{name}_optimizer").gradients(loss) for name, loss in pairs.items()}


@pytest.mark.parametrize(
    "settings",
    [{}, {"critic_diversity_weight": 0}, {"backup_entropy": False, "actor_bonus": True, "depth": 2}],
    ids=str,
)
def test_update_equals_a_plain_float64_loop_on_all_gradients(settings, monkeypatch):
    ub = lit_qd.UB(M, N, 6, **{"uniqueness_weight": 0.7, "critic_diversity_weight": 1.3} | settings)
    ub.bind(Profile(Spaces(O, [-1.0] * A, [1.0] * A), None))
    ub.double()
    with torch.no_grad():
        for parameter in ub.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
    obs, next_obs = torch.randn(2, B, O).double()
    batch = Transition(
        obs, torch.rand(B, A).double(), torch.randn(B).double(), next_obs, (torch.arange(B) % 2).double()
    )
    torch.manual_seed(1)
    expected = plain_gradients(ub, batch, *(torch.randn(M, B, A, dtype=torch.float64) for _ in range(2)))
    before = [parameter.clone() for parameter in ub.targets.parameters()]

    taken, step = {}, Adam.step
    monkeypatch.setattr(Adam, "step", lambda self, gradients, *_: step(self, taken.setdefault(self, gradients)))
    torch.manual_seed(1)
    ub.update(batch, "main")
    for name, gradients in expected.items():
        assert all(gradient.any() for gradient in gradients)
        torch.testing.assert_close(taken[getattr(ub, f"{name}_optimizer")], gradients, rtol=1e-8, atol=1e-9)
    for old, target, critic in zip(before, ub.targets.parameters(), ub.critics.parameters()):
        torch.testing.assert_close(target, (1 - ub.tau) * old + ub.tau * critic)


@pytest.mark.parametrize(("flag", "last_value"), [("timeouts", 2), ("terminals", 1)])
def test_a_time_limit_is_not_the_end_of_the_world(flag, last_value, tmp_path):
    """Reward is 1 and γ = ½. Both steps of an episode are worth 2, unless the second truly ends it."""
    second = np.arange(400) % 2 == 1
    actions = np.random.default_rng(0).uniform(-1, 1, (400, 2))
    arrays = {"observations": second * 1.0, "next_observations": ~second * 1.0, "rewards": np.ones(400), flag: second}
    data = lit_qd.OfflineData(write_hdf5(tmp_path / "clock.h5", actions=actions, **arrays), batch_size=32)
    edac = lit_qd.EDAC(
        num_critics=2,
        hidden_size=16,
        gamma=0.5,
        tau=0.2,
        learning_rate=3e-3,
        backup_entropy=False,
        critic_diversity_weight=0,
    )
    train(edac, data, tmp_path, 400)
    assert edac.critics(torch.ones(1, 1), torch.zeros(1, 2)).mean().item() == pytest.approx(last_value, abs=0.06)


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_agents_beat_poor_data_and_the_bonus_parts_them(precision, tmp_path):
    """The data holds the slider all over the place and earns about 22; holding it at 1 earns about 39.

    The logs also charge a little for the second coordinate. Were it free, agents would drift apart with no bonus.
    """
    arrays = flat_arrays([e for i in range(30) for e in slider_episodes(10, i / 8 - 1.2, 40, i)])
    arrays["rewards"] -= 0.25 * abs(arrays["next_observations"][:, 1])
    source = write_hdf5(tmp_path / "poor.h5", **arrays)

    def results(weight):
        """Means over six seeds, since one run's result turns on rounding."""
        settings = {"gamma": 0.8, "tau": 0.05, "learning_rate": 3e-3, "critic_diversity_weight": 0.1}
        learners = [lit_qd.UB(3, 2, 32, 2, weight, **settings) for _ in range(6)]
        runs = [
            train(ub, lit_qd.OfflineData(source, SLIDER, 64), tmp_path, 1200, seed, precision=precision).results
            for seed, ub in enumerate(learners)
        ]
        assert runs[0]["data"]["statistics"]["mean_return"] < 25
        return {key: np.mean([run[key] for run in runs]) for key in ("worst_return", "spacing")}

    diverse, control = results(1), results(0)
    assert control["worst_return"] > 35 and diverse["worst_return"] > 28  # The bonus is as large as the reward.
    assert diverse["spacing"] > 1.5 * control["spacing"]


def test_only_unusual_scales_are_changed(tmp_path):
    def scaling(obs_factor, reward_factor):
        arrays = flat_arrays(slider_episodes(10))
        for name in ("observations", "next_observations"):
            arrays[name] = np.column_stack([arrays[name] * obs_factor, np.full(200, 7.0)])
        dataset = lit_qd.load_dataset(
            write_hdf5(tmp_path / "d.h5", **arrays | {"rewards": arrays["rewards"] * reward_factor})
        )
        ub = lit_qd.UB(hidden_size=4)
        ub.bind(dataset.profile())
        return dataset, ub.population.scaling(dataset.transitions)

    dataset, scaled = scaling(1, 1)
    assert torch.equal(scaled.obs, dataset.obs) and torch.equal(scaled.reward, dataset.reward)
    _, scaled = scaling([5000, 1e-4], 1e-3)
    assert scaled.obs.std(0).tolist() == pytest.approx([1, 1, 0], abs=0.01)
    assert scaled.reward.square().mean().sqrt().item() == pytest.approx(4, abs=1e-3)


def test_defaults_are_the_papers():
    ub = lit_qd.UB()
    ub.bind(Profile(Spaces(17, [-1.0] * 6, [1.0] * 6), None))
    assert [tuple(weight.shape) for weight in ub.critics.net.weights] == [
        (50, 23, 256), (50, 256, 256), (50, 256, 256), (50, 256, 1),
    ]  # fmt: skip
    assert ub.critics.net.weights[0].abs().max().item() == pytest.approx(1 / math.sqrt(23), rel=1e-3)
    assert (ub.uniqueness_weight, ub.gamma, ub.tau, ub.learning_rate) == (1, 0.99, 0.005, 3e-4)


@pytest.mark.parametrize(("steps", "weight"), [(0, 10), (1000, 4.75), (5000, 3)])
def test_the_warm_start_adds_a_fading_cloning_term_to_the_actors_loss_alone(steps, weight):
    spaces = Spaces(O, [-1.0] * A, [1.0] * A)
    warm, batch = built(lit_qd.WarmStartUB(num_agents=M, num_critics=N, hidden_size=6), spaces), random_batch(B, spaces)
    ub = built(lit_qd.UB(M, N, 6, uniqueness_weight=0.15, actor_bonus=True), spaces)
    ub.load_state_dict(warm.state_dict())
    warm.actor_optimizer.steps.fill_(steps)
    recorded, expected = recorded_gradients(warm, batch), recorded_gradients(ub, batch)
    actors = warm.population.policy.net
    distance = sum(((plain(actors, m, batch.obs)[:, :A].tanh() - batch.action) ** 2).sum(1).mean() for m in range(M))
    added = warm.actor_optimizer.gradients(weight * distance)
    expected["actor_optimizer"] = tuple(map(torch.add, expected["actor_optimizer"], added))
    torch.testing.assert_close(recorded, expected)


def test_the_warm_start_is_as_good_as_the_better_half_of_the_logs_within_a_short_run(tmp_path):
    """Half of the episodes hold the slider at 1 and earn 36, and half at −1 and earn 4."""
    arrays = flat_arrays(slider_episodes(60) + slider_episodes(60, goal=-1, seed=1))
    learner = lit_qd.WarmStartUB(num_agents=2, num_critics=4, hidden_size=32)
    results = train(learner, lit_qd.OfflineData(arrays, SLIDER, 64), tmp_path, 600).results
    assert results["worst_return"] > 0.95 * np.mean([episode.reward.sum() for episode in slider_episodes(60)])
