"""Learn a population of policies, all good and all different, from one logged dataset."""

from importlib import import_module
from typing import Any

_LEARNERS = {
    "UB": "learners.ub",
    "WarmStartUB": "learners.warm_start_ub",
    "AnchoredUB": "learners.anchored_ub",
    "Repertoire": "learners.repertoire",
    "DiscreteUB": "learners.discrete_ub",
    "DiscriminatorUB": "learners.discriminator_ub",
    "OffsetClones": "learners.offset_clones",
    "DiveOff": "learners.diveoff",
    "SORL": "learners.sorl",
    "CLUE": "learners.clue",
    "EDAC": "learners.edac",
    "CQL": "learners.cql",
    "IQL": "learners.iql",
    "TD3": "learners.td3",
    "CRR": "learners.crr",
    "Explorer": "learners.explorer",
    "SAC": "learners.sac",
}
# Each name is imported on first use, so that `lit-qd --help` does not wait for torch.
_HOMES = _LEARNERS | {
    "Compile": "training.updates",
    "Dataset": "datasets.dataset",
    "InputError": "errors",
    "Learner": "training.learner",
    "OfflineData": "training.data.offline",
    "OnlineData": "training.data.online",
    "Population": "networks.population",
    "Trainer": "training.trainer",
    "convert": "runs.conversion",
    "coverage": "runs.coverage",
    "evaluate": "runs.evaluation",
    "export": "runs.exporting",
    "load_archive": "runs.archive",
    "load_dataset": "sources",
    "load_population": "runs.load",
    "nearest_agent": "runs.archive",
    "record": "runs.recording",
    "relabel": "runs.conversion",
    "render": "runs.rendering",
    "report": "runs.report.page",
    "select": "runs.selection.select",
    "sweep": "runs.studies.sweep",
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
