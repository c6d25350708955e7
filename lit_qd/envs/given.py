"""Whatever a user gives as an environment, turned into the id by which the rest of the package knows it."""

import copy
import inspect
import os
import re
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

import gymnasium as gym
import joblib
import mujoco

from lit_qd.envs import catalog
from lit_qd.errors import InputError
from lit_qd.imports import import_named

Environment = str | gym.Env | Callable[..., gym.Env]

# Not part of what an environment does after `reset(seed=...)`.
_INCIDENTAL = ("env", "spec", "_cached_spec", "_np_random", "_np_random_seed", "mujoco_renderer")


def environment_id(env: Environment | None) -> str | None:
    """The Gymnasium id of an id, an instance, a class or a function that makes an environment.

    An object is registered in this process as `given/...`, under an id that it gets again in a later one. An instance
    is copied as it is now, and is never stepped itself. For `module:Name-v0` the module is imported, also from the
    current folder, so `env` must come from the user and never from a file.
    """
    if env is None:
        return None
    if isinstance(env, str):
        _import_provider(env)
        return env
    if isinstance(env, gym.Env):
        return _of_instance(env)
    if not callable(env):
        raise InputError(
            f"env is a {type(env).__name__}; give a Gymnasium id, a gymnasium.Env, or a class or function making one."
        )
    return _of_factory(env)


def _import_provider(env: str) -> None:
    package, _, name = env.rpartition(":")
    if package not in catalog.TRUSTED_PACKAGES:
        import_named(package)
        # The class may lie in a second file, which Gymnasium would look for only among installed packages.
        if isinstance(entry_point := getattr(gym.registry.get(name), "entry_point", None), str):
            import_named(entry_point)


def _of_instance(env: gym.Env) -> str:
    fingerprint = _fingerprint(env)
    if env.spec and env.spec.id in gym.registry:
        # Left as `gymnasium.make` gave it, it keeps the id that a later process knows too.
        with suppress(gym.error.Error, TypeError), closing(gym.make(env.spec.id)) as registered:
            if _fingerprint(registered) == fingerprint:
                return env.spec.id
    original = _copy(env)
    return _register(env, fingerprint, lambda: _copy(original))


def _of_factory(factory: Callable[..., gym.Env]) -> str:
    first = _made_by(factory)
    if (second := _made_by(factory)).unwrapped is first.unwrapped:  # Agents side by side would share its state.
        return _of_instance(first)
    with closing(first), closing(second):
        # Lambdas and local functions share their names, so they are told apart by what they make.
        name = getattr(factory, "__qualname__", "<unnamed>")
        fingerprint = _fingerprint(first) if "<" in name or inspect.ismethod(factory) else (factory.__module__, name)
        return _register(first, fingerprint, factory)


def _made_by(factory: Callable[..., gym.Env]) -> gym.Env:
    name = getattr(factory, "__name__", type(factory).__name__)
    try:
        inspect.signature(factory).bind()
    except TypeError as error:
        raise InputError(f"env={name} is {error}; give an instance, or a function that takes no arguments.") from error
    if not isinstance(env := factory(), gym.Env):
        raise InputError(f"env={name} makes a {type(env).__name__}; it must make one gymnasium.Env.")
    return env


def _register(example: gym.Env, fingerprint: Any, factory: Callable[..., gym.Env]) -> str:
    takes_mode = "render_mode" in inspect.signature(factory).parameters

    def make(*, render_mode: str | None = None, **_: Any) -> gym.Env:
        env = factory(render_mode=render_mode) if render_mode and takes_mode else factory()
        if render_mode:
            env.unwrapped.render_mode = render_mode
        return env

    label = re.sub(r"\W", "", type(example.unwrapped).__name__)
    name = f"{catalog.GIVEN}{label}.{joblib.hash(fingerprint)[:8]}-v0"
    gym.registry.pop(name, None)  # A notebook defines its classes again and again.
    gym.register(name, make)
    return name


def _copy(env: gym.Env) -> gym.Env:
    inner = env.unwrapped
    if isinstance(inner, gym.utils.EzPickle):
        # These copy themselves by calling their constructor again, which would undo an edited mass or gravity.
        twin = object.__new__(type(inner))
        with suppress(Exception):  # Box2D's worlds and Atari's emulator can be copied in no other way.
            vars(twin).update(copy.deepcopy(vars(inner), memo := {id(inner): twin}))
            return copy.deepcopy(env, memo)
    try:
        return copy.deepcopy(env)
    except Exception as error:  # Whatever its attributes raise.
        raise InputError(
            f"{env} cannot be copied ({error}), and agents play side by side. Give a function that makes a new one."
        ) from error


def _fingerprint(env: gym.Env) -> list[Any]:
    """Equal only for environments of the same classes and attributes, through all their wrappers."""
    own = {name: _digest(value, env) for name, value in vars(env).items() if name not in _INCIDENTAL}
    return [type(env).__qualname__, own, *(_fingerprint(env.env) if isinstance(env, gym.Wrapper) else [])]


def _digest(value: Any, owner: gym.Env) -> str:
    if isinstance(value, mujoco.MjData):  # A reset clears it, and it holds timings.
        return ""
    try:
        return joblib.hash(value)
    except Exception:  # What cannot be pickled equals only itself, unless a copy of its owner makes it anew.
        return "" if isinstance(owner, gym.utils.EzPickle) else f"{os.getpid()}.{id(value)}"
