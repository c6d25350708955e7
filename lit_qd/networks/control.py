"""One step of a deployed agent, as a function of tensors. The Python controller and the exports both run this."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from lit_qd.networks.choices import Choices

if TYPE_CHECKING:
    from lit_qd.networks.population import Population

BRIDGED = 3  # Flagged steps in a row over which history goes on. After more, it starts again.
LARGEST = 1e15  # No reading or time is larger, even where the logs' range is not known.


class ControlStep(nn.Module):
    """One agent's history, limits and checks, for B plants at once.

    A step is flagged if a reading, the time or the applied action is NaN or far outside what the logs showed. It then
    holds the last action, and remembers each unsound reading's last sound value in its place.

    Attributes:
        timed: Whether it reads the time.
        state_size: S. A state of zeros remembers nothing.
    """

    sound_readings: Tensor  # [2, O]: the least and the greatest that are not flagged.
    sound_actions: Tensor  # [2, A]
    bounds: Tensor  # [2, A]
    codes: Tensor  # [K, P]
    first_action: Tensor  # As a vector.

    def __init__(self, agent: "Population") -> None:
        super().__init__()
        self.agent, self.history, spaces = agent, agent.scaling.history, agent.spaces
        self.timed = spaces.time_of_day or bool(spaces.history and spaces.step_seconds)
        self._sizes = [spaces.input_size, spaces.action_width, 1, 1, 1]
        self.state_size = sum(self._sizes)
        unknown = torch.tensor([[-LARGEST], [LARGEST]]).repeat(1, spaces.obs_size)
        self.register_buffer("sound_readings", unknown if agent.reading_range is None else _near(agent.reading_range))
        self.register_buffer("first_action", self.history.first_action().double())
        if spaces.masked:  # A choice that the logs always allowed may yet be forbidden.
            self.history.mask(self.sound_readings).copy_(torch.tensor([[0.0], [1.0]]))
        if spaces.action_choices:
            self.register_buffer("codes", Choices(spaces).table())
        else:
            bounds = [
                [_inward(x, np.inf) for x in spaces.action_low],
                [_inward(x, -np.inf) for x in spaces.action_high],
            ]
            self.register_buffer("bounds", torch.tensor(bounds, dtype=torch.float64))
            self.register_buffer("sound_actions", _near(self.bounds))

    def forward(
        self, readings: Tensor, applied: Tensor, seconds: Tensor | None, state: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The action [B, P], whether the step is flagged [B], and the next state.

        Args:
            readings: [B, O] in float32.
            applied: [B, P] in float64, the action that was really applied last. A choice is its parts' numbers.
            seconds: [B] in float64, if it is `timed`.
            state: [B, S] in float64.
        """
        history, spaces = self.history, self.agent.spaces
        before, held, acted, patience, then = state.split_with_sizes(self._sizes, -1)
        before, remembered = before.float(), patience > 0
        sound, (last, known) = self.sound(readings), self._as_vector(applied)
        readings = readings.where(sound, history.readings(before))
        last, checks = last.where(known, held.where(acted > 0, self.first_action)), [sound, known]
        if seconds is not None:
            checks.append(told := seconds[:, None].abs() < LARGEST)
            now = seconds[:, None].where(told, then + (spaces.step_seconds or 0))
            remembered, then, seconds = remembered & history.adjacent(then, now), now, now[:, 0]
        if spaces.masked:
            checks.append(history.legal(readings).any(-1, keepdim=True))
        fine = torch.cat(checks, -1).all(-1, keepdim=True)

        inputs = history.advance(before, readings, last, seconds, remembered)
        if spaces.action_choices:
            choice = self.agent(inputs)[0].where(fine[:, 0], self._held_choice(last, inputs))
            action, held = self.codes[choice], history.vector(choice).double()
        else:
            action = held = self.agent(inputs)[0].double().where(fine, last).clamp(*self.bounds)
        patience = ((patience - 1) * remembered).masked_fill(fine, BRIDGED + 1)
        return action, ~fine[:, 0], torch.cat([inputs.double(), held, torch.ones_like(acted), patience, then], -1)

    def sound(self, readings: Tensor) -> Tensor:
        low, high = self.sound_readings
        return (readings >= low) & (readings <= high)

    def _as_vector(self, applied: Tensor) -> tuple[Tensor, Tensor]:
        """The action as `History` takes it, and which of it can be believed."""
        if self.agent.spaces.action_choices:
            matches = (applied[:, None].float() == self.codes.float()).all(-1)
            return matches.double(), matches.any(-1, keepdim=True)
        low, high = self.sound_actions
        return applied.clamp(*self.bounds), (applied >= low) & (applied <= high)

    def _held_choice(self, last: Tensor, inputs: Tensor) -> Tensor:
        """The last choice, unless the mask now forbids it and allows another, of which it is then the first."""
        return (last.float() + 2 * self.history.legal(inputs) if self.agent.spaces.masked else last.float()).argmax(-1)


def _near(extremes: Tensor) -> Tensor:
    """A range [2, ·] widened on each side by its own width, or where that is none by half of its size or of 1."""
    low, high = extremes
    margin = (high - low).where(high > low, high.abs().clamp_min(1) / 2)
    return torch.stack([low - margin, high + margin])


def _inward(bound: float, towards: float) -> float:
    """A float32 that lies within a bound, and within the decimal that it was rounded from. 0.1 rounds to above 0.1."""
    rounded = np.float32(bound)
    outside = any((exact - float(rounded)) * np.sign(towards) > 0 for exact in (bound, float(str(rounded))))
    return float(np.nextafter(rounded, np.float32(towards)) if outside else rounded)
