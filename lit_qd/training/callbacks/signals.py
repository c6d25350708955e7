"""Turning a signal into a stop between two updates."""

import os
import shlex
import signal
import sys
import threading
from contextlib import suppress
from typing import Any

import torch
from lightning.pytorch import Trainer

from lit_qd.errors import InputError
from lit_qd.training.callbacks.base import LearnerCallback
from lit_qd.training.callbacks.directory import RunDirectory
from lit_qd.training.length import evaluation_due


class Signals(LearnerCallback):
    """Stops on Ctrl-C, SIGTERM, a closed terminal or Slurm's warning, and then exits as that signal would have.

    Attributes:
        received: The signal that cut the run short, or 0.
        in_python: Whether the run has callbacks or loggers that its `config.yaml` does not name.
    """

    def __init__(self, directory: RunDirectory, in_python: bool = False) -> None:
        self.directory, self.in_python = directory, in_python
        self.received = self._heard = 0

    def setup(self, trainer: Trainer, learner: Any, stage: str) -> None:
        if trainer.min_steps or trainer.min_epochs:
            raise InputError("min_steps and min_epochs would keep a signal from stopping the run; leave them out.")
        self.received = self._heard = 0
        self._limit_val_batches = trainer.limit_val_batches

    def on_train_start(self, trainer: Trainer, learner: Any) -> None:
        def hear(number: int, _: Any) -> None:
            if self._heard == number == signal.SIGINT:
                raise KeyboardInterrupt  # A second Ctrl-C does not wait.
            self._heard = number

        # On Slurm's warning Lightning would save in mid-update, where every later run would resume from it.
        names = ["SIGINT", "SIGTERM", "SIGBREAK", "SIGHUP", *(["SIGUSR1"] if "SLURM_JOB_ID" in os.environ else [])]
        if threading.current_thread() is threading.main_thread():
            for number in (getattr(signal, name) for name in names if hasattr(signal, name)):
                if not (number.name == "SIGHUP" and signal.getsignal(number) is signal.SIG_IGN):  # As under nohup.
                    signal.signal(number, hear)  # Lightning puts the previous handler back when `fit` ends.

    def on_train_batch_end(self, trainer: Trainer, learner: Any, *_: Any) -> None:
        heard = self._heard
        if trainer.world_size > 1:  # All stop at the same update, whichever of them heard first.
            heard = int(trainer.strategy.reduce(torch.tensor(heard, device=learner.device), reduce_op="max"))
        if heard and learner.updates_made < learner.total_updates:
            if not evaluation_due(trainer):
                trainer.limit_val_batches = 0  # Lightning would evaluate once more, and a scheduler does not wait.
            self.received, trainer.should_stop = heard, True

    def teardown(self, trainer: Trainer, learner: Any, stage: str) -> None:
        if not self.received:
            return
        trainer.limit_val_batches = self._limit_val_batches
        if not trainer.is_global_zero:
            raise SystemExit(0)  # Lightning would kill the first process if another failed.
        with suppress(OSError):  # The terminal may be gone.
            print(f"Saved at update {learner.updates_made}. Resume: {self._remedy()}", file=sys.stderr)
        raise SystemExit(128 + self.received)

    def _remedy(self) -> str:
        folder = self.directory.folder
        if self.in_python:
            return f"call fit with the same callbacks and loggers, and ckpt_path={str(folder.path)!r}"
        return shlex.join(["lit-qd", "fit", "--ckpt_path", str(folder.path), "--config", str(folder.config)])
