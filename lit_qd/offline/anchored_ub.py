"""Anchored UB: Unique Behavior in minutes, by starting from the data's own behaviour instead of from nothing.

A clone N(μ(s), σ(s)) of the data's better episodes is the anchor, and agent m acts tanh(μ + σ·z_m(s)). Beside the
clone, a model learns where actions lead and which states the data has seen. Each agent then plays inside that
model, and its offsets z_m follow the gradient, through the model, of

    λ·U_m + reward − (distance from the anchor) − (distance from the data's states)

U is the paper's uniqueness, log p_m − log mean_k p_k. Here p_m is a Gaussian around the agent's mean *state*, where
the paper uses its action distribution: different actions are cheap, and often lead to the same gait. There are no
critics, and no simulator is stepped.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, mse_loss, smooth_l1_loss

from lit_qd.data.offline import OfflineData
from lit_qd.data.profile import Profile
from lit_qd.data.weighting import episode_weights
from lit_qd.errors import require_positive, require_range
from lit_qd.functional.distributions import Gaussian, cloning_loss
from lit_qd.functional.diversity import uniqueness
from lit_qd.networks.policies import LearnedOffsetPolicy
from lit_qd.networks.scaling import Scaling
from lit_qd.networks.stacked import frozen
from lit_qd.networks.world import WorldModel
from lit_qd.offline.offset_clones import supervised_updates
from lit_qd.training.learner import Learner
from lit_qd.training.optim import Adam, clip_each
from lit_qd.types import Logs, Transition

# States are in standard deviations of the data, and their changes in standard deviations of the logged changes.
BANDWIDTH = 0.5  # Of the Gaussian around an agent's mean state. Uniqueness saturates a few bandwidths apart.
BLUR = 0.3  # The noise that the denoiser learns to find.
MODEL_NOISE = 0.1  # Added to each imagined change, so that agents learn to recover from the model's errors.
LOST = 40.0  # An imagined episode ends when its state is this many times stranger than a logged one.
OPENING = 0.3  # The share of an episode over which uniqueness comes to count in full.
OPENING_WEIGHT = 0.2  # What it counts at first. Early states are thinly logged, and a fall there costs the most.
RESTARTS = 0.3  # The share of imagined episodes that begin at a logged first state.
POOL = 20_000  # Logged states from which imagined episodes begin.


class Dream(NamedTuple):
    """H imagined steps from P states for each agent."""

    obs: Tensor  # [M, H, P, O], the states arrived in.
    offset: Tensor  # [M, H, P, A]
    reward: Tensor  # [M, H, P]
    terminated: Tensor  # [M, H, P]


class AnchoredUB(Learner):
    """The quick learner: agents grow apart from a clone of the data, inside a model of it."""

    default_batch_size = 1024
    eager_phases = ("agents",)  # Unrolled over the horizon, its graph would take minutes to compile.

    # Measured on the data.
    change_scale: Tensor
    reward_mean: Tensor
    obs_low: Tensor
    obs_high: Tensor
    pool_obs: Tensor
    pool_age: Tensor
    # Imagined episodes go on from one update to the next, so that agents meet the states their own habits lead to.
    dream_obs: Tensor
    dream_age: Tensor
    mean_states: Tensor

    def __init__(
        self,
        num_agents: int = 5,
        uniqueness_weight: float = 1.0,
        hidden_size: int = 256,
        reward_weight: float = 0.6,
        anchor_weight: float = 0.07,
        support_weight: float = 0.45,
        horizon: int = 32,
        imagined_episodes: int = 48,
        learning_rate: float = 3e-3,
        model_updates: int | None = None,
        agent_updates: int = 2000,
    ) -> None:
        """
        Args:
            num_agents: M, the size of the population.
            uniqueness_weight: λ, which trades return for diversity. With 0 the agents stay together.
            hidden_size: Width of the clone and the model. Each agent's own network is a quarter as wide.
            reward_weight: On imagined reward, in standard deviations of the logged rewards.
            anchor_weight: On the KL divergence of an agent from the clone.
            support_weight: On leaving the states that the data has seen.
            horizon: Imagined steps that each gradient passes through.
            imagined_episodes: How many each agent plays at once.
            learning_rate: At its peak.
            model_updates: Updates of the clone and the model. By default this follows the size of the data, up to
                20 000.
            agent_updates: Updates of the agents. A run is the two kinds together.
        """
        super().__init__()
        require_range(1, num_agents=num_agents, horizon=horizon, imagined_episodes=imagined_episodes)
        require_range(1, agent_updates=agent_updates, model_updates=1 if model_updates is None else model_updates)
        require_range(4, hidden_size=hidden_size)
        require_range(0, uniqueness_weight=uniqueness_weight, reward_weight=reward_weight)
        require_range(0, anchor_weight=anchor_weight, support_weight=support_weight)
        require_positive(learning_rate=learning_rate)
        self.num_agents, self.uniqueness_weight, self.hidden_size = num_agents, uniqueness_weight, hidden_size
        self.reward_weight, self.anchor_weight, self.support_weight = reward_weight, anchor_weight, support_weight
        self.horizon, self.imagined_episodes, self.learning_rate = horizon, imagined_episodes, learning_rate
        self.model_updates, self.agent_updates = model_updates, agent_updates

    @property
    def policy(self) -> LearnedOffsetPolicy:
        return self.population.policy  # type: ignore[return-value]

    def build(self, profile: Profile, scaling: Scaling) -> LearnedOffsetPolicy:
        assert profile.statistics is not None
        scaling.standardize(profile.statistics.obs_mean, profile.statistics.obs_std)
        scaling.reward_scale.fill_(profile.statistics.reward_std or 1)
        sizes = profile.spaces.obs_size, profile.spaces.action_size, self.hidden_size
        policy = LearnedOffsetPolicy(self.num_agents, *sizes)
        self.world = WorldModel(*sizes)
        self.model_optimizer = Adam(nn.ModuleList([policy.clone, self.world]), self.learning_rate)
        self.agent_optimizer = Adam(policy.offsets, self.learning_rate * 2 / 3, self.agent_updates)
        self.register_buffer("mean_states", 0.05 * torch.randn(self.num_agents, sizes[0]))
        self.register_buffer("dream_obs", torch.zeros(self.num_agents, self.imagined_episodes, sizes[0]))
        self.register_buffer("dream_age", torch.full((self.num_agents, self.imagined_episodes), -1.0))
        return policy

    def study(self, data: OfflineData) -> None:
        """Plan the run, favour the better episodes and their openings, and take the data's measurements."""
        self.model_steps = self.model_optimizer.planned_steps = self.model_updates or supervised_updates(data, 20_000)
        self.default_updates = self.model_steps + self.agent_updates

        dataset, scaling = data.dataset, self.population.scaling
        lengths, quality = dataset.episode_lengths, episode_weights(dataset)
        self.episode_length = ((quality * lengths).sum() / quality.sum()).item()
        self.longest_episode = lengths.max().item()
        age = torch.arange(len(dataset)) - (lengths.cumsum(0) - lengths).repeat_interleave(lengths)
        quality = quality.repeat_interleave(lengths)
        data.favour(quality * (1 + OPENING / (age / self.episode_length + 0.05)))

        generator, firsts = torch.Generator().manual_seed(0), int(RESTARTS * POOL)
        rows = data.draw_rows(POOL - firsts, generator)
        sample = scaling(Transition(*(field[rows] for field in dataset.transitions)))
        starts = (age == 0).nonzero()[:, 0]
        rows = torch.cat([rows, starts[torch.multinomial(quality[starts], firsts, True, generator=generator)]])
        measured = {
            "change_scale": (sample.next_obs - sample.obs).std(0).clamp_min(1e-3),
            "reward_mean": sample.reward.mean(),
            "obs_low": scaling.obs(dataset.obs.amin(0)),
            "obs_high": scaling.obs(dataset.obs.amax(0)),
            "pool_obs": scaling.obs(dataset.obs[rows]),
            "pool_age": age[rows].float(),
        }
        for name, value in measured.items():
            self.register_buffer(name, value, persistent=False)

    def phase(self, updates: int) -> str:
        """The model has a head start, then the two alternate, and the agents finish against the final model."""
        head_start, shared = self.model_steps // 5, self.agent_updates * 2 // 3
        step, span = updates - head_start, self.model_steps - head_start + shared
        agents_turn = step >= span or (step >= 0 and (step + 1) * shared // span > step * shared // span)
        return "agents" if agents_turn else "model"

    def update(self, batch: Transition, phase: str) -> Logs:
        return self.update_model(batch) if phase == "model" else self.update_agents(batch)

    def update_model(self, batch: Transition) -> Logs:
        """Fit the clone, the dynamics and the denoiser to one batch."""
        outcome = self.world(batch.obs, batch.action)
        change = (batch.next_obs - batch.obs) / self.change_scale
        # Nearly the absolute error, so that rare impacts do not drown the rest. A terminal s′ may not be stored.
        errors = smooth_l1_loss(outcome.change, change, reduction="none", beta=0.1).mean(-1)
        half = batch.obs[::2]  # The denoiser needs less data than the dynamics.
        noise = torch.randn_like(half)
        losses = {
            "loss/cloning": cloning_loss(self.policy.clone(batch.obs), batch.action),
            "loss/dynamics": (errors * (1 - batch.terminated)).mean(),
            "loss/reward": smooth_l1_loss(outcome.reward, batch.reward - self.reward_mean, beta=0.1),
            "loss/termination": binary_cross_entropy_with_logits(outcome.termination_logit, batch.terminated),
            "loss/denoising": mse_loss(self.world.displacement(half + BLUR * noise), noise),
        }
        weights = {"loss/reward": 0.05, "loss/termination": 0.05}  # They share the dynamics' network.
        self.model_optimizer.descend(torch.stack([weights.get(key, 1) * loss for key, loss in losses.items()]).sum())
        return losses

    def update_agents(self, batch: Transition) -> Logs:
        """Play on in the model, and move every agent's offsets up the gradient of its objective."""
        self.restart_dreams()
        with frozen(self.policy.clone, self.world):
            dream = self.imagine()
            with torch.no_grad():
                away = self.world.displacement(dream.obs)
                usual = self.world.displacement(batch.obs).square().mean(-1)
        strangeness = away.square().mean(-1) / usual.mean()  # [M, H, P]; about 1 on the data.
        going = ((strangeness < LOST) & ~dream.terminated).cumprod(1)

        bonus = self.state_uniqueness(dream.obs, going)
        reward = (going * dream.reward).mean((1, 2))
        divergence = 0.5 * dream.offset.square().sum(-1).mean((1, 2))
        # Only its gradient matters: that of −log p(s), on states stranger than the data's median.
        excess = (1 - usual.median() / usual.mean() / strangeness.clamp_min(1e-6)).clamp_min(0)
        straying = (going * excess * (away * dream.obs).sum(-1)).mean((1, 2))
        objective = self.uniqueness_weight * bonus + self.reward_weight * reward
        objective = objective - self.anchor_weight * divergence - self.support_weight * straying
        # Gradients through many steps of contact have heavy tails.
        self.agent_optimizer.step(clip_each(self.agent_optimizer.gradients(-objective.sum()), 0.2))

        self.dream_obs.copy_(dream.obs[:, -1].detach())
        self.dream_age.copy_(torch.where(going[:, -1] > 0, self.dream_age + self.horizon, -1))
        return {
            "policy/uniqueness": bonus,
            "policy/divergence": divergence,
            "imagined/reward": (reward + self.reward_mean) * self.population.scaling.reward_scale,
            "imagined/strangeness": strangeness.clamp_max(LOST),
            "imagined/ended": 1 - going[:, -1],
        }

    def restart_dreams(self) -> None:
        """Replace episodes that have ended, and some others at random, with logged states."""
        age = self.dream_age
        over = (
            (age < 0) | (age >= self.longest_episode) | (torch.rand_like(age) < 2 * self.horizon / self.episode_length)
        )
        rows = torch.randint(POOL, age.shape, device=age.device)
        self.dream_obs.copy_(torch.where(over[..., None], self.pool_obs[rows], self.dream_obs))
        self.dream_age.copy_(torch.where(over, self.pool_age[rows], age))

    def imagine(self) -> Dream:
        obs, steps = self.dream_obs, []
        jolts = MODEL_NOISE * self.change_scale * torch.randn(self.horizon, *obs.shape, device=obs.device)
        for jolt in jolts:
            anchor, offset = self.policy.parts(obs)
            raw = torch.addcmul(anchor.mean, anchor.log_std.detach().exp(), offset + torch.randn_like(offset))
            outcome = self.world(obs, raw.tanh())
            obs = torch.addcmul(obs + jolt, outcome.change, self.change_scale).clamp(self.obs_low, self.obs_high)
            steps.append((obs, offset, outcome.reward, outcome.termination_logit.detach()))
        states, offsets, rewards, logits = (torch.stack(column, 1) for column in zip(*steps))
        return Dream(states, offsets, rewards, torch.rand_like(logits) < logits.sigmoid())

    def state_uniqueness(self, obs: Tensor, going: Tensor) -> Tensor:
        """[M]: the mean of U over a Gaussian around each agent's mean state."""
        maturity = (self.dream_age[:, None] / (OPENING * self.episode_length)).clamp_max(1) ** 4
        weight = (going * (OPENING_WEIGHT + (1 - OPENING_WEIGHT) * maturity))[..., None]
        latest = (weight * obs).sum((1, 2)) / weight.sum((1, 2)).clamp_min(1)
        # One update's mean is noisy. So the value is a running mean, and only the gradient is this update's.
        self.mean_states.lerp_(latest.detach(), 0.05)
        means = (self.mean_states + latest - latest.detach())[:, None].expand(-1, 256, -1) / BANDWIDTH
        visits = Gaussian(means, torch.zeros_like(means))
        return uniqueness(visits, visits.sample()).mean(-1)
