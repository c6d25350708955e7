"""Measures that need logged rows and no simulator."""

from typing import Any

import torch

from lit_qd.metrics import ActionDistance
from lit_qd.networks.population import Population
from lit_qd.types import Transition


def action_distances(population: Population, probe: Transition) -> dict[str, Any]:
    """Each agent's squared distance from the logged actions, with actions scaled to [−1, 1].

    It is given for sampled actions and for deterministic ones, since a policy's noise alone inflates it.
    The quantiles (5, 25, 50, 75 and 95 %) are those of the sampled actions.
    """
    scale = population.scaling.action
    logged = scale(probe.action)
    sampled = scale(population.sample(probe.obs, torch.Generator().manual_seed(0)))
    distances = ActionDistance(sync_on_compute=False)(sampled, logged).reshape(-1)
    deterministic = ActionDistance(sync_on_compute=False)(scale(population.act(probe.obs)), logged).reshape(-1)
    quantiles = (sampled - logged).square().sum(-1).quantile(torch.tensor([0.05, 0.25, 0.5, 0.75, 0.95]), dim=1)
    return {
        "action_distance": distances.mean().item(),
        "action_distances": distances.tolist(),
        "action_distance_quantiles": quantiles.T.tolist(),
        "deterministic_action_distance": deterministic.mean().item(),
        "deterministic_action_distances": deterministic.tolist(),
    }
