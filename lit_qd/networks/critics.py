"""Ensembles of action-value networks."""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn

from lit_qd.functional.values import ValueAndActionGradient, scalar_head
from lit_qd.networks.stacked import StackedMLP


class Critics(nn.Module):
    """N critics for each of M agents. `network` builds the given number of stacked networks with one output."""

    def __init__(self, num_agents: int, num_critics: int, network: Callable[[int], StackedMLP]) -> None:
        super().__init__()
        self.stack = (num_agents, num_critics)
        self.net = network(num_agents * num_critics)

    @classmethod
    def plain(
        cls, num_agents: int, num_critics: int, obs_size: int, action_size: int, hidden_size: int, depth: int
    ) -> Self:
        """Critics that are ReLU networks and nothing else, as `with_action_gradients` needs."""
        inputs = obs_size + action_size
        return cls(num_agents, num_critics, lambda count: StackedMLP(count, inputs, 1, hidden_size, depth))

    def forward(self, obs: Tensor, action: Tensor) -> Tensor:
        """Q-values [M, N, B]. Either input may be shared, [B, ·], or one per agent, [M, B, ·]."""
        return scalar_head(*self.net.features(self._inputs(obs, action))).unflatten(0, self.stack)

    def of_many(self, obs: Tensor, actions: Tensor) -> Tensor:
        """One agent's Q-values [N, K, B] for K actions [K, B, A] in each state [B, O]."""
        return self(obs.repeat(len(actions), 1), actions.flatten(0, 1))[0].unflatten(1, actions.shape[:2])

    def with_action_gradients(self, obs: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """Q-values [M, N, B] and their action gradients [M, N, B, A], both differentiable in the weights only."""
        weights, biases = self.net.layers()
        value, gradient = ValueAndActionGradient.apply(self._inputs(obs, action), action.shape[-1], *weights, *biases)
        return value.unflatten(0, self.stack), gradient.unflatten(0, self.stack)

    def _inputs(self, obs: Tensor, action: Tensor) -> Tensor:
        agents, critics = self.stack
        joined = torch.cat([obs.expand(agents, -1, -1), action.expand(agents, -1, -1)], -1)
        return joined[:, None].expand(-1, critics, -1, -1).to(self.net.compute_dtype or joined.dtype).flatten(0, 1)


class DiscreteCritics(nn.Module):
    """N critics for each of M agents, with one output for each of K actions."""

    def __init__(
        self, num_agents: int, num_critics: int, obs_size: int, choices: int, hidden_size: int, depth: int
    ) -> None:
        super().__init__()
        self.stack = (num_agents, num_critics)
        self.net = StackedMLP(num_agents * num_critics, obs_size, choices, hidden_size, depth)

    def forward(self, obs: Tensor, action: Tensor | None = None) -> Tensor:
        """Q-values [M, N, B, K] at `obs` [B, O], or [M, N, B] of the given actions [B]."""
        values = self.net(obs.expand(self.stack[0] * self.stack[1], -1, -1)).unflatten(0, self.stack)
        return values if action is None else chosen(values, action)


def chosen(values: Tensor, action: Tensor) -> Tensor:
    """The entries [..., B] of `values` [..., B, K] that `action` [B] or [..., B] picks."""
    picked = action[..., None] == torch.arange(values.shape[-1], device=values.device)
    return values.where(picked, 0).sum(-1)
