"""The settings of a learner or DataModule, as plain data."""

import json
from typing import Any

from jsonargparse import ArgumentParser


def settings(instance: object) -> dict[str, Any]:
    """The value of every constructor argument, including those that a subclass passes on as `**kwargs`."""
    names = ArgumentParser().add_class_arguments(type(instance))
    # The round trip turns tuples into lists and NumPy scalars into numbers, as checkpoints need.
    return json.loads(json.dumps({name: getattr(instance, name) for name in names}, default=_plain))


def _plain(value: Any) -> Any:
    """A function is stored by name, and never called from there."""
    if callable(value):
        return f"{value.__module__}.{getattr(value, '__qualname__', type(value).__qualname__)}"
    return value.tolist()


def class_path(kind: type) -> str:
    """The short name of one of this package's learners, and the import path of any other."""
    return kind.__name__ if kind.__module__.startswith("lit_qd.") else f"{kind.__module__}.{kind.__qualname__}"
