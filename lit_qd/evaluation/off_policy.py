"""Each agent's episode return with an interval, from logs alone: it plays beside the logs' clone in a model of them.

Until the end, a return is a mean reward for each step, as a share of the size of the logs' own.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lit_qd.datasets.dataset import Dataset
from lit_qd.evaluation.differences import predicted_differences
from lit_qd.evaluation.intervals import CLONES, NORMAL_QUANTILE, intervals
from lit_qd.networks.policies.residual import ResidualPolicy
from lit_qd.networks.population import Population
from lit_qd.networks.stacked import frozen
from lit_qd.world.check import TOLERANCE
from lit_qd.world.coverage import LONGEST
from lit_qd.world.known import Known
from lit_qd.world.model import MEMBERS, WorldModel
from lit_qd.world.rollouts import Episodes, Position, play

STEPS, MOST_EPISODES = 64_000, 1024  # For each agent.
COMPARED_ROWS = 4096  # In which each agent's actions are set beside the logged ones.
# The results that have an entry for each agent.
OF_AGENTS = "estimates", "estimate_intervals", "estimated_gains", "staying", "unsupported", "differences"


class LogsModel(NamedTuple):
    clone: ResidualPolicy
    world: WorldModel
    known: Known
    logs: Dataset  # Whose rows `known` replays.
    episode_length: float  # Of the better logged episodes, which count for at most `LONGEST` steps.


def obstacle(dataset: Dataset) -> str | None:
    """What kind of logs these are, if returns cannot be estimated from them."""
    if dataset.spaces.pixels:
        return "images"
    if not dataset.objectives.rewarded:
        return "logs without rewards"
    return "steps that form no episodes" if dataset.mean_return is None else None


@torch.no_grad()
def estimate(populations: Sequence[Population], model: LogsModel, dataset: Dataset) -> dict[str, Any]:
    """For all agents of `populations`. Estimates are NaN if the model does not reproduce the logs' own return."""
    typical, lengths, logged = model.known.typical, dataset.episode_lengths, dataset.episode_returns
    ends = bool(dataset.terminated.any())
    limit = max(typical.limit, min(int(lengths.max()), LONGEST)) if ends else typical.limit
    episodes, steps = _play(populations, model, limit), typical.length if ends else limit
    length = model.episode_length * (lengths.sum() / lengths.clamp_max(LONGEST).sum()).item()
    unit = typical.reward_size * model.known.scaling.reward_scale.item() * length
    returns = episodes.returns.double() / (typical.reward_size * steps)
    scores, mean = episodes.ood_scores.double() / steps, logged.mean().item()
    values, clone_return, error = intervals(returns, scores, mean / unit, typical.reward / typical.reward_size)
    low, estimates, high = unit * values if error <= TOLERANCE else torch.full_like(values, math.nan)
    spread = NORMAL_QUANTILE * logged.std(correction=0).item() / math.sqrt(len(logged))
    features = episodes.means()[0][CLONES:]
    return {
        "differences": predicted_differences(features, model.known, dataset.profile()),
        "estimates": estimates.tolist(),
        "estimate_intervals": torch.stack([low, high], 1).tolist(),
        "estimated_gains": ((estimates - mean) / (abs(mean) or unit)).tolist(),
        "staying": (1 - episodes.strayed.sum(1) / episodes.lengths.sum(1))[CLONES:].tolist(),
        "unsupported": _unsupported(populations, model, dataset).tolist(),
        "data_return": mean,
        "data_return_interval": [mean - spread, mean + spread],
        "estimate_check": {
            "clone_return": unit * clone_return,
            "model_error": error,
            "model_trusted": error <= TOLERANCE,
        },
    }


def _actions(populations: Sequence[Population], model: LogsModel, obs: Tensor) -> Tensor:
    """What the agents do in `obs` [M, B, I] when they are evaluated. Both are in the model's units."""
    scaling = model.known.scaling
    raw = scaling.native_obs(obs)
    shares = zip(populations, raw.split([population.num_agents for population in populations]))
    return scaling.action(torch.cat([each(own, each.policy.evaluated_by_sampling) for each, own in shares]), raw)


def _play(populations: Sequence[Population], model: LogsModel, limit: int) -> Episodes:
    """From the logs' first states: the clone with its noise, the clone without, and then the agents."""
    clone, world, known, dataset, _ = model
    first_rows = dataset.episode_starts[dataset.episode_lengths > 0]
    episodes = min(STEPS // limit, MOST_EPISODES) // MEMBERS * MEMBERS
    rows = first_rows[torch.randperm(max(episodes, len(first_rows)))[:episodes] % len(first_rows)]
    count, noisy = CLONES + sum(each.num_agents for each in populations), torch.tensor([1.0, 0.0])[:, None, None]
    start = known.scaling.obs(dataset.obs[rows]), torch.zeros(episodes), rows

    def act(obs: Tensor, _: int) -> Tensor:
        cloned = clone.noisy_action(obs[:CLONES], torch.zeros(()), noisy * clone.noise(episodes))
        return torch.cat([cloned, clone.as_vector(_actions(populations, model, obs[CLONES:]))])

    with frozen(clone, world):
        return play(world, known, act, Position(*(each.expand(count, *each.shape) for each in start)), limit)


def _unsupported(populations: Sequence[Population], model: LogsModel, dataset: Dataset) -> Tensor:
    """[M]: how often an agent's action lies further from the clone's likeliest than 99 % of the logged ones do."""
    clone, batch = model.clone, model.known.scaling(dataset.rows(torch.randint(len(dataset), (COMPARED_ROWS,))))
    own = _actions(populations, model, batch.obs.expand(sum(each.num_agents for each in populations), -1, -1))
    likeliest = clone.noisy_action(batch.obs, torch.zeros(()), torch.zeros(()))
    actions = likeliest.argmax(-1) if dataset.spaces.action_choices else likeliest, batch.action, *own
    losses = torch.stack([clone.cloning_loss(batch.obs, action, torch.zeros_like(action)) for action in actions])
    excess = losses[1:] - losses[0]
    return (excess[1:] > excess[0].quantile(0.99)).double().mean(1)
