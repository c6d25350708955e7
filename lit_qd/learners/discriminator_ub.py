"""The UB paper's ablation: the bonus comes from a learned classifier q(m | s, a) instead of the policies' densities.

The best classifier gives exactly U. It has to see the action, since offline all agents share the same states.
"""

import math

import torch
from torch import Tensor

from lit_qd.datasets.profile import Profile
from lit_qd.functional.distributions import Gaussian
from lit_qd.functional.diversity import uniqueness
from lit_qd.learners.ub import UB
from lit_qd.networks.policies import GaussianPolicy
from lit_qd.networks.scaling import Scaling
from lit_qd.networks.stacked import StackedMLP
from lit_qd.training.optim import Adam
from lit_qd.types import Batch, Logs

LEAST_BONUS = -10.0


class DiscriminatorUB(UB):
    """UB with a learned estimate of uniqueness."""

    def build(self, profile: Profile, scaling: Scaling) -> GaussianPolicy:
        actors = super().build(profile, scaling)
        inputs = profile.spaces.input_size + profile.spaces.action_size
        self.discriminator = StackedMLP(1, inputs, self.num_agents, self.hidden_size, 2)
        self.discriminator_optimizer = Adam(self.discriminator, self.learning_rate)
        return actors

    def bonus(self, batch: Batch, policies: Gaussian, raw: Tensor) -> tuple[Tensor, Logs]:
        """log q(m | s′, a′_m) + log M, from before the one step that the classifier takes here."""
        pairs = torch.cat([batch.next_obs.expand(self.num_agents, -1, -1), raw.tanh()], -1)  # [M, B, O + A]
        with torch.enable_grad():
            log_probs = self.discriminator(pairs.flatten(0, 1)[None])[0].unflatten(0, pairs.shape[:2]).log_softmax(-1)
            own = log_probs.diagonal(dim1=0, dim2=2).T  # [M, B]
            live = 1 - batch.terminated
            loss = -(own.mean(0) * live).sum() / live.sum().clamp_min(1)
            self.discriminator_optimizer.descend(loss)
        bonus = (own.detach() + math.log(self.num_agents)).clamp_min(LEAST_BONUS)
        logs = {"loss/discriminator": loss, "policy/bonus": bonus, "policy/uniqueness": uniqueness(policies, raw)}
        return bonus, logs
