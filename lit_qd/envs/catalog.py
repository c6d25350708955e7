"""Which package provides an environment, and the ids that this one registers."""

import io
import warnings
from contextlib import redirect_stderr, redirect_stdout, suppress
from importlib import import_module
from types import ModuleType

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from lit_qd.errors import InputError, require_extra

MAZE, LARGE_MAZE = "litqd/Maze-v0", "litqd/LargeMaze-v0"
SPEED_CAPS = {"Ant": 1.5, "HalfCheetah": 2.0, "Hopper": 1.0, "Walker2d": 2.0}
GIVEN = "given/"  # Begins the ids of environments that were given as Python objects.
# Gymnasium imports whatever precedes a colon in an id. A stored id may only ask for these packages.
TRUSTED_PACKAGES = ("", "ale_py", "gymnasium_robotics", "shimmy")

# How ids begin, the extra that provides them, and its modules. Importing the first registers the ids.
_PROVIDERS = [
    (("dm_control/",), "control", ("shimmy", "dm_control")),
    (("PointMaze_", "AntMaze_", "Adroit", MAZE, LARGE_MAZE), "robotics", ("gymnasium_robotics",)),
    (("ALE/",), "atari", ("ale_py",)),
]

gym.register(MAZE, "lit_qd.envs.mazes:make", max_episode_steps=100, kwargs={"layout": "pillars", "repeat": 5})
gym.register(LARGE_MAZE, "lit_qd.envs.mazes:make", max_episode_steps=250, kwargs={"layout": "large", "repeat": 2})
for _body in SPEED_CAPS:
    gym.register(f"litqd/{_body}Vel-v0", "lit_qd.envs.capped:make", max_episode_steps=1000, kwargs={"body": _body})


def is_known(name: str) -> bool:
    """Whether this package or one of its extras provides the environment."""
    return name.startswith(("litqd/", *(prefix for prefixes, *_ in _PROVIDERS for prefix in prefixes)))


def provide(name: str) -> None:
    """Import the optional package that registers `name`, if it is one that we know."""
    if name.startswith(GIVEN) and name not in gym.registry:
        raise InputError(
            f"The environment {name.removeprefix(GIVEN).partition('.')[0]} was given as a Python object, which no file "
            "can hold, so it has to be given again: env=... in Python. For the command line, register it in a module "
            "and write module:Name-v0 after --env or --data.env."
        )
    for prefixes, extra, modules in _PROVIDERS:
        if name.startswith(prefixes):
            require_extra(extra, name, *modules)
            package = _import_quietly(modules[0])
            if extra == "atari":  # The emulator prints its banner before an environment can silence it.
                package.ALEInterface.setLoggerMode(package.LoggerMode.Error)


def registered(env: str) -> EnvSpec | None:
    """How an id is registered, once the trusted package that provides it, if installed, has been imported."""
    package, _, name = env.rpartition(":")
    with suppress(InputError, ImportError):
        provide(name)
        if package and package in TRUSTED_PACKAGES:
            _import_quietly(package)
    return gym.registry.get(name)


def _import_quietly(module: str) -> ModuleType:
    """On import they complain of a missing screen, and advertise changes to other environments."""
    with warnings.catch_warnings(action="ignore"), redirect_stderr(sink := io.StringIO()), redirect_stdout(sink):
        return import_module(module)
