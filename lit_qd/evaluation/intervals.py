"""From the returns and out-of-distribution scores of model episodes to estimates with intervals.

A model loses its way in some episodes, and then promises any return. So each episode counts by how far it can be
believed. The logs' clone shows how often that is the model's own fault. Whatever an agent loses beyond that counts as
failure, since logs seldom show one and a model that has left them goes on paying.

Tensors are [2 + M, E]: the clone with its noise, the clone without, and the agents. Returns are shares of the logs'.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from lit_qd.world.check import PESSIMISM
from lit_qd.world.model import MEMBERS

CLONES = 2
# An episode is believed with the weight exp(−score / scale), where the score is above the clone's median one.
LIKELY_SCALE, LEAST_SCALE = 2.0, 0.4  # For the estimate, and for the lower end of its interval.
MOST_EXCUSED = 0.5  # The share of lost episodes that may be the model's fault. A clone without noise can really fail.
SHARED_ERROR = 0.02  # What all of the model's members may get wrong alike, even where the clone does not show it.
LOSS_ERROR = 0.25  # Of a predicted loss. The models are fitted mostly to the better episodes.
NORMAL_QUANTILE = 1.645  # For 90 %.


class Intervals(NamedTuple):
    values: Tensor  # [3, M]: the lower ends, the estimates and the upper ends.
    clone_return: float
    model_error: float


def intervals(returns: Tensor, scores: Tensor, logged: float, better: float) -> Intervals:
    """`logged` is the logs' mean return, and `better` that of their better episodes.

    A failed episode earns a whole share less than those, which where rewards are positive is nothing, or what the model
    gives for lost episodes if that is less.
    """
    excess, failed = (scores - scores[0].median()).clamp_min(0), better - 1
    weights = (-excess / LIKELY_SCALE).exp()
    believed, noise = _weighted_mean(returns, weights)

    # The clone favours the better episodes, and its noise may cost more than the logged controller's own variation did.
    above = (believed - noise)[:CLONES].min().item() - max(better, logged)
    below = min(better, logged) - (believed + noise)[:CLONES].max().item()
    miss, clone_return = max(above, 0) - max(below, 0), believed[0].item()
    error = abs(miss) + PESSIMISM * _weighted_mean(scores[0], weights[0])[0].item()
    returns, believed = returns - miss, believed - miss

    usual = weights[:CLONES].mean(1).min().clamp_min(1 - MOST_EXCUSED)
    risk, risk_noise = (1 - weights.mean(1) / usual).clamp_min(0), weights.std(1) / len(weights[0]) ** 0.5 / usual
    sure_risk = (risk - NORMAL_QUANTILE * risk_noise).clamp_min(0)
    stake, lost = (believed - failed).clamp_min(0), _weighted_mean(returns.clamp_max(failed), 1 - weights)[0]
    estimates = believed - risk * stake - sure_risk * (believed - stake - lost).clamp_min(0)

    # Only the clone with its noise has been held to the logs, so it alone excuses anything here.
    strict = (-excess / LEAST_SCALE).exp().mean(1)
    most_stake = torch.maximum((believed - failed).abs(), sure_risk * (believed - lost))
    low = torch.minimum(estimates, believed - (1 - strict / strict[0]).clamp_min(0) * most_stake)
    high = believed + risk * (failed + 0.5 - believed).clamp_min(0)  # A model that is lost may also be too harsh.
    members = _weighted_mean(*(each.unflatten(1, (-1, MEMBERS)).mT for each in (returns, weights)))[0]
    margin = NORMAL_QUANTILE * noise.hypot(risk_noise * stake) + members.std(1, correction=0)
    margin += error + SHARED_ERROR + LOSS_ERROR * (better - believed).clamp_min(0)
    return Intervals(torch.stack([low - margin, estimates, high + margin])[:, CLONES:], clone_return, error)


def _weighted_mean(values: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Over the last axis, with its standard error. Where all weights are 0, all values count alike."""
    weights = weights + torch.finfo(weights.dtype).tiny ** 0.5
    weights = weights / weights.sum(-1, keepdim=True)
    mean = (weights * values).sum(-1)
    return mean, (weights * (values - mean[..., None])).norm(dim=-1)
