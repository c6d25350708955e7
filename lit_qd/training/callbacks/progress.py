"""Showing how far a run has come."""

import sys
import time
from collections.abc import Callable
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from tqdm import tqdm

from lit_qd.training.learner import Learner

_FORMAT = "{done:4.0%} {n_fmt}/{total_fmt} [{rate_noinv_fmt}, {left} left{postfix}]"
TIMED_SECONDS, LONG_SECONDS = 10, 2 * 3600  # After the first, a run that will take more than the second says so.


class _Bar(tqdm):
    """Measures progress in work rather than in updates, since some kinds of update take longer than others."""

    def __init__(self, work: Callable[[int], float], first: int, total: int) -> None:
        self.work, self.started = work, time.monotonic()
        interval = 0.2 if sys.stderr.isatty() else 10
        super().__init__(
            total=total, initial=first, unit=" updates", bar_format=_FORMAT, mininterval=interval, miniters=1
        )

    @property
    def format_dict(self) -> Any:
        values = super().format_dict
        before, now, whole = (self.work(values[key]) for key in ("initial", "n", "total"))
        seconds = values["elapsed"] * (whole - now) / (now - before) if now > before else 0
        left = self.format_interval(seconds) if now > before else "?"
        return {**values, "done": now / whole, "left": left, "seconds_left": seconds}


class Progress(ProgressBar):
    """One line with updates per second, time left and the latest returns. In a log file it redraws rarely."""

    bar: _Bar | None = None
    timed = False
    on_train_batch_start: Any = None
    on_before_optimizer_step: Any = None

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        assert isinstance(pl_module, Learner)
        if not trainer.is_global_zero:
            return
        if self.bar is None:  # Started after the first update, so that compilation does not count towards the rate.
            self.bar, self.timed = _Bar(pl_module.work, pl_module.updates_made, pl_module.total_updates), False
            return
        self.bar.update()
        if not (self.timed or self.bar.disable) and time.monotonic() - self.bar.started >= TIMED_SECONDS:
            self.timed = True
            if (seconds := self.bar.format_dict["seconds_left"]) > LONG_SECONDS:
                text = f"At this rate the run takes about {seconds / 3600:.0f} hours. {pl_module.quicker}"
                self.bar.write(text.strip(), file=sys.stderr)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        metrics = trainer.callback_metrics
        if self.bar is not None and "eval/mean_return" in metrics:
            text = f"return {metrics['eval/mean_return']:.5g}, worst {metrics['eval/worst_return']:.5g}"
            self.bar.set_postfix_str(text, refresh=False)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.bar is not None:
            self.bar.close()
            self.bar = None

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self.on_train_end(trainer, pl_module)

    def disable(self) -> None:
        pass  # Lightning calls this on every process but the first, where no bar is ever made.
