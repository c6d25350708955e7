"""What produced a learner's weights, and whether a checkpoint can be continued.

A learner's *provenance* lists the stretches of its training, oldest first. Within a stretch, the settings, the data and
the number of devices stayed the same. Each but the last also has the number of `updates` at which it ended, and
where a new run was started from it, the path of its checkpoint as `run`.
"""

from typing import TYPE_CHECKING, Any

import torch

from lit_qd.checkpoint import Checkpoint
from lit_qd.datasets.profile import Profile
from lit_qd.errors import InputError
from lit_qd.networks.allocation import NoLargerThan
from lit_qd.training.settings import arguments, class_path

if TYPE_CHECKING:
    from lit_qd.training.learner import Learner

Stretch = dict[str, Any]
_SPENT_AT_THE_START = "data.num_envs", "data.random_steps", "model.standardize"


def stretch(config: dict[str, Any], sources: list[dict[str, Any]], precision: str | None, devices: int) -> Stretch:
    return {
        "seed": config["seed_everything"],
        "model": config["model"]["init_args"],
        "data": config["data"],
        "sha256": [source["sha256"] for source in sources],
        "max_steps": config["trainer"]["max_steps"],
        "precision": precision,
        "devices": devices,
    }


def stored_provenance(checkpoint: Checkpoint) -> list[Stretch]:
    """Before version 3 a checkpoint knew only its latest settings, and its precision only if that was given."""
    if checkpoint.provenance or not checkpoint.config:
        return list(checkpoint.provenance)
    config, precision = checkpoint.config, checkpoint.config["trainer"].get("precision")
    precision = "32-true" if precision in (32, "32") else precision
    return [stretch(config, checkpoint.profile["sources"], precision, len(checkpoint.process_states))]


def changes(before: Stretch, now: Stretch) -> dict[str, Any]:
    """The earlier value of everything that differs. A setting that did not exist then is no change."""
    changed = {
        f"{group}.{name}": value
        for group in ("model", "data")
        for name, value in before[group].items()
        if now[group].get(name) != value
    }
    others = "sha256", "max_steps", "precision", "devices"
    return changed | {name: before[name] for name in others if before[name] not in (None, now[name])}


def require_training_state(checkpoint: Checkpoint) -> None:
    if not (checkpoint.config and checkpoint.resumable):
        raise InputError(f"{checkpoint.name} holds weights alone, so it cannot be resumed; use the run's last.ckpt.")
    _require_present_recipe(checkpoint)


def require_same_learner(checkpoint: Checkpoint, kind: type) -> None:
    if not checkpoint.config:
        raise InputError(f"{checkpoint.name} holds policies alone; open it with lit_qd.load_population.")
    if (before := checkpoint.config["model"]["class_path"]) != class_path(kind):
        raise InputError(f"{checkpoint.name} holds {before[:80]}, not {class_path(kind)}; use the same learner.")
    _require_present_recipe(checkpoint)


def _require_present_recipe(checkpoint: Checkpoint) -> None:
    model = checkpoint.config["model"]
    if model["class_path"].endswith("AnchoredUB") and "value_weight" in model["init_args"]:
        raise InputError(
            f"{checkpoint.name} comes from the AnchoredUB of release 0.3.0 or earlier, whose recipe has been replaced. "
            "Its agents can be evaluated and exported, but not trained further; start a new run."
        )


def size_for(checkpoint: Checkpoint, learner: "Learner") -> None:
    """Build the learner's networks for a checkpoint, or refuse it. What the file does not hold is never allocated."""
    require_same_learner(checkpoint, type(learner))
    with checkpoint.decoding():
        profile, agents = Profile.from_dict(checkpoint.profile), checkpoint.population["sizes"]["num_agents"]
        if hasattr(learner, "profile") and profile.spaces != learner.profile.spaces:
            raise InputError(
                f"The checkpoint has {profile.spaces}, but the data has {learner.profile.spaces}; use the run's own."
            )
        try:
            if learner.hparams.get("num_agents", agents) == agents:
                with NoLargerThan(checkpoint.weights.values()):
                    if not hasattr(learner, "profile"):
                        learner.bind(profile)
                    learner.resize(agents)
        except MemoryError:
            raise _other_sizes(checkpoint, learner) from None
        if _shapes(learner.state_dict()) != _shapes(checkpoint.weights):
            raise _other_sizes(checkpoint, learner)


def size_to_inherit(checkpoint: Checkpoint, learner: "Learner") -> None:
    """Build a learner that is to begin from a checkpoint's weights, with any number of agents, or refuse it."""
    require_same_learner(checkpoint, type(learner))
    if hasattr(learner, "profile"):
        raise InputError("This learner has weights already; start a new one from the run.")
    with checkpoint.decoding():
        before, growth = checkpoint.config["model"]["init_args"], _growth(checkpoint, learner)
        try:
            with NoLargerThan(checkpoint.weights.values(), growth):
                learner.bind(Profile.from_dict(checkpoint.profile))
                learner.resize(checkpoint.population["sizes"]["num_agents"])
        except MemoryError:
            raise _other_sizes(checkpoint, learner) from None
        now = learner.hparams
        changed = {f"model.{name}": value for name, value in before.items() if now.get(name) != value}
        resized = changed.pop("model.num_agents", None)
        require_adjustable(changed, checkpoint, learner)
        own, stored = _shapes(learner.state_dict()), _shapes(checkpoint.weights)
        if own.keys() != stored.keys() or (own != stored and not resized):
            raise _other_sizes(checkpoint, learner)


def _growth(checkpoint: Checkpoint, learner: "Learner") -> int:
    """How many times as many agents the learner has as the checkpoint's settings name, rounded up."""
    stored = checkpoint.config["model"]["init_args"].get("num_agents")
    return -(-getattr(learner, "num_agents", stored) // stored) if stored else 1


def _shapes(state: dict[str, Any]) -> dict[str, Any]:
    return {name: tensor.shape for name, tensor in state.items()}


def _other_sizes(checkpoint: Checkpoint, learner: "Learner") -> InputError:
    now, before = learner.hparams, checkpoint.config["model"]["init_args"]
    if changed := [f"{name}={value}" for name, value in before.items() if now.get(name) != value]:
        return InputError(f"The checkpoint's networks have other sizes; resume with {', '.join(changed)}.")
    return checkpoint.damaged("its networks are not those that its settings describe")


def require_effect(changed: dict[str, Any], checkpoint: Checkpoint, learner: "Learner") -> None:
    """Refuse to resume past the end, or with a new setting that the weights would never feel."""
    if checkpoint.updates > learner.total_updates:
        raise InputError(
            f"The checkpoint is at update {checkpoint.updates}, past max_steps={learner.total_updates}. "
            "Raise --trainer.max_steps, which counts from the start of the run."
        )
    require_adjustable(changed, checkpoint, learner)
    if checkpoint.updates == learner.total_updates and (idle := changed.keys() - {"max_steps", "devices"}):
        name = min(idle)
        what = "other data" if name == "sha256" else f"another {name} than {changed[name]}"
        raise InputError(
            f"The checkpoint has made all {checkpoint.updates} updates, so {what} would have no effect. "
            "Raise --trainer.max_steps to train on, or use lit-qd evaluate to measure it."
        )


def require_adjustable(changed: dict[str, Any], checkpoint: Checkpoint, learner: "Learner") -> None:
    """Refuse a change to a setting whose whole effect is in the checkpoint already."""
    for name, value in changed.items():
        group, _, setting = name.partition(".")
        if name in _SPENT_AT_THE_START or (group == "model" and _shapes_the_start(checkpoint, learner, setting, value)):
            raise InputError(
                f"{name} acts only at the start of a run, so stored weights cannot take another. "
                f"Resume with {setting}={value}, or start a new run."
            )


def _shapes_the_start(checkpoint: Checkpoint, learner: "Learner", name: str, before: Any) -> bool:
    """Whether a setting changes the tensors that a learner starts from, all of which a checkpoint replaces."""
    now = arguments(learner)
    if name not in now or not isinstance(before, int | float | None):
        return False
    states, allowed = [], (checkpoint.weights.values(), _growth(checkpoint, learner))
    for settings in now, now | {name: before}:
        with checkpoint.decoding(), torch.random.fork_rng(devices=[]), NoLargerThan(*allowed):
            torch.default_generator.manual_seed(0)
            try:
                fresh = type(learner)(**settings)
            except InputError:  # It cannot be changed on its own.
                return False
            fresh.bind(learner.profile)
        states.append(list(fresh.state_dict().values()))
    return len(states[0]) != len(states[1]) or not all(map(torch.equal, *states))
