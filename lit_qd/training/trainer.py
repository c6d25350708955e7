"""Lightning's Trainer, set up for runs: a folder each, safe checkpoints, and the fastest path by default."""

import logging
import os
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

import lightning.pytorch as pl
import torch
import yaml
from filelock import FileLock, Timeout
from lightning.pytorch.loggers import Logger, TensorBoardLogger
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from lit_qd import hardware
from lit_qd.checkpoint import read_checkpoint
from lit_qd.errors import Diverged, InputError, require_range
from lit_qd.files import to_json, write_text
from lit_qd.folder import RunFolder, find_checkpoint
from lit_qd.training.data.module import DataModule
from lit_qd.training.data.online import OnlineData
from lit_qd.training.journal import Journal
from lit_qd.training.learner import Learner
from lit_qd.training.processes import choose_strategy, connect, gathered
from lit_qd.training.progress import Progress
from lit_qd.training.resume import continues_in_place, require_compatible, restore_scaling
from lit_qd.training.saving import SafeCheckpointIO, Saver
from lit_qd.training.settings import class_path, settings

RESULTS_VERSION = 1
_NOISY = "pytorch", "pytorch.utilities.rank_zero", "fabric", "fabric.utilities.distributed"
# The settings that a checkpoint keeps, and that a resumed run therefore inherits.
STORED_SETTINGS = ("max_steps", "precision", "compile", "val_check_interval", "log_every_n_steps", "checkpoint_minutes")


class Trainer(pl.Trainer):
    """Trains one learner into one run folder. After `fit`, `run_dir` names it and `results` holds `results.json`."""

    def __init__(
        self,
        max_steps: int | None = None,
        precision: Literal["32-true", "bf16-mixed", "32", 32] | None = None,
        compile: bool | None = None,
        accelerator: Literal["auto", "cpu", "cuda", "gpu"] = "auto",
        devices: list[int] | str | int = 1,
        strategy: str = "auto",
        num_nodes: int = 1,
        default_root_dir: str | Path = "runs",
        val_check_interval: int = 10_000,
        log_every_n_steps: int = 250,
        checkpoint_minutes: float = 5.0,
        enable_progress_bar: bool = True,
        logger: Logger | bool = True,
        callbacks: list[pl.Callback] | pl.Callback | None = None,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            max_steps: Updates in the whole run. By default, the number that the learner's recipe takes.
            precision: Of the hidden layers. By default bf16-mixed where the hardware has instructions for it.
            compile: Whether to compile the update. By default, when a compiler is there and the run is long enough
                to repay it.
            accelerator: Where to train. `auto` is a CUDA device if there is one, and otherwise the CPU.
            devices: Which devices to use, as in Lightning. Each draws a whole batch, and their gradients are averaged.
            strategy: `ddp`, which several devices get anyway.
            num_nodes: Machines, each with `devices`.
            default_root_dir: Each run gets a new folder in here.
            val_check_interval: Updates between evaluations. The final weights are always evaluated.
            log_every_n_steps: Updates over which each logged value is averaged.
            checkpoint_minutes: Time between checkpoints. The final weights are always saved.
            enable_progress_bar: Whether to show progress.
            logger: A Lightning logger to use beside TensorBoard, or false for none at all.
            callbacks: Further Lightning callbacks.
        """
        require_range(1, val_check_interval=val_check_interval, log_every_n_steps=log_every_n_steps)
        require_range(1, max_steps=1 if max_steps is None else max_steps)
        require_range(0, checkpoint_minutes=checkpoint_minutes)
        if precision not in (None, "32-true", "bf16-mixed", "32", 32):
            raise InputError(f"precision is {precision!r}; set it to 32-true or bf16-mixed, or leave it out.")
        cuda = torch.cuda.is_available() if accelerator == "auto" else accelerator != "cpu"
        if cuda and not torch.cuda.is_available():
            raise InputError(f"accelerator is {accelerator}, but torch finds no CUDA device; set it to cpu or auto.")
        stored = max_steps, precision, compile, val_check_interval, log_every_n_steps, checkpoint_minutes
        self.settings: dict[str, Any] = dict(zip(STORED_SETTINGS, stored, strict=True))
        self.journal, self.saver = Journal(log_every_n_steps), Saver(checkpoint_minutes)
        self.wants_tensorboard = logger is not False
        self.other_settings: dict[str, Any] = {}  # Written to config.yaml, but never to a checkpoint.
        callbacks = [callbacks] if isinstance(callbacks, pl.Callback) else list(callbacks or [])
        with _quiet_lightning(), _refusing_bad_settings():
            super().__init__(
                max_steps=max_steps or -1,
                # A run is one endless epoch of updates that step their own optimisers, so these do not apply.
                max_epochs=-1,
                min_epochs=None,
                min_steps=None,
                limit_train_batches=None,
                overfit_batches=0.0,
                fast_dev_run=False,
                accumulate_grad_batches=1,
                gradient_clip_val=None,
                gradient_clip_algorithm=None,
                check_val_every_n_epoch=None,
                num_sanity_val_steps=0,
                precision=precision or hardware.fastest_precision(cuda),  # type: ignore[arg-type]
                accelerator="cuda" if cuda else "cpu",
                devices=devices,
                strategy=choose_strategy(strategy, devices, num_nodes, cuda),
                num_nodes=num_nodes,
                default_root_dir=default_root_dir,
                val_check_interval=val_check_interval,
                log_every_n_steps=log_every_n_steps,
                enable_progress_bar=enable_progress_bar,
                enable_model_summary=False,
                enable_checkpointing=any(isinstance(callback, pl.callbacks.Checkpoint) for callback in callbacks),
                logger=logger if isinstance(logger, Logger) else False,
                callbacks=[self.journal, self.saver, *([Progress()] if enable_progress_bar else []), *callbacks],
                plugins=[SafeCheckpointIO()],
                **kwargs,
            )

    def fit(self, model: Learner, datamodule: DataModule, ckpt_path: str | Path | None = None) -> None:  # type: ignore[override]
        """Train, save the final weights, evaluate them and write `results.json`.

        Args:
            model: The learner.
            datamodule: Its data.
            ckpt_path: A run folder or checkpoint to continue from.
        """
        started = time.monotonic()
        if model.online != isinstance(datamodule, OnlineData):
            raise InputError(f"{type(model).__name__} trains on {'OnlineData' if model.online else 'OfflineData'}.")
        if model.online and self.world_size > 1:
            raise InputError(f"{type(model).__name__} collects on one device; set --trainer.devices=1.")
        resumed = None if ckpt_path is None else find_checkpoint(ckpt_path)
        datamodule.setup("fit")
        model.bind(datamodule.profile)
        datamodule.serve({"batch_size": model.default_batch_size} | model.collection)
        checkpoint = read_checkpoint(resumed) if resumed else None
        if checkpoint:
            restore_scaling(checkpoint, model)
        model.study(datamodule, self.settings["max_steps"])
        self.fit_loop.epoch_loop.max_steps = self.settings["max_steps"] or model.default_updates
        path = self._choose_path(model)
        folder = self._open_folder(model, datamodule, resumed, checkpoint)
        notes = [
            *datamodule.notes(),
            f"Training {type(model).__name__} on {self._hardware()}, {self.precision}, {path}.",
        ]
        if checkpoint and (before := 1 + len(checkpoint.get("other_processes", []))) != self.world_size:
            notes.append(f"The checkpoint was trained on {before} devices, so this run will not continue it exactly.")
        del checkpoint  # Lightning reads its own copy.
        with _exclusive(folder) if self.is_global_zero else nullcontext(), _quiet_lightning():
            if self.is_global_zero:
                self._write_config(folder)
                print(*notes, f"Run folder: {folder.path}", sep="\n", file=sys.stderr)
            if self.wants_tensorboard:
                self.loggers = [TensorBoardLogger(folder.path, "", "", default_hp_metric=False), *self.loggers]
            hardware.keep_freed_memory()
            try:
                super().fit(model, datamodule=datamodule, ckpt_path=resumed, weights_only=True)
            except Diverged as error:
                self._abandon(folder, model, "diverged", started)
                kept = f"{folder.checkpoint} holds the last finite weights. " * folder.checkpoint.exists()
                raise Diverged(
                    f"Training diverged by update {self.global_step}: {error}. {kept}"
                    "Try a lower learning rate, or --trainer.precision=32-true."
                ) from None
            if self.saver.signal and self.global_step < self.max_steps:
                self._abandon(folder, model, "interrupted", started)
                print(
                    f"Saved at update {self.global_step}. Resume: lit-qd fit --ckpt_path {folder.path}", file=sys.stderr
                )
                raise SystemExit(128 + self.saver.signal)
            self._conclude(folder, model, datamodule, started)

    def _hardware(self) -> str:
        return f"{self.world_size} × " * (self.world_size > 1) + hardware.device_name(self.strategy.root_device)

    def _abandon(self, folder: RunFolder, model: Learner, status: str, started: float) -> None:
        """The first process alone reports it. Lightning would kill that one if another failed."""
        self._write_results(folder, model, status, started)
        if not self.is_global_zero:
            raise SystemExit(0)

    def _choose_path(self, model: Learner) -> str:
        """Decide whether to compile, and say how updates will run."""
        device, wanted = self.strategy.root_device, self.settings["compile"]
        obstacle = hardware.compiler_obstacle(device)
        if wanted and obstacle:
            raise InputError(f"Cannot compile, because {obstacle}. Install it, or set --trainer.compile=false.")
        phases = [model.phase(self.max_steps * share // 200 + odd) for share in range(200) for odd in (0, 1)]
        compiled = [phase for phase in phases if phase not in model.eager_phases]
        updates, kinds = self.max_steps * len(compiled) / len(phases), len(set(compiled))
        if wanted is None and not (
            obstacle or hardware.repays_compiling([*model.parameters()], updates, kinds, device)
        ):
            obstacle = "the run is too short to repay compiling" if compiled else "it learns nothing"
        model.compiles = wanted is not False and not obstacle
        path = "compiled" if model.compiles else "eager" if wanted is False else f"eager ({obstacle})"
        return f"{path}, replayed as a CUDA graph" if device.type == "cuda" and self.world_size == 1 else path

    def _open_folder(
        self, model: Learner, data: DataModule, resumed: Path | None, checkpoint: dict[str, Any] | None
    ) -> RunFolder:
        seed = os.environ.get("PL_GLOBAL_SEED")  # Where `seed_everything` leaves it.
        config = self.journal.config = {
            "seed_everything": False if seed is None else int(seed),
            "model": {"class_path": class_path(type(model)), "init_args": settings(model)},
            "data": settings(data),
            "trainer": self.settings | {"max_steps": self.max_steps},
        }
        root, folder = Path(self.default_root_dir), None
        if resumed and checkpoint:
            require_compatible(checkpoint, config, model)
            if continues_in_place(resumed, checkpoint, config, data.profile, root):
                folder = RunFolder.around(resumed)
        with _quiet_lightning(), _refusing_bad_settings():
            connect(self)
        folder = gathered((folder or RunFolder.create(root, type(model).__name__)) if self.is_global_zero else None)[0]
        assert folder is not None
        self.run_dir, self.saver.path = folder.path, folder.checkpoint
        return folder

    def _write_config(self, folder: RunFolder) -> None:
        config = self.journal.config
        trainer = self.other_settings | config["trainer"]
        write_text(folder.config, yaml.safe_dump(config | {"trainer": trainer}, sort_keys=False))

    def _conclude(self, folder: RunFolder, model: Learner, data: DataModule, started: float) -> None:
        if not gathered(folder.checkpoint.exists())[0]:  # Resumed with nothing left to do.
            self.saver.save(self, model)
        if self.journal.latest_evaluation.get("updates") != self.global_step:
            self.journal.log_evaluation(self, model.evaluate(data))
        status = "finished" if self.global_step == self.max_steps else "stopped"  # By max_time or a callback.
        extras = model.finish(folder) if status == "finished" and self.is_global_zero else {}
        for logger in self.loggers:
            logger.finalize("success")
        self._write_results(folder, model, "diverged" if self.journal.values_diverged else status, started, extras)

    def _write_results(
        self, folder: RunFolder, model: Learner, status: str, started: float, extras: dict[str, Any] | None = None
    ) -> None:
        journal = self.journal
        current = journal.latest_evaluation.get("updates") == self.global_step
        self.results: dict[str, Any] = {
            "format_version": RESULTS_VERSION,
            "status": status,
            "learner": journal.config["model"]["class_path"],
            "num_agents": model.population.num_agents,
            "updates": self.global_step,
            "seed": journal.config["seed_everything"],
            **(journal.latest_evaluation if current else {}),
            "training": journal.latest_training,
            "device": self._hardware(),
            "precision": self.precision,
            "compiled": model.compiles,
            "compile_seconds": model.preparation_seconds,
            "updates_per_second": journal.updates_per_second,
            "seconds": time.monotonic() - started,
            **(extras or {}),
            "data": asdict(model.profile),
            "history": {"training": journal.training, "evaluation": journal.evaluations},
        }
        if self.is_global_zero:
            write_text(folder.results, to_json(self.results))
        gathered(None)  # No process goes on to read the folder before it is complete.


@contextmanager
def _exclusive(folder: RunFolder) -> Iterator[None]:
    lock = FileLock(folder.lock, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"Another process is training in {folder.path}; stop it before resuming.") from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _refusing_bad_settings() -> Iterator[None]:
    try:
        yield
    except (MisconfigurationException, ValueError, RuntimeError) as error:
        raise InputError(f"The trainer cannot start with these settings: {error}") from error


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Hide Lightning's notices about TPUs, epochs and cloud services; a run prints its own summary."""
    loggers = [logging.getLogger(f"lightning.{name}") for name in _NOISY]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*treespec, LeafSpec")  # Lightning's use of a torch internal.
            warnings.filterwarnings("ignore", message="GPU available but not used")
            yield
    finally:
        for logger, level in zip(loggers, levels):
            logger.setLevel(level)
