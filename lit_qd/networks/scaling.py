"""Conversion between the data's own units and those the networks work in."""

from typing import TypeVar

import torch
from torch import Tensor, nn

from lit_qd.types import Batch, Spaces

B = TypeVar("B", bound=Batch)


class Scaling(nn.Module):
    """Maps continuous actions to [−1, 1] and pixels to [0, 1]. The rest is unchanged until its buffers are filled."""

    obs_mean: Tensor
    obs_scale: Tensor
    reward_scale: Tensor
    action_low: Tensor
    action_high: Tensor

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        self.pixels, self.discrete = spaces.pixels, spaces.action_choices > 0
        self.register_buffer("obs_mean", torch.zeros(0 if spaces.pixels else spaces.obs_size))
        self.register_buffer("obs_scale", torch.ones_like(self.obs_mean))
        self.register_buffer("reward_scale", torch.ones(()))
        self.register_buffer("action_low", torch.tensor(spaces.action_low), persistent=False)
        self.register_buffer("action_high", torch.tensor(spaces.action_high), persistent=False)

    def standardize(self, obs_mean: list[float], obs_std: list[float]) -> None:
        """Give observations zero mean and unit spread. A constant column becomes zero, whatever its size."""
        mean, std = torch.tensor(obs_mean), torch.tensor(obs_std)
        self.obs_mean.copy_(mean)
        self.obs_scale.copy_(std.where(std > 1e-6 * mean.abs(), mean.abs().clamp_min(1)))

    def obs(self, obs: Tensor) -> Tensor:
        return obs.to(self.obs_mean.dtype) / 255 if self.pixels else (obs - self.obs_mean) / self.obs_scale

    def action(self, action: Tensor) -> Tensor:
        """From the environment's units to [−1, 1]. A dimension whose bounds coincide maps to 0."""
        if self.discrete:
            return action
        width = (self.action_high - self.action_low).clamp_min(1e-30)
        return (2 * action - self.action_low - self.action_high) / width

    def native_action(self, action: Tensor) -> Tensor:
        """From [−1, 1] to the environment's units."""
        return action if self.discrete else torch.lerp(self.action_low, self.action_high, (action + 1) / 2)

    def forward(self, batch: B) -> B:
        """A batch as learners see it, with `terminated` as 0 or 1."""
        return batch._replace(  # type: ignore[return-value]
            obs=self.obs(batch.obs),
            action=self.action(batch.action),
            reward=batch.reward / self.reward_scale,
            next_obs=self.obs(batch.next_obs),
            terminated=batch.terminated.to(batch.reward.dtype),
        )
