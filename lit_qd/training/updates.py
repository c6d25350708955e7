"""Making a run's updates in the fastest way that works, and adding up what they log."""

import sys
import time
from contextlib import nullcontext
from typing import TYPE_CHECKING

import torch
from lightning.pytorch import Trainer
from torch import Tensor

from lit_qd import hardware
from lit_qd.errors import InputError
from lit_qd.training import execution
from lit_qd.training.callbacks.base import LearnerCallback
from lit_qd.training.execution import Step, Update
from lit_qd.training.processes import mean_over_processes
from lit_qd.types import Batch

if TYPE_CHECKING:
    from lit_qd.training.learner import Learner


class Compile(LearnerCallback):
    """Tells a learner whether to compile its update. Without this it compiles if it can and the run repays it."""

    def __init__(self, enabled: bool = True) -> None:
        self.enabled = enabled


class Updater:
    """Makes the updates of one `fit`. Each phase is prepared when its first batch arrives."""

    def __init__(self, learner: "Learner", trainer: Trainer) -> None:
        self.learner, self.device = learner, trainer.strategy.root_device
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        self.wanted = next((each.enabled for each in callbacks if isinstance(each, Compile)), None)
        self.obstacle = self._obstacle()
        self.compiles = self.wanted is not False and not self.obstacle
        self.captures = self.device.type == "cuda" and trainer.world_size == 1
        self.preparation_seconds = 0.0  # Spent on compiling and capturing.
        self._kernels = nullcontext if trainer.precision == "bf16-mixed" else hardware.fast_float32
        self._steps: dict[str, Step] = {}
        self._names: dict[str, Update] = {}
        self._totals: dict[str, tuple[Tensor, int]] = {}

    def __str__(self) -> str:
        path = "compiled" if self.compiles else "eager" if self.wanted is False else f"eager ({self.obstacle})"
        return f"{path}, replayed as a CUDA graph" if self.captures else path

    def _obstacle(self) -> str | None:
        """Why not to compile, unless that is forbidden anyway."""
        learner, obstacle = self.learner, hardware.compiler_obstacle(self.device)
        if self.wanted and obstacle:
            raise InputError(f"Cannot compile, because {obstacle}. Mend that, or set --trainer.compile=false.")
        if obstacle or self.wanted is not None:
            return obstacle
        phases = [learner.phase(learner.total_updates * share // 200 + odd) for share in range(200) for odd in (0, 1)]
        if not (compiled := [phase for phase in phases if phase not in learner.eager_phases]):
            return "none of its updates can be compiled"
        updates, kinds = learner.total_updates * len(compiled) / len(phases), len(set(compiled))
        repays = hardware.repays_compiling([*learner.parameters()], updates, kinds, self.device)
        return None if repays else "the run is too short to repay compiling"

    def make(self, batch: Batch, phase: str) -> None:
        if phase not in self._steps:
            started, update = time.perf_counter(), self.learner.as_update(phase)
            step = self._compiled(update, batch) if self.compiles and phase not in self.learner.eager_phases else update
            self._steps[phase], self._names[phase] = self._captured(step, update, batch), update
            self.preparation_seconds += time.perf_counter() - started
        with self._kernels():
            logs = self._steps[phase](batch)
        total, count = self._totals.get(phase, (0, 0))
        self._totals[phase] = total + logs, count + 1

    def _compiled(self, update: Update, batch: Batch) -> Step:
        try:
            step = execution.compiled(update, batch)
            if self.captures:  # A GPU may refuse a kernel only when it is launched.
                with execution.undone(update, self.device):
                    step(batch)
        except Exception as error:  # Tracing, Inductor and each compiler raise kinds of their own.
            if self.wanted:
                raise InputError(f"Compiling failed ({_cause(error)}). Set --trainer.compile=false.") from error
            print(f"Compiling failed ({_cause(error)}), so the run goes on eagerly.", file=sys.stderr)
            self.compiles = False
            return update
        return step

    def _captured(self, step: Step, update: Update, batch: Batch) -> Step:
        try:
            return execution.captured(step, update, batch) if self.captures else step
        except RuntimeError as error:
            print(f"Capturing a CUDA graph failed ({_cause(error)}), so the run goes on without.", file=sys.stderr)
            self.captures = False
            return step

    def take_means(self) -> dict[str, float]:
        """The mean of each logged value since the last call. This waits for the device."""
        totals, self._totals = self._totals, {}
        return {
            name: value / count
            for phase, (total, count) in totals.items()
            for name, value in zip(self._names[phase].names, mean_over_processes(total)[0].tolist())
        }

    def clock(self) -> float:
        """Seconds, on a clock that stands still while updates are prepared."""
        if self.device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - self.preparation_seconds

    def release(self) -> None:
        """Free the kernels and graphs."""
        self._steps.clear()


def _cause(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"
