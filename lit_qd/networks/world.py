"""What a dataset says about its world: where actions lead, and which states it has seen."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from lit_qd.networks.stacked import StackedMLP


class Outcome(NamedTuple):
    """One predicted step. The change and the reward are in units of their standard deviations in the data."""

    change: Tensor  # [..., O]
    reward: Tensor  # [...]
    termination_logit: Tensor  # [...]


class WorldModel(nn.Module):
    """A dynamics network and a denoiser, both smooth so that gradients through them mean something."""

    def __init__(self, obs_size: int, action_size: int, hidden_size: int) -> None:
        super().__init__()
        self.dynamics = StackedMLP(1, obs_size + action_size, obs_size + 2, hidden_size, 3, 1e-3, smooth=True)
        self.denoiser = StackedMLP(1, obs_size, obs_size, hidden_size, 2, 1e-3, smooth=True)

    def forward(self, obs: Tensor, action: Tensor) -> Outcome:
        joined = torch.cat([obs, action], -1)
        outputs = self.dynamics(joined.view(1, -1, joined.shape[-1])).view(*obs.shape[:-1], -1)
        change, reward, logit = outputs.split([obs.shape[-1], 1, 1], -1)
        return Outcome(change, reward.squeeze(-1), logit.squeeze(-1))

    def displacement(self, obs: Tensor) -> Tensor:
        """The noise that would have to be added to logged states to give `obs` [..., O].

        It points away from the data: up to scale, it is the gradient of −log p(obs) for the blurred data.
        """
        return self.denoiser(obs.reshape(1, -1, obs.shape[-1])).view(obs.shape)
