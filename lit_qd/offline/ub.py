"""Unique Behavior: a population of EDAC agents, each rewarded for acting unlike the others.

From *Quality and Diversity Optimization Even from Offline Homogeneous Dataset*. The M agents see the same batches
and meet only in the bonus U = log π_m(a|s) − log mean_k π_k(a|s), which enters each agent's value target.

Where the paper's Algorithm 1 is silent we follow EDAC (An et al. 2021): target networks, the entropy backup, the
gradient penalty within each agent's critics, and a learned temperature per agent. Nothing is bootstrapped from a
terminal state, bonus included. All losses are computed before any weight moves.
"""

import copy
import math

import torch
from torch import Tensor, nn

from lit_qd.data.profile import Profile, Statistics
from lit_qd.errors import InputError, require_positive, require_range
from lit_qd.functional.distributions import Gaussian
from lit_qd.functional.diversity import uniqueness
from lit_qd.functional.values import gradient_alignment
from lit_qd.networks.critics import Critics
from lit_qd.networks.policies import GaussianPolicy
from lit_qd.networks.scaling import Scaling
from lit_qd.training.learner import Learner
from lit_qd.training.optim import Adam, polyak
from lit_qd.types import Logs, Transition


def rescale_unusual(statistics: Statistics, scaling: Scaling) -> None:
    """Bring data into the range that the paper's settings suit. Data already in it, as locomotion is, stays raw."""
    mean, std = torch.tensor(statistics.obs_mean), torch.tensor(statistics.obs_std)
    if (mean.abs() + std).max() > 30 or ((std > 0) & (std < 1e-2)).any():
        scaling.standardize(statistics.obs_mean, statistics.obs_std)
    if statistics.reward_magnitude > 0 and not 0.1 <= statistics.reward_magnitude <= 30:
        scaling.reward_scale.fill_(statistics.reward_magnitude / 4)  # Walker2d's rewards are about 4.


class UB(Learner):
    """Unique Behavior on ensemble critics, with the paper's settings."""

    default_updates = 3_000_000

    def __init__(
        self,
        num_agents: int = 5,
        num_critics: int = 10,
        hidden_size: int = 256,
        depth: int = 3,
        uniqueness_weight: float = 1.0,
        critic_diversity_weight: float = 1.0,
        gamma: float = 0.99,
        tau: float = 0.005,
        learning_rate: float = 3e-4,
        backup_entropy: bool = True,
        actor_bonus: bool = False,
        rescale: bool = True,
    ) -> None:
        """
        Args:
            num_agents: M, the size of the population.
            num_critics: N, the critics of each agent. Their minimum is the agent's value.
            hidden_size: Width of every hidden layer.
            depth: Hidden layers in each actor and critic.
            uniqueness_weight: λ. The bonus adds up to λ·log M to each step's reward; 0 trains independent agents.
            critic_diversity_weight: η, on EDAC's gradient penalty; 0 gives SAC-N.
            gamma: Discount.
            tau: Rate at which the target critics follow.
            learning_rate: Of actors, critics and temperatures.
            backup_entropy: Whether the value target includes the policy's entropy.
            actor_bonus: Also put λ·U in the actor's loss, which the paper does not.
            rescale: Standardise observations, and scale rewards, if they are far from the size of locomotion data.
        """
        super().__init__()
        require_range(1, num_agents=num_agents, num_critics=num_critics, hidden_size=hidden_size, depth=depth)
        require_range(0, uniqueness_weight=uniqueness_weight, critic_diversity_weight=critic_diversity_weight)
        require_range(0, 1, gamma=gamma, tau=tau)
        require_positive(learning_rate=learning_rate)
        if critic_diversity_weight and num_critics < 2:
            raise InputError("The gradient penalty compares critics; use num_critics ≥ 2 or critic_diversity_weight=0.")
        self.num_agents, self.num_critics, self.hidden_size, self.depth = num_agents, num_critics, hidden_size, depth
        self.uniqueness_weight, self.critic_diversity_weight = uniqueness_weight, critic_diversity_weight
        self.gamma, self.tau, self.learning_rate = gamma, tau, learning_rate
        self.backup_entropy, self.actor_bonus, self.rescale = backup_entropy, actor_bonus, rescale

    def build(self, profile: Profile, scaling: Scaling) -> GaussianPolicy:
        if self.rescale and profile.statistics:
            rescale_unusual(profile.statistics, scaling)
        sizes = profile.spaces.obs_size, profile.spaces.action_size, self.hidden_size, self.depth
        actors = GaussianPolicy(self.num_agents, *sizes)
        self.critics = Critics(self.num_agents, self.num_critics, *sizes)
        self.targets = copy.deepcopy(self.critics).requires_grad_(False)
        self.log_temperature = nn.ParameterList([torch.zeros(self.num_agents, 1)])
        self.critic_optimizer = Adam(self.critics, self.learning_rate)
        self.actor_optimizer = Adam(actors, self.learning_rate)
        self.temperature_optimizer = Adam(self.log_temperature, self.learning_rate)
        return actors

    def update(self, batch: Transition, phase: str) -> Logs:
        """Take one step of Algorithm 1 for all agents at once."""
        temperature = self.log_temperature[0].detach().exp()  # [M, 1]
        target, bonus = self.td_target(batch, temperature)

        actor_loss, entropy = self.actor_loss(batch.obs, temperature)
        actor_gradients = self.actor_optimizer.gradients(actor_loss.sum())
        critic_loss, critic_logs = self.critic_loss(batch, target)

        self.critic_optimizer.descend(critic_loss.sum())
        self.actor_optimizer.step(actor_gradients)
        self.temperature_optimizer.descend(self.temperature_loss(entropy).sum())
        polyak(self.targets, self.critics, self.tau)
        return {
            "loss/critic": critic_loss,
            "loss/actor": actor_loss,
            **critic_logs,
            "policy/entropy": entropy,
            "policy/uniqueness": bonus,
            "policy/temperature": temperature,
            **{f"agent_temperature/{agent}": value for agent, value in enumerate(temperature)},
        }

    @torch.no_grad()
    def td_target(self, batch: Transition, temperature: Tensor) -> tuple[Tensor, Tensor]:
        """The value target and the uniqueness in it, both [M, B]. The bonus is taken at s′ and not discounted."""
        policies = self.population.policy(batch.next_obs)
        raw = policies.sample()
        value = self.targets(batch.next_obs, raw.tanh()).amin(1)
        if self.backup_entropy:
            value = value - temperature * policies.squashed_log_prob(raw)
        bonus = uniqueness(policies, raw)
        return batch.reward + (1 - batch.terminated) * (self.uniqueness_weight * bonus + self.gamma * value), bonus

    def actor_loss(self, obs: Tensor, temperature: Tensor) -> tuple[Tensor, Tensor]:
        """Each agent's loss and entropy, both [M]."""
        policies: Gaussian = self.population.policy(obs)
        raw = policies.sample()
        log_prob = policies.squashed_log_prob(raw)  # [M, B]
        loss = temperature * log_prob - self.critics(obs, raw.tanh()).min(1).values
        if self.actor_bonus:
            loss = loss - self.uniqueness_weight * uniqueness(policies, raw)
        return loss.mean(-1), -log_prob.detach().mean(-1)

    def critic_loss(self, batch: Transition, target: Tensor) -> tuple[Tensor, Logs]:
        """Each agent's loss, [M], summed over its critics as in EDAC."""
        if self.critic_diversity_weight:
            value, slopes = self.critics.with_slopes(batch.obs, batch.action)
            alignment = gradient_alignment(slopes)
        else:
            value, alignment = self.critics(batch.obs, batch.action), target.new_zeros(())
        error = (value - target[:, None]).square().mean(-1).sum(-1)
        logs = {"loss/alignment": alignment, "q/min": value.amin(), "q/mean": value, "q/max": value.amax()}
        return error + self.critic_diversity_weight * alignment, logs

    def temperature_loss(self, entropy: Tensor) -> Tensor:
        """[M]. Steers each agent's entropy to −A."""
        return self.log_temperature[0][:, 0] * (entropy + self.profile.spaces.action_size)

    def value_range(self, logs: dict[str, float]) -> tuple[float, float] | None:
        statistics = self.profile.statistics
        if not (logs and statistics and self.gamma < 1):
            return None
        scale, actions = self.population.scaling.reward_scale.item(), self.profile.spaces.action_size
        # Entropy lies between its target, −A, and that of uniform actions. Values still hold what it paid earlier,
        # when the temperature was nearer its start of 1.
        entropy_weight = max(logs["policy/temperature"], 1.0) * actions * self.backup_entropy
        low = statistics.reward_min / scale - entropy_weight
        high = statistics.reward_max / scale + entropy_weight * math.log(2)
        high += self.uniqueness_weight * math.log(self.num_agents)
        return min(low, 0) / (1 - self.gamma), max(high, 0) / (1 - self.gamma)
