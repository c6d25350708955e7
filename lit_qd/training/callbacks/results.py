"""Writing `results.json`, however a run ends."""

import time
from dataclasses import asdict
from typing import Any

from lightning.pytorch import Trainer

from lit_qd.errors import Diverged
from lit_qd.evaluation.recommendation import recommendation
from lit_qd.files import to_json, write_text
from lit_qd.training.callbacks.base import LearnerCallback
from lit_qd.training.callbacks.directory import RunDirectory, devices
from lit_qd.training.callbacks.journal import Journal
from lit_qd.training.callbacks.signals import Signals
from lit_qd.training.learner import Learner
from lit_qd.training.processes import gathered

FORMAT_VERSION = 1


class Results(LearnerCallback):
    """After a fit, `results` holds what it wrote."""

    results: dict[str, Any]

    def __init__(self, directory: RunDirectory, journal: Journal, signals: Signals) -> None:
        self.directory, self.journal, self.signals = directory, journal, signals
        self._running = False

    def setup(self, trainer: Trainer, learner: Any, stage: str) -> None:
        self._started = time.monotonic()

    def on_fit_start(self, trainer: Trainer, learner: Any) -> None:
        self._running = True

    def on_fit_end(self, trainer: Trainer, learner: Any) -> None:
        journal, folder, made = self.journal, self.directory.folder, learner.updates_made
        if self.directory.untouched:
            self.results, self._running = folder.read_results(), False
        elif self.signals.received:
            self._write(trainer, learner, "interrupted")
        else:
            if journal.latest_evaluation.get("updates") != made and trainer.enable_validation:  # No update was left.
                journal.note_evaluation(made, learner.evaluate(trainer.datamodule))  # type: ignore[attr-defined]
            finished = made >= learner.total_updates and made > learner.first_stage
            extras = learner.finish(folder) if finished and trainer.is_global_zero else {}
            status = "diverged" if journal.values_diverged else "finished" if finished else "stopped"
            self._write(trainer, learner, status, extras)

    def on_exception(self, trainer: Trainer, learner: Any, exception: BaseException) -> None:
        running, self._running = self._running, False
        if not (running and isinstance(exception, Diverged)):
            return
        self._write(trainer, learner, "diverged")
        if not trainer.is_global_zero:
            raise SystemExit(0)  # Lightning would kill the first process if another failed.
        checkpoint = self.directory.folder.checkpoint
        kept = f"{checkpoint} holds the last finite weights. " if checkpoint.exists() else ""
        exception.args = (
            f"Training diverged by update {learner.updates_made}: {exception}. {kept}"
            "Try a lower learning rate, or --trainer.precision=32-true.",
        )

    def _write(self, trainer: Trainer, learner: Learner, status: str, extras: dict[str, Any] | None = None) -> None:
        journal, config, self._running = self.journal, learner.run_config, False
        current = journal.latest_evaluation.get("updates") == learner.updates_made
        self.results = {
            "format_version": FORMAT_VERSION,
            "status": status,
            "learner": config["model"]["class_path"],
            "num_agents": learner.population.num_agents,
            "updates": learner.updates_made,
            "seed": config["seed_everything"],
            **({"continued_from": learner.provenance[:-1]} if learner.provenance[1:] else {}),
            **(journal.latest_evaluation | recommendation(journal.latest_evaluation) if current else {}),
            "training": journal.latest_training,
            "device": devices(trainer),
            "precision": trainer.precision,
            "compiled": learner.updater.compiles,
            "compile_seconds": learner.updater.preparation_seconds,
            "updates_per_second": journal.updates_per_second,
            "seconds": time.monotonic() - self._started,
            **(extras or {}),
            "data": asdict(learner.profile),
            "history": {"training": journal.training, "evaluation": journal.evaluations},
        }
        if trainer.is_global_zero:
            write_text(self.directory.folder.results, to_json(self.results))
        gathered(None)  # No process goes on to read the folder before it is complete.
