"""Learn a population of policies, all good and all different, from one logged dataset."""

from importlib import import_module
from typing import Any

# Each name is imported on first use, so that `lit-qd --help` does not wait for torch.
_HOMES = {
    "EDAC": "offline.edac",
    "SAC": "online.sac",
    "UB": "offline.ub",
    "AnchoredUB": "offline.anchored_ub",
    "OffsetClones": "offline.offset_clones",
    "Dataset": "data.dataset",
    "InputError": "errors",
    "OfflineData": "data.offline",
    "OnlineData": "data.online",
    "Population": "networks.population",
    "Trainer": "training.trainer",
    "evaluate": "runs.evaluation",
    "load_dataset": "data.sources",
    "load_population": "runs.load",
    "record": "runs.recording",
    "render": "runs.rendering",
    "report": "runs.report.page",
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
