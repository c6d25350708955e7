"""Keeping each of several networks within limits while it learns."""

import torch
from torch import Tensor, nn

from lit_qd.networks.optim import clip_each, gradient_norms

LEAST = -5.0  # The log of a multiplier, from which it can still recover within a run.
INTEGRAL_GAIN = 0.015  # Slower than the estimates that it follows, or it would overshoot.
MOST_USAGE = 2.5  # So that one bad estimate cannot take a multiplier far.
LENGTH_RATE, LENGTH_GROWTH = 0.05, 1.5  # How fast a gradient's usual length moves, and towards at most what multiple.


class Multipliers(nn.Module):
    """`count` weights from 0 to 1, each of which falls while its constraint is broken.

    This is a PI controller (Stooke et al., 2020). With the integral alone, a weight would swing about its limit.
    """

    integral: Tensor  # [count]
    usage: Tensor  # [count], the share of its allowance that each uses. Above 1 the constraint is broken.

    def __init__(self, count: int, first_log: float = 0.0) -> None:
        super().__init__()
        self.register_buffer("integral", torch.full((count,), first_log))
        self.register_buffer("usage", torch.ones(count))

    def forward(self) -> Tensor:
        return (self.integral + 1 - self.usage).clamp_max(0).exp()

    def step(self, usage: Tensor) -> None:
        self.usage.copy_(usage.clamp(0, MOST_USAGE))
        self.integral.sub_(INTEGRAL_GAIN * (self.usage - 1)).clamp_(LEAST, 0)


class AdaptiveClipping(nn.Module):
    """Cuts the gradient of each of `count` stacked networks to a running mean of its length."""

    usual: Tensor  # [count, 1, 1]

    def __init__(self, count: int) -> None:
        super().__init__()
        self.register_buffer("usual", torch.zeros(count, 1, 1))

    def forward(self, gradients: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        norms = gradient_norms(gradients)
        usual = torch.where(self.usual > 0, self.usual, norms)
        self.usual.copy_(usual.lerp(torch.minimum(norms, LENGTH_GROWTH * usual), LENGTH_RATE))
        return clip_each(gradients, self.usual.clamp_min(1e-12))
