"""Offset clones: the cheap way to a population, and the control that every other one has to beat.

One policy N(μ(s), σ(s)) is cloned from the data. Agent m acts tanh(μ + σ·z_m), with fixed, evenly spread z_m.
With discrete actions, z_m is added to the clone's logits.
"""

import torch
from torch import Tensor

from lit_qd.datasets.profile import Profile
from lit_qd.errors import require_positive, require_range
from lit_qd.functional.distributions import Gaussian, cloning_loss
from lit_qd.networks.critics import chosen
from lit_qd.networks.policies import FixedOffsetPolicy, OffsetCategoricalPolicy, Policy
from lit_qd.networks.scaling import Scaling
from lit_qd.training.algorithm import SHORTEST_PLAN
from lit_qd.training.data.offline import OfflineData
from lit_qd.training.data.samplers import Sampler
from lit_qd.training.growth import extended
from lit_qd.training.learner import Learner
from lit_qd.training.optim import Adam
from lit_qd.types import Logs, Transition


def spread_evenly(count: int, size: int) -> Tensor:
    """[count, size] points around zero with a root mean square of 1, in a random orientation.

    They repel each other like charges in a bowl, which gives a regular simplex where there is room for one.
    """
    points = torch.randn(count, size, dtype=torch.float64)
    for _ in range(500):
        gaps = points[:, None] - points
        points = points + 0.1 * ((gaps / (gaps.square().sum(-1, keepdim=True) + 1e-2)).mean(1) - 0.5 * points)
    points = points - points.mean(0)
    return (points / points.square().mean().sqrt().clamp_min(1e-12)).float()


def supervised_updates(rows: int, batch_size: int) -> int:
    """Enough updates for 60 passes over the data, since more would fit its noise. From 1000 to 18 000."""
    return min(18_000, max(SHORTEST_PLAN, 60 * rows // batch_size))


class OffsetClones(Learner):
    """One cloned policy, shifted by a fixed amount for each agent."""

    actions = ("continuous", "discrete")
    needs_reward = False

    def __init__(
        self,
        num_agents: int = 5,
        hidden_size: int = 256,
        offset: float = 0.5,
        learning_rate: float = 3e-3,
    ) -> None:
        """
        Args:
            num_agents: M, the size of the population.
            hidden_size: Width of the clone's two hidden layers.
            offset: The root mean square of the offsets, in units of the clone's standard deviation, or in
                logits.
            learning_rate: At its peak.
        """
        super().__init__()
        require_range(1, num_agents=num_agents, hidden_size=hidden_size)
        require_range(0, offset=offset)
        require_positive(learning_rate=learning_rate)
        self.num_agents, self.hidden_size, self.offset = num_agents, hidden_size, offset
        self.learning_rate = learning_rate

    def build(self, profile: Profile, scaling: Scaling) -> Policy:
        assert profile.statistics is not None
        scaling.standardize(profile.statistics.obs_mean, profile.statistics.obs_std)
        spaces = profile.spaces
        sizes = self.num_agents, spaces.input_size, spaces.action_choices or spaces.action_size, self.hidden_size
        policy = OffsetCategoricalPolicy(*sizes, spaces.pixels) if spaces.action_choices else FixedOffsetPolicy(*sizes)
        policy.offsets.copy_(self.offset * spread_evenly(self.num_agents, sizes[2])[:, None])
        self.default_batch_size = 32 if spaces.pixels else 1024
        self.optimizer = Adam(policy.clone, self.learning_rate)
        return policy

    def inherit(self, weights: dict[str, Tensor]) -> None:
        name = "population.policy.offsets"
        super().inherit(weights | {name: extended(weights[name], self.get_buffer(name))})

    def setup_data(self, data: OfflineData) -> Sampler:
        self.default_updates = supervised_updates(len(data.dataset), self.batch_size_for(data))
        return super().setup_data(data)

    def setup_schedule(self) -> None:
        self.optimizer.planned_steps = self.planned_updates

    def update(self, batch: Transition, phase: str) -> Logs:
        policy = self.population.policy
        assert isinstance(policy, FixedOffsetPolicy | OffsetCategoricalPolicy)
        clone = policy.clone(batch.obs)
        loss = cloning_loss(clone, batch.action) if isinstance(clone, Gaussian) else -chosen(clone, batch.action).mean()
        self.optimizer.descend(loss)
        return {"loss/cloning": loss}
