"""Failures that the command line reports in one line, without a traceback."""

import math
import sys
from collections.abc import Collection
from importlib.util import find_spec


class InputError(ValueError):
    """A setting, file or dataset cannot be used. The message names the cause and the remedy."""


class Diverged(RuntimeError):
    """Training produced NaN or infinity."""


def require_range(low: float, high: float = math.inf, /, **settings: float) -> None:
    """Refuse any of the named settings that is not a finite number from `low` to `high`."""
    for name, value in settings.items():
        if not (low <= value <= high and math.isfinite(value)):
            allowed = f"at least {low}" if high == math.inf else f"between {low} and {high}"
            raise InputError(f"{name} is {value}; set it to a number that is {allowed}.")


def require_positive(**settings: float) -> None:
    """Refuse any of the named settings that is not a finite number above zero."""
    for name, value in settings.items():
        if not 0 < value < math.inf:
            raise InputError(f"{name} is {value}; set it to a number above 0.")


def require_choice(choices: Collection[str], /, **settings: str) -> None:
    """Refuse any of the named settings that is not one of `choices`."""
    for name, value in settings.items():
        if value not in choices:
            raise InputError(f"{name} is {value!r}; set it to one of {', '.join(choices)}.")


def install_command(extra: str) -> str:
    command = f'pip install "lit-qd[{extra}]"'
    if extra == "control" and sys.version_info >= (3, 13):  # One of its requirements has no wheel there.
        return f"{command} && pip install --no-deps dm_control==1.0.54"
    return command


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Refuse to go on without the optional packages that `purpose` needs."""
    if missing := [module for module in modules if not find_spec(module)]:
        raise InputError(f"{purpose} needs {' and '.join(missing)}. Run: {install_command(extra)}")
