"""Implicit Q-learning (Kostrikov, Nair and Levine 2022), with CORL's settings.

V learns an upper expectile of Q over the logged actions, so no value is ever asked of an action outside the data.
The policy then clones the logged actions, each weighted by the exponential of its advantage.
"""

import copy

import torch
from torch import Tensor, nn

from lit_qd.datasets.profile import Profile
from lit_qd.errors import require_positive, require_range
from lit_qd.functional.values import advantage_weight, value_logs
from lit_qd.learners.rescaling import standardize
from lit_qd.networks.critics import Critics, DiscreteCritics
from lit_qd.networks.encoders import FRAME_FEATURES, Encoder
from lit_qd.networks.optim import polyak
from lit_qd.networks.policies import PlainPolicy, Policy
from lit_qd.networks.scaling import Scaling
from lit_qd.networks.stacked import StackedMLP
from lit_qd.training.learner import Learner
from lit_qd.training.optim import Adam
from lit_qd.types import Logs, Spaces, Transition


class ImplicitValues(nn.Module):
    """V and twin critics for each of `count` rewards, for continuous or discrete actions."""

    def __init__(
        self, count: int, spaces: Spaces, hidden_size: int, expectile: float, gamma: float, tau: float, rate: float
    ) -> None:
        super().__init__()
        self.count, self.expectile, self.gamma, self.tau = count, expectile, gamma, tau
        encoder = Encoder(spaces.input_size, spaces.pixels, FRAME_FEATURES * spaces.pixels)
        kind = DiscreteCritics if spaces.action_choices else Critics.plain
        critics = kind(count, 2, encoder.size, spaces.action_choices or spaces.action_size, hidden_size, 2)
        critics.net.like_torch()
        self.q = nn.ModuleList([encoder, critics])
        self.targets = copy.deepcopy(self.q).requires_grad_(False)
        self.v = StackedMLP(count, encoder.size, 1, hidden_size, 2).like_torch()
        self.optimizer = Adam(nn.ModuleList([self.q, self.v]), rate)

    def value(self, features: Tensor) -> Tensor:
        return self.v(features.detach().expand(self.count, -1, -1))[..., 0]

    def advantage(self, batch: Transition, features: Tensor | None = None) -> Tensor:
        """[count, B]: the lesser target critic less V, differentiable in V."""
        features = self.q[0](batch.obs) if features is None else features
        return self.targets[1](self.targets[0](batch.obs), batch.action).amin(1) - self.value(features)

    def update(self, batch: Transition, reward: Tensor) -> tuple[Tensor, Logs]:
        """Take one step on `reward`, [B] or [count, B], and return the advantages from before it."""
        with torch.no_grad():
            target = reward + self.gamma * (1 - batch.terminated) * self.value(self.q[0](batch.next_obs))
        features = self.q[0](batch.obs)
        advantage = self.advantage(batch, features)
        value_loss = (torch.where(advantage < 0, 1 - self.expectile, self.expectile) * advantage.square()).mean(-1)
        q = self.q[1](features, batch.action)  # [count, 2, B]
        critic_loss = (q - target[:, None]).square().mean((1, 2))
        self.optimizer.descend((value_loss + critic_loss).sum())
        polyak(self.targets, self.q, self.tau)
        return advantage.detach(), {"loss/critic": critic_loss, "loss/value": value_loss, **value_logs(q)}


class IQL(Learner):
    """A single policy that never asks its critics about actions outside the data."""

    num_agents = 1

    def __init__(
        self,
        hidden_size: int = 256,
        expectile: float = 0.7,
        inverse_temperature: float = 3.0,
        gamma: float = 0.99,
        tau: float = 0.005,
        learning_rate: float = 3e-4,
    ) -> None:
        """
        Args:
            hidden_size: Width of both hidden layers in every network.
            expectile: Of Q that V learns: 0.5 is the logged behaviour's value, and near 1 its best action's.
            inverse_temperature: Multiplies advantages; 0 is plain cloning.
            gamma: Discount.
            tau: Rate at which the target critics follow.
            learning_rate: Of every network. The policy's falls to zero along a cosine.
        """
        super().__init__()
        require_range(1, hidden_size=hidden_size)
        require_range(0, inverse_temperature=inverse_temperature)
        require_range(0, 1, expectile=expectile, gamma=gamma, tau=tau)
        require_positive(learning_rate=learning_rate)
        self.hidden_size, self.expectile, self.inverse_temperature = hidden_size, expectile, inverse_temperature
        self.gamma, self.tau, self.learning_rate = gamma, tau, learning_rate

    def build_values(self, count: int, spaces: Spaces) -> None:
        settings = self.hidden_size, self.expectile, self.gamma, self.tau, self.learning_rate
        self.values = ImplicitValues(count, spaces, *settings)

    def build(self, profile: Profile, scaling: Scaling) -> Policy:
        standardize(profile.statistics, scaling)
        spaces = profile.spaces
        self.build_values(self.num_agents, spaces)
        actors = PlainPolicy(self.num_agents, spaces.input_size, spaces.action_size, self.hidden_size, 2)
        self.actor_optimizer = Adam(actors, self.learning_rate, cosine=True)
        return actors

    def setup_schedule(self) -> None:
        self.actor_optimizer.planned_steps = self.planned_updates

    def update(self, batch: Transition, phase: str) -> Logs:
        return self.improve(batch, batch.reward)

    def improve(self, batch: Transition, reward: Tensor) -> Logs:
        """Step the values on `reward`, [B] or [M, B], and clone with the weights they give."""
        advantage, logs = self.values.update(batch, reward)
        weight = advantage_weight(advantage, self.inverse_temperature)
        loss = -(weight * self.population.policy(batch.obs).log_prob(batch.action)).mean(-1)
        self.actor_optimizer.descend(loss.sum())
        return logs | {"loss/actor": loss, "policy/weight": weight}

    def value_range(self, logs: dict[str, float]) -> tuple[float, float] | None:
        return self.discounted_range(self.gamma)
