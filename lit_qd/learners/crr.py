"""Critic-regularised regression (Wang et al. 2020) as in ExORL: TD3's critics, and an actor that clones the logged
actions which those critics prefer to its own."""

import math
from typing import Any, Literal

import torch
from torch import Tensor

from lit_qd.errors import require_choice, require_range
from lit_qd.functional.distributions import Gaussian
from lit_qd.learners.td3 import TD3, perturbed
from lit_qd.types import Logs, Transition


class CRR(TD3):
    """A single policy that never leaves the logged actions."""

    def __init__(
        self, weighting: Literal["binary", "exponential"] = "binary", value_samples: int = 10, **kwargs: Any
    ) -> None:
        """
        Args:
            weighting: A logged action counts 1 if its advantage is positive, or min(exp(advantage), 20).
            value_samples: The policy's own actions, whose mean value the advantage is measured from.
        """
        super().__init__(cloning_weight=0.0, **kwargs)
        require_choice(("binary", "exponential"), weighting=weighting)
        require_range(1, value_samples=value_samples)
        self.weighting, self.value_samples = weighting, value_samples

    def actor_loss(self, batch: Transition) -> tuple[Tensor, Logs]:
        mean = self.actor.mean(batch.obs)
        with torch.no_grad():
            own = perturbed(mean.repeat(self.value_samples, 1, 1), self.noise)
            value = self.critics.of_many(batch.obs, torch.cat([batch.action[None], own])).amin(0)  # [1 + K, B]
            advantage = value[0] - value[1:].mean(0)
            weight = (advantage > 0).to(mean.dtype) if self.weighting == "binary" else advantage.exp().clamp_max(20)
        log_prob = Gaussian(mean, torch.full_like(mean, math.log(self.noise))).log_prob(batch.action)
        return -(weight * log_prob).mean(), {"policy/weight": weight}
