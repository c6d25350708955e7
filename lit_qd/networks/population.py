"""Trained policies with their scaling: all that acting needs."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from lit_qd.errors import Diverged, InputError
from lit_qd.networks.allocation import NoLargerThan
from lit_qd.networks.policies import POLICIES, Policy, UniformPolicy
from lit_qd.networks.scaling import Scaling
from lit_qd.types import Spaces


class Population(nn.Module):
    """M policies that read raw observations and act in the environment's units. One policy is M = 1."""

    def __init__(self, policy: Policy, scaling: Scaling, spaces: Spaces) -> None:
        super().__init__()
        self.policy, self.scaling, self.spaces = policy, scaling, spaces
        self._leading = (), (1,), (policy.num_agents,)

    @classmethod
    def uniform(cls, spaces: Spaces) -> Self:
        """One agent that acts at random."""
        policy = UniformPolicy(1, spaces.action_size, spaces.action_choices, len(spaces.obs_shape))
        return cls(policy, Scaling(spaces), spaces)

    @property
    def num_agents(self) -> int:
        return self.policy.num_agents

    def forward(self, obs: Tensor) -> Tensor:
        return self.scaling.native_action(self.policy.act(self.scaling.obs(obs)))

    @torch.no_grad()
    def act(self, obs: Tensor | np.ndarray | Mapping[str, Any]) -> Tensor:
        """Deterministic actions [M, B, A] for observations [M, B, O], or [B, O] if all agents see the same.

        Observations with named parts may also be given as a dictionary of such arrays. Pixels are the latest
        four grey frames, [M, B, 4, 84, 84] from 0 to 255. Discrete actions come back as integers [M, B].
        """
        return self._apply_to(self, obs)

    @torch.no_grad()
    def sample(self, obs: Tensor | np.ndarray | Mapping[str, Any], generator: torch.Generator | None = None) -> Tensor:
        """Like `act`, with actions drawn from each agent's distribution."""
        scaling, policy = self.scaling, self.policy
        return self._apply_to(lambda raw: scaling.native_action(policy.sample(scaling.obs(raw), generator)), obs)

    def _apply_to(self, act: Callable[[Tensor], Tensor], obs: Tensor | np.ndarray | Mapping[str, Any]) -> Tensor:
        tensor = self._tensor(obs)
        return act(tensor) if tensor.numel() else act(tensor.new_zeros(1, *self.spaces.obs_shape))[:, :0]

    def _converted(self, array: Any) -> Tensor:
        like = self.scaling.obs_mean
        array = np.ascontiguousarray(array) if isinstance(array, np.ndarray) else array  # torch takes no reversed view.
        return torch.as_tensor(array, dtype=like.dtype, device=like.device)

    def _tensor(self, obs: Tensor | np.ndarray | Mapping[str, Any]) -> Tensor:
        if isinstance(obs, Mapping) and self.spaces.obs_parts:
            obs = torch.cat([self._converted(_part(obs, name)) for name in self.spaces.obs_parts], -1)
        tensor = self._converted(obs)
        shape = self.spaces.obs_shape
        axes = len(shape) + 1  # With the batch.
        if tensor.ndim < axes or tensor.shape[1 - axes :] != shape or tensor.shape[:-axes] not in self._leading:
            sizes = ", ".join(map(str, shape))
            raise InputError(
                f"Expected observations shaped [{self.num_agents}, batch, {sizes}] or [batch, {sizes}], "
                f"but got {list(tensor.shape)}."
            )
        return tensor

    @torch.no_grad()
    def require_finite(self) -> None:
        """Refuse weights that are not finite, or so large that they overflow on observations of an ordinary size."""
        shape = 2 if self.spaces.pixels else 256, *self.spaces.obs_shape
        obs = torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(self.scaling.obs_mean)
        # A choice is finite whatever its probabilities are.
        chooses = self.spaces.action_choices and not isinstance(self.policy, UniformPolicy)
        outputs = self.policy(obs).exp() if chooses else self.policy.act(obs)
        if not all(tensor.isfinite().all() for tensor in (outputs, *self.state_dict().values())):
            raise Diverged("the policies' actions are not finite")

    def agent(self, index: int) -> "Population":
        """A population of this one agent, with a copy of only the weights that it uses."""
        if index not in range(self.num_agents):
            raise InputError(f"There is no agent {index}; choose from 0 to {self.num_agents - 1}.")
        state = self.state()
        state["sizes"]["num_agents"] = 1
        state["weights"] |= {
            f"policy.{name}": tensor[index : index + 1].cpu()
            for name, tensor in self.policy.state_dict().items()
            if name.startswith(self.policy.per_agent)
        }
        return self.from_state(state)

    def digest(self) -> str:
        """The SHA-256 of the weights."""
        return hashlib.sha256(b"".join(x.cpu().numpy().tobytes() for x in self.state_dict().values())).hexdigest()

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
        with torch.random.fork_rng(devices=[]), NoLargerThan(state["weights"].values()):
            population = cls(POLICIES[state["policy"]](**state["sizes"]), Scaling(spaces), spaces)
        population.load_state_dict(state["weights"])
        return population.requires_grad_(False)


def _part(obs: Any, name: str) -> Any:
    for key in name.split("/"):
        if key not in obs:
            raise InputError(f"The observation lacks its part {name!r}; it has {', '.join(map(repr, obs))}.")
        obs = obs[key]
    return obs
