"""What every policy offers."""

import torch
from torch import Tensor, nn


class Policy(nn.Module):
    """M agents' policies. `sizes` are the constructor's arguments, from which a saved policy is rebuilt.

    Observations are scaled, and either shared, [B, O], or one per agent, [M, B, O]. Actions are [M, B, A] in
    [−1, 1], or [M, B] integers.
    """

    evaluated_by_sampling = False
    per_agent: tuple[str, ...] = ()  # How the names begin of the tensors whose first axis is the agent.

    def __init__(self, **sizes: float) -> None:
        super().__init__()
        self.sizes = sizes
        self.num_agents = int(sizes["num_agents"])

    def act(self, obs: Tensor) -> Tensor:
        """The deterministic action. By default `forward` gives a Gaussian over actions before a tanh."""
        return self(obs).mean.tanh()

    def sample(self, obs: Tensor, generator: torch.Generator | None = None) -> Tensor:
        return self(obs).sample(generator).tanh()


class UniformPolicy(Policy):
    """Uniformly random actions. Its deterministic action is the middle of the range, or the first choice."""

    evaluated_by_sampling = True

    def __init__(self, num_agents: int, action_size: int, choices: int, obs_axes: int = 1) -> None:
        super().__init__(num_agents=num_agents, action_size=action_size, choices=choices, obs_axes=obs_axes)
        self.action_size, self.choices, self.obs_axes = action_size, choices, obs_axes

    def act(self, obs: Tensor) -> Tensor:
        shape = self.num_agents, obs.shape[-1 - self.obs_axes]
        return obs.new_zeros(shape, dtype=torch.int64) if self.choices else obs.new_zeros(*shape, self.action_size)

    def sample(self, obs: Tensor, generator: torch.Generator | None = None) -> Tensor:
        action = self.act(obs)
        if self.choices:
            return action.random_(self.choices, generator=generator)
        return action.uniform_(-1, 1, generator=generator)
