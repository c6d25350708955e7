"""Shannon, Rényi and Behavioral entropy (Suttle, Suresh and Nieto-Granda 2025), in nats.

The estimators work in log space and float64: in hundreds of dimensions, densities and volumes leave float range.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

RADIUS_FLOOR = 1e-12
_BLOCK = 1 << 21  # Distances held at a time.
_GROUP = 64


def prelec(probability: Tensor, alpha: float, beta: float = 1.0) -> Tensor:
    """Prelec's weighting w(p) = exp(−β(−log p)^α). With α < 1 it inflates small probabilities."""
    return (-beta * (-probability.log()) ** alpha).exp()


def conditioned_beta(alpha: float, outcomes: int) -> float:
    """The β for which w(1/M) = 1/M, so that the uniform distribution on M ≥ 2 outcomes has entropy log M."""
    return math.log(outcomes) ** (1 - alpha)


def shannon(probabilities: Tensor) -> Tensor:
    """[..., M] to [...]."""
    return torch.special.entr(probabilities).sum(-1)


def renyi(probabilities: Tensor, q: float) -> Tensor:
    """[..., M] to [...]. At q = 1 it is Shannon's."""
    return shannon(probabilities) if q == 1 else (q * probabilities.log()).logsumexp(-1) / (1 - q)


def behavioral(probabilities: Tensor, alpha: float, beta: float | None = None) -> Tensor:
    """−Σ w(p) log w(p), from [..., M] to [...]. The weights are not renormalised. β is conditioned by default."""
    beta = conditioned_beta(alpha, probabilities.shape[-1]) if beta is None else beta
    surprise = beta * (-probabilities.log()) ** alpha
    return (surprise * (-surprise).exp()).where(probabilities > 0, 0).sum(-1)


def kth_neighbour_distance(samples: Tensor, k: int) -> Tensor:
    """Distance from each of [n, d] samples to its k-th nearest other sample, as [n]."""
    centred = samples.double() - samples.double().mean(0)
    count = len(centred)
    groups = max(k, math.ceil(count / _GROUP))
    # A row of `queries` times `keys` is its squared distances, less its own norm. The padding is never nearest.
    queries = torch.nn.functional.pad(-2 * centred, (0, 1), value=1)
    keys = torch.cat([centred, centred.square().sum(-1, keepdim=True)], 1)
    keys = torch.nn.functional.pad(keys, (0, 0, 0, groups * _GROUP - count))
    keys[count:, -1] = torch.finfo(keys.dtype).max
    rows = max(32, _BLOCK // len(keys))
    scratch, found = keys.new_empty(rows, len(keys)), keys.new_empty(count)
    for start in range(0, count, rows):
        block = queries[start : start + rows]
        ranks = torch.mm(block, keys.T, out=scratch[: len(block)])
        ranks.diagonal(start).fill_(math.inf)
        # The k nearest lie in the k groups with the smallest minima, and minima are far cheaper than a selection.
        ranks = ranks.view(len(block), _GROUP, groups)
        near = ranks.amin(1).topk(k, largest=False).indices  # [rows, k]
        place = ranks.gather(2, near[:, None].expand(-1, _GROUP, -1)).flatten(1).topk(k, largest=False).indices[:, -1:]
        neighbour = (place // k * groups + near.gather(1, place % k))[:, 0]
        # Measured again directly: the product form leaves exact twins slightly apart.
        found[start : start + rows] = (centred[start : start + rows] - centred[neighbour]).norm(dim=-1)
    return found


def log_ball_volume(dimensions: int) -> float:
    return dimensions / 2 * math.log(math.pi) - math.lgamma(dimensions / 2 + 1)


class Neighbourhoods(NamedTuple):
    """The ball around each of n samples that reaches its k-th neighbour, from which all three entropies follow.

    Attributes:
        log_volume: [n].
        floored: The share of samples with k exact twins. Above zero, `RADIUS_FLOOR` dominates every estimate.
    """

    log_volume: Tensor
    k: int
    floored: float

    @classmethod
    def of(cls, samples: Tensor, k: int) -> "Neighbourhoods":
        """From [n, d] samples with n > k. Constant coordinates are left out; with none left, the volume is 0."""
        samples = samples[:, (samples != samples[0]).any(0)]
        if (dimensions := samples.shape[1]) == 0:
            return cls(samples.new_full(samples.shape[:1], -math.inf, dtype=torch.float64), k, 1.0)
        radius = kth_neighbour_distance(samples, k)
        log_volume = log_ball_volume(dimensions) + dimensions * radius.clamp_min(RADIUS_FLOOR).log()
        return cls(log_volume, k, (radius < RADIUS_FLOOR).double().mean().item())

    def shannon(self) -> Tensor:
        """Kozachenko and Leonenko's estimate."""
        bias = self.log_volume.new_tensor(self.k).digamma()
        return self.log_volume.mean() + math.log(len(self.log_volume) - 1) - bias

    def renyi(self, q: float) -> Tensor:
        """The estimate of Leonenko, Pronzato and Savani, for q < k + 1."""
        if q == 1:
            return self.shannon()
        count = len(self.log_volume)
        log_mean = ((1 - q) * (self.log_volume + math.log(count - 1))).logsumexp(0) - math.log(count)
        return (log_mean + math.lgamma(self.k) - math.lgamma(self.k + 1 - q)) / (1 - q)

    def surprise(self) -> Tensor:
        """[n]: −log of the density estimate k / (n·volume)."""
        return self.log_volume + math.log(len(self.log_volume) / self.k)

    def too_dense(self) -> bool:
        """Behavioral entropy exists only where the density is at most 1. Beyond 5 % of samples it means nothing."""
        return (self.surprise() < 0).double().mean().item() > 0.05

    def log_behavioral(self, alpha: float, beta: float = 1.0) -> Tensor:
        """The log of −mean w(f) log w(f) / f. Samples whose density f exceeds 1 contribute nothing."""
        surprise = self.surprise()
        weighted = beta * surprise.clamp_min(0) ** alpha
        return (surprise - weighted + weighted.log()).logsumexp(0) - math.log(len(surprise))


def enclosing_radius(samples: Tensor, iterations: int = 1000) -> Tensor:
    """The radius of the smallest ball around [n, d] samples, to about 3 % (Bădoiu and Clarkson)."""
    samples = samples.double() - samples[0]
    centre, norms = torch.zeros_like(samples[0]), samples.square().sum(-1)
    for iteration in range(1, iterations + 1):
        centre = centre.lerp(samples[torch.addmv(norms, samples, centre, alpha=-2).argmax()], 1 / (iteration + 1))
    return (samples - centre).norm(dim=-1).max()
