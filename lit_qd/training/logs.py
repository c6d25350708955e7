"""Handing values to `self.log`, on an axis that counts updates."""

from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor
from torchmetrics import Metric

PER_AGENT = {"returns": "agent_return", "action_distances": "agent_action_distance"}
_IN_PROGRESS_BAR = "eval/mean_return", "eval/worst_return"


class _Value(Metric):
    """Lightning repeats a logged number until the epoch ends. Logged as a metric, it can be withdrawn."""

    full_state_update = False
    value: Tensor

    def update(self, value: Tensor) -> None:
        self.value = value

    def compute(self) -> Tensor:
        return self.value


class TrainingLog:
    """Logs means over updates. `latest` are those up to update number `updates`.

    Lightning's own axis is one behind the count of updates, unless a `step` is logged. That would also name a
    ModelCheckpoint's files, so it is withdrawn before the next update.
    """

    def __init__(self, staged: bool = False) -> None:
        """Only a `staged` learner's values may have to be withdrawn, which makes logging them dearer."""
        self.staged = staged
        self.latest: dict[str, float] = {}
        self.updates = 0
        self.holds_step = False
        self._metrics: dict[str, _Value] = {}
        self._absent = _Value()

    def write(self, module: LightningModule, means: dict[str, float]) -> None:
        """Values that an earlier stage of training logged, and this one does not, are withdrawn."""
        for name in self.latest.keys() - means.keys():
            self._log(module, name, self._absent)
        self.latest, self.updates, self.holds_step = means, module.global_step, True
        values = means | {"step": self.updates}
        for name, value in zip(values, torch.tensor(list(values.values()), dtype=torch.float64)):
            if not (self.staged or name == "step"):
                self._log(module, name, value)
                continue
            if name not in self._metrics:
                self._metrics[name] = _Value(sync_on_compute=False)
            self._metrics[name](value)
            self._log(module, name, self._metrics[name])

    def withdraw_step(self, module: LightningModule) -> None:
        self._log(module, "step", self._absent)
        module.trainer.callback_metrics.pop("step", None)
        self.holds_step = False

    def write_evaluation(self, module: LightningModule, results: dict[str, Any], updates: int) -> None:
        scalars = {f"eval/{name}": value for name, value in results.items() if isinstance(value, int | float)}
        for name, group in PER_AGENT.items():
            scalars |= {f"{group}/{agent}": value for agent, value in enumerate(results.get(name, []))}
        if scalars and module.trainer.state.fn == "fit":
            scalars["step"], self.holds_step = updates, True
        for name, value in scalars.items():
            exact = torch.tensor(value, dtype=torch.float64, device=module.device)
            module.log(name, exact, prog_bar=name in _IN_PROGRESS_BAR, batch_size=1, sync_dist=True)

    @staticmethod
    def _log(module: LightningModule, name: str, value: Metric | Tensor) -> None:
        # With `enable_graph` Lightning does not detach each value again after every update.
        module.log(name, value, on_step=True, on_epoch=False, enable_graph=True, metric_attribute=name)
