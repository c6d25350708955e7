"""One evaluation: every measure that the data and the environment allow."""

from typing import Any

import numpy as np

from lit_qd.datasets.profile import Profile
from lit_qd.errors import Diverged
from lit_qd.evaluation.differences import played_differences
from lit_qd.evaluation.logged import action_distances, disagreement
from lit_qd.evaluation.rollouts import diversity, returns
from lit_qd.networks.population import Population
from lit_qd.rollouts.playing import rollout
from lit_qd.types import Episode, Transition


def play(population: Population, profile: Profile, episodes: int, seed: int = 0) -> list[list[Episode]]:
    """Each agent's episodes on reset seeds counted from `seed`; none if there is no environment.

    Continuous actions are deterministic, and discrete ones are sampled.
    """
    if not (profile.task and episodes):
        return []
    played = rollout(population, profile.task, range(seed, seed + episodes), population.policy.evaluated_by_sampling)
    if not all(np.isfinite(episode.action).all() for agent in played for episode in agent):
        raise Diverged("an agent's action is not finite, because of its weights or of what the environment showed it")
    return played


def measure(
    population: Population,
    profile: Profile,
    played: list[list[Episode]],
    probe: Transition | None,
    bandwidth: float = 1.0,
) -> dict[str, Any]:
    """Evaluate a CPU population on the episodes it played and on the logged rows in `probe`.

    Neither this nor `play` touches the global random stream, so evaluating never changes a run.
    """
    results: dict[str, Any] = {}
    if played:
        results |= {"episodes": len(played[0])} | returns(played, profile) | diversity(played, profile, bandwidth)
    if played and profile.statistics and not profile.spaces.pixels:
        results["differences"] = played_differences(played, profile)
    if probe is not None:
        results |= action_distances(population, probe) | disagreement(population, probe)
    if population.measures is not None and profile.objectives.measures:
        results["measures"] = dict(zip(profile.objectives.measures, population.measures.T.tolist()))
    return results
