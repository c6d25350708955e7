"""Learn a population of policies, all good and all different, from one logged dataset."""

from importlib import import_module
from typing import Any

_LEARNERS = {
    "UB": "offline.ub",
    "AnchoredUB": "offline.anchored_ub",
    "DiscreteUB": "offline.discrete_ub",
    "DiscriminatorUB": "offline.discriminator_ub",
    "OffsetClones": "offline.offset_clones",
    "DiveOff": "offline.diveoff",
    "SORL": "offline.sorl",
    "CLUE": "offline.clue",
    "EDAC": "offline.edac",
    "CQL": "offline.cql",
    "IQL": "offline.iql",
    "TD3": "offline.td3",
    "CRR": "offline.crr",
    "Explorer": "online.explorer",
    "SAC": "online.sac",
}
# Each name is imported on first use, so that `lit-qd --help` does not wait for torch.
_HOMES = _LEARNERS | {
    "Dataset": "data.dataset",
    "InputError": "errors",
    "OfflineData": "data.offline",
    "OnlineData": "data.online",
    "Population": "networks.population",
    "Trainer": "training.trainer",
    "convert": "runs.conversion",
    "coverage": "runs.coverage",
    "evaluate": "runs.evaluation",
    "export": "runs.exporting",
    "load_dataset": "data.sources",
    "load_population": "runs.load",
    "record": "runs.recording",
    "relabel": "runs.conversion",
    "render": "runs.rendering",
    "report": "runs.report.page",
    "sweep": "studies.sweep",
}
__all__ = [*_HOMES, "metrics"]


def __getattr__(name: str) -> Any:
    if name == "metrics":
        return import_module("lit_qd.metrics")
    if name not in _HOMES:
        raise AttributeError(f"module 'lit_qd' has no attribute {name!r}")
    return getattr(import_module(f"lit_qd.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
