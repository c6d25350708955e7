"""An environment as plain data, which datasets and checkpoints can store."""

import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np

from lit_qd.envs import catalog
from lit_qd.envs.spaces import FRAME_SPACE, describe, is_image, to_frame
from lit_qd.errors import InputError
from lit_qd.types import Spaces

DEFAULT_TIME_LIMIT = 1000  # For environments that declare none.
ATARI_TIME_LIMIT = 27_000  # The emulator's own: half an hour of play.


@contextmanager
def _without_deprecation_notices() -> Iterator[None]:
    """MuJoCo would print one for every HalfCheetah made, and append it to a file in the working directory."""
    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda text: "deprecated" in text or print(f"MuJoCo: {text}", file=sys.stderr))
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            yield
    finally:
        mujoco.set_mju_user_warning(handler)


def _is_inert(value: Any) -> bool:
    """Environments pass their arguments on, some to `gymnasium.make`, which imports what precedes a colon."""
    if isinstance(value, dict):
        return all(map(_is_inert, value.items()))
    if isinstance(value, list | tuple):
        return all(map(_is_inert, value))
    is_time = re.fullmatch(r"[\d :.T+-]*", str(value)) is not None
    return is_time or not {"/", "\\", ":"} & set(str(value))


@dataclass(frozen=True)
class Task:
    """A Gymnasium id, with arguments for `gymnasium.make` and a time limit that replaces the registered one."""

    id: str
    kwargs: dict[str, Any] = field(default_factory=dict)
    time_limit: int | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.id, str) and isinstance(self.kwargs, dict) and isinstance(self.time_limit, int | None)):
            raise InputError(f"{self!r} is no environment. If it was read from a file, copy or record that again.")

    @property
    def name(self) -> str:
        """The id without the package that registers it."""
        return self.id.rpartition(":")[2]

    def __str__(self) -> str:
        details = self.kwargs | ({"time_limit": self.time_limit} if self.time_limit else {})
        return f"{self.id} with {details}" if details else self.id

    def make(self, **kwargs: Any) -> gym.Env:
        """The environment as policies meet it: with a time limit, and with images reduced to frames."""
        catalog.provide(self.name)
        try:
            with _without_deprecation_notices():
                env = gym.make(self.id, self.time_limit, disable_env_checker=True, **(self.kwargs | kwargs))
        except (gym.error.Error, ImportError, KeyError, OSError, TypeError, ValueError) as error:
            reason = " ".join(str(error).split())
            raise InputError(
                f"Cannot make the environment {self.id!r}: {reason} Check the id. For one that a package, or a file in "
                "this folder, registers, write module:Name-v0."
            ) from error
        if scene := getattr(env.unwrapped, "tmp_xml_file_path", None):  # Every maze would leave one behind.
            Path(scene).unlink(missing_ok=True)
        if env.spec is None or env.spec.max_episode_steps is None:
            env = gym.wrappers.TimeLimit(env, self._default_limit)
        if is_image(env.observation_space):
            env = gym.wrappers.TransformObservation(env, to_frame, FRAME_SPACE)
        return env

    @property
    def _default_limit(self) -> int:
        return ATARI_TIME_LIMIT if self.name.startswith("ALE/") else DEFAULT_TIME_LIMIT

    def inspect(self) -> tuple[Spaces, int]:
        """The environment's spaces and time limit."""
        with self.make() as env:
            spaces = describe(env.observation_space, env.action_space, self.id)
            limit = (env.spec and env.spec.max_episode_steps) or self._default_limit
        if not np.isfinite([spaces.action_low, spaces.action_high]).all():
            raise InputError(f"{self.id} has unbounded actions; register it with finite bounds on its action space.")
        return spaces, limit

    def without_paths(self) -> "Task":
        """This task, less any argument that could name a module, or a file outside the environment's own assets."""
        safe = {key: value for key, value in self.kwargs.items() if _is_inert(value)}
        return replace(self, kwargs=safe)

    @classmethod
    def chosen(cls, stored: "Task | None", env: str) -> "Task":
        """The task that a user means by `env`. If it names the stored one, that keeps its arguments."""
        same = stored is not None and stored.name == cls(env).name
        return replace(stored.without_paths(), id=env) if stored and same else cls(env)

    def require_trusted(self) -> None:
        """Refuse a task read from a file if making it would import a module or open a path that the file chose."""
        if self.id.rpartition(":")[0] not in catalog.TRUSTED_PACKAGES or self.without_paths() != self:
            raise InputError(
                f"The stored environment, {self}, names a module or a path, which a file may not do. "
                "If you trust it, name the environment yourself: --data.env when training, --env otherwise."
            )
