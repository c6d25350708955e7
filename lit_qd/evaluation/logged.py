"""Measures that need logged rows and no simulator."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from lit_qd.functional.diversity import distances
from lit_qd.metrics import ActionDistance
from lit_qd.networks.population import Population
from lit_qd.types import Transition


def action_distances(population: Population, probe: Transition) -> dict[str, Any]:
    """Each agent's squared distance from the logged actions, with actions scaled to [−1, 1].

    It is given for sampled actions and for deterministic ones, since a policy's noise alone inflates it.
    The quantiles (5, 25, 50, 75 and 95 %) are those of the sampled actions. For discrete actions the distance
    is 1 where the choice differs from the logged one, and otherwise 0.
    """
    choices = population.spaces.action_choices

    def scale(action: Tensor) -> Tensor:
        return one_hot(action, choices) / math.sqrt(2) if choices else population.scaling.action(action, probe.obs)

    logged = scale(probe.action)
    sampled = scale(population.decide(probe.obs, True, torch.Generator().manual_seed(0)))
    noisy = ActionDistance(sync_on_compute=False)(sampled, logged).reshape(-1)
    deterministic = ActionDistance(sync_on_compute=False)(scale(population.decide(probe.obs)), logged).reshape(-1)
    quantiles = (sampled - logged).square().sum(-1).quantile(torch.tensor([0.05, 0.25, 0.5, 0.75, 0.95]), dim=1)
    return {
        "action_distance": noisy.mean().item(),
        "action_distances": noisy.tolist(),
        "action_distance_quantiles": quantiles.T.tolist(),
        "deterministic_action_distance": deterministic.mean().item(),
        "deterministic_action_distances": deterministic.tolist(),
    }


def disagreement(population: Population, probe: Transition) -> dict[str, Any]:
    """How differently each two agents act in the same logged states.

    It is the root mean square gap between their deterministic actions, in standard deviations of the logged actions.
    For discrete actions it is the share of states in which their likeliest choices differ.
    """
    agents, actions = population.num_agents, population.decide(probe.obs)
    if agents == 1:
        return {}
    if population.spaces.action_choices:
        gaps = (actions[:, None] != actions).double().mean(-1)
    else:
        spread = probe.action.std(0, correction=0)
        gaps = distances((actions / spread.where(spread > 0, 1)).flatten(1)) / math.sqrt(actions[0].numel())
    return {"disagreement": gaps.sum().item() / (agents * (agents - 1)), "disagreements": gaps.tolist()}
