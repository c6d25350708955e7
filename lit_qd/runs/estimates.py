"""Estimates of returns for runs and populations: finding a model of the logs, or else fitting one."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from lit_qd import hardware
from lit_qd.datasets.dataset import Dataset
from lit_qd.datasets.holdout import held_out_rows
from lit_qd.errors import InputError, require_range
from lit_qd.evaluation.off_policy import LogsModel, estimate, obstacle
from lit_qd.learners.anchored_ub import AnchoredUB
from lit_qd.learners.model_learner import MODEL_UPDATES, ModelLearner
from lit_qd.networks.population import Population
from lit_qd.networks.stacked import set_precision
from lit_qd.runs.load import Run
from lit_qd.training.settings import class_path
from lit_qd.world.coverage import LONGEST

MOST_UPDATES = 1200  # A closer fit, such as training agents needs, ranks them no better.
# The share by which the better episodes may beat the mean. AnchoredUB's models favour those, and so may be as much too
# hopeful where returns are a matter of luck.
ALIKE = 0.1


def estimate_returns(
    populations: Sequence[Population],
    dataset: Dataset,
    updates: int | None = None,
    seed: int = 0,
    accelerator: hardware.Accelerator = "auto",
    runs: Sequence[Run] = (),
) -> dict[str, Any]:
    """Estimate all agents of `populations` in one model. The global random state is left as it was.

    Unless `updates` is given, that is the held-out model of the first of `runs` that has one to suit.
    """
    require_range(1, updates=1 if updates is None else updates)
    if reason := obstacle(dataset):
        raise InputError(f"Returns cannot be estimated from {reason}; give an environment with --env.")
    if dataset.episode_terminated.all() and len(dataset.episode_lengths.unique()) == 1:
        # That is a time limit. A model that took it for termination would end episodes at random.
        never = {name: torch.zeros_like(getattr(dataset, name)) for name in ("terminated", "episode_terminated")}
        dataset, runs = replace(dataset, **never), ()  # type: ignore[arg-type]
    cuda = hardware.uses_cuda(accelerator)
    hardware.keep_freed_memory()
    with torch.random.fork_rng(None if cuda else []), hardware.fast_float32():
        (torch.manual_seed if cuda else torch.default_generator.manual_seed)(seed)
        model = None if updates else next(filter(None, (_stored_model(run, dataset) for run in runs)), None)
        if model is None:
            print("Fitting a model of the logs, to estimate returns in.", file=sys.stderr)
            updates = updates or min(MOST_UPDATES, round(MODEL_UPDATES * len(dataset) ** 0.5))
            model = _model(ModelLearner.fitted(dataset, updates, torch.device("cuda" if cuda else "cpu")), dataset)
        return estimate(populations, model, dataset)


def _model(learner: ModelLearner, logs: Dataset) -> LogsModel:
    set_precision(learner, hardware.fastest_precision(cuda=False))
    return LogsModel(learner.policy, learner.worlds[-1], learner.known, logs, learner.episode_length)


def _stored_model(run: Run, dataset: Dataset) -> LogsModel | None:
    """A finished AnchoredUB run's, if it learned from these very logs and their episodes earn about alike."""
    if run.config.get("model", {}).get("class_path") != class_path(AnchoredUB) or "check" not in run.stored_results():
        return None
    own, given = run.profile, dataset.profile()
    if not (own.has_data(given.sources) and (own.spaces, own.objectives) == (given.spaces, given.objectives)):
        return None
    learner = AnchoredUB.load_from_checkpoint(run.checkpoint)
    logs = dataset.select(~held_out_rows(dataset)) if own.held_out else dataset
    logged, coverage = learner.set_logs(logs)
    typical, mean_length = coverage.typical, dataset.episode_lengths.clamp_max(LONGEST).float().mean()
    gap = typical.reward - logged.reward.mean() * mean_length / coverage.episode_length
    return _model(learner, logs) if gap.abs() <= ALIKE * typical.reward_size else None
