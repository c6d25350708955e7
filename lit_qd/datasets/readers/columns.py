"""The `columns` setting: what a user says about a source."""

import functools
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any, Self

import numpy as np

from lit_qd.errors import InputError, require_choice
from lit_qd.shipped import read_config

READINGS = ("obs", "exogenous", "action_mask")  # An observation is these, joined in this order.
FOLLOWING = tuple(f"next_{role}" for role in READINGS)
VECTORS = (*READINGS, "action", *FOLLOWING)  # These may be spread over several columns.
PAIRED = ("time", "episode")  # These may have two: a date and a time of day, or a plant and its batch.
_ROLES = (*READINGS, "action", "next_obs", "terminated", "truncated", "done", "episode", "step", "time")
# These say how named columns or arrays become steps, so they mean nothing for a source that has none.
TABLE_KEYS = (
    *_ROLES,
    "discrete",
    "reward_row",
    "where",
    "missing",
    "max_dropout",
    "outliers",
    "decimal",
    "time_format",
    "interval",
    "pivot",
)
_GENERAL_KEYS = ("reward", "limits", "measures", "action_low", "action_high", "action_rate", "history")
_KEYS = (*TABLE_KEYS, *_GENERAL_KEYS, "episode_steps", "time_limit", "episodes")

RewardFunction = Callable[[np.ndarray, np.ndarray, np.ndarray], Any]  # From obs, action and next_obs to [T].
PerAction = list[float] | dict[str, float]  # One number for all, one for each, or some by name. Empty if not given.


def columns_setting(setting: Mapping[str, Any] | str | Path | None) -> dict[str, Any]:
    """The setting itself, or the content of the YAML file that it names."""
    if isinstance(setting, Mapping | None):
        return dict(setting or {})
    if isinstance(setting, str | Path) and Path(setting).expanduser().is_file():
        return read_config(setting)
    raise InputError(f"columns is {str(setting)!r}; give a YAML file, or a mapping such as {{obs: [a, b], action: c}}.")


@functools.lru_cache(1 << 14, typed=True)
def plain(name: object) -> str:
    """A name without the differences that typing makes: letter case, and spaces or hyphens for underscores."""
    return re.sub(r"[\s\-]+", "_", str(name).strip().lower())


@dataclass(frozen=True)
class Columns:
    """The checked setting. docs/data.md gives the meaning of each key.

    Attributes:
        setting: The mapping as it was given.
        named: For each role that it names, the columns, which may hold `*`. They are none if it says `null`.
        short_names: For the roles that it gives as dictionaries, a short name for each of those columns.
        reward: A column, a formula or a function.
        history: None stands for `auto`.
    """

    setting: Mapping[str, Any] = field(default_factory=dict)
    named: dict[str, list[str]] = field(default_factory=dict)
    short_names: dict[str, list[str]] = field(default_factory=dict)
    reward: str | RewardFunction | None = None
    limits: list[str] = field(default_factory=list)
    measures: dict[str, str] = field(default_factory=dict)
    action_low: PerAction = field(default_factory=list)
    action_high: PerAction = field(default_factory=list)
    action_rate: PerAction = field(default_factory=list)
    history: int | None = 0
    episode_steps: int | None = None
    time_limit: int | None = None
    discrete: bool | None = None
    reward_row: str | None = None
    where: str | dict[str, list[Any]] | None = None
    missing: list[Any] = field(default_factory=list)
    max_dropout: int = 5
    outliers: str = "ask"
    decimal: str | None = None
    time_format: str | None = None
    interval: float | None = None
    pivot: list[str] = field(default_factory=list)

    @classmethod
    def parse(cls, setting: Mapping[str, Any]) -> Self:
        if unknown := setting.keys() - _KEYS:
            raise InputError(f"columns has the key {min(unknown, key=str)!r}; use {', '.join(_KEYS)}.")
        named = {role: _names(role, setting[role]) for role in _ROLES if role in setting}
        short_names = {role: list(map(str, setting[role])) for role in named if isinstance(setting[role], Mapping)}
        given = {key: value for key, value in setting.items() if key in _PARSERS and value is not None}
        options = {key: _PARSERS[key](key, value) for key, value in given.items()}
        if named.get("time") or named.get("exogenous"):
            options.setdefault("history", None)
        return cls(dict(setting), named, short_names, **options)

    @property
    def missing_words(self) -> list[str]:
        return [value.strip() for value in self.missing if isinstance(value, str)]

    @property
    def missing_numbers(self) -> list[float]:
        return [float(value) for value in self.missing if is_number(value)]


def _refusal(key: str, value: Any, remedy: str) -> InputError:
    return InputError(f"In columns, {key} is {value!r:.200}; {remedy}.")


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) or np.ndim(value) else [value]


def is_number(value: Any) -> bool:
    """YAML reads 1e9 as text, so text counts too."""
    if isinstance(value, str):
        return bool(re.fullmatch(r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*", value))
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _names(role: str, value: Any) -> list[str]:
    if value is None:
        return []
    names = list(value.values()) if isinstance(value, Mapping) and role in VECTORS else _listed(value)
    if not all(isinstance(name, str | int | np.integer) and not isinstance(name, bool) for name in names):
        raise _refusal(role, value, "give the names of columns, in quotes if they hold brackets or colons")
    if not names or (len(names) > 1 + (role in PAIRED) and role not in VECTORS):
        raise InputError(f"columns gives {len(names)} names for {role}; give one.")
    return list(map(str, names))


def _per_action(key: str, value: Any) -> PerAction:
    numbers = list(value.values()) if isinstance(value, Mapping) else _listed(value)
    if not (numbers and all(is_number(x) and abs(float(x)) < 1e38 for x in numbers)):
        raise _refusal(key, value, "give a number, one for each action, or a dictionary from their names to numbers")
    numbers = np.array(list(map(float, numbers)), np.float32).tolist()
    if key == "action_rate" and min(numbers) <= 0:
        raise _refusal(key, value, "give numbers above 0")
    return dict(zip(map(str, value), numbers)) if isinstance(value, Mapping) else numbers


def _count(key: str, value: Any) -> int | None:
    if key == "history" and value == "auto":
        return None
    least = 0 if key in ("history", "max_dropout") else 1
    if not (is_number(value) and float(value).is_integer() and least <= float(value) < 2**31):
        raise _refusal(key, value, f"give a whole number of steps, at least {least}" + ", or auto" * (key == "history"))
    return int(float(value))


def _one_of(*choices: str) -> Callable[[str, Any], str]:
    def parse(key: str, value: Any) -> str:
        require_choice(choices, **{key: value})
        return value

    return parse


def _of_type(kind: Any, remedy: str) -> Callable[[str, Any], Any]:
    def parse(key: str, value: Any) -> Any:
        if not isinstance(value, kind):
            raise _refusal(key, value, remedy)
        return value

    return parse


def _reward(key: str, value: Any) -> str | RewardFunction:
    if callable(value):
        return value
    if isinstance(value, Mapping) or len(names := _names(key, value)) != 1:
        raise _refusal(key, value, "give a column, a formula, a Python function or null")
    return names[0]


def _interval(key: str, value: Any) -> float:
    if not (is_number(value) and float(value) >= 1e-6):
        raise _refusal(key, value, "give the seconds that a step lasts")
    return float(value)


def _pivot(key: str, value: Any) -> list[str]:
    if [isinstance(name, str) for name in _listed(value)] != [True, True]:
        raise _refusal(key, value, "name the column of tags and that of their values, as in [Tag, Value]")
    return _listed(value)


def _limits(key: str, value: Any) -> list[str]:
    if not all(isinstance(text, str) for text in _listed(value)):
        raise _refusal(key, value, "list inequalities, as in [temp <= 22.5], in quotes if they hold commas")
    return _listed(value)


def _measures(key: str, value: Any) -> dict[str, str]:
    pairs = value.items() if isinstance(value, Mapping) else [(text, text) for text in _listed(value)]
    if not all(isinstance(text, str) for _, text in pairs):
        raise _refusal(key, value, "give names and formulas, as in {energy: valve}, in quotes if they hold commas")
    return {str(name): text for name, text in pairs}


def _values(key: str, value: Any) -> list[Any]:
    if not all(isinstance(each, str | Real) for each in _listed(value)):
        raise _refusal(key, value, "list numbers, and words or dates in quotes")
    return _listed(value)


def _where(key: str, value: Any) -> str | dict[str, list[Any]]:
    if isinstance(value, Mapping):
        return {str(name): _values(key, wanted) for name, wanted in value.items()}
    return _of_type(str, "give a formula such as flow > 0, or a dictionary such as {mode: AUTO}")(key, value)


_PARSERS: dict[str, Callable[[str, Any], Any]] = {
    **{"reward": _reward, "limits": _limits, "measures": _measures, "where": _where, "missing": _values},
    **dict.fromkeys(("action_low", "action_high", "action_rate"), _per_action),
    **dict.fromkeys(("history", "episode_steps", "time_limit", "max_dropout"), _count),
    "interval": _interval,
    "pivot": _pivot,
    "discrete": _of_type(bool, "set it to true or false"),
    "time_format": _of_type(str, 'give a format such as "%d/%m/%Y %H:%M"'),
    "reward_row": _one_of("same", "next"),
    "outliers": _one_of("ask", "keep"),
    "decimal": _one_of(".", ","),
}
