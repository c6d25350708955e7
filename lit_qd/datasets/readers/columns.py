"""Which of a source's arrays or columns holds what."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Self

import numpy as np

from lit_qd.errors import InputError, require_choice
from lit_qd.shipped import read_config

NAMES = {
    "obs": ("observations", "observation", "obs", "states", "state"),
    "action": ("actions", "action", "acts", "act"),
    "reward": ("rewards", "reward", "rews", "rew"),
    "next_obs": ("next_observations",),  # Found from the observation's own names.
    "terminated": ("terminals", "terminal", "terminations", "termination", "terminated"),
    "truncated": ("timeouts", "timeout", "truncations", "truncation", "truncated"),
    "done": ("dones", "done"),
    "ended": ("episode_terminals",),
    "episode": ("episode", "episodes", "episode_id", "episode_ids", "episode_index"),
    "step": ("step", "steps", "timestep", "step_index"),
}
VECTORS = ("obs", "action", "next_obs")  # These may be spread over several columns.
FLAGS = ("terminated", "truncated", "done", "ended")
ENDS = {*FLAGS, "episode"}
_MAPPED = ("obs", "action", "reward", "next_obs", "terminated", "truncated", "episode", "step")
_OPTIONS = ("action_low", "action_high", "discrete", "reward_row")


def columns_setting(setting: Mapping[str, Any] | str | Path | None) -> dict[str, Any]:
    """The setting itself, or the content of the YAML file that it names."""
    if isinstance(setting, Mapping | None):
        return dict(setting or {})
    if isinstance(setting, str | Path) and Path(setting).expanduser().is_file():
        return read_config(setting)
    raise InputError(f"columns is {str(setting)!r}; give a YAML file, or a mapping such as {{obs: [a, b], action: c}}.")


def plain(name: object) -> str:
    """A name without the differences that typing makes: letter case, and spaces or hyphens for underscores."""
    return re.sub(r"[\s\-]+", "_", str(name).strip().lower())


@dataclass(frozen=True)
class Columns:
    """What a user says about a source.

    Attributes:
        named: For each field, its columns, which may hold `*`. None says that the source has no such field.
        discrete: Whether a lone column of whole numbers holds discrete actions.
        reward_row: `next` if each action's reward is logged with the observation that it led to.
    """

    named: dict[str, list[str] | None] = field(default_factory=dict)
    action_low: list[float] = field(default_factory=list)
    action_high: list[float] = field(default_factory=list)
    discrete: bool | None = None
    reward_row: str = "same"

    @classmethod
    def parse(cls, setting: Mapping[str, Any]) -> Self:
        if unknown := setting.keys() - {*_MAPPED, *_OPTIONS}:
            raise InputError(f"columns has the key {min(unknown, key=str)!r}; use {', '.join(_MAPPED + _OPTIONS)}.")
        named: dict[str, list[str] | None] = {}
        for key in setting.keys() & _MAPPED:
            named[key] = names = None if setting[key] is None else np.ravel(setting[key]).astype(str).tolist()
            if names is not None and (not names or (len(names) > 1 and key not in VECTORS)):
                raise InputError(f"columns gives {len(names)} names for {key}; give one.")
        try:
            low, high = np.broadcast_arrays(
                *(np.array(setting.get(key, []), np.float32, ndmin=1) for key in _OPTIONS[:2])
            )
            ordered = low.ndim == 1 and (low <= high).all() and np.isfinite([low, high]).all()
        except (TypeError, ValueError):
            ordered = False
        if not ordered or ("action_low" in setting) != ("action_high" in setting):
            raise InputError("In columns, give action_low and action_high together: each a number, or one per action.")
        if setting.get("discrete") not in (None, True, False):
            raise InputError(f"In columns, discrete is {setting['discrete']!r}; set it to true or false.")
        require_choice(("same", "next"), reward_row=setting.get("reward_row", "same"))
        return cls(named, low.tolist(), high.tolist(), setting.get("discrete"), setting.get("reward_row", "same"))

    def find(self, source: str, available: Iterable[Any]) -> dict[str, list[Any]]:
        """The names that hold each field that the source has. Missing and ambiguous ones are refused."""
        names = [name for name in available if str(name).strip()]
        holds = f"it holds {', '.join(map(repr, names[:60])) or 'nothing'}" + (", …" if len(names) > 60 else "")
        found: dict[str, list[Any]] = {}
        for key, patterns in self.named.items():
            for pattern in patterns or []:
                if not (matches := _matching(pattern, names)):
                    raise InputError(f"{source} has no {pattern!r}, which columns names for {key}; {holds}.")
                found.setdefault(key, []).extend(matches)
        free = [name for name in names if not any(name in taken for taken in found.values())]
        settled = {*self.named, "next_obs", *(["done"] if "terminated" in self.named else [])}
        for key in [key for key in NAMES if key not in settled]:
            if matches := _usual(source, key, free):
                found[key] = matches
        if "obs" in found and "next_obs" not in self.named and (matches := _following(source, found["obs"], free)):
            found["next_obs"] = matches
        if "terminated" in found:
            found.pop("done", None)

        for key in ("obs", "action", "reward"):
            if key not in found:
                numbered = f" or {key}_0, {key}_1, …" if key in VECTORS else ""
                raise InputError(
                    f"{source} has no {NAMES[key][0]!r}{numbered}; {holds}. "
                    f"Add it, or name it in the columns setting, as in {{{key}: NAME}}."
                )
        if not (found.keys() & ENDS or "episode" in self.named):
            raise InputError(
                f"{source} has no 'terminals' or 'timeouts', and no 'episode'; {holds}. Add one, or name it in the "
                "columns setting. For one unbroken episode, set {episode: null} there."
            )
        for key, matches in found.items():
            labels = [plain(name) for name in matches]
            if len(set(labels)) < len(labels) or (len(labels) > 1 and key not in VECTORS):
                raise InputError(f"{source} has several columns for {key}: {', '.join(map(repr, matches))}. Keep one.")
        return found


def _matching(pattern: str, names: list[Any]) -> list[Any]:
    if exact := [name for name in names if plain(name) == plain(pattern)]:
        return exact
    wildcard = plain(pattern).replace("[", "[[]")  # Brackets in a name hold its unit.
    return sorted((name for name in names if fnmatchcase(plain(name), wildcard)), key=_natural)


def _usual(source: str, key: str, names: list[Any]) -> list[Any]:
    """A usual name itself, or for vectors the columns that begin with one: obs_0, obs_speed, obs[1], obs2."""
    for option in NAMES[key]:
        if exact := [name for name in names if plain(name) == option]:
            if key in VECTORS and any(plain(name) == f"{option}_0" for name in names):
                raise InputError(f"{source} has both {exact[0]!r} and {option}_0; say which is {key} in columns.")
            return exact
        parts = [name for name in names if key in VECTORS and re.match(rf"{option}(\d+$|[_./\[])", plain(name))]
        if len({bool(re.fullmatch(rf"{option}\W?_?\d+]?", plain(name))) for name in parts}) > 1:
            raise InputError(
                f"{source} mixes numbered and named columns: {', '.join(map(repr, parts[:60]))}. "
                f"List those that are {key} in the columns setting."
            )
        if parts:
            return sorted(parts, key=_natural)
    return []


def _following(source: str, obs: list[Any], names: list[Any]) -> list[Any]:
    """The next observation's names, which must answer to the observation's one by one."""

    def stem(name: object) -> str:
        return re.sub(r"^(observations?|obs)", "obs", plain(name))

    available = {stem(plain(name).removeprefix("next_")): name for name in names if plain(name).startswith("next_")}
    matches = [available[stem(name)] for name in obs if stem(name) in available]
    if 0 < len(matches) < len(obs):
        missing = next(name for name in obs if stem(name) not in available)
        raise InputError(
            f"{source} has {matches[0]!r} but no next value for {missing!r}; add it, or set next_obs: null."
        )
    return matches


def _natural(name: object) -> list[Any]:
    """Sorts obs_2 before obs_10, so that the order in the file changes nothing."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", plain(name)))]
