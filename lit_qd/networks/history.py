"""What a policy is given at each step. Only this module knows how that is laid out:

    [ readings | last action | `history` differences of those two, newest first | sin, cos of the time of day ]

The window holds differences because successive readings are nearly equal, which would hide what tells them apart.
With no history there is no last action either. A discrete action is one-hot.
"""

import math
from typing import Any

import torch
from torch import Tensor

from lit_qd.formulas import Values
from lit_qd.networks.choices import Choices
from lit_qd.types import Spaces

DAY = 86_400
JITTER = 0.5  # Of a step. Two times that are further than this from one step apart have a gap between them.


class History:
    """Builds and reads inputs [..., I] in raw units. It holds no state, and all of it is differentiable.

    Readings are [..., O]. Actions are [..., A], and discrete ones either integers [...] or one-hot [..., K]. Times are
    seconds [...] since any midnight, in float64 if they are large; they are needed only for the time of day.
    """

    def __init__(self, spaces: Spaces) -> None:
        self.spaces, self.steps = spaces, spaces.history
        self._pair = spaces.obs_size + (spaces.action_width if self.steps else 0)
        self._clock = self._pair * (1 + self.steps)
        self._readings = {name: column for column, name in enumerate(spaces.obs_labels)}
        self._actions = {name: part for part, name in enumerate(spaces.action_labels)}

    def start(self, readings: Tensor, last_action: Tensor | None = None, seconds: Tensor | None = None) -> Tensor:
        """The inputs with nothing remembered, as if all had been steady. By default, as the logs usually begin."""
        if last_action is None and self.steps:
            last_action = self.first_action().to(readings).expand(*readings.shape[:-1], -1)
        if seconds is None:
            seconds = torch.full_like(readings[..., 0], self.spaces.first_time)
        pair = self._paired(readings, last_action)
        steady = pair.new_zeros(*pair.shape[:-1], self._clock - self._pair)
        return torch.cat([pair, steady, *self._time_of_day(seconds, pair)], -1)

    def advance(
        self,
        inputs: Tensor,
        readings: Tensor,
        last_action: Tensor,
        seconds: Tensor | None = None,
        remembered: Tensor | None = None,
    ) -> Tensor:
        """The inputs one step after `inputs`, where `last_action` was taken and led to `readings`.

        With no `seconds` the clock moves on by one step. Where `remembered` [..., 1] is false, this is a `start`.
        """
        parts = [pair := self._paired(readings, last_action)]
        if self.steps:
            window = torch.cat(
                [pair - inputs[..., : self._pair], inputs[..., self._pair : self._clock - self._pair]], -1
            )
            parts.append(window if remembered is None else torch.where(remembered, window, 0))
        if seconds is None and self.spaces.time_of_day:
            angle = torch.atan2(*inputs[..., self._clock :].detach().unbind(-1))
            seconds = angle * (DAY / math.tau) + (self.spaces.step_seconds or 0)
        return torch.cat([*parts, *self._time_of_day(seconds, pair)], -1)

    def of_window(self, readings: Tensor, last_actions: Tensor, seconds: Tensor | None) -> Tensor:
        """The inputs from the latest 1 + `history` steps at once, which lie newest first on the second axis."""
        pairs = self._paired(readings, last_actions)
        window = (pairs[:, :-1] - pairs[:, 1:]).flatten(1)
        return torch.cat([pairs[:, 0], window, *self._time_of_day(seconds, pairs)], -1)

    def adjacent(self, earlier: Any, later: Any) -> Any:
        """Whether times, in tensors or arrays, are one step apart. In logs with no regular step, any two are."""
        step = self.spaces.step_seconds
        return abs(later - earlier - step) <= JITTER * step if step else abs(later - earlier) < math.inf

    def first_action(self) -> Tensor:
        """As a vector: what is taken to have been applied before the first step, where nobody says."""
        spaces = self.spaces
        if spaces.action_choices:
            return self.vector(torch.tensor(int(spaces.first_action[0]) if spaces.first_action else 0)).float()
        middle = [(low + high) / 2 for low, high in zip(spaces.action_low, spaces.action_high)]
        return torch.tensor(spaces.first_action or middle, dtype=torch.float32)

    def vector(self, action: Tensor) -> Tensor:
        """Integer choices as one-hot flags. Any other action is a vector already."""
        if action.is_floating_point() or action.dtype == torch.bool:
            return action
        return action[..., None] == torch.arange(self.spaces.action_choices, device=action.device)

    def readings(self, inputs: Tensor) -> Tensor:
        return inputs[..., : self.spaces.obs_size]

    def last_action(self, inputs: Tensor) -> Tensor:
        return inputs[..., self.spaces.obs_size : self._pair]

    def time_of_day(self, inputs: Tensor) -> Tensor:
        """Its sine and cosine, or nothing."""
        return inputs[..., self._clock :]

    def mask(self, inputs: Tensor) -> Tensor:
        return inputs[..., self.spaces.obs_size - self.spaces.action_choices : self.spaces.obs_size]

    def legal(self, inputs: Tensor) -> Tensor:
        """[..., K]: which choices a mask allows. Scaling leaves a mask as it is, so the inputs may be scaled."""
        return self.mask(inputs) > 0.5

    def needed_for(self, name: str, shift: int) -> int:
        """The history that `value` needs."""
        if name in self._actions and shift < 0:
            return max(1, -shift - 1)
        return max(0, -shift) if name in self._readings else 0

    def value(self, inputs: Tensor, name: str, shift: int) -> Tensor:
        """[...]: a reading at `shift` ≤ 0 steps from now, or an action at `shift` < 0. A choice is its code."""
        if name in self._readings:
            return self._earlier(inputs, self._readings[name], 1, -shift)[..., 0]
        return self._part(self._earlier(inputs, self.spaces.obs_size, self.spaces.action_width, -shift - 1), name)

    def values(self, inputs: Tensor, action: Tensor, following: Tensor) -> Values:
        """What a formula reads on a step from `inputs` to `following`."""

        def value(name: str, shift: int) -> Tensor:
            if name in self._actions and shift == 0:
                return self._part(self.vector(action).to(inputs.dtype), name)
            return self.value(following, name, shift - 1) if shift > 0 else self.value(inputs, name, shift)

        return value

    def _earlier(self, inputs: Tensor, first: int, count: int, steps: int) -> Tensor:
        if not (0 <= steps <= self.steps and first < self._pair):
            raise IndexError(f"A history of {self.steps} steps does not reach that value.")
        columns = inputs[..., : self._pair * (1 + steps)].unflatten(-1, (-1, self._pair))[..., first : first + count]
        return columns[..., 0, :] - columns[..., 1:, :].sum(-2) if steps else columns[..., 0, :]

    def _part(self, action: Tensor, name: str) -> Tensor:
        part = self._actions[name]
        if not self.spaces.action_choices:
            return action[..., part]
        codes = (numbers[part] for numbers in Choices(self.spaces).numbers)
        return torch.stack([code * share for code, share in zip(codes, action.unbind(-1))]).sum(0)

    def _paired(self, readings: Tensor, last_action: Tensor | None) -> Tensor:
        if not self.steps:
            return readings
        assert last_action is not None
        return torch.cat([readings, self.vector(last_action).to(readings.dtype)], -1)

    def _time_of_day(self, seconds: Tensor | None, like: Tensor) -> list[Tensor]:
        if not self.spaces.time_of_day:
            return []
        assert seconds is not None
        angle = (seconds % DAY).to(like.dtype)[..., None] * (math.tau / DAY)
        return [angle.sin(), angle.cos()]
