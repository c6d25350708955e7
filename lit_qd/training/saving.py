"""When checkpoints are saved: periodically, on a signal, and at the end."""

import signal
import threading
import time
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from lit_qd.errors import Diverged
from lit_qd.training.learner import evaluation_due


class Saver(Callback):
    """Keeps one checkpoint current, and turns Ctrl-C and SIGTERM into a stop between two updates."""

    path: Path

    def __init__(self, minutes: float) -> None:
        self.seconds = 60 * minutes
        self.signal: int | None = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.saved_at, self.signal = time.monotonic(), None

        def stop(number: int, _: Any) -> None:
            if self.signal == number == signal.SIGINT:
                raise KeyboardInterrupt  # A second Ctrl-C does not wait.
            self.signal, trainer.should_stop = number, True

        # Lightning puts the previous handlers back when `fit` ends.
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, stop)
            signal.signal(signal.SIGTERM, stop)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        # A run resumed from here would skip an evaluation that is due now, so that step saves after it.
        if not evaluation_due(trainer):
            self.on_validation_end(trainer, pl_module)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if time.monotonic() - self.saved_at >= self.seconds:
            self.save(trainer, pl_module)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.save(trainer, pl_module)

    def save(self, trainer: Trainer, learner: LightningModule) -> None:
        if not all(tensor.isfinite().all() for tensor in learner.state_dict().values()):
            raise Diverged("the weights are no longer finite")
        trainer.save_checkpoint(self.path, weights_only=False)
        self.saved_at = time.monotonic()
