"""Measuring runs or populations, in an environment and by their logs."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lit_qd.datasets.conforming import for_evaluation
from lit_qd.datasets.dataset import Dataset
from lit_qd.datasets.holdout import probe_rows
from lit_qd.datasets.profile import Profile
from lit_qd.datasets.readers.columns import TABLE_KEYS
from lit_qd.envs.given import Environment, environment_id
from lit_qd.errors import InputError, require_positive, require_range
from lit_qd.evaluation.off_policy import OF_AGENTS, obstacle
from lit_qd.evaluation.population import measure, play
from lit_qd.evaluation.recommendation import recommendation
from lit_qd.hardware import Accelerator, uses_cuda
from lit_qd.learners.descriptors import Descriptors
from lit_qd.runs.estimates import estimate_returns
from lit_qd.runs.load import Run, playable
from lit_qd.runs.subject import Subject
from lit_qd.sources import Source, load_dataset
from lit_qd.types import Episode

Logs = Source | Sequence[Source] | Dataset
_PREDICTED = "measures", "violations", "checked_returns", "repertoire"


class Assessment(NamedTuple):
    results: dict[str, Any]
    profile: Profile
    played: list[list[Episode]]


def assess(
    subjects: Sequence[Subject],
    episodes: int,
    seed: int = 0,
    env: Environment | None = None,
    bandwidth: float = 1.0,
    off_policy: bool = False,
    data: Logs | None = None,
    updates: int | None = None,
    accelerator: Accelerator = "auto",
) -> list[Assessment]:
    """Evaluate each subject, keeping the episodes that were played. Those that read the logs alike share one model."""
    require_range(0, episodes=episodes, seed=seed)
    require_positive(bandwidth=bandwidth)
    if accelerator != "auto":
        uses_cuda(accelerator)  # Refused before the episodes are played.
    profiles, datasets = zip(*_settings(subjects, environment_id(env), data, off_policy))
    assessments = [_measured(*each, episodes, seed, bandwidth) for each in zip(subjects, profiles, datasets)]
    if datasets[0] and (off_policy or not (profiles[0].task or obstacle(datasets[0]))):
        for spaces in dict.fromkeys(repr(dataset.spaces) for dataset in datasets):
            group = [index for index, dataset in enumerate(datasets) if repr(dataset.spaces) == spaces]
            populations, _, runs = zip(*(subjects[index] for index in group))
            found = estimate_returns(populations, datasets[group[0]], updates, seed, accelerator, [*filter(None, runs)])
            for index, population in zip(group, populations):
                assessments[index].results.update(
                    found | {key: found[key][: population.num_agents] for key in OF_AGENTS}
                )
                found |= {key: found[key][population.num_agents :] for key in OF_AGENTS}
    for each in assessments:
        each.results.update(recommendation(each.results), data=asdict(each.profile))
    return assessments


def _settings(
    subjects: Sequence[Subject], env: str | None, data: Logs | None, off_policy: bool
) -> list[tuple[Profile, Dataset | None]]:
    """The profile and the logs that each subject is measured by. Their returns must be on one scale."""
    found: list[tuple[Profile, Dataset | None]] = []
    for population, profile, run in subjects:
        given = data
        if run is None and data is not None:  # The logs tell what a run would remember: the task and the units.
            given = for_evaluation(data if isinstance(data, Dataset) else load_dataset(data, env), profile.spaces)
            profile = given.profile()
            population.measures = None  # Their names are the run's, and not these logs'.
        if env or (run and profile.task):
            profile = playable(profile, env)
        dataset = _logs(run.config.get("data", {}) if run else {}, profile, given)
        if dataset is None and (off_policy or profile.task is None):
            lack = "this run's are gone, changed or were never a file" if run else "a population comes with none"
            raise InputError(
                f"Estimating returns needs logs, and {lack}. Name them with --data, or an environment with --env."
            )
        if found and (first := found[0][1]) and dataset:
            if (first.sources, first.spaces, first.objectives) == (dataset.sources, dataset.spaces, dataset.objectives):
                dataset = first  # Many runs then hold one copy.
            elif (off_policy or not profile.task) and not torch.equal(first.reward, dataset.reward):
                raise InputError(
                    "These runs learned from different logs or rewards, so their estimates cannot be compared. "
                    "Name the logs to judge all of them by with --data, or evaluate each run alone."
                )
        if found and (profile.task and profile.task.name) != (found[0][0].task and found[0][0].task.name):
            raise InputError("These runs are for different environments; name one with --env, or evaluate each alone.")
        found.append((profile, dataset))
    return found


def _measured(
    subject: Subject, profile: Profile, dataset: Dataset | None, episodes: int, seed: int, bandwidth: float
) -> Assessment:
    """All but the estimates."""
    population, _, run = subject
    own = dataset is not None and profile.has_data(dataset.sources)
    probe = None if dataset is None else probe_rows(dataset, own and profile.held_out > 0)
    played = play(population, profile, episodes, seed)
    measures = measure(population, profile, played, probe, bandwidth)
    if run:  # Only training can predict these, as only it has the models.
        stored = run.stored_results()
        measures = {key: stored[key] for key in _PREDICTED if key in stored} | measures
    if run and played:
        measures |= _descriptor_matches(run, played)
    about = {"num_agents": population.num_agents, "updates": run.updates if run else None}
    return Assessment(about | measures, profile, played)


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
