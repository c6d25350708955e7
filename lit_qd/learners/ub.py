"""Unique Behavior: a population of EDAC agents, each rewarded for acting unlike the others.

From *Quality and Diversity Optimization Even from Offline Homogeneous Dataset*. The M agents see the same batches
and meet only in the bonus U = log π_m(a|s) − log mean_k π_k(a|s), which enters each agent's value target.

Where the paper's Algorithm 1 is silent we follow EDAC (An et al. 2021): target networks, the entropy backup, the
gradient penalty within each agent's critics, and a learned temperature per agent. Nothing is bootstrapped from a
terminal state, bonus included. All losses are computed before any weight moves.
"""

import copy
import math
from typing import Any

import torch
from torch import Tensor, nn

from lit_qd.datasets.dataset import Dataset
from lit_qd.datasets.profile import Profile
from lit_qd.errors import InputError, require_positive, require_range
from lit_qd.functional.distributions import Gaussian
from lit_qd.functional.diversity import uniqueness
from lit_qd.functional.values import gradient_alignment, value_logs
from lit_qd.learners.descriptors import Descriptors
from lit_qd.learners.rescaling import LOCOMOTION_REWARD, rescale_as_asked
from lit_qd.networks.critics import Critics
from lit_qd.networks.optim import polyak
from lit_qd.networks.policies import GaussianPolicy
from lit_qd.networks.population import Population
from lit_qd.networks.scaling import Scaling
from lit_qd.training.data.offline import OfflineData
from lit_qd.training.data.samplers import Sampler, UniformSampler
from lit_qd.training.learner import Learner
from lit_qd.training.optim import Adam
from lit_qd.types import Batch, Episode, Logs, Tagged


class UB(Learner):
    """Unique Behavior on ensemble critics, with the paper's settings."""

    default_updates = 3_000_000
    quicker = "--model=WarmStartUB, as in configs/walker_me_fast.yaml, needs far fewer updates."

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
        standardize: bool = False,
        descriptors: list[dict[str, Any]] | None = None,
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
            standardize: Standardise observations in any case. The paper does not, but narrow networks need it.
            descriptors: Behaviours for chosen agents to follow, such as [{agent: 0, path: [[0, 0], [2, 1]]}].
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
        self.standardize, self.descriptors = standardize, descriptors
        self.steering = Descriptors(descriptors or [], num_agents)

    @property
    def bonus_weight(self) -> float:
        """λ, in units of the scaled reward."""
        return self.uniqueness_weight

    def build(self, profile: Profile, scaling: Scaling) -> GaussianPolicy:
        rescale_as_asked(profile.statistics, scaling, self.rescale, self.standardize, LOCOMOTION_REWARD)
        sizes = profile.spaces.input_size, profile.spaces.action_size, self.hidden_size, self.depth
        actors = GaussianPolicy(self.num_agents, *sizes)
        self.critics = Critics.plain(self.num_agents, self.num_critics, *sizes)
        self.targets = copy.deepcopy(self.critics).requires_grad_(False)
        self.log_temperature = nn.ParameterList([torch.zeros(self.num_agents, 1)])
        self.critic_optimizer = Adam(self.critics, self.learning_rate)
        self.actor_optimizer = Adam(actors, self.learning_rate)
        self.temperature_optimizer = Adam(self.log_temperature, self.learning_rate)
        return actors

    def setup_data(self, data: OfflineData) -> Sampler:
        return UniformSampler(data.dataset, self.batch_size_for(data), tags=self.descriptor_bonuses(data.dataset))

    def descriptor_bonuses(self, dataset: Dataset) -> Tensor | None:
        return self.steering.bonuses(dataset) if self.descriptors else None

    def update(self, batch: Batch, phase: str) -> Logs:
        """Take one step of Algorithm 1 for all agents at once."""
        temperature = self.log_temperature[0].detach().exp()  # [M, 1]
        target, bonus_logs = self.td_target(batch, temperature)

        actor_loss, entropy = self.actor_loss(batch, temperature)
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
            **bonus_logs,
            "policy/temperature": temperature,
            **{f"agent_temperature/{agent}": value for agent, value in enumerate(temperature)},
        }

    @torch.no_grad()
    def td_target(self, batch: Batch, temperature: Tensor) -> tuple[Tensor, Logs]:
        """The value target, [M, B]. The bonus is taken at s′ and not discounted."""
        policies = self.population.policy(batch.next_obs)
        raw = policies.sample()
        value = self.targets(batch.next_obs, raw.tanh()).amin(1)
        if self.backup_entropy:
            value = value - temperature * policies.squashed_log_prob(raw)
        bonus, logs = self.bonus(batch, policies, raw)
        reward = batch.reward + batch.tags.T if isinstance(batch, Tagged) else batch.reward
        return reward + (1 - batch.terminated) * (self.bonus_weight * bonus + self.gamma * value), logs

    def bonus(self, batch: Batch, policies: Gaussian, raw: Tensor) -> tuple[Tensor, Logs]:
        """U [M, B] for each agent's pre-tanh action `raw` at the next states."""
        bonus = uniqueness(policies, raw)
        return bonus, {"policy/uniqueness": bonus}

    def actor_loss(self, batch: Batch, temperature: Tensor) -> tuple[Tensor, Tensor]:
        """Each agent's loss and entropy, both [M]."""
        policies: Gaussian = self.population.policy(batch.obs)
        raw = policies.sample()
        log_prob = policies.squashed_log_prob(raw)  # [M, B]
        loss = temperature * log_prob - self.critics(batch.obs, raw.tanh()).min(1).values
        if self.actor_bonus:
            loss = loss - self.bonus_weight * uniqueness(policies, raw)
        return loss.mean(-1), -log_prob.detach().mean(-1)

    def critic_loss(self, batch: Batch, target: Tensor) -> tuple[Tensor, Logs]:
        """Each agent's loss, [M], summed over its critics as in EDAC."""
        if self.critic_diversity_weight:
            value, action_gradients = self.critics.with_action_gradients(batch.obs, batch.action)
            alignment = gradient_alignment(action_gradients)
        else:
            value, alignment = self.critics(batch.obs, batch.action), target.new_zeros(())
        error = (value - target[:, None]).square().mean(-1).sum(-1)
        return error + self.critic_diversity_weight * alignment, {"loss/alignment": alignment, **value_logs(value)}

    def temperature_loss(self, entropy: Tensor) -> Tensor:
        """[M]. Steers each agent's entropy to −A."""
        return self.log_temperature[0][:, 0] * (entropy + self.profile.spaces.action_size)

    def after_evaluation(self, population: Population, results: dict[str, Any], played: list[list[Episode]]) -> None:
        if self.descriptors and played:
            results["descriptor_matches"] = self.steering.matches(played, self.profile)

    def value_range(self, logs: dict[str, float]) -> tuple[float, float] | None:
        # Entropy lies between its target, −A, and that of uniform actions. Values still hold what it paid earlier,
        # when the temperature was nearer its start of 1.
        entropy = max(logs["policy/temperature"], 1.0) * self.profile.spaces.action_size * self.backup_entropy
        bonuses = entropy * math.log(2) + self.bonus_weight * math.log(self.num_agents)
        return self.discounted_range(self.gamma, entropy + self.steering.weight, bonuses + self.steering.weight)
