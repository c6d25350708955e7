"""Optimiser steps written as plain tensor operations, so that they are traced with the rest of an update."""

import torch
from torch import Tensor, nn

BETAS, EPSILON = (0.9, 0.999), 1e-8


class Adam(nn.Module):
    """Adam over one module's parameters, with torch's defaults. Its moments are buffers, saved with the learner."""

    corrections: Tensor

    def __init__(self, module: nn.Module, learning_rate: float) -> None:
        super().__init__()
        self.learning_rate = learning_rate
        # Looked up at each step, since tracing swaps a module's tensors.
        self.targets = module.parameters
        for index, parameter in enumerate(module.parameters()):
            self.register_buffer(f"mean_{index}", torch.zeros_like(parameter))
            self.register_buffer(f"square_{index}", torch.zeros_like(parameter))
        self.register_buffer("corrections", torch.zeros(2, dtype=torch.float64))  # 1 − βᵗ

    def gradients(self, loss: Tensor) -> tuple[Tensor, ...]:
        return torch.autograd.grad(loss, list(self.targets()))

    def descend(self, loss: Tensor, rate_scale: Tensor | float = 1.0) -> None:
        """Take one step down `loss`."""
        self.step(self.gradients(loss), rate_scale)

    @torch.no_grad()
    def step(self, gradients: tuple[Tensor, ...], rate_scale: Tensor | float = 1.0) -> None:
        first, second = (beta * old + (1 - beta) for beta, old in zip(BETAS, self.corrections))
        self.corrections.copy_(torch.stack([first, second]))
        # Both bias corrections are folded into two scalars, which saves a pass over the weights.
        root = second.sqrt()
        scalars = torch.stack([self.learning_rate * rate_scale * root / first, EPSILON * root])
        rate, floor = scalars.to(gradients[0].dtype)
        for index, (parameter, gradient) in enumerate(zip(self.targets(), gradients, strict=True)):
            mean, square = getattr(self, f"mean_{index}"), getattr(self, f"square_{index}")
            mean.lerp_(gradient, 1 - BETAS[0])
            square.mul_(BETAS[1]).addcmul_(gradient, gradient, value=1 - BETAS[1])
            parameter.addcmul_(torch.div(mean, square.sqrt().add_(floor)), rate, value=-1)


@torch.no_grad()
def polyak(target: nn.Module, source: nn.Module, tau: float) -> None:
    """Move `target` the share `tau` of the way to `source`."""
    for slow, fast in zip(target.parameters(), source.parameters(), strict=True):
        slow.lerp_(fast, tau)
