"""Random network distillation (Burda et al. 2019, as in URLB): reward the error in predicting a random network."""

import torch
from torch import Tensor

from lit_qd.networks.stacked import StackedMLP
from lit_qd.online.reward import IntrinsicReward
from lit_qd.training.optim import Adam
from lit_qd.types import Logs, Spaces, Window


class RND(IntrinsicReward):
    moments: Tensor  # The count, mean and variance of all errors so far.

    def __init__(self, spaces: Spaces, hidden_size: int, size: int, learning_rate: float) -> None:
        super().__init__()
        self.predictor, self.target = (
            StackedMLP(1, spaces.obs_size, size, hidden_size, 2, wide_head=True).orthogonal() for _ in range(2)
        )
        self.target.requires_grad_(False)
        self.optimizer = Adam(self.predictor, learning_rate)
        self.register_buffer("moments", torch.tensor([1e-4, 0, 1], dtype=torch.float64))

    def forward(self, batch: Window) -> tuple[Tensor, Logs]:
        variance, mean = torch.var_mean(batch.obs, 0, correction=0)
        obs = ((batch.obs - mean) * (variance + 1e-5).rsqrt()).clamp(-5, 5)[None]
        target = self.target(obs)
        loss = (self.predictor(obs) - target).square().mean()
        self.optimizer.descend(loss)
        with torch.no_grad():
            error = (self.predictor(obs) - target).square().mean(-1)[0]
            self.merge(error.double())
        return error / (self.moments[2].sqrt() + 1e-8).to(error.dtype), {"loss/distillation": loss}

    def merge(self, errors: Tensor) -> None:
        count, mean, variance = self.moments
        share, shift = len(errors) / (count + len(errors)), errors.mean() - mean
        variance = variance.lerp(errors.var(correction=0), share) + share * (1 - share) * shift.square()
        self.moments.copy_(torch.stack([count + len(errors), mean + share * shift, variance]))
