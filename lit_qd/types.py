"""The records that every layer shares.

Shapes throughout the package: M agents, N critics, B batch, O observation size, A action size, T time.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from torch import Tensor

Logs = dict[str, Tensor]


class Transition(NamedTuple):
    """A batch of steps. `terminated` marks true endings only; a time limit is not one."""

    obs: Tensor  # [B, O]
    action: Tensor  # [B, A]
    reward: Tensor  # [B]
    next_obs: Tensor  # [B, O]
    terminated: Tensor  # [B]


class Episode(NamedTuple):
    """One episode in the environment's units. If it did not terminate, it was truncated."""

    obs: np.ndarray  # [T + 1, O]
    action: np.ndarray  # [T, A]
    reward: np.ndarray  # [T]
    terminated: bool


@dataclass(frozen=True)
class Spaces:
    """What a policy reads and writes.

    Attributes:
        obs_size: Length of the flat observation.
        action_low: Lower bound of each action dimension.
        action_high: Upper bound of each action dimension.
        obs_parts: For observations with named parts, the size of each, in the order they are joined.
        action_choices: For discrete actions, how many there are; the bounds are then empty. Otherwise 0.
    """

    obs_size: int
    action_low: list[float]
    action_high: list[float]
    obs_parts: dict[str, int] = field(default_factory=dict)
    action_choices: int = 0

    @property
    def action_size(self) -> int:
        return len(self.action_low)

    def __str__(self) -> str:
        observations = f"{self.obs_size} observations" + f" ({', '.join(self.obs_parts)})" * bool(self.obs_parts)
        if self.action_choices:
            return f"{observations} and {self.action_choices} discrete actions"
        low, high = (
            f"{bounds[0]:g}" if len(set(bounds)) == 1 else "(" + ", ".join(f"{x:g}" for x in bounds) + ")"
            for bounds in (self.action_low, self.action_high)
        )
        return f"{observations} and {self.action_size} action{'s' * (self.action_size > 1)} from {low} to {high}"
