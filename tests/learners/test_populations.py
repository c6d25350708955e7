"""SORL, DiveOff, CLUE and the variants of UB: their maths, and that they find styles that are known to be there."""

import math
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import Normal, kl_divergence

import lit_qd
from lit_qd.errors import Diverged, InputError
from lit_qd.functional.distributions import Gaussian
from lit_qd.functional.diversity import discrete_uniqueness, uniqueness
from lit_qd.learners.diveoff import fixed_latents
from lit_qd.learners.segments import SEGMENT_STEPS, k_means, nearest, segment_rows
from lit_qd.rollouts.playing import rollout, run_episodes
from lit_qd.types import Spaces
from tests.helpers import (
    PIXEL_SWITCH,
    SLIDER,
    SWITCH,
    Task,
    assert_gradients,
    built,
    flat_arrays,
    plain,
    random_batch,
    recorded_gradients,
    switch_data,
    tiny,
    train,
)

M, O, A, K = 3, 5, 2, 4  # noqa: E741
SPACES, DISCRETE = Spaces(O, [-1] * A, [1] * A), Spaces(O, [], [], action_choices=K)
QUICK = {"hidden_size": 32, "gamma": 0.9, "tau": 0.05, "learning_rate": 3e-3}


def test_discrete_uniqueness_of_mirrored_agents():
    log_probs = torch.tensor([[[0.8, 0.2]], [[0.2, 0.8]]]).log()
    assert discrete_uniqueness(log_probs).flatten().tolist() == pytest.approx([0.192745] * 2, abs=1e-6)


@given(st.integers(1, 6), st.floats(0, 50))
def test_discrete_uniqueness_lies_between_zero_and_log_m(agents, sharpness):
    bonus = discrete_uniqueness((sharpness * torch.randn(agents, 9, K)).log_softmax(-1))
    assert bonus.min() > -1e-5 and bonus.max() < math.log(agents) + 1e-5


def test_discrete_ub_follows_its_losses():
    ub, batch = built(lit_qd.DiscreteUB(M, 2, 6, 0.7, 0.4), DISCRETE), random_batch(7, DISCRETE)
    recorded, loss, rows = recorded_gradients(ub, batch), 0, torch.arange(7)
    now, then = ([plain(ub.actors.net, m, obs).softmax(-1) for m in range(M)] for obs in (batch.obs, batch.next_obs))
    for m in range(M):
        log_temperature = ub.log_temperature[0][m, 0]
        temperature = log_temperature.exp().item()
        bonus = (then[m] * (then[m] / (sum(then) / M)).log()).sum(-1)
        least = torch.min(*(plain(ub.targets.net, 2 * m + j, batch.next_obs) for j in range(2)))
        value = (then[m] * (least - temperature * then[m].log())).sum(-1)
        target = (batch.reward + (1 - batch.terminated) * (0.7 * bonus + 0.99 * value)).detach()
        values = [plain(ub.critics.net, 2 * m + j, batch.obs) for j in range(2)]
        for q in values:
            loss += ((q[rows, batch.action] - target) ** 2 + 0.4 * (q.logsumexp(-1) - q[rows, batch.action])).mean()
        loss += (now[m] * (temperature * now[m].log() - torch.min(*values).detach())).sum(-1).mean()
        loss -= 0.7 * (now[m] * (now[m] / (sum(now) / M)).log()).sum(-1).mean()
        loss += log_temperature * (-(now[m] * now[m].log()).sum(-1).mean().item() - 0.05 * math.log(K))
    assert_gradients(ub, recorded, optimizer=loss)


def test_the_trained_discriminator_gives_u():
    learner = built(lit_qd.DiscriminatorUB(num_agents=M, hidden_size=32, learning_rate=5e-3), SPACES)
    batch = random_batch(300, SPACES)._replace(next_obs=torch.zeros(300, O).double())
    means = torch.tensor([[-0.5, 0], [0.5, 0], [0, 0.4]]).double()[:, None].expand(-1, 300, -1)
    policies = Gaussian(means, torch.full_like(means, -1))
    for _ in range(400):
        bonus, _ = learner.bonus(batch, policies, raw := policies.sample())
    exact = uniqueness(policies, raw)
    assert (bonus - exact).abs().mean() < 0.06 and exact.std() > 0.4


@pytest.mark.parametrize("spaces", [SPACES, DISCRETE], ids=["continuous", "discrete"])
@pytest.mark.parametrize("phase", ["clustering", "improvement"])
def test_sorl_follows_its_losses(spaces, phase):
    sorl, batch = built(lit_qd.SORL(M, hidden_size=6), spaces), random_batch(64, spaces)
    sorl.first_stage = 8
    sorl.actor_optimizer.steps.fill_(7)
    means = torch.cat([batch.obs, batch.action.view(64, -1)], 1).view(2, 32, -1).mean(1)
    sorl.spread, sorl.centres = torch.tensor(2.0), torch.stack([means[1] / 2, means[0] + 9, means[0] / 2])
    recorded = recorded_gradients(sorl, batch, phase)
    recorded.pop("values.optimizer", None)  # IQL's own test covers it.

    def log_probs(policy, rows):
        if spaces.action_choices:
            return policy(batch.obs[rows])[:, torch.arange(32), batch.action[rows]]
        mean, log_std = policy(batch.obs[rows])
        return Normal(mean, log_std.exp()).log_prob(batch.action[rows]).sum(-1)

    loss, weights = 0, (3 * sorl.values.advantage(batch)[0].detach()).exp().clamp_max(100)
    for rows, cluster in (slice(32), 2), (slice(32, 64), 0):
        own = log_probs(sorl.population.policy, rows)
        styles = (own if phase == "clustering" else log_probs(sorl.styles, rows)).detach()
        share = (
            styles.exp().sum(1) / styles.exp().sum()
            if spaces.action_choices
            else 0.98 * (0.75 * (styles.mean(1) / 0.1).softmax(0) + 0.25 * torch.eye(M)[cluster]) + 0.02 / M
        )
        if phase == "improvement":
            own = own.exp().clamp_min(1e-4).log() if spaces.action_choices else own
            loss -= (share @ (weights[rows] * own)).mean() / 2
        else:
            loss -= ((share @ own.exp().clamp_min(1e-3)).log() if spaces.action_choices else share @ own).mean() / 2
    assert_gradients(sorl, recorded, actor_optimizer=loss)


def test_diveoff_follows_its_losses():
    learner, batch = built(lit_qd.DiveOff(hidden_size=6), SPACES), random_batch(7, SPACES)
    learner.actor_steps = 8
    learner.latent_optimizer.steps.fill_(1)
    recorded, obs, action = recorded_gradients(learner, batch, "all"), batch.obs, batch.action

    def encode(action):
        mean, log_std = plain(learner.encoder, 0, torch.cat([obs, action], -1)).chunk(2, -1)
        return Normal(mean, log_std.exp())

    def act(actor, obs, z):
        return plain(actor.net, 0, torch.cat([obs, actor.embedding(z).relu()], -1)).tanh()

    def twins(critics, obs, action, z):
        own = critics.embeddings(z).relu().chunk(2, -1)
        return [plain(critics.critics.net, j, torch.cat([obs, own[j], action], -1))[:, 0] for j in range(2)]

    def value(obs):
        return torch.min(*twins(learner.targets, obs, act(learner.target_actor, obs, z) + torch.randn_like(action), z))

    posterior = encode(action)
    z = posterior.rsample().detach()
    target = batch.reward + 0.99 * (1 - batch.terminated) * value(batch.next_obs)
    critic_loss = sum(((q - target) ** 2).mean() for q in twins(learner.critics, obs, action, z))
    advantage = torch.min(*twins(learner.targets, obs, action, z)) - value(obs)
    weight, own_weight = ((scale * advantage).exp().clamp_max(100) for scale in (3, (1 - math.cos(math.pi / 4)) / 2))
    actor_loss = -(weight * Normal(act(learner.actor, obs, z), math.exp(-2.5)).log_prob(action).sum(-1)).mean()
    vae = ((plain(learner.decoder, 0, posterior.rsample()) - torch.cat([obs, action], -1)) ** 2).mean(-1)
    vae = vae + 50 * kl_divergence(posterior, Normal(0, 1)).sum(-1)
    bounded = Normal(posterior.loc, (2.5 * (posterior.scale.log().tanh() - 1)).exp())
    fit = (weight * vae - own_weight * bounded.log_prob(posterior.rsample()).sum(-1)).mean()
    wanted = 4 * torch.rand_like(z) - 2
    latent_loss = fit + 2 * ((encode(act(learner.actor, obs, wanted)).loc - wanted) ** 2).mean()
    losses = {"critic_optimizer": critic_loss, "actor_optimizer": actor_loss, "latent_optimizer": latent_loss}
    assert_gradients(learner, recorded, **losses)


def test_diveoffs_population_is_a_grid_or_a_circle():
    assert set(map(tuple, fixed_latents(9).tolist())) == {(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1)}
    torch.testing.assert_close(fixed_latents(5), torch.tensor([[0.0, 0], [1, 1], [-1, 1], [-1, -1], [1, -1]]))


def test_k_means_finds_separate_clouds():
    truth = torch.arange(300) % 3
    points = 10 * torch.eye(3)[truth] + torch.randn(300, 3)
    labels = nearest(points, k_means(points, 3, torch.Generator().manual_seed(0)))
    assert len(set(zip(truth.tolist(), labels.tolist()))) == len(labels.unique()) == 3


@given(st.lists(st.integers(1, 120), min_size=1, max_size=5))
def test_a_segment_is_consecutive_steps_of_one_episode(lengths):
    lengths = torch.tensor([*lengths, 60])
    steps, episode = int(lengths.sum()), torch.arange(len(lengths)).repeat_interleave(lengths)
    logs = Mock(episode_lengths=lengths, episode_starts=lengths.cumsum(0) - lengths, __len__=lambda _: steps)
    rows = segment_rows(logs, torch.Generator().manual_seed(0))
    assert (episode[rows] == episode[rows[:, :1]]).all() and len(rows.unique()) == steps
    assert (rows.amax(1) - rows.amin(1) + 1 == lengths[episode[rows[:, 0]]].clamp_max(SEGMENT_STEPS)).all()


def test_clue_pays_by_latent_distance_and_stops_when_that_collapses(slider_file, tmp_path):
    clue = tiny("CLUE")
    trainer = train(clue, lit_qd.OfflineData(slider_file, batch_size=4000), tmp_path, 26)
    distance = clue.distance(clue.everyone)
    assert trainer.results["training"]["reward/intrinsic"] == pytest.approx(
        (-distance / distance.mean(1, keepdim=True)).exp().mean().item(), abs=0.02
    )
    torch.nn.init.zeros_(clue.encoder.weights[-1])
    with pytest.raises(Diverged, match="collapsed"):
        clue.begin("agents")


def resting_places(trainer, env=SLIDER):
    """Where each agent holds the second coordinate, which no reward depends on."""
    played = rollout(lit_qd.load_population(trainer.run_dir), Task(env), range(10), sample=env != SLIDER)
    return sorted(np.mean([episode.obs[10:, 1] for episode in agent]) for agent in played)


def two_styles():
    """Short episodes in which the free coordinate is pushed steadily down, or up. Held, it would rest at ∓1."""
    generator, styles = np.random.default_rng(0), np.arange(600) % 2 * 2 - 1

    def act(obs):
        push = np.c_[1.36 - 0.96 * obs[:, 0], 0.4 * styles] + generator.normal(0, 0.15, obs.shape)
        return (50 + 50 * push.clip(-1, 1)).astype(np.float32)

    return lit_qd.load_dataset(flat_arrays(run_episodes(Task(SLIDER, time_limit=6), range(100, 700), act)), SLIDER)


def fit_styles(name, updates, tmp_path, **settings):
    trainer = train(
        getattr(lit_qd, name)(**QUICK | settings), lit_qd.OfflineData(two_styles(), batch_size=256), tmp_path, updates
    )
    assert trainer.results["mean_return"] > 33
    return resting_places(trainer)


def test_sorl_recovers_two_known_styles(tmp_path):
    assert fit_styles("SORL", 700, tmp_path, num_agents=2) == pytest.approx([-1, 1], abs=0.25)


def test_clues_agents_each_lean_to_one_known_style(tmp_path):
    low, high = fit_styles("CLUE", 1200, tmp_path, num_agents=2, embedding_updates=600)
    assert -1.3 < low < -0.3 and 0.3 < high < 1.3


def test_diveoffs_latents_span_both_known_styles(tmp_path):
    """With the published weight of 50 on the KL divergence, a run this short leaves the latent unused."""
    places = fit_styles(
        "DiveOff", 1500, tmp_path, divergence_weight=0.05, sampling_noise=0.1, latent_learning_rate=1e-3
    )
    assert places[0] < -0.6 and places[-1] > 0.6


def test_discrete_sorl_recovers_two_known_styles(tmp_path):
    """Each short episode nearly always pushes up, or nearly always down."""
    generator, styles = np.random.default_rng(0), 3 + np.arange(1000) % 2

    def act(obs):
        return np.where(generator.random(1000) < 0.1, generator.integers(5, size=1000), styles)

    dataset = lit_qd.load_dataset(flat_arrays(run_episodes(Task(SWITCH, time_limit=2), range(1000), act)), SWITCH)
    learner = lit_qd.SORL(2, clustering_updates=400, inverse_temperature=0, **QUICK | {"learning_rate": 1e-3})
    population = lit_qd.load_population(train(learner, lit_qd.OfflineData(dataset), tmp_path, 500).run_dir)
    assert sorted(population.act(dataset.obs).float().mean(1).tolist()) == pytest.approx([3, 4], abs=0.1)


def test_discrete_ub_learns_and_its_bonus_parts_the_agents(tmp_path):
    """Random choices earn about 1 of 20."""
    with_bonus, without = (
        train(
            lit_qd.DiscreteUB(uniqueness_weight=weight, conservative_weight=0.1, **QUICK),
            lit_qd.OfflineData(switch_data(), batch_size=64),
            tmp_path,
            1500,
        ).results
        for weight in (0.5, 0)
    )
    assert min(with_bonus["worst_return"], without["worst_return"]) > 12
    assert with_bonus["training"]["policy/uniqueness"] > 0.05 > 0.005 > without["training"]["policy/uniqueness"]


def test_discrete_ub_learns_from_pixels(tmp_path):
    learner = lit_qd.DiscreteUB(
        2, conservative_weight=0.1, uniqueness_weight=0, **QUICK | {"learning_rate": 1e-3, "gamma": 0.7}
    )
    data = lit_qd.OfflineData(switch_data(PIXEL_SWITCH, 60), batch_size=16, eval_episodes=4)
    population = lit_qd.load_population(train(learner, data, tmp_path, 400).run_dir)
    near = data.dataset.next_obs[:][data.dataset.reward > 0]  # Here pushing right keeps the reward, and left loses it.
    probabilities = population.policy(population.scaling.obs(near)).exp().mean(1)
    assert (probabilities[:, 1] > 1.2 * probabilities[:, 2]).all()


def test_each_kind_of_action_names_the_learner_for_it(slider_file, tmp_path):
    with pytest.raises(InputError, match=r"needs continuous actions.*DiscreteUB"):
        train(tiny("UB"), lit_qd.OfflineData(switch_data()), tmp_path, 1)
    with pytest.raises(InputError, match=r"needs discrete actions.*--model=UB"):
        train(tiny("DiscreteUB"), lit_qd.OfflineData(slider_file), tmp_path, 1)


@pytest.mark.parametrize("agents", [2, 5])
def test_discrete_ubs_default_bonus_is_at_most_a_tenth_of_the_mean_reward(agents, tmp_path):
    learner, data = lit_qd.DiscreteUB(agents, hidden_size=8), lit_qd.OfflineData(switch_data(), batch_size=32)
    train(learner, data, tmp_path, 1)
    mean_reward = (data.dataset.reward.mean() / learner.population.scaling.reward_scale).item()
    assert learner.bonus_weight * math.log(agents) == pytest.approx(0.1 * mean_reward, rel=1e-4)
