"""Unique Behavior from a start that spares it the hundreds of thousands of updates in which its critics settle.

Until they have, an ensemble's minimum does not hold a policy to the data. A cloning term does so instead, and fades to
a small weight. The critics' losses and the bonus are UB's.
"""

import math
from typing import Any

from torch import Tensor, nn

from lit_qd.datasets.profile import Profile
from lit_qd.datasets.weighting import episode_weights
from lit_qd.errors import require_range
from lit_qd.learners.rescaling import LOCOMOTION_REWARD
from lit_qd.learners.ub import UB
from lit_qd.networks.policies import GaussianPolicy
from lit_qd.networks.scaling import Scaling
from lit_qd.training.data.offline import OfflineData
from lit_qd.training.data.samplers import Sampler, WeightedSampler
from lit_qd.types import Batch

FIRST_TEMPERATURE = 0.05  # About where it settles. From 1, Adam takes thousands of updates to get there.
LONGEST_HORIZON = 1000


class WarmStartUB(UB):
    """UB on the logs' better episodes, with a cloning term that fades."""

    default_updates = 5000
    quicker = ""
    reward_size = 1.0  # Of the logs' scaled rewards, as a multiple of locomotion's.

    def __init__(
        self,
        uniqueness_weight: float = 0.15,
        actor_bonus: bool = True,
        cloning_weight: float = 10.0,
        final_cloning_weight: float = 3.0,
        fade_updates: int = 2000,
        tau: float = 0.02,
        learning_rate: float = 1e-3,
        standardize: bool = True,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            uniqueness_weight: λ. Like the cloning weights, it is for rewards of about 4 a step, and is scaled to the
                logs' rewards. At 1 in the actor's loss, agents fall.
            actor_bonus: Also put λ·U in the actor's loss. In the value target alone, a short run does not feel it.
            cloning_weight: On the squared distance from the logged action, at the start.
            final_cloning_weight: What that fades to. At 0 the objective ends as UB's, which needs a very long run.
            fade_updates: The length of the fade.
            tau: Rate at which the target critics follow.
            learning_rate: Of actors, critics and temperatures.
            standardize: Standardise observations.
        """
        super().__init__(
            uniqueness_weight=uniqueness_weight,
            actor_bonus=actor_bonus,
            tau=tau,
            learning_rate=learning_rate,
            standardize=standardize,
            **kwargs,
        )
        require_range(0, cloning_weight=cloning_weight, final_cloning_weight=final_cloning_weight)
        require_range(1, fade_updates=fade_updates)
        self.cloning_weight, self.final_cloning_weight = cloning_weight, final_cloning_weight
        self.fade_updates = fade_updates

    @property
    def bonus_weight(self) -> float:
        return self.reward_size * self.uniqueness_weight

    def build(self, profile: Profile, scaling: Scaling) -> GaussianPolicy:
        actors = super().build(profile, scaling)
        nn.init.constant_(self.log_temperature[0], math.log(FIRST_TEMPERATURE))
        return actors

    def setup_data(self, data: OfflineData) -> Sampler:
        dataset, size = data.dataset, self.batch_size_for(data)
        weights = episode_weights(dataset).repeat_interleave(dataset.episode_lengths)
        reward, shares = dataset.reward / self.population.scaling.reward_scale, weights / weights.sum()
        self.reward_size = reward.square().mean().sqrt().item() / LOCOMOTION_REWARD
        if not self.updates_made:  # The critics start at the value of earning the mean reward at every step.
            going_on = 1 - shares @ dataset.terminated.float()
            value = shares @ reward / (1 - self.gamma * going_on).clamp_min(1 / LONGEST_HORIZON)
            for critics in self.critics, self.targets:
                nn.init.constant_(critics.net.biases[-1], value.item())
        return WeightedSampler(dataset, size, weights, size, tags=self.descriptor_bonuses(dataset))

    def setup_schedule(self) -> None:
        self.actor_optimizer.planned_steps = self.critic_optimizer.planned_steps = self.planned_updates

    def actor_loss(self, batch: Batch, temperature: Tensor) -> tuple[Tensor, Tensor]:
        loss, entropy = super().actor_loss(batch, temperature)
        distance = (self.population.policy.act(batch.obs) - batch.action).square().sum(-1).mean(-1)
        left = (1 - self.actor_optimizer.steps.to(distance.dtype) / self.fade_updates).clamp_min(0) ** 2
        weight = self.final_cloning_weight + left * (self.cloning_weight - self.final_cloning_weight)
        return loss + self.reward_size * weight * distance, entropy
