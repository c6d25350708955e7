"""Lightning's Trainer, with the defaults and callbacks that make a fit a run."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import lightning.pytorch as pl
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from lit_qd import hardware
from lit_qd.errors import InputError, require_range
from lit_qd.folder import find_checkpoint
from lit_qd.training.callbacks.directory import RunDirectory
from lit_qd.training.callbacks.journal import Journal
from lit_qd.training.callbacks.progress import Progress
from lit_qd.training.callbacks.results import Results
from lit_qd.training.callbacks.saving import SafeCheckpointIO, Saver
from lit_qd.training.callbacks.signals import Signals
from lit_qd.training.compatibility import require_supported
from lit_qd.training.learner import Learner
from lit_qd.training.processes import choose_strategy, require_launched
from lit_qd.training.updates import Compile

_NOISY = "pytorch", "pytorch.utilities.rank_zero", "fabric", "fabric.utilities.distributed"


class Trainer(pl.Trainer):
    """Trains one learner into one run folder. After `fit`, `run_dir` names it and `results` holds `results.json`."""

    fast_dev_run: int | bool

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
        logger: Logger | list[Logger] | bool = True,
        callbacks: list[pl.Callback] | pl.Callback | None = None,
        max_epochs: int | None = None,
        check_val_every_n_epoch: int | None = None,
        num_sanity_val_steps: int = 0,
        enable_model_summary: bool = False,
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
            logger: Lightning loggers to use beside TensorBoard, or false for none at all.
            callbacks: Further Lightning callbacks.
            max_epochs: Another limit on the run, in epochs of 1000 updates.
            check_val_every_n_epoch: As in Lightning. By default `val_check_interval` counts across epochs.
            num_sanity_val_steps: With 1, the untrained policies are evaluated first.
            enable_model_summary: Whether to list the networks.
        """
        require_range(1, val_check_interval=val_check_interval, log_every_n_steps=log_every_n_steps)
        require_range(1, max_steps=1 if max_steps is None else max_steps)
        require_range(0, checkpoint_minutes=checkpoint_minutes)
        if precision not in (None, "32-true", "bf16-mixed", "32", 32):
            raise InputError(f"precision is {precision!r}; set it to 32-true or bf16-mixed, or leave it out.")
        if kwargs.get("enable_checkpointing") is False:
            raise InputError("A run always keeps its final weights; for a fit that keeps none, use lightning.Trainer.")
        cuda, callbacks = hardware.uses_cuda(accelerator), _listed(callbacks)
        loggers = [] if isinstance(logger, bool) else _listed(logger)
        settings: dict[str, Any] = {"precision": precision, "compile": compile, "accelerator": accelerator}
        settings |= {"val_check_interval": val_check_interval, "log_every_n_steps": log_every_n_steps}
        self.directory = RunDirectory(settings | {"checkpoint_minutes": checkpoint_minutes}, logger is not False)
        self.signals, journal = Signals(self.directory, in_python=bool(callbacks or loggers)), Journal()
        self._record = Results(self.directory, journal, self.signals)
        own: list[pl.Callback] = [self.directory, journal, self._record]
        if compile is not None:
            own.append(Compile(compile))
        if enable_progress_bar and not any(isinstance(each, pl.callbacks.ProgressBar) for each in callbacks):
            own.append(Progress())
        kwargs["plugins"] = [SafeCheckpointIO(), *_listed(kwargs.get("plugins"))]
        with _quiet_lightning(), _refusing_bad_settings():
            super().__init__(
                max_steps=max_steps or -1,
                max_epochs=-1 if max_epochs is None else max_epochs,
                precision=precision or hardware.fastest_precision(cuda),  # type: ignore[arg-type]
                accelerator="cuda" if cuda else "cpu",
                devices=devices,
                strategy=choose_strategy(strategy, devices, num_nodes, cuda),
                num_nodes=num_nodes,
                default_root_dir=default_root_dir,
                val_check_interval=val_check_interval,
                log_every_n_steps=log_every_n_steps,
                enable_progress_bar=enable_progress_bar,
                check_val_every_n_epoch=check_val_every_n_epoch,
                num_sanity_val_steps=num_sanity_val_steps,
                enable_model_summary=enable_model_summary,
                logger=loggers or False,
                callbacks=[*own, *callbacks, self.signals, Saver(self.directory, checkpoint_minutes)],
                **kwargs,
            )
            require_launched(self)

    @property
    def run_dir(self) -> Path:
        return self.directory.folder.path

    @property
    def results(self) -> dict[str, Any]:
        return self._record.results

    def fit(  # type: ignore[override]
        self, model: Learner, datamodule: pl.LightningDataModule, ckpt_path: str | Path | None = None
    ) -> None:
        """Lightning's `fit`, without its notices. `ckpt_path` may also be a run folder."""
        require_supported(self, type(model).__name__, model.online)  # Before other processes start, to say it once.
        with _quiet_lightning():
            super().fit(model, datamodule=datamodule, ckpt_path=ckpt_path and find_checkpoint(ckpt_path))


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [] if given is None else [given]


@contextmanager
def _refusing_bad_settings() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (MisconfigurationException, TypeError, ValueError, RuntimeError) as error:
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
            warnings.filterwarnings("ignore", message=".*no pre-optimization state")  # Ours are the right weights.
            yield
    finally:
        for logger, level in zip(loggers, levels):
            logger.setLevel(level)
