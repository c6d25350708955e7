"""Preparing `fit`'s arguments: shipped configs, and which learner is meant."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

import lit_qd
from lit_qd.cli.resumed import ResumedRun
from lit_qd.errors import InputError
from lit_qd.folder import find_checkpoint
from lit_qd.shipped import read_config

LEARNERS = tuple(lit_qd._LEARNERS)
_HANDLED = "--config", "-c", "--model", "--data", "--trainer", "--ckpt_path", "--from"
# `${` begins a reference only before a setting or a resolver. Elsewhere, as in a file's name, or escaped, it is text.
_TEXT = re.compile(r"\\\$\{|\$\{(?!\s*(?:(?:model|data|trainer|seed_everything|report)\b|\.|[\w.]+:))")
# The parser's rewriting of references ignores OmegaConf's escape, so such text takes its $ from a default.
_AS_TEXT = "${oc.select:nothing,$}{"


@dataclass
class Arguments:
    """What is left for LightningCLI to parse once the learner is known.

    A change of learner drops the settings given for the one before. The parser would carry over those that share
    a name, so that a default is silently replaced by another algorithm's value.
    """

    default_learner: str = "UB"
    learner: str | None = None  # If the user names one.
    resumed: ResumedRun | None = None
    layers: list[dict[str, Any] | str] = field(default_factory=list)  # Configs and single arguments, in order.

    def add_config(self, config: dict[str, Any]) -> None:
        model = config.get("model")
        if isinstance(model, str):
            model = {"class_path": model}
        if isinstance(model, dict):
            if "class_path" in model:
                self._choose(str(model["class_path"]))
            loose = {key: value for key, value in model.items() if key not in ("class_path", "init_args")}
            config = config | {"model": {"init_args": loose | (model.get("init_args") or {})}}
        self.layers.append(config)

    def _choose(self, learner: str) -> None:
        learner = learner.rpartition(".")[2] if learner.startswith("lit_qd.") else learner
        if learner != (self.learner or self.default_learner):
            self.layers = [
                {key: value for key, value in layer.items() if key != "model"} if isinstance(layer, dict) else layer
                for layer in self.layers
            ]
        self.learner = learner

    def given(self, group: str) -> set[str]:
        """The settings of `model`, `data` or `trainer` that the user gives. With no group, those outside them."""
        names = (name for layer in self.layers for name in _names(layer))
        pattern = rf"{group}\.(?:init_args\.)?(\w+)" if group else r"(\w+)"
        return {match[1] for name in names if (match := re.match(pattern, name))}

    def command_line(self, class_path: str, first: dict[str, Any]) -> list[str]:
        """For the parser, with the config `first` beneath the user's."""
        layers = [first, *map(_literal, self.layers)]
        return [f"--model={class_path}", *(f"--config={json.dumps(x)}" if isinstance(x, dict) else x for x in layers)]


def prepare(args: list[str]) -> Arguments:
    options, arguments = list(_options(args)), Arguments()
    if paths := {name: value for name, value in options if name in ("--ckpt_path", "--from")}:
        if len(paths) > 1:
            raise InputError("--ckpt_path resumes a run, and --from starts a new one from it; give only one of them.")
        arguments.resumed = ResumedRun(find_checkpoint(*paths.values()), anew="--from" in paths)
        arguments.default_learner = arguments.resumed.learner
    for name, value in options:
        if name is None:
            arguments.layers.append(value)
        elif name in ("--config", "-c"):
            arguments.add_config(read_config(value))
        elif name not in paths:
            arguments.add_config({name[2:]: _group(name, value)})
    return arguments


def _group(name: str, value: str) -> Any:
    """A whole group of settings, or a file of them."""
    if value.endswith((".yaml", ".yml", ".json")):
        return read_config(value)
    try:
        return yaml.safe_load(value)
    except yaml.YAMLError as error:
        raise InputError(f"The value of {name} is not valid YAML. See lit-qd fit --help.") from error


def _names(layer: Any, prefix: str = "") -> Iterator[str]:
    if isinstance(layer, dict):
        for key, value in layer.items():
            yield f"{prefix}{key}"
            if isinstance(value, dict):
                yield from _names(value, f"{prefix}{key}.")
    elif layer.startswith("--"):
        yield layer[2:].partition("=")[0]


def _literal(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_literal(item) for item in value]
    return _TEXT.sub(_AS_TEXT, value) if isinstance(value, str) else value


def _options(args: list[str]) -> Iterator[tuple[str | None, str]]:
    """The options handled here with their values, and every other argument under the name None."""
    remaining = iter(args)
    for arg in remaining:
        name, equals, value = arg.partition("=")
        if name not in _HANDLED:
            yield None, arg
        elif value := value if equals else next(remaining, ""):
            yield name, value
        else:
            raise InputError(f"{name} needs a value. See lit-qd fit --help.")
