"""The records that every layer shares.

Shapes throughout the package: M agents, N critics, B batch, O observation size, A action size, T time.
Where policies remember, what they take is longer than an observation: I inputs, of which the first O are the readings.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from torch import Tensor

Logs = dict[str, Tensor]
FRAME_SIDE, STACKED_FRAMES = 84, 4  # Images are reduced to grey squares, and a policy sees the latest few.


class Transition(NamedTuple):
    """A batch of steps. `terminated` marks true endings only; a time limit is not one."""

    obs: Tensor  # [B, O]
    action: Tensor  # [B, A]
    reward: Tensor  # [B]
    next_obs: Tensor  # [B, O]
    terminated: Tensor  # [B]


class Window(NamedTuple):
    """A `Transition` whose `next_obs` and `terminated` lie up to n steps ahead in the same episode."""

    obs: Tensor
    action: Tensor
    reward: Tensor  # Of the first step alone.
    next_obs: Tensor
    terminated: Tensor
    steps: Tensor  # [B]: n, or fewer where the episode or the buffer ends.
    agent: Tensor  # [B]: which of the population's agents played the episode.


class Tagged(NamedTuple):
    """A `Transition` with values that a learner has attached to each row of its dataset."""

    obs: Tensor
    action: Tensor
    reward: Tensor
    next_obs: Tensor
    terminated: Tensor
    tags: Tensor  # [B, K]


Batch = Transition | Window | Tagged


class Episode(NamedTuple):
    """One episode in the environment's units. If it did not terminate, it was truncated."""

    obs: np.ndarray  # [T + 1, O]; for pixels, each row is one flat frame.
    action: np.ndarray  # [T, A], or [T] for discrete actions.
    reward: np.ndarray  # [T]
    terminated: bool
    physics: np.ndarray | None = None  # [T + 1, P], the simulator's state.


@dataclass(frozen=True)
class Objectives:
    """What the user wants of agents. Formulas are text, over the names in `Spaces`.

    Attributes:
        rewarded: Whether the logs have rewards. If not, they are stored as zeros.
        reward: The formula that gave the rewards, if one did.
        limits: Inequalities that every step should keep.
        measures: Named formulas. An agent's measure is the mean over its steps.
    """

    rewarded: bool = True
    reward: str | None = None
    limits: list[str] = field(default_factory=list)
    measures: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Spaces:
    """What a policy reads and writes.

    Attributes:
        obs_size: Length of the flat observation, which is the count of readings.
        action_low: Lower bound of each action dimension.
        action_high: Upper bound of each action dimension.
        obs_parts: For observations with named parts, the size of each, in the order they are joined.
        action_choices: For discrete actions, how many there are; the bounds are then empty. Otherwise 0.
        pixels: Whether observations are images. `obs_size` is then that of one frame.
        obs_names: For data from a table, the user's name for each observation: its short name, or else its column.
        action_names: The same for each action.
        exogenous: How many observations actions do not affect. They follow the others, and precede any mask.
        masked: Whether the last `action_choices` observations say which choices are legal, as 1 or 0.
        choice_values: For each part of a discrete action, the user's own codes or words. A choice counts through their
            combinations, the last part fastest. It is empty if there is one part, counted from 0.
        action_rate: The largest move of each action in one step, if there is one.
        history: How many earlier steps a policy remembers.
        time_of_day: Whether a policy is told the time of day.
        step_seconds: The time between steps, if the logs have timestamps.
        obs_choices: For each part of `obs_parts` that is held one-hot, the codes that each of its numbers can take. A
            lone part is named "".
        first_action: With history, the action with which the logged episodes usually begin; a choice is counted from 0.
        first_time: The time of day at which they usually do, in seconds.
    """

    obs_size: int
    action_low: list[float]
    action_high: list[float]
    obs_parts: dict[str, int] = field(default_factory=dict)
    action_choices: int = 0
    pixels: bool = False
    obs_names: list[str] = field(default_factory=list)
    action_names: list[str] = field(default_factory=list)
    exogenous: int = 0
    masked: bool = False
    choice_values: list[list[int | float | str]] = field(default_factory=list)
    action_rate: list[float] = field(default_factory=list)
    history: int = 0
    time_of_day: bool = False
    step_seconds: float | None = None
    obs_choices: dict[str, list[list[int]]] = field(default_factory=dict)
    first_action: list[float] = field(default_factory=list)
    first_time: float = 0.0

    @property
    def input_size(self) -> int:
        """Length of what networks take: the readings, and whatever `History` adds to them."""
        pair = self.obs_size + self.action_width
        return ((1 + self.history) * pair if self.history else self.obs_size) + 2 * self.time_of_day

    @property
    def obs_shape(self) -> tuple[int, ...]:
        """Of what a policy reads at one step."""
        return (STACKED_FRAMES, FRAME_SIDE, FRAME_SIDE) if self.pixels else (self.input_size,)

    @property
    def action_size(self) -> int:
        return len(self.action_low)

    @property
    def action_width(self) -> int:
        """Length of an action as a vector, in which a choice is one-hot."""
        return self.action_choices or self.action_size

    @property
    def affected(self) -> int:
        """How many readings come before the exogenous ones and the mask."""
        return self.obs_size - self.exogenous - self.masked * self.action_choices

    @property
    def obs_labels(self) -> list[str]:
        """`obs_names`, or where there are none `obs_0` and so on."""
        return self.obs_names or [f"obs_{index}" for index in range(self.obs_size)]

    @property
    def action_labels(self) -> list[str]:
        """The same for each action, or each part of a choice."""
        count = self.action_size or len(self.choice_values) or 1
        return self.action_names or [f"action_{index}" for index in range(count)]

    def __str__(self) -> str:
        parts = f" ({', '.join(self.obs_parts)})" if self.obs_parts else ""
        observations = "images" if self.pixels else f"{self.obs_size} observations{parts}"
        if self.action_choices:
            return f"{observations} and {self.action_choices} discrete actions"
        low, high = (
            f"{bounds[0]:g}" if len(set(bounds)) == 1 else "(" + ", ".join(f"{x:g}" for x in bounds) + ")"
            for bounds in (self.action_low, self.action_high)
        )
        actions = "actions" if self.action_size > 1 else "action"
        return f"{observations} and {self.action_size} {actions} from {low} to {high}"
