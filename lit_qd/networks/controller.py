"""An agent that runs a plant from Python: readings by name in, actions by name out."""

import logging
import math
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from lit_qd.errors import InputError
from lit_qd.networks.choices import Choices
from lit_qd.networks.control import ControlStep
from lit_qd.networks.observations import Names, part

if TYPE_CHECKING:
    from lit_qd.networks.population import Population

_LOG = logging.getLogger(__name__)


class Controller:
    """One agent with its own memory of earlier steps. `Population.controller` makes it.

    Attributes:
        flagged: Whether the latest step held the last action, because a reading was NaN or far outside the logs'
            range. For several plants it is an array.
    """

    flagged: Any

    def __init__(self, agent: "Population") -> None:
        if agent.spaces.pixels:
            raise InputError("A controller takes readings, not images; give population.act the latest four frames.")
        self.spaces, self._step = agent.spaces, ControlStep(agent)
        self._choices = Choices(self.spaces) if self.spaces.action_choices else None
        self._by_column, self._whole = Names.of(self.spaces, True), Names.of(self.spaces, False)
        self.reset()

    def reset(self) -> None:
        """Forget all earlier steps."""
        first = self._step.first_action
        self._action = (self._step.codes[first.argmax()] if self._choices else first).numpy()
        self._state: torch.Tensor | None = None
        self._seconds: np.ndarray | None = None
        self.flagged, self._any_flagged, self._any_gap = False, False, False

    def step(self, readings: Any, time: Any = None) -> dict[str, Any]:
        """The action to apply now, by name.

        Args:
            readings: A number for each name, or an array for several plants. An action's name gives what was really
                applied last, which is otherwise taken to be the last answer. Data with no names takes observations as
                its environment gives them.
            time: A `datetime` on the logs' clock, or one for each plant. After a gap, history starts again.
        """
        names, given = self._named(readings)
        values = [self._numbers(name, given[name], size) for name, size in names.readings.items()]
        applied, seconds = self._applied(names, given), self._in_seconds(time)
        shape = self._plants([*values, *applied, *([] if seconds is None else [seconds[..., None]])])
        count = math.prod(shape)
        flat = torch.from_numpy(_joined(values, count, np.float32))
        times = None if seconds is None else torch.from_numpy(np.full(count, seconds))
        state = torch.zeros(count, self._step.state_size, dtype=torch.float64) if self._state is None else self._state
        with torch.inference_mode():
            action, flagged, self._state = self._step(
                flat, torch.from_numpy(_joined(applied, count, np.float64)), times, state
            )
        self._action = action.numpy().reshape(*shape, -1)
        self.flagged = flagged.numpy() if shape else bool(flagged)
        self._report(flat, seconds)
        return self._answer(names)

    def _named(self, readings: Any) -> tuple[Names, Mapping[str, Any]]:
        spaces, given = self.spaces, dict(readings) if hasattr(readings, "keys") else {}
        if spaces.obs_names:
            given = _spread(given, [*spaces.obs_names, *spaces.action_names])
        if not (missing := [name for name in self._by_column.readings if name not in given]):
            return self._by_column, given
        if given and "obs" not in given and (spaces.obs_names or not spaces.obs_parts):
            raise InputError(f"The readings lack {missing[0]!r}; give {', '.join(self._by_column.readings)}.")
        obs = given.get("obs", given) if given and "obs" not in spaces.obs_parts else given or readings
        if spaces.obs_parts and isinstance(obs, Mapping | tuple):
            return self._whole, given | {name: part(obs, name, spaces) for name in spaces.obs_parts}
        return self._whole._replace(readings={"obs": spaces.obs_size}), given | {"obs": part(obs, "", spaces)}

    @staticmethod
    def _numbers(name: str, value: Any, size: int | None) -> np.ndarray:
        """[size], or [plants, size]. None is NaN."""
        try:
            array = np.asarray(value, np.float64)
        except (TypeError, ValueError):
            raise InputError(f"{name} is {str(value)[:40]!r}; give a number, or NaN if there is no reading.") from None
        if size is None or (size == 1 and array.shape[-1:] != (1,)):
            array = array[..., None]
        elif array.size == size and array.shape[-1:] != (size,):
            array = array.ravel()
        if array.ndim not in (1, 2) or array.shape[-1] != (size or 1) or not array.size:
            each = f"{size} numbers" if size else "one number"
            raise InputError(f"{name} is shaped {list(np.shape(value))}; give {each}, or that for each plant.")
        return array

    def _applied(self, names: Names, given: Mapping[str, Any]) -> list[np.ndarray]:
        applied, first = [], 0
        for name, size in names.actions.items():
            if name not in given:
                applied.append(self._action[..., first : first + (size or 1)])
            elif self._choices and self._choices.worded[first]:
                places = {word: place for place, word in enumerate(self._choices.parts[first])}
                place = np.vectorize(places.get, [float])(np.asarray(given[name], object), np.nan)
                applied.append(self._numbers(name, place, size))
            else:
                applied.append(self._numbers(name, given[name], size))
            first += size or 1
        return applied

    def _in_seconds(self, time: Any) -> np.ndarray | None:
        if not self._step.timed:
            return None
        if time is None:
            if self.spaces.time_of_day:
                raise InputError("This agent takes the time of day; give step the time, as a datetime.")
            return np.asarray(0.0 if self._seconds is None else self._seconds + self.spaces.step_seconds)
        if isinstance(time, datetime):
            return np.asarray(_wall_clock(time))
        times = np.asarray(time)
        if times.ndim < 2 and times.dtype.kind == "M":
            return np.asarray((times - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
        if times.ndim < 2 and times.dtype.kind in "fiu":
            return times.astype(np.float64)
        if times.ndim == 1 and all(isinstance(each, datetime) for each in times):
            return np.array([_wall_clock(each) for each in times])
        raise InputError(f"time is {str(time)[:40]!r}; give a datetime or seconds since 1970, or one for each plant.")

    def _plants(self, arrays: list[np.ndarray]) -> tuple[int, ...]:
        """The shape of the answer: nothing for one plant given as numbers."""
        counts = {len(array) for array in arrays if array.ndim > 1}
        if len(counts) > 1 or (self._state is not None and max(counts, default=1) != len(self._state)):
            raise InputError(
                "The number of plants differs between readings, or from the last step. "
                "Give arrays of one length, and call reset() before changing it."
            )
        return tuple(counts)

    def _report(self, readings: torch.Tensor, seconds: np.ndarray | None) -> None:
        """Log the first of a run of flagged steps, and of gaps."""
        spaces, before, self._seconds = self.spaces, self._seconds, seconds
        flagged = self.flagged is True or (self.flagged is not False and self.flagged.any())
        if flagged and not self._any_flagged:
            unsound = [name for name, sound in zip(spaces.obs_labels, self._step.sound(readings).all(0)) if not sound]
            what = ", ".join(unsound) or "the applied action, the time or the mask"
            _LOG.warning("Holding the last action, as this is missing or far outside the logs' range: %s.", what)
        compared = spaces.history and spaces.step_seconds and before is not None and seconds is not None
        gap = bool(compared) and not self._step.history.adjacent(before, seconds).all()
        if gap and not self._any_gap:
            _LOG.warning("History starts again, as this step is not %g s after the last.", spaces.step_seconds)
        self._any_flagged, self._any_gap = flagged, gap

    def _answer(self, names: Names) -> dict[str, Any]:
        answer: dict[str, Any] = {}
        for index, (name, size) in enumerate(names.actions.items()):
            value = self._action.copy() if size else self._action[..., index].copy()
            if self._choices and self._choices.worded[index]:
                value = np.array(self._choices.parts[index], object)[value.ravel().astype(int)].reshape(value.shape)
            elif size and not self._choices:
                value = value.astype(np.float32)  # As environments take it.
            answer[name] = value if value.ndim else value.item()
        return answer


def _spread(given: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """With `hand_0`, `hand_1` and so on for a vector that is given as `hand`."""
    for name in names:
        stem, _, index = name.rpartition("_")
        if name not in given and index.isdecimal() and stem in given:
            own = [each for each in names if each.rpartition("_")[0] == stem]
            if np.shape(given[stem])[-1:] == (len(own),):
                given[name] = np.asarray(given[stem])[..., own.index(name)]
    return given


def _wall_clock(time: datetime) -> float:
    return time.replace(tzinfo=UTC).timestamp() if time == time else math.nan  # pandas' NaT is a datetime too.


def _joined(arrays: list[np.ndarray], count: int, dtype: type) -> np.ndarray:
    """[count, ·]. What is given once holds for every plant."""
    joined: np.ndarray = np.empty((count, sum(array.shape[-1] for array in arrays)), dtype)
    first = 0
    with np.errstate(over="ignore"):  # Infinity is flagged.
        for array in arrays:
            joined[:, first : first + array.shape[-1]] = array
            first += array.shape[-1]
    return joined
