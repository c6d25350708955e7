"""Saving checkpoints: periodically, on a signal, and at the end."""

import signal
import threading
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.environments import SLURMEnvironment
from lightning.pytorch.plugins.io import CheckpointIO

from lit_qd.checkpoint import read_checkpoint, write_checkpoint
from lit_qd.datasets.profile import Profile
from lit_qd.errors import Diverged
from lit_qd.networks.population import Population
from lit_qd.training.learner import evaluation_due


def write_population(population: Population, profile: Profile, path: Path) -> None:
    """Save policies alone: enough to act, evaluate, render and record, but not to resume."""
    write_checkpoint({"population": population.state(), "profile": asdict(profile)}, path)


class SafeCheckpointIO(CheckpointIO):
    """Lightning's own writer may overwrite in place, and ignores a read-only folder."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        write_checkpoint(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        return read_checkpoint(Path(path))

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)


class Saver(Callback):
    """Keeps one checkpoint current, and turns Ctrl-C and SIGTERM into a stop between two updates."""

    path: Path

    def __init__(self, minutes: float) -> None:
        self.seconds = 60 * minutes
        self.signal: int | None = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.saved_at, self.signal, self.due = time.monotonic(), None, False

        def stop(number: int, _: Any) -> None:
            if self.signal == number == signal.SIGINT:
                raise KeyboardInterrupt  # A second Ctrl-C does not wait.
            self.signal = number

        # Lightning puts the previous handlers back when `fit` ends.
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, stop)
            signal.signal(signal.SIGTERM, stop)
            # On Slurm's warning Lightning would save in mid-update, where every later run would resume from it.
            if SLURMEnvironment.detect():
                signal.signal(signal.SIGUSR1, stop)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        news = [self.signal or 0, time.monotonic() - self.saved_at >= self.seconds]
        if trainer.world_size > 1:  # All stop and save at the same update, whichever of them heard first.
            news = trainer.strategy.reduce(torch.tensor(news, device=pl_module.device), reduce_op="max").tolist()
        if news[0]:
            self.signal, trainer.should_stop = news[0], True
        self.due = bool(news[1])
        # A run resumed from here would skip an evaluation that is due now, so that step saves after it.
        if not evaluation_due(trainer):
            self.on_validation_end(trainer, pl_module)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.due:
            self.save(trainer, pl_module)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.save(trainer, pl_module)

    def save(self, trainer: Trainer, learner: LightningModule) -> None:
        if not all(tensor.isfinite().all() for tensor in learner.state_dict().values()):
            raise Diverged("the weights are no longer finite")
        trainer.save_checkpoint(self.path, weights_only=False)
        self.saved_at, self.due = time.monotonic(), False
