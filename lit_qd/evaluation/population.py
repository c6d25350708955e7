"""One evaluation: every measure that the data and the environment allow."""

from typing import Any

from lit_qd.data.profile import Profile
from lit_qd.evaluation.logged import action_distances
from lit_qd.evaluation.rollouts import diversity, returns
from lit_qd.networks.population import Population
from lit_qd.rollout import rollout
from lit_qd.types import Episode, Transition


def play(population: Population, profile: Profile, episodes: int, seed: int = 0) -> list[list[Episode]]:
    """Each agent's deterministic episodes on reset seeds counted from `seed`; none if there is no environment."""
    return rollout(population, profile.task, range(seed, seed + episodes)) if profile.task and episodes else []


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
    if probe is not None:
        results |= action_distances(population, probe)
    return results
