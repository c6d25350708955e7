"""How each agent differs from the logs, in the user's own names and units."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_qd.datasets.profile import Profile
from lit_qd.envs.joints import reading_names
from lit_qd.types import Episode
from lit_qd.world.known import Known

MOST, LEAST = 3, 0.05  # Differences for each agent, and the size of one in standard deviations of the logs.

Differences = list[list[dict[str, Any]]]


def played_differences(played: list[list[Episode]], profile: Profile) -> Differences:
    """In the mean of each reading that actions affect."""
    statistics, count = profile.statistics, profile.spaces.affected
    assert statistics is not None
    means = np.stack([np.concatenate([episode.obs[:-1, :count] for episode in own]).mean(0) for own in played])
    mean, std = torch.tensor(statistics.obs_mean[:count]), torch.tensor(statistics.obs_std[:count]) + 1e-3
    return _largest(reading_names(profile.spaces, profile.task), (torch.tensor(means) - mean) / std, mean, std)


def predicted_differences(features: Tensor, known: Known, profile: Profile) -> Differences:
    """From the mean `features` [M, F] of model rollouts: in the mapping's measures, or else in the readings."""
    if known.measures:
        deviations = features + (known.measure_mean - known.whole_mean) / known.measure_scale
        names, amounts = list(profile.objectives.measures), (known.whole_least >= 0).tolist()
        return _largest(names, deviations, known.whole_mean, known.measure_scale, amounts)
    names = reading_names(profile.spaces, profile.task)
    return _largest(names, features, known.scaling.obs_mean, known.scaling.obs_scale)


def _largest(
    names: list[str], deviations: Tensor, mean: Tensor, std: Tensor, amounts: list[bool] | None = None
) -> Differences:
    """`deviations` [M, F] are in units of `std`. Only `amounts`, which are never negative, have a relative change."""
    found: Differences = []
    for own in deviations.cpu():
        found.append([])
        for index in own.abs().argsort(descending=True, stable=True)[:MOST].tolist():
            logged, gap = mean[index].item(), own[index].item() * std[index].item()
            if own[index].abs() >= LEAST:
                change = gap / logged if amounts and amounts[index] and logged else None
                found[-1].append({"name": names[index], "mean": logged + gap, "logged": logged, "change": change})
    return found


def descriptions(results: dict[str, Any]) -> list[str]:
    """A sentence for each agent; none if no differences were measured, or for a repertoire, whose table has them."""

    def phrase(name: str, mean: float, logged: float, change: float | None) -> str:
        if change is None:
            return f"{name} {mean:.3g} instead of {logged:.3g}"
        return f"{abs(change):.0%} {'more' if change > 0 else 'less'} {name}"

    return [
        f"Agent {agent}: {', '.join(phrase(**each) for each in own) or 'much like the logs'}."
        for agent, own in enumerate([] if "repertoire" in results else results.get("differences", []))
    ]
