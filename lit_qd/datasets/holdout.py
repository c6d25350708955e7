"""The rows that training never sees, and those on which agents are compared with the data."""

import torch
from torch import Tensor

from lit_qd.datasets.dataset import Dataset
from lit_qd.types import Transition

PROBE_ROWS, PIXEL_PROBE_ROWS = 10_000, 500
HELD_OUT = 20  # With no environment, one part in this many is kept from training.


def held_out_rows(dataset: Dataset) -> Tensor:
    """[T] flags: some whole episodes, or with few episodes the end of each. Adjacent rows are too alike to split."""
    lengths = dataset.episode_lengths
    if len(lengths) >= HELD_OUT:
        order = torch.randperm(len(lengths), generator=torch.Generator().manual_seed(0))
        held = (order < len(lengths) // HELD_OUT).repeat_interleave(lengths)
        if 0 < held.sum() <= len(held) / 5:
            return held
    cut = dataset.episode_starts + lengths - lengths // HELD_OUT
    return torch.arange(len(dataset)) >= cut.repeat_interleave(lengths)


def probe_rows(dataset: Dataset, held_out: bool) -> Transition:
    """The fixed rows on which populations are compared with the data."""
    rows = held_out_rows(dataset).nonzero()[:, 0] if held_out else torch.arange(len(dataset))
    order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))
    return dataset.rows(rows[order[: PIXEL_PROBE_ROWS if dataset.spaces.pixels else PROBE_ROWS]])
