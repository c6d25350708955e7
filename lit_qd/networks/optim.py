"""Optimiser steps written as plain tensor operations, so that they are traced with the rest of an update."""

import math

import torch
from torch import Tensor, nn

BETAS, EPSILON = (0.9, 0.999), 1e-8


class Adam(nn.Module):
    """Adam over one module's parameters, with torch's defaults. Its moments are buffers, saved with the learner.

    With `planned_steps`, the rate rises over the first 50 steps, and falls to 2 % over the second half of the plan.
    With `cosine` as well, it falls along a half cosine from the start instead.
    """

    steps: Tensor

    def __init__(
        self,
        module: nn.Module,
        learning_rate: float,
        planned_steps: int | None = None,
        cosine: bool = False,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__()
        self.cosine, self.weight_decay = cosine, weight_decay
        self.learning_rate, self.planned_steps = learning_rate, planned_steps
        # Looked up at each step, since tracing swaps a module's tensors.
        self.targets = module.parameters
        for index, parameter in enumerate(module.parameters()):
            self.register_buffer(f"mean_{index}", torch.zeros_like(parameter))
            self.register_buffer(f"square_{index}", torch.zeros_like(parameter))
        self.register_buffer("steps", torch.zeros((), dtype=torch.int64))

    def gradients(self, loss: Tensor) -> tuple[Tensor, ...]:
        return torch.autograd.grad(loss, list(self.targets()))

    def descend(self, loss: Tensor) -> None:
        """Take one step down `loss`."""
        self.step(self.gradients(loss))

    @torch.no_grad()
    def step(self, gradients: tuple[Tensor, ...]) -> None:
        steps = self.steps.add_(1).double()
        # Both bias corrections are folded into two scalars, which saves a pass over the weights.
        root = (1 - BETAS[1] ** steps).sqrt()
        rate = self._scheduled(self.learning_rate * root / (1 - BETAS[0] ** steps), steps)
        rate, floor = torch.stack([rate, EPSILON * root]).to(gradients[0].dtype)
        for index, (parameter, gradient) in enumerate(zip(self.targets(), gradients, strict=True)):
            mean, square = getattr(self, f"mean_{index}"), getattr(self, f"square_{index}")
            if self.weight_decay:
                gradient = gradient.add(parameter, alpha=self.weight_decay)
            mean.lerp_(gradient, 1 - BETAS[0])
            square.mul_(BETAS[1]).addcmul_(gradient, gradient, value=1 - BETAS[1])
            parameter.addcmul_(torch.div(mean, square.sqrt().add_(floor)), rate, value=-1)

    def _scheduled(self, rate: Tensor, steps: Tensor) -> Tensor:
        if self.planned_steps and self.cosine:
            return rate * (1 + (math.pi * ((steps - 1) / self.planned_steps).clamp_max(1)).cos()) / 2
        if self.planned_steps:
            return rate * torch.minimum(steps / 50, 2 - 2 * steps / self.planned_steps).clamp(0.02, 1)
        return rate

    def next_rate(self) -> Tensor:
        """The learning rate of the next step."""
        steps = self.steps.double() + 1
        return self._scheduled(torch.full_like(steps, self.learning_rate), steps)

    def reset(self) -> None:
        """Forget the moments, and start the schedule again."""
        for buffer in self.buffers():
            buffer.zero_()


def gradient_norms(gradients: tuple[Tensor, ...]) -> Tensor:
    """[S, 1, 1]: the length of each network's gradient, from those of stacked weights [S, ·, ·]."""
    return torch.stack([gradient.square().sum((1, 2), keepdim=True) for gradient in gradients]).sum(0).sqrt()


def clip_each(gradients: tuple[Tensor, ...], limit: Tensor | float) -> tuple[Tensor, ...]:
    """Shorten each network's gradient to at most `limit`. The gradients are those of stacked weights, [S, ·, ·]."""
    norms = gradient_norms(gradients)
    return tuple(gradient * (limit / norms.clamp_min(limit)) for gradient in gradients)


@torch.no_grad()
def polyak(target: nn.Module, source: nn.Module, tau: float) -> None:
    """Move `target` the share `tau` of the way to `source`."""
    for slow, fast in zip(target.parameters(), source.parameters(), strict=True):
        slow.lerp_(fast, tau)
