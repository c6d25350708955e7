"""Choosing a run's folder, holding it, and writing down the settings."""

import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import TensorBoardLogger

from lit_qd import hardware
from lit_qd.checkpoint import Checkpoint
from lit_qd.errors import InputError
from lit_qd.files import write_text
from lit_qd.folder import RunFolder
from lit_qd.training.callbacks.base import LearnerCallback
from lit_qd.training.learner import Learner
from lit_qd.training.processes import gathered
from lit_qd.training.settings import escaped

_CONTINUED = "# The first updates had other settings or data, which results.json lists under continued_from.\n"


class RunDirectory(LearnerCallback):
    """Gives each fit a folder under the trainer's `default_root_dir`, once nothing is left to refuse.

    An unfinished run that is resumed as it was goes on in its own. Any other gets a new one, and the old one stays.

    Attributes:
        settings: The trainer's, for `config.yaml` and checkpoints.
        other_settings: For `config.yaml` alone, since a logger's may hold secrets.
        untouched: Whether the folder is that of a finished run, in which there is nothing to write.
    """

    folder: RunFolder

    def __init__(self, settings: dict[str, Any] | None = None, tensorboard: bool = True) -> None:
        self.settings, self.tensorboard = settings or {}, tensorboard
        self.other_settings: dict[str, Any] = {}
        self._held, self._logger = ExitStack(), None
        self._homeless: list[ModelCheckpoint] = []

    def setup(self, trainer: Trainer, learner: Any, stage: str) -> None:
        self._own: RunFolder | None = None
        self.untouched = False
        trainer.loggers = [logger for logger in trainer.loggers if logger is not self._logger]  # An earlier run's.
        self._homeless += [x for x in trainer.callbacks if isinstance(x, ModelCheckpoint) and x.dirpath is None]  # type: ignore[attr-defined]

    def on_load_checkpoint(self, trainer: Trainer, learner: Any, entries: dict[str, Any]) -> None:
        if trainer.state.fn != "fit":
            return
        path, checkpoint = Path(str(trainer.ckpt_path)), Checkpoint(entries)
        folder = RunFolder.around(path)
        extended = checkpoint.config["trainer"]["max_steps"] == checkpoint.updates < learner.total_updates
        if (
            folder.checkpoint == path.absolute()
            and folder.path.parent.resolve() == Path(trainer.default_root_dir).resolve()
            and learner.changes_on_resume.keys() <= {"max_steps", "devices"}
            and not (extended or trainer.fast_dev_run)  # type: ignore[attr-defined]
        ):
            self._own = folder
            self._house_checkpoints(folder)  # Now, or they would forget their best models.

    def on_fit_start(self, trainer: Trainer, learner: Any) -> None:
        self.folder, self.untouched = gathered(self._open(trainer, learner) if trainer.is_global_zero else None)[0]
        self._house_checkpoints(self.folder)
        learner.run_config["trainer"] |= self.settings | {"max_steps": learner.total_updates}
        if self.tensorboard and not self.untouched:
            self._logger = TensorBoardLogger(self.folder.path, "", "", default_hp_metric=False)  # type: ignore[assignment]
            trainer.loggers = [self._logger, *trainer.loggers]  # type: ignore[list-item]
        if trainer.is_global_zero:
            if not self.untouched:
                self._write_config(learner)
            print(*self._notes(trainer, learner), sep="\n", file=sys.stderr)

    def _open(self, trainer: Trainer, learner: Learner) -> tuple[RunFolder, bool]:
        root = Path(trainer.default_root_dir)
        if trainer.fast_dev_run:  # type: ignore[attr-defined]
            root = Path(self._held.enter_context(tempfile.TemporaryDirectory()))
        folder = self._own or RunFolder.create(root, type(learner).__name__)
        try:
            self._held.enter_context(FileLock(folder.lock, blocking=False))
        except Timeout:
            raise InputError(f"Another process is training in {folder.path}; stop it before resuming.") from None
        if learner.updates_made < learner.total_updates:
            folder.results.unlink(missing_ok=True)  # It would describe earlier weights than the checkpoint's.
        elif not trainer.ckpt_path:
            raise InputError(f"This Trainer has made all of its {learner.updates_made} updates; make a new one.")
        return folder, folder.status() == "finished" and not learner.changes_on_resume

    def _house_checkpoints(self, folder: RunFolder) -> None:
        """A user's ModelCheckpoint writes beside the run's own checkpoint, and never over it."""
        for callback in self._homeless:
            callback.dirpath = str(folder.checkpoint.parent.resolve())
            if callback.save_weights_only:
                callback.CHECKPOINT_NAME_LAST = "last-weights"

    def _write_config(self, learner: Learner) -> None:
        config = learner.run_config
        text = yaml.safe_dump(escaped(config | {"trainer": self.other_settings | config["trainer"]}), sort_keys=False)
        write_text(self.folder.config, _CONTINUED + text if learner.provenance[1:] else text)

    def _notes(self, trainer: Trainer, learner: Learner) -> list[str]:
        notes = [
            *learner.in_own_terms(trainer.datamodule).notes(),  # type: ignore[attr-defined]
            f"Training {type(learner).__name__} on {devices(trainer)}, {trainer.precision}, {learner.updater}.",
        ]
        if origin := learner.provenance[-2:][0].get("run"):
            notes.append(f"The weights, units and bounds are those of {origin}.")
        if before := learner.changes_on_resume.get("devices"):
            notes.append(f"The checkpoint was trained on {before} devices, so this run will not continue it exactly.")
        kept = "none is kept on fast_dev_run" if trainer.fast_dev_run else self.folder.path  # type: ignore[attr-defined]
        return [*notes, f"Run folder: {kept}"]

    def teardown(self, trainer: Trainer, learner: Any, stage: str) -> None:
        self._held.close()

    def on_exception(self, trainer: Trainer, learner: Any, exception: BaseException) -> None:
        self._held.close()


def devices(trainer: Trainer) -> str:
    name = hardware.device_name(trainer.strategy.root_device)
    return f"{trainer.world_size} × {name}" if trainer.world_size > 1 else name
