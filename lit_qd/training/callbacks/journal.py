"""A run's history: logged values and evaluations, kept in its checkpoint and for `results.json`."""

from typing import Any

from lightning.pytorch import Trainer

from lit_qd.training.callbacks.base import LearnerCallback
from lit_qd.training.learner import Learner
from lit_qd.training.logs import PER_AGENT

HISTORY_POINTS = 1000  # The training history is thinned to stay below this; loggers have every point.
_SAVED = ("training", "evaluations", "latest_training", "latest_evaluation", "stride")


class Journal(LearnerCallback):
    """Keeps what the learner logs, and times its updates."""

    def __init__(self) -> None:
        self._forget()

    def _forget(self) -> None:
        self.training: list[dict[str, float]] = []
        self.evaluations: list[dict[str, float]] = []
        self.latest_training: dict[str, float] = {}
        self.latest_evaluation: dict[str, Any] = {}
        self.stride = 1

    def setup(self, trainer: Trainer, learner: Any, stage: str) -> None:
        # Updates and seconds in this process, less compilation and evaluations.
        self.timed_updates, self.timed_seconds = 0, 0.0
        self._mark: tuple[int, float] | None = None
        self._noted = 0

    @property
    def updates_per_second(self) -> float | None:
        return self.timed_updates / self.timed_seconds if self.timed_updates else None

    def on_train_batch_end(self, trainer: Trainer, learner: Any, *_: Any) -> None:
        if learner.training_log.updates != self._noted:
            self._note_training(trainer, learner)
        self._mark = self._mark or (learner.updates_made, learner.updater.clock())
        if trainer.should_stop:
            self._pause(learner)

    def on_validation_start(self, trainer: Trainer, learner: Any) -> None:
        self._pause(learner)

    def on_validation_batch_end(self, trainer: Trainer, learner: Any, outputs: Any, *_: Any) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self.note_evaluation(learner.updates_made, outputs)

    def on_train_epoch_end(self, trainer: Trainer, learner: Any) -> None:
        if learner.training_log.updates != self._noted:
            self._note_training(trainer, learner)
        self._pause(learner)

    def _pause(self, learner: Learner) -> None:
        if self._mark and learner.updates_made > self._mark[0]:
            self.timed_updates += learner.updates_made - self._mark[0]
            self.timed_seconds += learner.updater.clock() - self._mark[1]
        self._mark = None

    def _note_training(self, trainer: Trainer, learner: Learner) -> None:
        self._noted, logs = learner.training_log.updates, learner.training_log.latest
        self.latest_training |= logs
        if self._noted // (trainer.log_every_n_steps or 1) % self.stride == 0:  # type: ignore[attr-defined]
            self.training.append({"updates": self._noted} | logs)
        if len(self.training) >= HISTORY_POINTS:
            self.training, self.stride = self.training[1::2], 2 * self.stride

    def note_evaluation(self, updates: int, results: dict[str, Any]) -> None:
        self.latest_evaluation = latest = {"updates": updates} | results
        self.evaluations.append({key: x for key, x in latest.items() if key in PER_AGENT or isinstance(x, int | float)})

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

    def on_load_checkpoint(self, trainer: Trainer, learner: Any, checkpoint: dict[str, Any]) -> None:
        self._forget()  # One that another Trainer wrote has no history.

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for name in _SAVED:
            setattr(self, name, state_dict[name])
