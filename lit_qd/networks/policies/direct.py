"""Policies whose mean is already squashed: `forward` gives a Gaussian over the actions themselves."""

import math

import torch
from torch import Tensor, nn

from lit_qd.functional.distributions import Gaussian
from lit_qd.networks.policies.base import Policy
from lit_qd.networks.stacked import NormedMLP, StackedMLP


class DirectPolicy(Policy):
    def act(self, obs: Tensor) -> Tensor:
        return self(obs).mean

    def sample(self, obs: Tensor, generator: torch.Generator | None = None) -> Tensor:
        return self(obs).sample(generator).clamp(-1, 1)


class NoisyPolicy(DirectPolicy):
    """DDPG's actor, with noise of a fixed size. With `skills`, the agents are one network told apart by a one-hot."""

    per_agent = ("codes",)
    codes: Tensor  # [M, skills]

    def __init__(
        self, num_agents: int, obs_size: int, action_size: int, hidden_size: int, noise: float, skills: int = 0
    ) -> None:
        sizes = {"obs_size": obs_size, "action_size": action_size, "hidden_size": hidden_size}
        super().__init__(num_agents=num_agents, **sizes, noise=noise, skills=skills)
        self.noise, self.inputs = noise, obs_size + skills
        self.net = NormedMLP(1, self.inputs, action_size, hidden_size)
        self.register_buffer("codes", torch.eye(num_agents, skills))

    def with_skill(self, obs: Tensor, agent: Tensor) -> Tensor:
        """The network's inputs for `obs` [B, O] and `agent` [B]."""
        return torch.cat([obs, self.codes[agent]], -1) if self.codes.numel() else obs

    def mean(self, inputs: Tensor) -> Tensor:
        """[B, inputs] to [B, A]."""
        return self.net(inputs[None])[0].tanh()

    def forward(self, obs: Tensor) -> Gaussian:
        obs = obs.expand(self.num_agents, -1, -1)
        if self.codes.numel():
            obs = torch.cat([obs, self.codes[:, None].expand(-1, obs.shape[1], -1)], -1)
        mean = self.mean(obs.flatten(0, 1)).unflatten(0, obs.shape[:2])
        return Gaussian(mean, torch.full_like(mean, math.log(self.noise)))


class PlainPolicy(DirectPolicy):
    """IQL's actor for each agent, with a learned spread that is the same in every state."""

    per_agent = ("net.", "log_std")

    def __init__(self, num_agents: int, obs_size: int, action_size: int, hidden_size: int, depth: int) -> None:
        super().__init__(
            num_agents=num_agents, obs_size=obs_size, action_size=action_size, hidden_size=hidden_size, depth=depth
        )
        self.net = StackedMLP(num_agents, obs_size, action_size, hidden_size, depth).like_torch()
        self.log_std = nn.Parameter(torch.zeros(num_agents, 1, action_size))

    def forward(self, obs: Tensor) -> Gaussian:
        mean = self.net(obs.expand(self.num_agents, -1, -1)).tanh()
        return Gaussian(mean, self.log_std.clamp(-5, 2).expand_as(mean))


def embedding_size(obs_size: int) -> int:
    """DiveOff embeds its latent in as many ReLUs as there are observations. Of very few, all might die."""
    return max(obs_size, 8)


class LatentPolicy(DirectPolicy):
    """DiveOff's one actor μ(s, z). Agent m is that actor at a fixed latent in the plane."""

    per_agent = ("latents",)
    latents: Tensor  # [M, 2]

    def __init__(self, num_agents: int, obs_size: int, action_size: int, hidden_size: int, log_std: float) -> None:
        super().__init__(
            num_agents=num_agents, obs_size=obs_size, action_size=action_size, hidden_size=hidden_size, log_std=log_std
        )
        self.log_std, self.embedding = log_std, nn.Linear(2, embedding_size(obs_size))
        self.net = StackedMLP(1, obs_size + embedding_size(obs_size), action_size, hidden_size, 2).like_torch()
        self.register_buffer("latents", torch.zeros(num_agents, 2))

    def at(self, obs: Tensor, latent: Tensor) -> Gaussian:
        """The policy at `obs` [B, O] and `latent` [B, 2]."""
        mean = self.net(torch.cat([obs, self.embedding(latent).relu()], -1)[None])[0].tanh()
        return Gaussian(mean, torch.full_like(mean, self.log_std))

    def forward(self, obs: Tensor) -> Gaussian:
        obs = obs.expand(self.num_agents, -1, -1)
        latents = self.latents[:, None].expand(-1, obs.shape[1], -1)
        return Gaussian(
            *(part.unflatten(0, obs.shape[:2]) for part in self.at(obs.flatten(0, 1), latents.flatten(0, 1)))
        )
