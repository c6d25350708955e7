"""Entropy of samples from nearest-neighbour distances, in log space and float64."""

import math

import torch
from torch import Tensor

_BLOCK = 1 << 22  # Distances held at a time.


def kth_neighbour_distance(samples: Tensor, k: int) -> Tensor:
    """Distance from each of [n, d] samples to its k-th nearest other sample, as [n]."""
    centred = samples.double() - samples.double().mean(0)
    norms = centred.square().sum(-1)
    rows = max(1, _BLOCK // len(samples))
    found = []
    for start in range(0, len(samples), rows):
        block = centred[start : start + rows]
        ranks = torch.addmm(norms, block, centred.T, alpha=-2)  # Squared distance, less the row's own norm.
        ranks.diagonal(start).fill_(math.inf)
        neighbour = ranks.topk(k, largest=False).indices[:, -1]
        # Measured again directly: the product form leaves exact twins slightly apart.
        found.append(torch.linalg.vector_norm(block - centred[neighbour], dim=-1))
    return torch.cat(found)


def log_ball_volume(dimensions: int) -> float:
    return dimensions / 2 * math.log(math.pi) - math.lgamma(dimensions / 2 + 1)


def knn_entropy(samples: Tensor, k: int) -> Tensor:
    """The Kozachenko–Leonenko estimate of Shannon entropy, in nats, from [n, d] samples with n > k.

    Constant coordinates are left out, and distances are floored at 1e-12.
    """
    samples = samples[:, (samples != samples[0]).any(0)]
    count, dimensions = samples.shape
    if dimensions == 0:
        return torch.tensor(-math.inf, dtype=torch.float64, device=samples.device)
    log_radius = kth_neighbour_distance(samples, k).clamp_min(1e-12).log()
    bias = torch.digamma(log_radius.new_tensor(k))
    return math.log(count - 1) + log_ball_volume(dimensions) + dimensions * log_radius.mean() - bias
