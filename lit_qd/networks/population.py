"""Trained policies with their scaling: all that acting needs."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from lit_qd.errors import Diverged, InputError
from lit_qd.networks.allocation import NoLargerThan
from lit_qd.networks.choices import Choices
from lit_qd.networks.controller import Controller
from lit_qd.networks.observations import part
from lit_qd.networks.policies import POLICIES, Policy, UniformPolicy
from lit_qd.networks.policies.categorical import drawn
from lit_qd.networks.scaling import Scaling
from lit_qd.types import Spaces

Observations = Tensor | np.ndarray | Mapping[str, Any] | tuple[Any, ...]


class Population(nn.Module):
    """M policies that read raw observations and act in the environment's units. One policy is M = 1.

    Attributes:
        measures: [M, K], each agent's mean of the mapping's `measures` in their order, if its learner predicts them.
        reading_range: [2, O], the least and the greatest of each reading in the logs, if that is known.
    """

    def __init__(self, policy: Policy, scaling: Scaling, spaces: Spaces) -> None:
        super().__init__()
        self.policy, self.scaling, self.spaces = policy, scaling, spaces
        self.measures: Tensor | None = None
        self.reading_range: Tensor | None = None

    @classmethod
    def uniform(cls, spaces: Spaces) -> Self:
        """One agent that acts at random."""
        policy = UniformPolicy(1, spaces.action_size, spaces.action_choices, len(spaces.obs_shape))
        return cls(policy, Scaling(spaces), spaces)

    @property
    def num_agents(self) -> int:
        return self.policy.num_agents

    def forward(self, obs: Tensor, sample: bool = False, generator: torch.Generator | None = None) -> Tensor:
        if self.spaces.masked:
            log_probs = self.log_probs(obs)
            return drawn(log_probs, generator) if sample else log_probs.argmax(-1)
        scaled = self.scaling.obs(obs)
        action = self.policy.sample(scaled, generator) if sample else self.policy.act(scaled)
        return self.scaling.native_action(action, obs)

    def log_probs(self, obs: Tensor) -> Tensor:
        """[M, B, K], for discrete actions."""
        return self.scaling.restricted(self.policy(self.scaling.obs(obs)), obs)

    def act(self, obs: Observations) -> Any:
        """Deterministic actions [M, B, A] for observations [M, B, O], or [B, O] if all agents see the same.

        Observations with named parts may also be given as a dictionary of such arrays. Pixels are the latest
        four grey frames, [M, B, 4, 84, 84] from 0 to 255. Discrete actions come back as the logs had them: a tensor
        [M, B] of their codes, or a NumPy array of their words, with one more axis if they have several parts.
        """
        return self._spoken(self.decide(obs))

    def sample(self, obs: Observations, generator: torch.Generator | None = None) -> Any:
        """Like `act`, with actions drawn from each agent's distribution."""
        return self._spoken(self.decide(obs, True, generator))

    @torch.no_grad()
    def decide(self, obs: Observations, sample: bool = False, generator: torch.Generator | None = None) -> Tensor:
        """`act` or `sample`, with actions as a `Dataset` holds them: choices are counted from 0."""
        if (tensor := self._tensor(obs)).numel():
            return self(tensor, sample, generator)
        return self(tensor.new_zeros(1, *self.spaces.obs_shape), sample, generator)[:, :0]

    def _spoken(self, action: Tensor) -> Tensor | np.ndarray:
        return Choices(self.spaces).spoken(action) if self.spaces.choice_values else action

    def _converted(self, array: Any) -> Tensor:
        like = self.scaling.obs_mean
        array = np.ascontiguousarray(array) if isinstance(array, np.ndarray) else array  # torch takes no reversed view.
        return torch.as_tensor(array, dtype=like.dtype, device=like.device)

    def _tensor(self, obs: Observations) -> Tensor:
        if isinstance(obs, Mapping | tuple) and self.spaces.obs_parts:
            obs = torch.cat([self._converted(part(obs, name, self.spaces)) for name in self.spaces.obs_parts], -1)
        tensor = self._converted(part(obs, "", self.spaces))
        shape = self.spaces.obs_shape
        axes = len(shape) + 1  # With the batch.
        leading = (), (1,), (self.num_agents,)
        if tensor.ndim < axes or tensor.shape[1 - axes :] != shape or tensor.shape[:-axes] not in leading:
            if shape != (self.spaces.obs_size,) and not self.spaces.pixels:
                raise InputError(
                    "These policies take earlier steps or the time of day as well as the readings; "
                    "use population.controller(agent).step, which keeps those."
                )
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
        state["measures"] = state["measures"] and state["measures"][index : index + 1]
        state["weights"] |= {
            f"policy.{name}": tensor[index : index + 1].cpu()
            for name, tensor in self.policy.state_dict().items()
            if name.startswith(self.policy.per_agent)
        }
        return self.from_state(state)

    def controller(self, agent: int) -> Controller:
        """One agent, to be stepped with readings by name. It keeps its own history, and holds still on bad readings."""
        return Controller(self.agent(agent))

    def digest(self) -> str:
        """The SHA-256 of the weights."""
        return hashlib.sha256(b"".join(x.cpu().numpy().tobytes() for x in self.state_dict().values())).hexdigest()

    def state(self) -> dict[str, Any]:
        """A copy as plain data and CPU tensors, which `torch.load(weights_only=True)` can read back."""
        return {
            "policy": type(self.policy).__name__,
            "sizes": dict(self.policy.sizes),
            "spaces": asdict(self.spaces),
            "measures": None if self.measures is None else self.measures.tolist(),
            "reading_range": None if self.reading_range is None else self.reading_range.tolist(),
            "weights": {name: value.to("cpu", copy=True) for name, value in self.state_dict().items()},
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Rebuild a population on the CPU, in float32, leaving the global random stream where it was."""
        spaces = Spaces(**state["spaces"])
        with torch.random.fork_rng(devices=[]), NoLargerThan(state["weights"].values()):
            population = cls(POLICIES[state["policy"]](**state["sizes"]), Scaling(spaces), spaces)
        population.load_state_dict(state["weights"])
        population.recall(state)
        return population.requires_grad_(False)

    def recall(self, state: dict[str, Any]) -> None:
        """Take from a `state` what it holds beside the weights."""
        measures, extremes = state.get("measures"), state.get("reading_range")
        self.measures = torch.tensor(measures) if measures else None
        self.reading_range = torch.tensor(extremes).view(2, self.spaces.obs_size) if extremes else None

    def cover(self, extremes: Tensor | None) -> None:
        """Widen `reading_range` to hold `extremes` [2, O]."""
        if extremes is not None:
            both = extremes if self.reading_range is None else torch.cat([extremes, self.reading_range])
            self.reading_range = torch.stack([*both.aminmax(dim=0)])
