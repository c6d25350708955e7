"""Stylised offline RL (Mao et al. 2024): cluster the data's trajectories into styles, then improve each style.

Clustering is expectation-maximisation over M cloned policies μ_m. Improvement clones again, with each trajectory
weighted by its responsibility p_m and each step by the exponential of its advantage.

The original is for discrete actions. The continuous form is our own, since the UB paper does not describe its
adaptation, and starts from k-means. In both, advantages come from IQL rather than a DQN, and the second stage starts
from the first's weights.
"""

import copy
import math
from typing import Any

import torch
from torch import Tensor

from lit_qd.datasets.profile import Profile
from lit_qd.errors import InputError, require_positive, require_range
from lit_qd.functional.values import advantage_weight
from lit_qd.learners.iql import IQL
from lit_qd.learners.rescaling import standardize
from lit_qd.learners.segments import cluster_segments, nearest
from lit_qd.networks.critics import chosen
from lit_qd.networks.optim import polyak
from lit_qd.networks.policies import BypassPolicy, PlainPolicy, Policy
from lit_qd.networks.scaling import Scaling
from lit_qd.training.data.offline import OfflineData
from lit_qd.training.data.samplers import EpisodeSampler, Sampler
from lit_qd.training.optim import Adam
from lit_qd.types import Logs, Transition

STEPS = 32  # Drawn from each trajectory in a batch.
DISCRETE_EPOCHS = 60
SHARED = 0.02  # Of each trajectory, among all styles. One that wins none then clones the data, instead of nothing.


class SORL(IQL):
    """One agent for each style that the data already holds."""

    actions = ("continuous", "discrete")
    spread: Tensor  # Of the logs' clusters; see `Clusters`.
    centres: Tensor

    def __init__(
        self, num_agents: int = 5, style_temperature: float = 0.1, clustering_updates: int | None = None, **kwargs: Any
    ) -> None:
        """
        Args:
            num_agents: M, the number of styles.
            style_temperature: With continuous actions, divides the mean log-likelihood that assigns a trajectory.
                Styles part only if they explain more than this share of the actions' variance, so at 1 they never do.
            clustering_updates: Updates of the first stage. By default, half of the run.
        """
        super().__init__(**kwargs)
        require_range(
            1, num_agents=num_agents, clustering_updates=1 if clustering_updates is None else clustering_updates
        )
        require_positive(style_temperature=style_temperature)
        self.num_agents, self.style_temperature = num_agents, style_temperature
        self.clustering_updates = clustering_updates

    def build(self, profile: Profile, scaling: Scaling) -> Policy:
        standardize(profile.statistics, scaling)
        spaces = profile.spaces
        actors: Policy
        self.discrete = spaces.action_choices > 0
        self.build_values(1, spaces)
        if self.discrete:
            actors = BypassPolicy(
                self.num_agents, spaces.input_size, spaces.action_choices, self.hidden_size, spaces.pixels
            )
            self.actor_optimizer = Adam(actors, self.learning_rate * 10 / 3, weight_decay=1e-5)
            self.default_batch_size = 5 * STEPS
        else:
            actors = PlainPolicy(self.num_agents, spaces.input_size, spaces.action_size, self.hidden_size, 2)
            self.actor_optimizer = Adam(actors, self.learning_rate)
        self.styles = copy.deepcopy(actors).requires_grad_(False)
        return actors

    def setup_data(self, data: OfflineData) -> Sampler:
        if (batch_size := self.batch_size_for(data)) % STEPS:
            raise InputError(f"batch_size is {batch_size}; SORL draws {STEPS} steps a trajectory, so use a multiple.")
        if self.discrete:
            self.default_updates = math.ceil(DISCRETE_EPOCHS * len(data.dataset) / batch_size)
        else:
            generator = torch.Generator().manual_seed(0)
            clusters = cluster_segments(data.dataset, self.population.scaling, self.num_agents, generator)
            self.register_buffer("spread", clusters.spread, persistent=False)
            self.register_buffer("centres", clusters.centres, persistent=False)
        return EpisodeSampler(data.dataset, batch_size, STEPS)

    def setup_schedule(self) -> None:
        default = max(1, self.total_updates // 2)
        self.first_stage = self.stage_length(self.values.optimizer, "clustering_updates", default)

    def phase(self, updates: int) -> str:
        return "clustering" if updates < self.first_stage else "improvement"

    def begin(self, phase: str) -> None:
        polyak(self.styles, self.population.policy, 1.0)

    def update(self, batch: Transition, phase: str) -> Logs:
        log_probs = self.log_probs(self.population.policy, batch)  # [M, trajectories, STEPS]
        if phase == "clustering":
            _, logs = self.values.update(batch, batch.reward.sign() if self.profile.spaces.pixels else batch.reward)
            share = self.responsibilities(log_probs.detach(), batch)
            loss = self.clustering_loss(log_probs, share)
        else:
            with torch.no_grad():
                share = self.responsibilities(self.log_probs(self.styles, batch), batch)
                weight = advantage_weight(self.values.advantage(batch), self.inverse_temperature).view(-1, STEPS)
            log_probs = log_probs.clamp_min(math.log(1e-4)) if self.discrete else log_probs
            loss, logs = -(share * weight * log_probs).sum(0).mean(), {"policy/weight": weight}
        self.actor_optimizer.descend(loss)
        shares = {f"agent_responsibility/{agent}": value for agent, value in enumerate(share)}
        return logs | {f"loss/{phase}": loss, "policy/style_entropy": torch.special.entr(share).sum(0), **shares}

    def log_probs(self, policy: Policy, batch: Transition) -> Tensor:
        output = policy(batch.obs)
        return (chosen(output, batch.action) if self.discrete else output.log_prob(batch.action)).unflatten(
            1, (-1, STEPS)
        )

    def responsibilities(self, log_probs: Tensor, batch: Transition) -> Tensor:
        """[M, trajectories, 1]. The original sums probabilities; densities are unbounded, so we average their logs."""
        if self.discrete:
            return log_probs.logsumexp(-1).softmax(0)[..., None]
        # The likelihoods take over from k-means in the second half of the first stage. Left to them from the start,
        # whichever style fits first takes the others' trajectories too.
        means = torch.cat([batch.obs, batch.action], 1).unflatten(0, (-1, STEPS)).mean(1) / self.spread
        clustered = nearest(means, self.centres) == torch.arange(self.num_agents, device=means.device)[:, None]
        progress = (2 * self.actor_optimizer.steps / self.first_stage - 1).clamp(0, 1)
        likely = (log_probs.mean(-1) / self.style_temperature).softmax(0)
        share = (progress * likely + (1 - progress) * clustered)[..., None]
        return (1 - SHARED) * share + SHARED / self.num_agents

    def clustering_loss(self, log_probs: Tensor, share: Tensor) -> Tensor:
        if self.discrete:
            return -(share * log_probs.exp().clamp_min(1e-3)).sum(0).log().mean()
        return -(share * log_probs).sum(0).mean()

    def value_range(self, logs: dict[str, float]) -> tuple[float, float] | None:
        clipped = 1 if self.profile.spaces.pixels else 0  # Those rewards become their sign.
        return self.discounted_range(self.gamma, clipped, clipped)
