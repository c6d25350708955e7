"""Evaluating a saved run."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from lit_qd.data.offline import probe_rows
from lit_qd.data.profile import Profile
from lit_qd.data.sources import load_dataset
from lit_qd.errors import InputError, require_positive, require_range
from lit_qd.evaluation.population import measure, play
from lit_qd.runs.load import Run, load_run, playable
from lit_qd.types import Episode, Transition


def evaluate(
    run: str | Path, episodes: int = 10, seed: int = 0, env: str | None = None, bandwidth: float = 1.0
) -> dict[str, Any]:
    """Measure a run's returns and diversity. The keys are those of `results.json`; the run is left unchanged.

    Args:
        run: A run folder or a checkpoint.
        episodes: Deterministic episodes for each agent.
        seed: The first reset seed. All agents share the seeds.
        env: A Gymnasium id, to replace the run's.
        bandwidth: The kernel's h for state and action diversity.
    """
    return assess(load_run(run), episodes, seed, env, bandwidth).results


class Assessment(NamedTuple):
    results: dict[str, Any]
    profile: Profile
    played: list[list[Episode]]


def assess(run: Run, episodes: int, seed: int = 0, env: str | None = None, bandwidth: float = 1.0) -> Assessment:
    """`evaluate`, keeping the episodes that were played."""
    require_range(1, episodes=episodes)
    require_range(0, seed=seed)
    require_positive(bandwidth=bandwidth)
    profile = playable(run.profile, env) if env or run.profile.task else run.profile
    probe = _logged_rows(run, profile)
    if probe is None and profile.task is None:
        raise InputError(
            "This run has no environment, and its data is gone or changed; give a Gymnasium id with --env."
        )
    played = play(run.population, profile, episodes, seed)
    measures = measure(run.population, profile, played, probe, bandwidth)
    results = {"num_agents": run.population.num_agents, "updates": run.updates, **measures, "data": asdict(profile)}
    return Assessment(results, profile, played)


def _logged_rows(run: Run, profile: Profile) -> Transition | None:
    """Rows of the run's data, if that is still on this machine and unchanged."""
    sources = run.config.get("data", {}).get("sources", [])
    try:
        dataset = load_dataset(sources, profile.task.id if profile.task else None, fetch=False)
    except InputError:
        return None
    return probe_rows(dataset) if profile.has_data(dataset.sources) else None
