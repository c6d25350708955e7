"""A run's record: logged values and evaluations, sent to TensorBoard and kept for `results.json`."""

import math
import time
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from lit_qd.errors import Diverged
from lit_qd.training.learner import Learner

HISTORY_POINTS = 1000  # The training history is thinned to stay below this; TensorBoard has every point.
_PER_AGENT = {"returns": "agent_return", "action_distances": "agent_action_distance"}


class Journal(Callback):
    """Collects what the learner logs every `interval` updates, and stops a run that is no longer finite."""

    def __init__(self, interval: int) -> None:
        self.interval = interval
        self.config: dict[str, Any] = {}
        self.training: list[dict[str, float]] = []
        self.evaluations: list[dict[str, float]] = []
        self.latest_training: dict[str, float] = {}
        self.latest_evaluation: dict[str, Any] = {}
        self.stride = 1
        # Updates and seconds in this process, less compilation and evaluations.
        self.timed_updates, self.timed_seconds = 0, 0.0
        self._mark: tuple[int, float] | None = None

    @property
    def updates_per_second(self) -> float | None:
        return self.timed_updates / self.timed_seconds if self.timed_updates else None

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        assert isinstance(pl_module, Learner)
        if trainer.global_step % self.interval == 0:
            self._log_training(trainer, pl_module)
        self._mark = self._mark or (trainer.global_step, self._clock(trainer))

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._pause(trainer)

    def on_validation_batch_end(self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any) -> None:
        if outputs is not None:
            self.log_evaluation(trainer, outputs)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, Learner)
        self._log_training(trainer, pl_module)
        self._pause(trainer)

    def _clock(self, trainer: Trainer) -> float:
        """Seconds, on a clock that stands still while updates are compiled."""
        if trainer.strategy.root_device.type == "cuda":
            torch.cuda.synchronize()
        learner = trainer.lightning_module
        assert isinstance(learner, Learner)
        return time.perf_counter() - learner.preparation_seconds

    def _pause(self, trainer: Trainer) -> None:
        if self._mark:
            self.timed_updates += trainer.global_step - self._mark[0]
            self.timed_seconds += self._clock(trainer) - self._mark[1]
        self._mark = None

    def _log_training(self, trainer: Trainer, learner: Learner) -> None:
        if not (logs := learner.take_logs()):
            return
        self._publish(trainer, logs)
        if broken := [name for name, value in logs.items() if not math.isfinite(value)]:
            raise Diverged(f"{broken[0]} is {logs[broken[0]]}")
        self.latest_training |= logs
        if trainer.global_step // self.interval % self.stride == 0:
            self.training.append({"updates": trainer.global_step} | logs)
        if len(self.training) >= HISTORY_POINTS:
            self.training, self.stride = self.training[1::2], 2 * self.stride

    def log_evaluation(self, trainer: Trainer, results: dict[str, Any]) -> None:
        self.latest_evaluation = {"updates": trainer.global_step} | results
        self.evaluations.append(
            {name: value for name, value in self.latest_evaluation.items() if name in _PER_AGENT or _scalar(value)}
        )
        scalars = {f"eval/{name}": value for name, value in results.items() if _scalar(value)}
        for name, group in _PER_AGENT.items():
            scalars |= {f"{group}/{agent}": value for agent, value in enumerate(results.get(name, []))}
        self._publish(trainer, scalars)

    def _publish(self, trainer: Trainer, scalars: dict[str, float]) -> None:
        for logger in trainer.loggers:
            logger.log_metrics(scalars, trainer.global_step)
        trainer.callback_metrics.update({name: torch.tensor(value) for name, value in scalars.items()})

    @property
    def values_diverged(self) -> bool:
        """Whether the mean Q-value lies further outside its allowed range than that range is wide."""
        logs = self.latest_training
        if "q/allowed_min" not in logs:
            return False
        low, high = logs["q/allowed_min"], logs["q/allowed_max"]
        return not low - (high - low) <= logs["q/mean"] <= high + (high - low)

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _SAVED}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for name in _SAVED:
            setattr(self, name, state_dict[name])

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint["config"] = self.config


_SAVED = ("training", "evaluations", "latest_training", "latest_evaluation", "stride")


def _scalar(value: Any) -> bool:
    return isinstance(value, int | float)
