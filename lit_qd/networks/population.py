"""Trained policies with their scaling: all that acting needs."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from lit_qd.errors import InputError
from lit_qd.networks.policies import POLICIES, Policy
from lit_qd.networks.scaling import Scaling
from lit_qd.types import Spaces


class Population(nn.Module):
    """M policies that read raw observations and act in the environment's units. One policy is M = 1."""

    def __init__(self, policy: Policy, scaling: Scaling, spaces: Spaces) -> None:
        super().__init__()
        self.policy, self.scaling, self.spaces = policy, scaling, spaces

    @property
    def num_agents(self) -> int:
        return self.policy.num_agents

    def forward(self, obs: Tensor) -> Tensor:
        return self.scaling.native_action(self.policy(self.scaling.obs(obs)).mean.tanh())

    @torch.no_grad()
    def act(self, obs: Tensor | np.ndarray | Mapping[str, Any]) -> Tensor:
        """Deterministic actions [M, B, A] for observations [M, B, O], or [B, O] if all agents see the same.

        Observations with named parts may also be given as a dictionary of such arrays.
        """
        return self(self._tensor(obs))

    @torch.no_grad()
    def sample(self, obs: Tensor | np.ndarray | Mapping[str, Any], generator: torch.Generator | None = None) -> Tensor:
        """Like `act`, with actions drawn from each agent's distribution."""
        raw = self.policy(self.scaling.obs(self._tensor(obs))).sample(generator)
        return self.scaling.native_action(raw.tanh())

    def _tensor(self, obs: Tensor | np.ndarray | Mapping[str, Any]) -> Tensor:
        like = self.scaling.obs_mean
        if isinstance(obs, Mapping) and self.spaces.obs_parts:
            obs = torch.cat([torch.as_tensor(_part(obs, name)).to(like) for name in self.spaces.obs_parts], -1)
        tensor = torch.as_tensor(obs, dtype=like.dtype, device=like.device)
        if tensor.shape[:-2] not in ((), (1,), (self.num_agents,)) or tensor.ndim < 2 or tensor.shape[-1] != len(like):
            raise InputError(
                f"Expected observations shaped [{self.num_agents}, batch, {len(like)}] or [batch, {len(like)}], "
                f"but got {list(tensor.shape)}."
            )
        return tensor

    def state(self) -> dict[str, Any]:
        """A copy as plain data and CPU tensors, which `torch.load(weights_only=True)` can read back."""
        return {
            "policy": type(self.policy).__name__,
            "sizes": dict(self.policy.sizes),
            "spaces": asdict(self.spaces),
            "weights": {name: value.to("cpu", copy=True) for name, value in self.state_dict().items()},
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Rebuild a population on the CPU, in float32, leaving the global random stream where it was."""
        spaces = Spaces(**state["spaces"])
        with torch.random.fork_rng(devices=[]):
            population = cls(POLICIES[state["policy"]](**state["sizes"]), Scaling(spaces), spaces)
        population.load_state_dict(state["weights"])
        return population.requires_grad_(False)


def _part(obs: Any, name: str) -> Any:
    for key in name.split("/"):
        if key not in obs:
            raise InputError(f"The observation lacks its part {name!r}; it has {', '.join(map(repr, obs))}.")
        obs = obs[key]
    return obs
