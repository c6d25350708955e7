"""Conversion between the data's own units and those the networks work in."""

import torch
from torch import Tensor, nn

from lit_qd.networks.history import History
from lit_qd.types import Batch, Spaces

ILLEGAL = -1e9  # The logit of a masked choice. It is finite, so that its probability of 0 times it is 0.


class Scaling(nn.Module):
    """Maps continuous actions to [−1, 1] and pixels to [0, 1]. The rest is unchanged until its buffers are filled.

    With an `action_rate`, ±1 is the largest move from the last action, which the raw `inputs` of that step then give.
    """

    obs_mean: Tensor
    obs_scale: Tensor
    reward_scale: Tensor
    action_low: Tensor
    action_high: Tensor
    action_rate: Tensor

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        self.pixels, self.discrete = spaces.pixels, spaces.action_choices > 0
        self.masked, self.limited = spaces.masked, bool(spaces.action_rate)
        self.register_buffer("obs_mean", torch.zeros(0 if spaces.pixels else spaces.input_size))
        self.register_buffer("obs_scale", torch.ones_like(self.obs_mean))
        self.register_buffer("reward_scale", torch.ones(()))
        self.register_buffer("action_low", torch.tensor(spaces.action_low), persistent=False)
        self.register_buffer("action_high", torch.tensor(spaces.action_high), persistent=False)
        self.history = History(spaces)
        if self.limited:
            rate, size = torch.tensor(spaces.action_rate), torch.maximum(self.action_low.abs(), self.action_high.abs())
            rounding = 2 * torch.finfo(torch.float32).eps * (size + rate)  # Of the last action, the move and their sum.
            self.register_buffer("action_rate", (rate - rounding).clamp_min(1e-30), persistent=False)

    def standardize(self, obs_mean: list[float], obs_std: list[float]) -> None:
        """Give observations zero mean and unit spread. A constant column becomes zero, whatever its size."""
        mean, std = torch.tensor(obs_mean), torch.tensor(obs_std)
        self.obs_mean.copy_(mean)
        self.obs_scale.copy_(std.where(std > 1e-6 * mean.abs(), mean.abs().clamp_min(1)))
        if self.masked:
            self.history.mask(self.obs_mean).zero_()
            self.history.mask(self.obs_scale).fill_(1)

    def obs(self, obs: Tensor) -> Tensor:
        return obs.to(self.obs_mean.dtype) / 255 if self.pixels else (obs - self.obs_mean) / self.obs_scale

    def native_obs(self, obs: Tensor) -> Tensor:
        return obs * self.obs_scale + self.obs_mean

    def action(self, action: Tensor, inputs: Tensor) -> Tensor:
        """From the environment's units to [−1, 1]. A dimension whose bounds coincide maps to 0."""
        if self.discrete:
            return action
        if self.limited:
            return ((action - self.history.last_action(inputs)) / self.action_rate).clamp(-1, 1)
        width = (self.action_high - self.action_low).clamp_min(1e-30)
        return (2 * action - self.action_low - self.action_high) / width

    def native_action(self, action: Tensor, inputs: Tensor) -> Tensor:
        """From [−1, 1] to the environment's units, within the bounds."""
        if self.discrete:
            return action
        if self.limited:
            action = self.history.last_action(inputs) + self.action_rate * action.clamp(-1, 1)
        else:
            action = torch.lerp(self.action_low, self.action_high, (action + 1) / 2)
        return action.clamp(self.action_low, self.action_high)

    def restricted(self, log_probs: Tensor, obs: Tensor) -> Tensor:
        """`log_probs` [..., K] over only the choices that are legal in `obs`, which may be raw or scaled."""
        return log_probs.where(self.history.legal(obs), ILLEGAL).log_softmax(-1) if self.masked else log_probs

    def forward[B: Batch](self, batch: B) -> B:
        """A batch as learners see it, with `terminated` as 0 or 1."""
        return batch._replace(  # type: ignore[return-value]
            obs=self.obs(batch.obs),
            action=self.action(batch.action, batch.obs),
            reward=batch.reward / self.reward_scale,
            next_obs=self.obs(batch.next_obs),
            terminated=batch.terminated.to(batch.reward.dtype),
        )
