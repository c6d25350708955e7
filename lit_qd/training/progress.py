"""Showing how far a run has come."""

import sys
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from tqdm import tqdm

_FORMAT = "{percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt} [{rate_noinv_fmt}, {remaining} left{postfix}]"


class Progress(ProgressBar):
    """One bar with updates per second, time left and the latest returns. In a log file it redraws rarely."""

    bar: tqdm | None = None

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        if self.bar is not None:
            self.bar.update()
            return
        # Started after the first update, so that compilation does not count towards the rate.
        interval = 0.2 if sys.stderr.isatty() else 10
        self.bar = tqdm(
            total=trainer.max_steps,
            initial=trainer.global_step,
            unit=" updates",
            bar_format=_FORMAT,
            mininterval=interval,
            maxinterval=3 * interval,
            dynamic_ncols=True,
        )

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
        pass  # Lightning calls this on every process but the first, and there is only one.
