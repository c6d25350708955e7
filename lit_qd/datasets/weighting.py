"""Which episodes of a dataset are worth imitating."""

import torch
from torch import Tensor

from lit_qd.datasets.dataset import Dataset

MOST_PEERS, MOST_CANDIDATES = 50, 2000


def episode_weights(dataset: Dataset) -> Tensor:
    """[E]: 1 for episodes in the best tenth of those that start alike, falling exponentially with the shortfall.

    Comparing like with like keeps episodes whose return is low only because their start was hard. The fall is slow
    enough that data from one steady policy is used almost evenly, whatever the scale or offset of its rewards.
    """
    lengths = dataset.episode_lengths
    real = lengths > 0
    # An episode that was cut short is judged by its pace, so that a fragment is neither the best nor the worst.
    returns = dataset.episode_returns * torch.where(dataset.episode_terminated, 1, lengths.max() / lengths.clamp_min(1))
    returns, starts = returns[real].float(), dataset.obs[dataset.episode_starts[real]]
    starts = (starts - starts.mean(0)) / starts.std(0, correction=0).clamp_min(1e-12)

    candidates = torch.randperm(len(returns), generator=torch.Generator().manual_seed(0))[:MOST_CANDIDATES]
    peers = min(len(candidates), max(10, min(MOST_PEERS, len(candidates) // 20)))
    nearest = [torch.cdist(part, starts[candidates]).topk(peers, largest=False).indices for part in starts.split(4096)]
    shortfall = (returns[candidates][torch.cat(nearest)].quantile(0.9, 1) - returns).clamp_min(0)

    spread = dataset.reward.std(correction=0) * lengths[real].float().mean()
    size = returns.abs().max()
    tolerance = (0.25 * spread).clamp(1e-4 * size, 0.1 * size).clamp_min(1e-30)
    return torch.zeros(len(lengths)).masked_scatter(real, (-shortfall / tolerance).exp())
