"""The settings of a learner or DataModule, as plain data."""

import functools
import json
from collections.abc import MutableMapping
from typing import Any

from jsonargparse import ArgumentParser
from lightning.pytorch.core.mixins import HyperparametersMixin
from torch import nn


class Settings(HyperparametersMixin):
    """Gives `hparams` to a class that keeps each constructor argument as an attribute of the same name."""

    def __init__(self) -> None:
        super().__init__()
        self.save_hyperparameters({})  # Asks Lightning to hand them to loggers.

    @property
    def hparams(self) -> MutableMapping[str, Any]:
        """Every constructor argument, including those that a subclass passes on as `**kwargs`."""
        saved = super().hparams
        saved.update(plain(arguments(self)))
        return saved

    @property
    def hparams_initial(self) -> Any:
        return escaped(plain(dict(self.hparams)))  # Loggers write these with OmegaConf.


@functools.cache
def argument_names(kind: type) -> list[str]:
    return ArgumentParser().add_class_arguments(kind)


def arguments(instance: object) -> dict[str, Any]:
    """The attributes that are named after constructor arguments."""
    values = {name: getattr(instance, name) for name in argument_names(type(instance)) if hasattr(instance, name)}  # type: ignore[arg-type]
    return {name: value for name, value in values.items() if not isinstance(value, nn.Module)}


def plain(settings: Any) -> Any:
    """With lists for tuples and numbers for NumPy's, as checkpoints need. A function is stored by name."""

    def convert(value: Any) -> Any:
        if callable(value):
            return f"{value.__module__}.{getattr(value, '__qualname__', type(value).__qualname__)}"
        return value.tolist() if hasattr(value, "tolist") else str(value)

    return json.loads(json.dumps(settings, default=convert))


def escaped(settings: Any) -> Any:
    """Plain settings in which no text reads as OmegaConf's `${interpolation}`."""
    if isinstance(settings, dict):
        return {key: escaped(value) for key, value in settings.items()}
    if isinstance(settings, list):
        return [escaped(value) for value in settings]
    return settings.replace("${", r"\${") if isinstance(settings, str) else settings


def class_path(kind: type) -> str:
    """The short name of one of this package's learners, and the import path of any other."""
    return kind.__name__ if kind.__module__.startswith("lit_qd.") else f"{kind.__module__}.{kind.__qualname__}"
