"""Evaluating a run or a population."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from lit_qd.datasets.conforming import for_evaluation
from lit_qd.datasets.dataset import Dataset
from lit_qd.datasets.holdout import probe_rows
from lit_qd.datasets.profile import Profile
from lit_qd.datasets.readers.columns import TABLE_KEYS
from lit_qd.envs.given import Environment, environment_id
from lit_qd.errors import InputError, require_positive, require_range
from lit_qd.evaluation.off_policy.returns import GAMMA, UPDATES, estimate_returns, obstacle
from lit_qd.evaluation.population import measure, play
from lit_qd.hardware import Accelerator, uses_cuda
from lit_qd.learners.descriptors import Descriptors
from lit_qd.networks.population import Population
from lit_qd.runs.load import Run, playable
from lit_qd.runs.subject import Subject, open_subject
from lit_qd.sources import Source, load_dataset
from lit_qd.types import Episode

Logs = Source | Sequence[Source] | Dataset


def evaluate(
    run: str | Path | Population,
    episodes: int = 10,
    seed: int = 0,
    env: Environment | None = None,
    bandwidth: float = 1.0,
    off_policy: bool = False,
    data: Logs | None = None,
    gamma: float = GAMMA,
    updates: int = UPDATES,
    accelerator: Accelerator = "auto",
) -> dict[str, Any]:
    """Measure a run's returns and diversity, or with no environment estimate them. The run is left unchanged.

    Args:
        run: A run folder or a checkpoint; or a population, with `env` or `data`.
        episodes: For each agent.
        seed: The first reset seed, which all agents share; and the seed of the estimates.
        env: A Gymnasium id, an environment, or a class or function that makes one, to replace the run's.
        bandwidth: The kernel's h for state and action diversity.
        off_policy: Estimate returns from the logs even if episodes can be played.
        data: The logs, if they have moved, came from arrays, or you have others. By default the run's own.
        gamma: The discount of fitted Q evaluation.
        updates: Of fitted Q evaluation.
        accelerator: Where estimates are computed. Episodes are always played on the CPU.
    """
    require_range(1, episodes=episodes)
    subject = open_subject(run)
    return assess(subject, episodes, seed, env, bandwidth, off_policy, data, gamma, updates, accelerator).results


class Assessment(NamedTuple):
    results: dict[str, Any]
    profile: Profile
    played: list[list[Episode]]


def assess(
    subject: Subject,
    episodes: int,
    seed: int = 0,
    env: Environment | None = None,
    bandwidth: float = 1.0,
    off_policy: bool = False,
    data: Logs | None = None,
    gamma: float = GAMMA,
    updates: int = UPDATES,
    accelerator: Accelerator = "auto",
    estimate: bool = True,
) -> Assessment:
    """`evaluate`, keeping the episodes that were played. Without `estimate`, it makes none that was not asked for."""
    require_range(0, episodes=episodes, seed=seed)
    require_positive(bandwidth=bandwidth)
    if accelerator != "auto":
        uses_cuda(accelerator)  # Refused before the episodes are played.
    population, profile, run = subject
    env = environment_id(env)
    if run is None and data is not None:  # The logs tell what a run would remember: the task and the units.
        data = for_evaluation(data if isinstance(data, Dataset) else load_dataset(data, env), profile.spaces)
        profile = data.profile()
        population.measures = None  # Their names are the run's, and not these logs'.
    if env or (run and profile.task):
        profile = playable(profile, env)
    dataset = _logs(run.config.get("data", {}) if run else {}, profile, data)
    if dataset is None and (off_policy or profile.task is None):
        lack = "this run's are gone, changed or were never a file" if run else "a population comes with none"
        raise InputError(
            f"Estimating returns needs logs, and {lack}. Name them with --data, or an environment with --env."
        )
    own = dataset is not None and profile.has_data(dataset.sources)
    probe = None if dataset is None else probe_rows(dataset, own and profile.held_out > 0)
    played = play(population, profile, episodes, seed)
    measures = measure(population, profile, played, probe, bandwidth)
    if run:  # Only training can predict these, as only it has the models.
        stored = run.stored_results()
        measures = {key: stored[key] for key in ("measures", "violations") if key in stored} | measures
    if run and played:
        measures |= _descriptor_matches(run, played)
    if dataset and (off_policy or (estimate and not (profile.task or obstacle(dataset)))):
        measures |= estimate_returns([population], dataset, gamma, updates, seed, accelerator)
    about = {"num_agents": population.num_agents, "updates": run.updates if run else None}
    return Assessment(about | measures | {"data": asdict(profile)}, profile, played)


def _descriptor_matches(run: Run, played: list[list[Episode]]) -> dict[str, Any]:
    """As `fit` gives them. A function that the checkpoint names is not called, so its row is NaN."""
    settings = run.config["model"]["init_args"].get("descriptors") if run.config else None
    if not (isinstance(settings, list) and settings and all(isinstance(setting, dict) for setting in settings)):
        return {}
    settings = [each | {"function": _unknown} if "function" in each else each for each in settings]
    return {"descriptor_matches": Descriptors(settings, run.population.num_agents).matches(played, run.profile)}


def _unknown(obs: Tensor, *_: Tensor) -> Tensor:
    return obs.new_full((len(obs),), math.nan)


def _logs(settings: dict[str, Any], profile: Profile, data: Logs | None) -> Dataset | None:
    """`data`, read with the run's `settings`. Without it the run's own, if still on this machine and unchanged."""
    # The environment decides how logs are read, so it is named only if training named it too.
    env = profile.task.id if profile.task and settings.get("env") else None
    # A run stores the mapping itself. Anything else would be taken for a file to open.
    columns = settings["columns"] if isinstance(settings.get("columns"), dict) else None
    if data is not None:
        dataset = data if isinstance(data, Dataset) else _other_logs(data, env, columns)
        return for_evaluation(dataset, profile.spaces)
    try:
        dataset = for_evaluation(load_dataset(settings.get("sources", []), env, False, columns), profile.spaces)
    except InputError:
        return None
    return dataset if profile.has_data(dataset.sources) else None


def _other_logs(data: Source | Sequence[Source], env: str | None, columns: dict[str, Any] | None) -> Dataset:
    """Read with the run's mapping. A source with no named columns, such as Minari's, takes only the rest of it."""
    try:
        return load_dataset(data, env, columns=columns)
    except InputError:
        general = {key: value for key, value in (columns or {}).items() if key not in TABLE_KEYS}
        with suppress(InputError):
            if general != (columns or {}) and not (dataset := load_dataset(data, env, columns=general)).columns:
                return dataset
        raise
