"""Which agent is best, and which to try next: a Gaussian process over the agents' returns.

    a trial of agent m earns   level + scale·(trust·e_m + f_m + the start state's effect + noise)

e are the estimated returns, standardised, and f has the kernel exp(−distance / length). The idea is that of active
offline policy selection (Konyushkova et al. 2021) and intelligent trial and error (Cully et al. 2015). A damaged system
may earn anything, so here the level has a flat prior, and the posterior is averaged over a grid of the other
hyperparameters. No choice then depends on the reward's unit or its zero.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

LENGTHS = (0.1, 0.5, 1.5, 5.0)  # In mean distances between two agents. At the first they are nearly independent.
NOISES = (0.05, 0.15, 0.4, 1.0, 2.5)  # Standard deviations of a trial, where f has 1.
START_EFFECTS = (0.0, 6.0)  # The same, of what trials from one start state have in common. It may dwarf the rest.
TRUSTS = (-0.7, 0.0, 0.4, 1.2)  # The estimates are probably of some use, but may rank the agents backwards.
SCALES = tuple(2 ** (step * 0.75) for step in range(-4, 5))  # In standard deviations of the trials' returns.
OWN_SHARE = 0.05  # Of f's variance, which no neighbour shares: a small change in actions can make a body fall.
FLAT = 1e6  # The level's prior variance.
TOLERANCE = 0.01  # An expected improvement below this share of the range of the returns is not worth a trial.


class Trials(NamedTuple):
    """The episodes so far, each [T].

    `starts` tell which began in the same state. Where nobody knows they are all equal, and their effect is then noise.
    """

    agents: Tensor
    returns: Tensor
    starts: Tensor

    @classmethod
    def of(cls, rows: Sequence[tuple[int, float, int]]) -> Self:
        agents, returns, starts = torch.tensor(rows, dtype=torch.float64).view(-1, 3).T
        return cls(agents.long(), returns, starts.long())


class Posterior(NamedTuple):
    """`best` has the highest expected return of the agents tried. The others are [M]; two compare each with it."""

    best: int
    returns: Tensor
    improvements: Tensor  # E[max(0, its return − the best's)]
    chances: Tensor  # That its return is above the best's.


def standardized(estimates: Tensor) -> Tensor:
    """[M] with mean 0 and variance 1. An agent whose estimate is NaN is taken to be average."""
    deviations = (estimates - estimates.nanmedian()).nan_to_num()  # Unlike the mean, this leaves equal ones at zero.
    deviations = (deviations - deviations[estimates.isfinite()].mean()).where(estimates.isfinite(), 0)
    return (deviations / deviations.square().mean().sqrt()).nan_to_num()


def kernels(distances: Tensor) -> Tensor:
    """[lengths, M, M] from distances [M, M], which are infinite between agents that cannot be compared."""
    usual = distances[(distances > 0) & distances.isfinite()].mean().nan_to_num(1)
    shared = (-distances / (usual * distances.new_tensor(LENGTHS)[:, None, None])).exp()
    return (1 - OWN_SHARE) * shared + OWN_SHARE * torch.eye(len(distances), dtype=distances.dtype)


def posterior(estimates: Tensor, distances: Tensor, trials: Trials) -> Posterior:
    """From estimates [M], distances [M, M] and at least one trial, all in float64.

    Axes are H covariances, S scales and R trusts. Only the first needs factorisations of its own.
    """
    agents, returns, starts = trials
    centre, unit = returns.mean(), returns.std(correction=0) if returns.max() > returns.min() else 1.0
    prior, kernel = standardized(estimates), kernels(distances)
    scales, trusts = returns.new_tensor(SCALES)[:, None, None], returns.new_tensor(TRUSTS)[:, None]

    alone, together = torch.eye(len(agents), dtype=returns.dtype), (starts[:, None] == starts).double()
    noises = [noise**2 * alone + effect**2 * together for noise, effect in itertools.product(NOISES, START_EFFECTS)]
    cross = (kernel[:, agents] + FLAT).repeat_interleave(len(noises), 0)  # [H, T, M]
    factor = torch.linalg.cholesky(cross[..., agents] + torch.stack(noises).repeat(len(kernel), 1, 1))
    whitened = torch.linalg.solve_triangular(factor, cross, upper=False)
    residuals = (returns - centre) / unit / scales - trusts * prior[agents]  # [S, R, T]
    residuals = torch.linalg.solve_triangular(factor, residuals.flatten(0, 1).T, upper=False).mT
    means = scales * (trusts * prior + (residuals @ whitened).unflatten(1, (len(SCALES), -1)))  # [H, S, R, M]

    # The level's prior does not widen with the scale, which so counts for one trial fewer.
    misfit = residuals.square().sum(-1).view(*means.shape[:3], 1) / 2 + (len(agents) - 1) * scales.log()
    misfit = misfit + factor.diagonal(dim1=1, dim2=2).log().sum(1).view(-1, 1, 1, 1)
    weights = (-misfit).flatten().softmax(0)

    def averaged(values: Tensor) -> Tensor:
        return weights @ values.flatten(0, 2)

    expected = averaged(means)
    best = int(agents[_first_largest(expected[agents])])
    variances = 2 * (1 - kernel[:, best]).repeat_interleave(len(noises), 0)  # [H, M], of the gaps to the best.
    variances = variances - (whitened - whitened[..., best, None]).square().sum(1)
    spreads = scales * variances.clamp_min(1e-30).sqrt()[:, None, None]
    z = (means - means[..., best, None]) / spreads
    chances, density = torch.special.ndtr(z), (-z.square() / 2).exp() / math.sqrt(math.tau)
    others = torch.arange(len(estimates)) != best
    improvements = averaged(spreads * (z * chances + density))
    return Posterior(best, centre + unit * expected, unit * improvements * others, averaged(chances) * others)


class Advice(NamedTuple):
    """`next` is None once no trial is worth making. There is no `posterior` until two returns differ."""

    best: int
    next: int | None
    posterior: Posterior | None


def advise(estimates: Tensor, distances: Tensor, trials: Trials) -> Advice:
    """Try the agent with the greatest expected improvement, or the best itself if that has had no more trials.

    An improvement is discounted by the agent's trials so far, since a repeat tells less than a first look.
    Equal returns give no scale by which to judge, so agents then take turns until each has had two trials.
    """
    counts = trials.agents.bincount(minlength=len(estimates))
    if len(estimates) == 1 or not counts.any():
        best = _first_largest(standardized(estimates))
        return Advice(best, best if len(estimates) > 1 else None, None)
    belief = posterior(estimates, distances, trials)
    if not (span := trials.returns.max() - trials.returns.min()):
        waiting = _first_largest(belief.improvements.where(counts == counts.min(), -1))
        return Advice(belief.best, waiting if counts.min() < 2 else None, None)
    if belief.improvements.max() < TOLERANCE * span:
        return Advice(belief.best, None, belief)
    rival = _first_largest(belief.improvements / (1 + 2 * counts))
    return Advice(belief.best, rival if counts[rival] < counts[belief.best] else belief.best, belief)


def _first_largest(values: Tensor) -> int:
    """Ties go to the first, and not to rounding, which would depend on the reward's unit."""
    return int((values >= values.max() - 1e-6 * values.max().abs()).nonzero()[0])
