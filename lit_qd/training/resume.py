"""Deciding whether, and where, a checkpoint can be continued."""

from pathlib import Path
from typing import Any

from lit_qd.datasets.profile import Profile
from lit_qd.errors import InputError
from lit_qd.folder import RunFolder
from lit_qd.networks.population import Population
from lit_qd.training.learner import Learner


def stored_config(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """The settings of the run that wrote a checkpoint."""
    if "config" not in checkpoint:
        raise InputError("This checkpoint holds policies alone, so it cannot be resumed; use the run's last.ckpt.")
    return checkpoint["config"]


def restore_scaling(checkpoint: dict[str, Any], learner: Learner) -> None:
    """Make the learner study its data in the units that the checkpoint's weights were trained in."""
    if (spaces := Profile.from_dict(checkpoint["profile"]).spaces) != learner.profile.spaces:
        raise InputError(
            f"The checkpoint has {spaces}, but the data has {learner.profile.spaces}; resume with the run's own data."
        )
    learner.population.scaling.load_state_dict(Population.from_state(checkpoint["population"]).scaling.state_dict())


def require_compatible(checkpoint: dict[str, Any], config: dict[str, Any], learner: Learner) -> None:
    """Refuse to load weights into networks of another shape, or to resume past the end."""
    before, now = stored_config(checkpoint)["model"], config["model"]
    if before["class_path"] != now["class_path"]:
        raise InputError(f"The checkpoint holds {before['class_path']}, not {now['class_path']}; resume with the same.")
    if _shapes(checkpoint["state_dict"]) != _shapes(learner.state_dict()):
        changed = [f"{key}={value}" for key, value in before["init_args"].items() if now["init_args"].get(key) != value]
        raise InputError(f"The checkpoint's networks have other sizes; resume with {', '.join(changed)}.")
    if checkpoint["global_step"] > config["trainer"]["max_steps"]:
        raise InputError(
            f"The checkpoint is at update {checkpoint['global_step']}, past max_steps="
            f"{config['trainer']['max_steps']}. Raise --trainer.max_steps, which counts from the start of the run."
        )


def continues_in_place(
    path: Path, checkpoint: dict[str, Any], config: dict[str, Any], profile: Profile, root: Path
) -> bool:
    """Whether this is the same run going on. Otherwise it gets a new folder, and the old one stays as it is."""
    folder, before = RunFolder.around(path), checkpoint["config"]
    extended = before["trainer"]["max_steps"] == checkpoint["global_step"] < config["trainer"]["max_steps"]
    return (
        folder.checkpoint == path.absolute()
        and folder.path.parent.resolve() == root.resolve()
        and before["model"]["init_args"].items() <= config["model"]["init_args"].items()
        and before["data"].items() <= config["data"].items()
        and profile.has_data(checkpoint["profile"]["sources"])
        and not extended
    )


def _shapes(state: dict[str, Any]) -> dict[str, Any]:
    return {name: tensor.shape for name, tensor in state.items()}
