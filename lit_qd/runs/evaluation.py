"""Evaluating a saved run."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from lit_qd.data.offline import probe_rows
from lit_qd.data.profile import Profile
from lit_qd.data.sources import load_dataset
from lit_qd.errors import InputError, require_positive, require_range
from lit_qd.evaluation.population import measure
from lit_qd.runs.load import Run, load_run, playable
from lit_qd.types import Transition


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
    require_range(1, episodes=episodes)
    require_range(0, seed=seed)
    require_positive(bandwidth=bandwidth)
    loaded = load_run(run)
    profile = playable(loaded.profile, env) if env or loaded.profile.task else loaded.profile
    probe = logged_rows(loaded, profile)
    if probe is None and profile.task is None:
        raise InputError(
            "This run has no environment, and its data is gone or changed; give a Gymnasium id with --env."
        )
    results = measure(loaded.population, profile, probe, episodes, seed, bandwidth)
    return {"num_agents": loaded.population.num_agents, "updates": loaded.updates, **results, "data": asdict(profile)}


def logged_rows(run: Run, profile: Profile) -> Transition | None:
    """Rows of the run's data, if that is still on this machine and unchanged."""
    sources = run.config.get("data", {}).get("sources", [])
    try:
        dataset = load_dataset(sources, profile.task.id if profile.task else None, fetch=False)
    except InputError:
        return None
    same = [source["sha256"] for source in dataset.sources] == [source["sha256"] for source in profile.sources]
    return probe_rows(dataset) if same else None
