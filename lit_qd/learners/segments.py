"""Clustering short segments of the logs, from which CLUE and SORL both start to tell styles apart."""

from typing import NamedTuple

import torch
from torch import Tensor

from lit_qd.datasets.dataset import Dataset
from lit_qd.networks.scaling import Scaling

SEGMENT_STEPS = 50  # Single steps cluster by the phase of a gait, and means over several strides by its style.
SEGMENTS = 4000


class Clusters(NamedTuple):
    """Segments of scaled state-action pairs, clustered by their means in units of `spread`."""

    segments: Tensor  # [SEGMENTS, SEGMENT_STEPS, O + A]
    spread: Tensor  # [O + A]
    centres: Tensor  # [M, O + A]


def cluster_segments(dataset: Dataset, scaling: Scaling, count: int, generator: torch.Generator) -> Clusters:
    rows = segment_rows(dataset, generator)
    logged = scaling(dataset.rows(rows.flatten()))
    pairs = torch.cat([logged.obs, logged.action], 1)
    segments, spread = pairs.unflatten(0, rows.shape), pairs.std(0, correction=0) + 1e-3
    return Clusters(segments, spread, k_means(segments.mean(1) / spread, count, generator))


def segment_rows(dataset: Dataset, generator: torch.Generator) -> Tensor:
    """[SEGMENTS, SEGMENT_STEPS]: runs of consecutive rows within an episode. A shorter episode is repeated."""
    rows = torch.randint(len(dataset), (SEGMENTS, 1), generator=generator)
    episodes = torch.searchsorted(dataset.episode_lengths.cumsum(0), rows, right=True)
    start, length = dataset.episode_starts[episodes], dataset.episode_lengths[episodes]
    steps = length.clamp_max(SEGMENT_STEPS)
    return rows.minimum(start + length - steps) + torch.arange(SEGMENT_STEPS) % steps


def nearest(points: Tensor, centres: Tensor) -> Tensor:
    """[n]: for each of [n, d] points, the index of the closest of [M, d] centres."""
    return (points[:, None] - centres).square().sum(-1).argmin(1)


def k_means(points: Tensor, count: int, generator: torch.Generator, starts: int = 10) -> Tensor:
    """[count, d] centres for [n, d] points, from the best of several k-means++ starts."""
    found = [_settled(points, _spread_out(points, count, generator)) for _ in range(starts)]
    return min(found, key=lambda centres: torch.cdist(points, centres).amin(1).square().sum().item())


def _spread_out(points: Tensor, count: int, generator: torch.Generator) -> Tensor:
    centres = points[torch.randint(len(points), (1,), generator=generator)]
    while len(centres) < count:
        odds = torch.cdist(points, centres).amin(1).square() + 1e-12
        centres = torch.cat([centres, points[torch.multinomial(odds, 1, generator=generator)]])
    return centres


def _settled(points: Tensor, centres: Tensor, iterations: int = 20) -> Tensor:
    for _ in range(iterations):
        labels = torch.cdist(points, centres).argmin(1)
        sizes = labels.bincount(minlength=len(centres))[:, None]
        centres = (torch.zeros_like(centres).index_add_(0, labels, points) / sizes).where(sizes > 0, centres)
    return centres
