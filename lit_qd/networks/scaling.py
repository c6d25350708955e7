"""Conversion between the data's own units and those the networks work in."""

import torch
from torch import Tensor, nn

from lit_qd.types import Spaces, Transition


class Scaling(nn.Module):
    """Maps actions to [−1, 1]. Observations and rewards pass unchanged until their buffers are filled."""

    obs_mean: Tensor
    obs_scale: Tensor
    reward_scale: Tensor
    action_low: Tensor
    action_high: Tensor

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        self.register_buffer("obs_mean", torch.zeros(spaces.obs_size))
        self.register_buffer("obs_scale", torch.ones(spaces.obs_size))
        self.register_buffer("reward_scale", torch.ones(()))
        self.register_buffer("action_low", torch.tensor(spaces.action_low), persistent=False)
        self.register_buffer("action_high", torch.tensor(spaces.action_high), persistent=False)

    def standardize(self, obs_mean: list[float], obs_std: list[float]) -> None:
        """Give observations zero mean and unit spread. A constant column becomes zero, whatever its size."""
        mean, std = torch.tensor(obs_mean), torch.tensor(obs_std)
        self.obs_mean.copy_(mean)
        self.obs_scale.copy_(std.where(std > 1e-6 * mean.abs(), mean.abs().clamp_min(1)))

    def obs(self, obs: Tensor) -> Tensor:
        return (obs - self.obs_mean) / self.obs_scale

    def action(self, action: Tensor) -> Tensor:
        """From the environment's units to [−1, 1]. A dimension whose bounds coincide maps to 0."""
        width = (self.action_high - self.action_low).clamp_min(1e-30)
        return (2 * action - self.action_low - self.action_high) / width

    def native_action(self, action: Tensor) -> Tensor:
        """From [−1, 1] to the environment's units."""
        return torch.lerp(self.action_low, self.action_high, (action + 1) / 2)

    def forward(self, batch: Transition) -> Transition:
        """A batch as learners see it, with `terminated` as 0 or 1."""
        return Transition(
            self.obs(batch.obs),
            self.action(batch.action),
            batch.reward / self.reward_scale,
            self.obs(batch.next_obs),
            batch.terminated.to(batch.reward.dtype),
        )
