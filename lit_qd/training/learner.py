"""The base of every learner. It holds all the Lightning hooks, so that an algorithm's file holds only the algorithm."""

import inspect
import math
import os
import sys
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from lit_qd import hardware
from lit_qd.checkpoint import Checkpoint, opened_whole
from lit_qd.errors import Diverged, InputError
from lit_qd.evaluation.population import measure, play
from lit_qd.folder import find_checkpoint
from lit_qd.networks.optim import Adam
from lit_qd.networks.population import Population
from lit_qd.networks.stacked import set_precision
from lit_qd.training import length, resume
from lit_qd.training.algorithm import Algorithm
from lit_qd.training.compatibility import require_supported
from lit_qd.training.data.module import DataModule
from lit_qd.training.data.online import OnlineData
from lit_qd.training.logs import TrainingLog
from lit_qd.training.optim import Optimizers
from lit_qd.training.processes import gathered
from lit_qd.training.settings import Settings, class_path, plain
from lit_qd.training.stored import stored_settings
from lit_qd.training.updates import Updater
from lit_qd.types import Batch, Spaces

_PLAIN = str, int, type(None)


class Learner(Algorithm, Settings, LightningModule):
    """An algorithm that trains a population, under any Lightning Trainer. One Lightning step is one update.

    A subclass keeps each constructor argument as an attribute of the same name, and implements `build` and `update`.
    `Algorithm` lists what else it may provide.

    Attributes:
        run_config: The settings of the latest fit, as a run's `config.yaml` has them.
        provenance: Every stretch of training that the weights have had; see `resume`.
        changes_on_resume: The checkpoint's value of each setting that the latest fit has changed.
    """

    def __init__(self) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.run_config: dict[str, Any] = {}
        self.provenance: list[resume.Stretch] = []
        self.changes_on_resume: dict[str, Any] = {}
        self.training_log = TrainingLog()
        self._offered: DataModule | None = None  # The latest fit's, and as it is in this learner's own terms.
        self._data: DataModule | None = None
        self._stage: str | None = None
        self._resumed: dict[str, Tensor] | None = None  # This process's stored state, until training takes it up.

    def __setattr__(self, name: str, value: Any) -> None:
        """Lightning sets a name on its module some twenty times an update, and a module's checks make that slow."""
        if isinstance(value, _PLAIN) and name in self.__dict__:
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the weights, and not the latest fit's data, environments or kernels."""
        state = {name: value for name, value in super().__getstate__().items() if name not in ("sampler", "updater")}
        return state | {"_offered": None, "_data": None, "_stage": None}

    def forward(self, obs: Any) -> Tensor:
        """The population's deterministic actions; see `Population.act`."""
        return self.population.act(obs)

    def evaluate(self, data: DataModule, keep: bool = True) -> dict[str, Any]:
        """Measure the policies exactly as a saved copy of them would act. The first process does it for all."""
        results: dict[str, Any] | Diverged = {}
        data = self.in_own_terms(data)
        try:
            if self.global_rank == 0:
                with torch.autocast("cpu", enabled=False), torch.inference_mode(False), torch.no_grad():
                    population = Population.from_state(self.population.state())
                    population.require_finite()
                    played = play(population, data.profile, data.eval_episodes)
                    results = measures = measure(population, data.profile, played, data.probe())
                    if keep:
                        self.after_evaluation(population, measures, played)
        except Diverged as error:
            results = error
        if isinstance(first := gathered(results)[0], Diverged):
            raise first
        return first

    def in_own_terms(self, data: DataModule) -> DataModule:
        """`data` with the column order, codes, history and bounds of the weights, if there are any yet."""
        if data is self._offered and self._data:
            return self._data
        return data.conformed(self.profile.spaces) if hasattr(self, "profile") else data

    # Setting up. Lightning calls `setup`, then loads any checkpoint, then calls `configure_optimizers`.

    def configure_callbacks(self) -> list[Any]:
        if self.trainer.state.fn == "fit":  # No hook comes earlier.
            require_supported(self.trainer, type(self).__name__, self.online)
        return []

    def setup(self, stage: str) -> None:
        trainer, name = self.trainer, type(self).__name__
        data = trainer.datamodule  # type: ignore[attr-defined]
        if not isinstance(data, DataModule) or self.online != isinstance(data, OnlineData):
            raise InputError(
                f"{name} trains on {'OnlineData' if self.online else 'OfflineData'}; pass that as the data."
            )
        if type(self).configure_optimizers is not Learner.configure_optimizers:
            raise InputError(f"{name} may not override configure_optimizers; make its optimisers in build.")
        self._take(self.in_own_terms(data), stage)
        self._offered, self._stage, self._resumed, self.changes_on_resume = data, stage, None, {}

    def _take(self, data: DataModule, stage: str) -> None:
        self.cpu().bind(data.profile)
        if data is not self._data or (stage == "fit" and not self.trainer.global_step):
            self.sampler = self.setup_data(data)
        self._data = data
        if stage == "fit":
            self.total_updates = length.total_updates(self.trainer, self.default_updates)

    def configure_optimizers(self) -> Any:
        trainer = self.trainer
        if self._resumed is None:
            if trainer.global_step not in (0, self.updates_made):
                raise InputError(f"This Trainer has made {trainer.global_step} updates already; make a new one.")
            self._record(self.updates_made, self._describe_fit())
            if not trainer.global_step:  # As anywhere in Lightning, a new fit keeps the weights and not the optimisers.
                self.updates_made = 0
                for module in self.modules():
                    if isinstance(module, Adam):
                        module.reset()
        assert self._data is not None
        self.population.cover(self._data.reading_range)
        self.setup_schedule()
        self.training_log = TrainingLog(staged=type(self).phase is not Algorithm.phase)
        self.updater = Updater(self, trainer)
        return Optimizers(self)

    def _describe_fit(self, seed: int | None = None) -> resume.Stretch:
        """Fill in `run_config`. The seed is by default the one that `seed_everything` was given."""
        trainer, data, ambient = self.trainer, self._data, os.environ.get("PL_GLOBAL_SEED")
        assert data is not None
        self.run_config = {
            "seed_everything": seed if seed is not None else False if ambient is None else int(ambient),
            "model": {"class_path": class_path(type(self)), "init_args": plain(dict(self.hparams))},
            "data": dict(data.hparams) | self.sampler.settings(),
            "trainer": {"max_steps": self.total_updates, "precision": trainer.precision},
        }
        return resume.stretch(self.run_config, self.profile.sources, trainer.precision, trainer.world_size)

    def _record(self, updates: int, stretch: resume.Stretch) -> None:
        """End the latest stretch at `updates`, and begin another."""
        *earlier, latest = self.provenance or [{}]
        self.provenance = [*earlier, latest | {"updates": updates}, stretch] if updates else [*earlier, stretch]

    # Training and evaluating.

    def on_fit_start(self) -> None:
        if self.updates_made >= self.total_updates:
            self.trainer.should_stop = True
        elif self.total_updates <= self.first_stage and self.trainer.is_global_zero:
            print(f"The run will stop inside its first stage, which takes {self.first_stage} updates.", file=sys.stderr)

    def on_train_start(self) -> None:
        hardware.keep_freed_memory()
        set_precision(self, self.trainer.precision)
        self.sampler.move_to(self.trainer.strategy.root_device)
        state, rank = self._resumed or {}, self.trainer.global_rank
        if rank and not state:  # All have built the same networks, and from here on draw different batches.
            torch.manual_seed(int(torch.randint(2**62, ())) + rank)
        for name, buffer in self.local_state().items():
            buffer.copy_(state.get(name, buffer))
        if "cpu" in state:
            torch.set_rng_state(state["cpu"])
        if "cuda" in state and self.on_gpu:
            torch.cuda.set_rng_state(state["cuda"], self.device)

    def training_step(self, batch: Batch) -> None:
        trainer, made, phase = self.trainer, self.updates_made, self.phase(self.updates_made)
        if self.training_log.holds_step:
            self.training_log.withdraw_step(self)
        # The networks choose each layer's precision themselves.
        with torch.autocast(batch.obs.device.type, enabled=False):
            if made and phase != self.phase(made - 1):
                self.begin(phase)
            self.optimizers().step(lambda: self.updater.make(batch, phase))  # type: ignore[union-attr]
        self.updates_made = made = made + 1
        if made == self.planned_updates:
            with torch.autocast(batch.obs.device.type, enabled=False):
                self.conclude()
        if made >= self.total_updates:
            trainer.should_stop = True  # Lightning then evaluates once more.
        if trainer.should_stop or made % (trainer.log_every_n_steps or length.EPOCH) == 0:  # type: ignore[attr-defined]
            self._log_means()

    # Lightning inspects this before every update, and would otherwise work it out each time.
    training_step.__signature__ = inspect.signature(training_step)  # type: ignore[attr-defined]

    def on_train_batch_end(self, *_: Any) -> None:
        if self.trainer.should_stop:  # Perhaps a callback has only just said so.
            self._log_means()

    def _log_means(self) -> None:
        """A call of `self.log` costs as much as a small update, so values add up on the device until they are due."""
        if means := self.updater.take_means():
            if "q/mean" in means and (allowed := self.value_range(means)):
                means["q/allowed_min"], means["q/allowed_max"] = allowed
            if broken := [name for name, value in means.items() if not math.isfinite(value)]:
                raise Diverged(f"{broken[0]} is {means[broken[0]]}")
        self.training_log.write(self, means or self.training_log.latest)

    def on_train_end(self) -> None:
        self.updater.release()
        self.sampler.move_to(torch.device("cpu"))

    def validation_step(self, *_: Any) -> dict[str, Any]:
        assert self._data is not None
        results = self.evaluate(self._data, keep=not self.trainer.sanity_checking)
        self.training_log.write_evaluation(self, results, self.updates_made)
        return results

    # Checkpoints.

    def on_save_checkpoint(self, entries: dict[str, Any]) -> None:
        if not all(tensor.isfinite().all() for tensor in self.state_dict().values()):
            raise Diverged("the weights are no longer finite")
        self.population.require_finite()
        checkpoint = Checkpoint.of_policies(self.population.state(), asdict(self.profile), entries)
        checkpoint.config, checkpoint.provenance = self.run_config, self.provenance
        if checkpoint.resumable:
            own = {"cpu": torch.get_rng_state()} | {name: x.cpu() for name, x in self.local_state().items()}
            if self.on_gpu:
                own["cuda"] = torch.cuda.get_rng_state(self.device)
            checkpoint.process_states, checkpoint.replay = gathered(own), self.sampler.state_dict()

    def on_load_checkpoint(self, entries: dict[str, Any]) -> None:
        path = self.trainer.ckpt_path if self._stage else None
        checkpoint = Checkpoint.checked(entries, str(path or "The checkpoint"))
        if path and Path(path).is_file():
            with opened_whole(Path(path)):  # Lightning's own reader does not notice damage.
                pass
        self._take_spaces_of(checkpoint)
        resume.size_for(checkpoint, self)
        with checkpoint.decoding():
            self.population.recall(checkpoint.population)
            self.provenance, self.updates_made = resume.stored_provenance(checkpoint), checkpoint.updates
            scaling = self.population.scaling
            before = {name: x.clone() for name, x in scaling.state_dict().items()}
            self.load_state_dict(checkpoint.weights)
            rescaled = any(not torch.equal(x, before[name]) for name, x in scaling.state_dict().items())
        if self._data and rescaled:  # It must see its data in the units that the weights were trained in.
            self.sampler = self.setup_data(self._data)
        if self._stage == "fit":
            self._resume(checkpoint)
        else:
            self.run_config = checkpoint.config
        if self._data and checkpoint.replay:
            with checkpoint.decoding():
                self.sampler.load_state_dict(checkpoint.replay)

    def _take_spaces_of(self, checkpoint: Checkpoint) -> None:
        """Lightning loads a checkpoint only after the learner has been sized for the data's own spaces."""
        if not (self._offered and self._stage):
            return
        with checkpoint.decoding():
            if Spaces(**checkpoint.population["spaces"]) == self.profile.spaces:
                return
            spaces = Population.from_state(checkpoint.population).spaces  # These are no larger than the file holds.
        if (data := self._offered.conformed(spaces)).profile.spaces == spaces:
            del self.profile
            self._take(data, self._stage)

    def _resume(self, checkpoint: Checkpoint) -> None:
        resume.require_training_state(checkpoint)
        stretch = self._describe_fit(checkpoint.config["seed_everything"])  # The random streams go on.
        with checkpoint.decoding():
            self.changes_on_resume = resume.changes(self.provenance[-1], stretch)
        resume.require_effect(self.changes_on_resume, checkpoint, self)
        if self.changes_on_resume and checkpoint.updates < self.total_updates:
            self._record(checkpoint.updates, stretch)
        self._resumed = dict(enumerate(checkpoint.process_states)).get(self.trainer.global_rank, {})

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | Path,
        map_location: str | torch.device | None = None,
        weights_only: bool | None = None,
        strict: bool | None = None,
        **kwargs: Any,
    ) -> Self:
        """The learner of a run folder or checkpoint, by default on the CPU. Keyword arguments replace its settings.

        Lightning's own version would build whatever the file names. Here it is always read as data, and whole.
        """
        if strict is False:
            raise InputError("A learner's networks belong together, so they cannot be loaded with strict=False.")
        checkpoint = Checkpoint.read(find_checkpoint(checkpoint_path))
        resume.require_same_learner(checkpoint, cls)
        stored = stored_settings("model", cls, checkpoint.config["model"]["init_args"], kwargs, "pass {1} yourself")
        with nullcontext() if kwargs else checkpoint.decoding():
            learner = cls(**stored, **kwargs)
        learner.on_load_checkpoint(checkpoint.entries)
        before = checkpoint.config["model"]["init_args"]
        changed = {
            f"model.{name}": before[name] for name in kwargs.keys() & before if learner.hparams[name] != before[name]
        }
        resume.require_adjustable(changed, checkpoint, learner)
        return learner.to(map_location or "cpu")

    @classmethod
    def from_run(cls, run: str | Path, **kwargs: Any) -> Self:
        """A learner that begins a new run from the weights of a run folder or checkpoint, with its settings.

        Keyword arguments replace those, and may change `num_agents`. Any logs with the same columns can then be fitted.
        """
        checkpoint = Checkpoint.read(find_checkpoint(run))
        resume.require_same_learner(checkpoint, cls)
        stored = stored_settings("model", cls, checkpoint.config["model"]["init_args"], kwargs, "pass {1} yourself")
        with nullcontext() if kwargs else checkpoint.decoding():
            learner = cls(**stored, **kwargs)
        learner.start_from(checkpoint)
        return learner

    def start_from(self, checkpoint: Checkpoint) -> None:
        """Size this new learner for a checkpoint's spaces, and take its weights, scaling and record."""
        resume.size_to_inherit(checkpoint, self)
        with checkpoint.decoding():
            self.inherit(checkpoint.weights)
            self.population.recall(checkpoint.population | {"measures": None})
            *earlier, latest = resume.stored_provenance(checkpoint)
        self.provenance = [*earlier, latest | {"run": str(Path(checkpoint.name).absolute())}]
        self.updates_made = checkpoint.updates
