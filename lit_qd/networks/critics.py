"""Ensembles of action-value networks."""

import torch
from torch import Tensor, nn

from lit_qd.functional.values import ValueAndSlope, scalar_head
from lit_qd.networks.stacked import StackedMLP


class Critics(nn.Module):
    """N critics for each of M agents."""

    def __init__(
        self, num_agents: int, num_critics: int, obs_size: int, action_size: int, hidden_size: int, depth: int
    ) -> None:
        super().__init__()
        self.stack = (num_agents, num_critics)
        self.net = StackedMLP(num_agents * num_critics, obs_size + action_size, 1, hidden_size, depth, 3e-3)

    def forward(self, obs: Tensor, action: Tensor) -> Tensor:
        """Q-values [M, N, B]. Either input may be shared, [B, ·], or one per agent, [M, B, ·]."""
        return scalar_head(*self.net.features(self._inputs(obs, action))).unflatten(0, self.stack)

    def with_slopes(self, obs: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """Q-values [M, N, B] and their action gradients [M, N, B, A], both differentiable in the weights only."""
        weights, biases = self.net.layers()
        value, slope = ValueAndSlope.apply(self._inputs(obs, action), action.shape[-1], *weights, *biases)
        return value.unflatten(0, self.stack), slope.unflatten(0, self.stack)

    def _inputs(self, obs: Tensor, action: Tensor) -> Tensor:
        agents, critics = self.stack
        joined = torch.cat([obs.expand(agents, -1, -1), action.expand(agents, -1, -1)], -1)
        return joined[:, None].expand(-1, critics, -1, -1).to(self.net.compute_dtype or joined.dtype).flatten(0, 1)
