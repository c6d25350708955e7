"""The base of every learner. It holds all the Lightning hooks, so that an algorithm's file holds only the algorithm."""

import time
from contextlib import nullcontext
from dataclasses import asdict
from typing import Any, ClassVar

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor

from lit_qd.datasets.profile import Profile
from lit_qd.errors import InputError
from lit_qd.evaluation.population import measure, play
from lit_qd.folder import RunFolder
from lit_qd.hardware import fast_float32
from lit_qd.networks.policies import Policy
from lit_qd.networks.population import Population
from lit_qd.networks.scaling import Scaling
from lit_qd.networks.stacked import MixedPrecision
from lit_qd.training.data.module import DataModule
from lit_qd.training.execution import Step, Update, prepare
from lit_qd.training.processes import gathered, mean_over_processes
from lit_qd.types import Batch, Episode, Logs

SHORTEST_PLAN = 1000


def evaluation_due(trainer: Trainer) -> bool:
    return trainer.enable_validation and trainer.global_step % (trainer.val_check_batch or 1) == 0


class Learner(LightningModule):
    """An algorithm that trains a population. One Lightning step is one update.

    A subclass keeps each constructor argument as an attribute of the same name, and implements `build` and `update`.
    """

    online: ClassVar[bool] = False  # Whether it trains on `OnlineData`.
    default_updates = 1_000_000
    default_batch_size = 256
    actions: ClassVar[tuple[str, ...]] = ("continuous",)  # The kinds it learns: continuous, discrete or both.
    collection: ClassVar[dict[str, int]] = {}  # What an online learner asks of `OnlineData.serve`.
    eager_phases: tuple[str, ...] = ()  # Phases that are never compiled.
    population: Population
    profile: Profile

    def __init__(self) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.compiles = False
        self.preparation_seconds = 0.0  # Spent on compiling and capturing.
        self._steps: dict[str, tuple[Update, Step]] = {}
        self._totals: dict[str, tuple[Tensor, int]] = {}
        self._random_state: dict[str, Tensor] = {}  # With the `local_state`, of a process that resumes.

    # What an algorithm provides.

    def build(self, profile: Profile, scaling: Scaling) -> Policy:
        """Create the networks and optimisers, fill in `scaling` if the algorithm rescales, and return the policy."""
        raise NotImplementedError

    def study(self, data: Any, max_steps: int | None) -> None:
        """Look at the whole of the data and plan the run, after `build` and before a checkpoint is loaded."""

    def update(self, batch: Any, phase: str) -> Logs:
        """Learn from one scaled batch, in place. Each logged tensor is averaged over its elements and over updates.

        This may be traced once and replayed, so it keeps shapes fixed and never reads a tensor's value.
        """
        raise NotImplementedError

    def phase(self, updates: int) -> str:
        """Which kind of update follows the first `updates`. Each kind is traced separately."""
        return "main"

    def begin(self, phase: str) -> None:
        """Called before an update whose phase differs from the last one's. Unlike an update, it may read values."""

    def work(self, updates: int) -> float:
        """The cost of the first `updates`, in any unit, for estimating the time left."""
        return updates

    def value_range(self, logs: dict[str, float]) -> tuple[float, float] | None:
        """The range that rewards and bonuses allow for the logged `q/mean`, if the algorithm knows one."""
        return None

    def after_evaluation(self, population: Population, results: dict[str, Any], played: list[list[Episode]]) -> None:
        """Called with the population just measured and the episodes it played. It may add to `results`."""

    def local_state(self) -> dict[str, Tensor]:
        """The buffers that rightly differ between the processes of one run, which each saves for itself."""
        return {}

    def finish(self, folder: RunFolder) -> dict[str, Any]:
        """Write whatever else a finished run leaves in its folder, and return entries for `results.json`."""
        return {}

    # What the base provides.

    def bind(self, profile: Profile) -> None:
        """Size the learner for its data."""
        if hasattr(self, "profile"):
            if profile.spaces != self.profile.spaces:
                raise InputError(f"This learner was built for {self.profile.spaces}, not {profile.spaces}.")
            return
        if profile.spaces.action_choices and "discrete" not in self.actions:
            remedy = (
                "Name an environment whose actions are a vector." if self.online else "Use --model=DiscreteUB or SORL."
            )
            raise InputError(
                f"{type(self).__name__} needs continuous actions, but the data has {profile.spaces}. {remedy}"
            )
        if not profile.spaces.action_choices and "continuous" not in self.actions:
            raise InputError(
                f"{type(self).__name__} needs discrete actions, but the data has {profile.spaces}. "
                "Use --model=UB, or the quicker AnchoredUB."
            )
        self.profile = profile
        scaling = Scaling(profile.spaces)
        self.population = Population(self.build(profile, scaling), scaling, profile.spaces)

    def planned_updates(self, max_steps: int | None) -> int:
        """The length of run that schedules are fitted to. A very short run is a trial, which stops part of the way."""
        return max(max_steps or self.default_updates, SHORTEST_PLAN)

    def discounted_range(self, gamma: float, below: float = 0, above: float = 0) -> tuple[float, float] | None:
        """The values that the scaled rewards allow, if bonuses take up to `below` from a step or add up to `above`."""
        if not (self.profile.statistics and gamma < 1):
            return None
        statistics, scale = self.profile.statistics, self.population.scaling.reward_scale.item()
        low, high = statistics.reward_min / scale - below, statistics.reward_max / scale + above
        return min(low, 0) / (1 - gamma), max(high, 0) / (1 - gamma)

    def set_compute_dtype(self, dtype: torch.dtype | None) -> None:
        for module in self.modules():
            if isinstance(module, MixedPrecision):
                module.compute_dtype = dtype

    def as_update(self, phase: str) -> Update:
        """One phase's update, on batches in the data's own units."""
        return Update(self, lambda batch: self.update(self.population.scaling(batch), phase))

    def take_logs(self) -> dict[str, float]:
        """The mean of each logged value since the last call. This waits for the device."""
        totals, self._totals = self._totals, {}
        logs = {
            name: value / count
            for phase, (total, count) in totals.items()
            for name, value in zip(self._steps[phase][0].names, mean_over_processes(total)[0].tolist())
        }
        if "q/mean" in logs and (allowed := self.value_range(logs)):
            logs["q/allowed_min"], logs["q/allowed_max"] = allowed
        return logs

    def evaluate(self, data: DataModule) -> dict[str, Any]:
        """Measure the current policies exactly as a saved copy of them would act. The first process does it for all."""
        return gathered(self._evaluate(data) if self.global_rank == 0 else None)[0]

    def _evaluate(self, data: DataModule) -> dict[str, Any]:
        population = Population.from_state(self.population.state())
        with torch.autocast("cpu", enabled=False):
            played = play(population, data.profile, data.eval_episodes)
            results = measure(population, data.profile, played, data.probe())
        self.after_evaluation(population, results, played)
        return results

    # Lightning's hooks.

    def configure_optimizers(self) -> list[Any]:
        return []  # Optimiser steps are part of `update`.

    def on_train_start(self) -> None:
        self._steps.clear()
        self.set_compute_dtype(torch.bfloat16 if self.trainer.precision == "bf16-mixed" else None)
        random_state, self._random_state = self._random_state, {}
        rank = self.trainer.global_rank
        if rank and not random_state:  # All have built the same networks, and from here on draw different batches.
            torch.manual_seed(int(torch.randint(2**62, ())) + rank)
        for name, buffer in self.local_state().items():
            buffer.copy_(random_state.get(name, buffer))
        if "cpu" in random_state:
            torch.set_rng_state(random_state["cpu"])
        if "cuda" in random_state and self.on_gpu:
            torch.cuda.set_rng_state(random_state["cuda"], self.device)

    def training_step(self, batch: Batch) -> None:
        trainer = self.trainer
        phase = self.phase(trainer.global_step)
        # The networks choose each layer's precision themselves.
        with torch.autocast(batch.obs.device.type, enabled=False):
            if trainer.global_step and phase != self.phase(trainer.global_step - 1):
                self.begin(phase)
            if phase not in self._steps:
                started, update = time.perf_counter(), self.as_update(phase)
                self._steps[phase] = update, prepare(update, batch, self.compiles and phase not in self.eager_phases)
                self.preparation_seconds += time.perf_counter() - started
            with nullcontext() if trainer.precision == "bf16-mixed" else fast_float32():
                logs = self._steps[phase][1](batch)
        total, count = self._totals.get(phase, (0, 0))
        self._totals[phase] = total + logs, count + 1
        # Lightning counts steps of its own optimisers, of which there are none.
        trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress.increment_completed()

    def validation_step(self, *_: Any) -> dict[str, Any] | None:
        trainer = self.trainer
        # Lightning asks for one more validation when told to stop, which should not delay the checkpoint.
        if trainer.should_stop and not evaluation_due(trainer):
            return None
        return self.evaluate(trainer.datamodule)  # type: ignore[attr-defined]

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        random_state = {"cpu": torch.get_rng_state()}
        if self.on_gpu:
            random_state["cuda"] = torch.cuda.get_rng_state(self.device)
        checkpoint |= {
            "population": self.population.state(),
            "profile": asdict(self.profile),
            "random_state": random_state,
        }
        if self.trainer.world_size > 1:
            own = random_state | {name: buffer.cpu() for name, buffer in self.local_state().items()}
            checkpoint["other_processes"] = gathered(own)[1:]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        states = [checkpoint["random_state"], *checkpoint.get("other_processes", [])]
        self._random_state = dict(enumerate(states)).get(self.trainer.global_rank, {})
