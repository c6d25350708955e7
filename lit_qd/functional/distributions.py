"""The tanh-Gaussian, handled through its pre-tanh sample."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus


class Gaussian(NamedTuple):
    """A diagonal Gaussian over pre-tanh actions, unless its owner says otherwise. Both fields are [..., A]."""

    mean: Tensor
    log_std: Tensor

    def sample(self, generator: torch.Generator | None = None) -> Tensor:
        """Draw a reparameterised pre-tanh action, [..., A]."""
        noise = torch.randn(self.mean.shape, generator=generator, dtype=self.mean.dtype, device=self.mean.device)
        return self.mean + self.log_std.exp() * noise

    def log_prob(self, raw: Tensor) -> Tensor:
        """Log-density of the pre-tanh action: [..., A] to [...]."""
        deviation = (raw - self.mean) * (-self.log_std).exp()
        return (-0.5 * deviation.square() - self.log_std - 0.5 * math.log(2 * math.pi)).sum(-1)

    def divergence_from_standard(self) -> Tensor:
        """KL(self ‖ N(0, I)): [..., A] to [...]."""
        return (0.5 * (self.mean.square() + (2 * self.log_std).exp() - 1) - self.log_std).sum(-1)

    def squashed_log_prob(self, raw: Tensor) -> Tensor:
        """Log-density of the action tanh(raw): [..., A] to [...]."""
        # This is log(1 − tanh² u), in a form that stays finite where tanh rounds to ±1.
        log_jacobian = 2 * (math.log(2) - raw - softplus(-2 * raw))
        return self.log_prob(raw) - log_jacobian.sum(-1)


def cloning_loss(policy: Gaussian, action: Tensor) -> Tensor:
    """The negative log-likelihood of logged actions [B, A], for each dimension and up to a constant."""
    raw = action.clamp(-0.999, 0.999).atanh()  # Logs often sit exactly on a bound, where atanh is infinite.
    return -policy.log_prob(raw).mean() / action.shape[-1]
