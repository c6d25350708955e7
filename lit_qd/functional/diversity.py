"""How different a population's agents are."""

import math

import torch
from torch import Tensor

from lit_qd.functional.distributions import Gaussian


def uniqueness(policies: Gaussian, raw: Tensor) -> Tensor:
    """Score each agent's action against the population's mixture: the UB paper's U.

    Args:
        policies: [M, B, A], every agent's policy at the same B states.
        raw: [M, B, A], each agent's own pre-tanh action. The tanh Jacobian is shared, and cancels.

    Returns:
        [M, B] in nats: zero where all agents agree, and never above log M. An agent's score has no gradient in
        the other agents' policies.
    """
    own = policies.log_prob(raw)
    scorers = Gaussian(policies.mean.detach()[:, None], policies.log_std.detach()[:, None])
    itself = torch.eye(len(raw), dtype=torch.bool, device=raw.device)[..., None]
    log_probs = torch.where(itself, own, scorers.log_prob(raw))  # [M, M, B]: agent j's action under policy i.
    # Mixed in log space, because the densities of sharp policies leave float range.
    return math.log(len(raw)) - (log_probs - own).logsumexp(dim=0)


def discrete_uniqueness(log_probs: Tensor) -> Tensor:
    """The expectation of U over each agent's own actions, from log-probabilities [M, B, K] to [M, B] in [0, log M].

    The sum over agents is M times the mutual information, whose gradient through the mixture is zero.
    """
    mixture = log_probs.detach().logsumexp(0) - math.log(len(log_probs))
    return (log_probs.exp() * (log_probs - mixture)).sum(-1)


def distances(points: Tensor) -> Tensor:
    """Euclidean distance between every two rows of [M, D], as [M, M] in float64."""
    return torch.cdist(points.double(), points.double(), compute_mode="donot_use_mm_for_euclid_dist")


def pair_distances(points: Tensor) -> Tensor:
    """The distance of each unordered pair of rows of [M, D], as [M(M − 1)/2] in float64."""
    return torch.pdist(points.double())


def kernel_log_determinant(points: Tensor, bandwidth: float) -> Tensor:
    """Log-determinant of the Gaussian kernel matrix of [M, D] points; NaN for one point, where it means nothing."""
    kernel = (-distances(points).square() / (2 * bandwidth**2)).exp()
    if len(points) < 2 or not kernel.isfinite().all():
        return kernel.new_tensor(math.nan)
    return torch.linalg.eigvalsh(kernel).clamp_min(1e-12).log().sum()


def identifiability(known: Tensor, unknown: Tensor) -> Tensor:
    """The share of `unknown` states whose nearest `known` state is the same agent's. Chance is 1/M.

    Args:
        known: [M, K, O], states of each agent.
        unknown: [M, U, O], states of each agent from other episodes.
    """
    pool = known.flatten(0, 1).double()
    hits = []
    for agent, states in enumerate(unknown.double()):
        nearest = torch.cdist(states, pool).unflatten(1, known.shape[:2]).amin(-1)  # [U, M]
        tied = nearest <= nearest.amin(-1, keepdim=True)
        hits.append(tied[:, agent] / tied.sum(-1))  # Agents that share a state share the credit.
    return torch.cat(hits).mean()


def spacing_force(mean_states: Tensor, spacing: Tensor) -> Tensor:
    """[M, O], at most 1 long: away from the agents that are nearer than `spacing`, and back towards the others."""
    apart = mean_states[:, None] - mean_states
    distance = apart.norm(dim=-1, keepdim=True)
    force = ((1 - (distance / spacing) ** 3).clamp_min(-1) * apart / distance.clamp_min(1e-6)).sum(1)
    return force / force.norm(dim=-1, keepdim=True).clamp_min(1)


def most_spread(mean_states: Tensor, count: int, spacing: float) -> Tensor:
    """The indices of `count` rows of [C, O] that lie far apart, in order and beginning with row 0.

    The most crowded row is dropped again and again. Distances count up to `spacing`, and by their square root, so that
    two rows at one extreme are worth less than two at different ones.
    """
    worth, kept = distances(mean_states.cpu()).clamp_max(spacing).sqrt(), list(range(len(mean_states)))
    while len(kept) > count:
        del kept[1 + int(worth[kept[1:]][:, kept].sum(1).argmin())]
    return torch.tensor(kept, device=mean_states.device)
