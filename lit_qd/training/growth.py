"""Carrying trained tensors into a learner that has another number of agents."""

import torch
from torch import Tensor

FRESH_SHARE = 0.05  # Of its own initial weights, which an added agent keeps. Exact copies might never part.


def resized(stored: Tensor, fresh: Tensor, learned: bool) -> Tensor:
    """A tensor shaped as `fresh` that begins with `stored`. What is added repeats `stored` if it is `learned`."""
    result = fresh.clone()
    if learned:
        repeated = stored
        for axis, size in enumerate(fresh.shape):
            repeated = repeated.index_select(axis, torch.arange(size) % stored.shape[axis])
        result = repeated + FRESH_SHARE * fresh
    shared = tuple(slice(min(sizes)) for sizes in zip(stored.shape, fresh.shape, strict=True))
    result[shared] = stored[shared]
    return result


def extended(kept: Tensor, candidates: Tensor) -> Tensor:
    """As many points as `candidates` [M, ...]: those `kept`, then each time the candidate furthest from the rest."""
    points = kept[: len(candidates)]
    while len(points) < len(candidates):
        furthest = torch.cdist(candidates.flatten(1), points.flatten(1)).amin(1).argmax()
        points = torch.cat([points, candidates[furthest, None]])
    return points
