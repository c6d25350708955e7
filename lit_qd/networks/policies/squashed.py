"""Tanh-Gaussian policies: `forward` gives a Gaussian over actions before the tanh."""

import torch
from torch import Tensor

from lit_qd.functional.distributions import Gaussian
from lit_qd.networks.policies.base import Policy
from lit_qd.networks.stacked import NormedMLP, StackedMLP


class GaussianPolicy(Policy):
    """An independent network for each agent, with a state-dependent spread. `normed` gives it URLB's shape."""

    per_agent = ("net.",)

    def __init__(
        self,
        num_agents: int,
        obs_size: int,
        action_size: int,
        hidden_size: int,
        depth: int,
        least_log_std: float = -5,
        normed: bool = False,
    ) -> None:
        sizes = {"obs_size": obs_size, "action_size": action_size, "hidden_size": hidden_size, "depth": depth}
        super().__init__(num_agents=num_agents, **sizes, least_log_std=least_log_std, normed=normed)
        shape = num_agents, obs_size, 2 * action_size, hidden_size
        self.net, self.least_log_std = NormedMLP(*shape) if normed else StackedMLP(*shape, depth, 1e-3), least_log_std

    def forward(self, obs: Tensor) -> Gaussian:
        mean, log_std = self.net(obs.expand(self.num_agents, -1, -1)).chunk(2, -1)
        return Gaussian(mean, log_std.clamp(self.least_log_std, 2))


class OffsetPolicy(Policy):
    """One shared clone N(μ, σ), which agent m shifts to N(μ + σ·z_m, σ)."""

    per_agent = ("offsets",)

    def __init__(self, num_agents: int, obs_size: int, action_size: int, hidden_size: int) -> None:
        super().__init__(num_agents=num_agents, obs_size=obs_size, action_size=action_size, hidden_size=hidden_size)
        self.clone = GaussianPolicy(1, obs_size, action_size, hidden_size, 2)

    def offset(self, obs: Tensor) -> Tensor:
        raise NotImplementedError

    def parts(self, obs: Tensor) -> tuple[Gaussian, Tensor]:
        """The clone's policy at each agent's observations, and the offsets z."""
        obs = obs.expand(self.num_agents, -1, -1)
        return Gaussian(*(part.view(*obs.shape[:2], -1) for part in self.clone(obs.flatten(0, 1)))), self.offset(obs)

    def forward(self, obs: Tensor) -> Gaussian:
        clone, offset = self.parts(obs)
        return Gaussian(clone.mean + clone.log_std.exp() * offset, clone.log_std)


class FixedOffsetPolicy(OffsetPolicy):
    """Each agent's offset is the same in every state."""

    offsets: Tensor

    def __init__(self, num_agents: int, obs_size: int, action_size: int, hidden_size: int) -> None:
        super().__init__(num_agents, obs_size, action_size, hidden_size)
        self.register_buffer("offsets", torch.zeros(num_agents, 1, action_size))

    def offset(self, obs: Tensor) -> Tensor:
        return self.offsets


class LearnedOffsetPolicy(OffsetPolicy):
    """Each agent's offset is a small network's output, and stays within three standard deviations."""

    def __init__(self, num_agents: int, obs_size: int, action_size: int, hidden_size: int) -> None:
        super().__init__(num_agents, obs_size, action_size, hidden_size)
        self.offsets = StackedMLP(num_agents, obs_size, action_size, hidden_size // 4, 2, 1e-2, smooth=True)

    def offset(self, obs: Tensor) -> Tensor:
        return 3 * (self.offsets(obs) / 3).tanh()
