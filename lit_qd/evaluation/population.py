"""One evaluation: every measure that the data and the environment allow."""

from typing import Any

from lit_qd.data.profile import Profile
from lit_qd.evaluation.logged import action_distances
from lit_qd.evaluation.rollouts import diversity, returns
from lit_qd.networks.population import Population
from lit_qd.rollout import rollout
from lit_qd.types import Transition


def measure(
    population: Population,
    profile: Profile,
    probe: Transition | None,
    episodes: int,
    seed: int = 0,
    bandwidth: float = 1.0,
) -> dict[str, Any]:
    """Evaluate a CPU population on `episodes` reset seeds counted from `seed`, and on the logged rows in `probe`.

    The global random stream is not touched, so evaluating never changes a run.
    """
    results: dict[str, Any] = {}
    if profile.task and episodes:
        played = rollout(population, profile.task, range(seed, seed + episodes))
        results |= {"episodes": episodes} | returns(played, profile) | diversity(played, profile, bandwidth)
    if probe is not None:
        results |= action_distances(population, probe)
    return results
