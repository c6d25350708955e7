"""Evaluating a saved run."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from lit_qd.datasets.dataset import Dataset
from lit_qd.datasets.holdout import probe_rows
from lit_qd.datasets.profile import Profile
from lit_qd.envs.spaces import require_match
from lit_qd.errors import InputError, require_positive, require_range
from lit_qd.evaluation.off_policy.returns import GAMMA, UPDATES, estimate_returns
from lit_qd.evaluation.population import measure, play
from lit_qd.runs.load import Run, load_run, playable
from lit_qd.sources import Source, load_dataset
from lit_qd.types import Episode

Logs = Source | Sequence[Source] | Dataset


def evaluate(
    run: str | Path,
    episodes: int = 10,
    seed: int = 0,
    env: str | None = None,
    bandwidth: float = 1.0,
    off_policy: bool = False,
    data: Logs | None = None,
    gamma: float = GAMMA,
    updates: int = UPDATES,
) -> dict[str, Any]:
    """Measure a run's returns and diversity, or with no environment estimate them. The run is left unchanged.

    Args:
        run: A run folder or a checkpoint.
        episodes: For each agent.
        seed: The first reset seed, which all agents share; and the seed of the estimates.
        env: A Gymnasium id, to replace the run's.
        bandwidth: The kernel's h for state and action diversity.
        off_policy: Estimate returns from the logs even if episodes can be played.
        data: The logs, if they have moved, came from arrays, or you have others. By default the run's own.
        gamma: The discount of fitted Q evaluation.
        updates: Of fitted Q evaluation.
    """
    require_range(1, episodes=episodes)
    return assess(load_run(run), episodes, seed, env, bandwidth, off_policy, data, gamma, updates).results


class Assessment(NamedTuple):
    results: dict[str, Any]
    profile: Profile
    played: list[list[Episode]]


def assess(
    run: Run,
    episodes: int,
    seed: int = 0,
    env: str | None = None,
    bandwidth: float = 1.0,
    off_policy: bool = False,
    data: Logs | None = None,
    gamma: float = GAMMA,
    updates: int = UPDATES,
) -> Assessment:
    """`evaluate`, keeping the episodes that were played."""
    require_range(0, episodes=episodes, seed=seed)
    require_positive(bandwidth=bandwidth)
    profile = playable(run.profile, env) if env or run.profile.task else run.profile
    dataset = _logs(run, profile, data)
    if dataset is None and (off_policy or profile.task is None):
        raise InputError(
            "Estimating returns needs logs, and this run's are gone, changed or were never a file. "
            "Name them with --data, or give a Gymnasium id with --env."
        )
    own = dataset is not None and run.profile.has_data(dataset.sources)
    probe = None if dataset is None else probe_rows(dataset, own and profile.held_out > 0)
    played = play(run.population, profile, episodes, seed)
    measures = measure(run.population, profile, played, probe, bandwidth)
    if dataset and (off_policy or not (profile.task or profile.spaces.pixels)):
        measures |= estimate_returns([run.population], dataset, gamma, updates, seed)
    results = {"num_agents": run.population.num_agents, "updates": run.updates, **measures, "data": asdict(profile)}
    return Assessment(results, profile, played)


def _logs(run: Run, profile: Profile, data: Logs | None) -> Dataset | None:
    """`data`, read as the run's own was. Without it the run's own, if that is still on this machine and unchanged."""
    settings = run.config.get("data", {})
    # The environment decides how logs are read, so it is named only if training named it too.
    env = profile.task.id if profile.task and settings.get("env") else None
    if data is not None:
        dataset = data if isinstance(data, Dataset) else load_dataset(data, env, columns=settings.get("columns"))
        require_match(profile.spaces, dataset.spaces, "The population", dataset.name)
        return dataset
    try:
        dataset = load_dataset(settings.get("sources", []), env, False, settings.get("columns"))
    except InputError:
        return None
    return dataset if profile.has_data(dataset.sources) else None
