"""Saving checkpoints: periodically, and whenever the run stops."""

import shutil
import time
from pathlib import Path
from typing import Any

from lightning.pytorch import Trainer, callbacks
from lightning.pytorch.plugins.io import CheckpointIO

from lit_qd.checkpoint import Checkpoint
from lit_qd.files import replacing
from lit_qd.training.callbacks.base import LearnerCallback
from lit_qd.training.callbacks.directory import RunDirectory
from lit_qd.training.learner import Learner
from lit_qd.training.length import evaluation_due
from lit_qd.training.processes import gathered

AGREEING_INTERVAL = 10  # Updates between two looks at the first process's clock, since each is an exchange.


class SafeCheckpointIO(CheckpointIO):
    """Lightning's own writer may overwrite in place, and ignores a read-only folder."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        Checkpoint(checkpoint).write(Path(path))

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        return Checkpoint.read(Path(path)).entries

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)


class Saver(LearnerCallback, callbacks.Checkpoint):
    """Keeps the run's checkpoint current. As a `Checkpoint` it runs last, and so sees any other callback's stop."""

    def __init__(self, directory: RunDirectory, minutes: float) -> None:
        self.directory, self.seconds = directory, 60 * minutes
        self._after_evaluation = False

    def on_train_start(self, trainer: Trainer, learner: Any) -> None:
        self._saved_at, self._saved_updates = time.monotonic(), -1

    def on_train_batch_end(self, trainer: Trainer, learner: Any, *_: Any) -> None:
        late = time.monotonic() - self._saved_at >= self.seconds
        if trainer.world_size > 1:
            late = learner.updates_made % AGREEING_INTERVAL == 0 and trainer.strategy.broadcast(late)
        if late or trainer.should_stop:
            # A run resumed from here would skip an evaluation that is due now, so that is saved after it too.
            self._after_evaluation = evaluation_due(trainer)
            if trainer.should_stop or not self._after_evaluation:
                self._save(trainer, learner)

    def on_validation_end(self, trainer: Trainer, learner: Any) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            if self._after_evaluation or (trainer.should_stop and self._saved_updates != learner.updates_made):
                self._save(trainer, learner)
            self._after_evaluation = False

    def on_train_end(self, trainer: Trainer, learner: Any) -> None:
        if self._saved_updates != learner.updates_made:
            self._save(trainer, learner)

    def on_fit_end(self, trainer: Trainer, learner: Any) -> None:
        path = self.directory.folder.checkpoint
        if gathered(path.exists())[0]:
            return
        if not trainer.ckpt_path:  # The fit ended before any update.
            self._save(trainer, learner)
        elif trainer.is_global_zero:
            with replacing(path) as partial:
                shutil.copyfile(trainer.ckpt_path, partial)

    def _save(self, trainer: Trainer, learner: Learner) -> None:
        trainer.save_checkpoint(self.directory.folder.checkpoint, weights_only=False)
        self._saved_at, self._saved_updates = time.monotonic(), learner.updates_made
