"""What a dataset says about its world: where actions lead, which states it has seen, and how they turned out."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from lit_qd.networks.stacked import StackedMLP

MEMBERS = 3  # Dynamics networks. They err differently, so an agent cannot lean on the mistakes of one.


class Outcome(NamedTuple):
    """One predicted step. The change and the reward are in units of their standard deviations in the data."""

    change: Tensor  # [..., O]
    reward: Tensor  # [...]
    termination_logit: Tensor  # [...]


class WorldModel(nn.Module):
    """Dynamics networks, a denoiser and a value function, all smooth so that gradients through them mean something."""

    def __init__(self, obs_size: int, action_size: int, hidden_size: int) -> None:
        super().__init__()
        self.dynamics = StackedMLP(
            MEMBERS, obs_size + action_size, obs_size + 2, hidden_size * 5 // 8, 4, 1e-3, smooth=True
        )
        self.denoiser = StackedMLP(1, obs_size, obs_size, hidden_size, 2, 1e-3, smooth=True)
        self.outlook = StackedMLP(1, obs_size, 1, hidden_size // 2, 2, 1e-3, smooth=True)

    def forward(self, obs: Tensor, action: Tensor) -> Outcome:
        """Each member's prediction for its own rows: `obs` is [MEMBERS, B, O]."""
        outputs = self.dynamics(torch.cat([obs, action], -1))
        change, reward, logit = outputs.split([obs.shape[-1], 1, 1], -1)
        return Outcome(change, reward.squeeze(-1), logit.squeeze(-1))

    def displacement(self, obs: Tensor) -> Tensor:
        """The noise that would have to be added to logged states to give `obs` [..., O].

        It points away from the data: up to scale, it is the gradient of −log p(obs) for the blurred data.
        """
        return self.denoiser(obs.reshape(1, -1, obs.shape[-1])).view(obs.shape)

    def value(self, obs: Tensor) -> Tensor:
        """The logged behaviour's discounted reward from `obs` [..., O] on, above that of average steps without end."""
        return 20 * self.outlook(obs.reshape(1, -1, obs.shape[-1])).view(obs.shape[:-1])  # Values sum many rewards.
