"""Preparing `fit`'s arguments: shipped configs, a resumed run's settings, and which learner is meant."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

import lit_qd
from lit_qd.checkpoint import read_checkpoint
from lit_qd.envs.task import Task
from lit_qd.errors import InputError
from lit_qd.folder import RunFolder, find_checkpoint
from lit_qd.shipped import read_config
from lit_qd.training.resume import stored_config
from lit_qd.training.trainer import STORED_SETTINGS

LEARNERS = tuple(lit_qd._LEARNERS)


def resumed_config(path: Path) -> dict[str, Any]:
    """The settings in a checkpoint, less anything with which the file could make us import or look up something."""
    stored = stored_config(read_checkpoint(path))
    config = {
        "seed_everything": stored["seed_everything"],
        "model": stored["model"],
        "data": stored["data"],
        "trainer": {key: stored["trainer"][key] for key in STORED_SETTINGS},
    }
    if "${" in json.dumps(config):
        raise InputError(f"The settings in {path} hold an interpolation, which a checkpoint may not; do not use it.")
    if (folder := RunFolder.around(path)).checkpoint.parent == path.absolute().parent:
        config["trainer"]["default_root_dir"] = str(folder.path.parent)
    return config


@dataclass
class Arguments:
    """What is left for LightningCLI to parse once the learner is known.

    A change of learner drops the settings given for the one before. The parser would carry over those that share
    a name, so that a default is silently replaced by another algorithm's value.
    """

    learner: str = "UB"
    ckpt_path: Path | None = None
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
        if learner != self.learner:
            self.layers = [
                {key: value for key, value in layer.items() if key != "model"} if isinstance(layer, dict) else layer
                for layer in self.layers
            ]
        self.learner = learner

    def command_line(self, class_path: str) -> list[str]:
        layers = [f"--config={json.dumps(layer)}" if isinstance(layer, dict) else layer for layer in self.layers]
        return [f"--model={class_path}", *layers]


def prepare(args: list[str]) -> Arguments:
    options = list(_options(args))
    arguments, stored = Arguments(), None
    if checkpoints := [value for name, value in options if name == "--ckpt_path"]:
        arguments.ckpt_path = find_checkpoint(checkpoints[-1])
        arguments.add_config(stored := resumed_config(arguments.ckpt_path))
    named_learner = False
    for name, value in options:
        if name in ("--config", "-c", "--model"):
            config = {"model": yaml.safe_load(value)} if name == "--model" else read_config(value)
            named_learner |= isinstance(model := config.get("model") or {}, str) or "class_path" in model
            arguments.add_config(config)
        elif name is None:
            arguments.layers.append(value)
    if stored:
        if not named_learner and arguments.learner not in LEARNERS:
            raise InputError(
                f"The checkpoint names the learner {arguments.learner}. If you trust it, pass it as --model."
            )
        if (env := stored["data"].get("env")) and not _supplied(arguments, "data.env"):
            Task(env).require_trusted()
        for descriptor in stored["model"]["init_args"].get("descriptors") or []:
            if (name := descriptor.get("function")) and not _supplied(arguments, "model.init_args.descriptors"):
                raise InputError(
                    f"The checkpoint names the function {name}, which a file may not make us call. "
                    "If you trust it, pass the run's config.yaml as --config too."
                )
    return arguments


def _supplied(arguments: Arguments, setting: str) -> bool:
    """Whether the user gives this setting, in a config or as an option, and so replaces the checkpoint's."""
    *groups, key = setting.split(".")

    def gives(layer: Any) -> bool:
        if isinstance(layer, str):
            return layer.partition("=")[0] in (f"--{setting}", f"--{groups[0]}.{key}")
        for group in groups:
            layer = layer.get(group) if isinstance(layer, dict) else None
        return isinstance(layer, dict) and key in layer

    return any(map(gives, arguments.layers[1:]))


def _options(args: list[str]) -> Iterator[tuple[str | None, str]]:
    """The options handled here with their values, and every other argument under the name None."""
    remaining = iter(args)
    for arg in remaining:
        name, equals, value = arg.partition("=")
        if name not in ("--config", "-c", "--model", "--ckpt_path"):
            yield None, arg
        elif value := value if equals else next(remaining, ""):
            yield name, value
        else:
            raise InputError(f"{name} needs a value. See lit-qd fit --help.")
