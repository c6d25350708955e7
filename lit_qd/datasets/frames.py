"""Pixel observations, stored once and stacked when they are read."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from lit_qd.types import STACKED_FRAMES


@dataclass(frozen=True)
class FrameStacks:
    """Indexes like a uint8 tensor [T, 4, 84, 84]. An episode's first frame stands in for those before it."""

    frames: Tensor  # [T + E, 84, 84]
    index: Tensor  # [T, 4], into `frames`.

    @classmethod
    def pair(cls, frames: Tensor, lengths: Tensor) -> tuple["FrameStacks", "FrameStacks"]:
        """The observations and next observations of episodes that each have one frame more than steps."""
        owner = torch.arange(len(lengths)).repeat_interleave(lengths)
        first = ((lengths + 1).cumsum(0) - lengths - 1)[owner, None]
        rows = (torch.arange(len(owner)) + owner)[:, None] + torch.arange(1 - STACKED_FRAMES, 1)
        return cls(frames, rows.maximum(first)), cls(frames, (rows + 1).maximum(first))

    @property
    def shape(self) -> torch.Size:
        return torch.Size([*self.index.shape, *self.frames.shape[1:]])

    @property
    def dtype(self) -> torch.dtype:
        return self.frames.dtype

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: Any) -> Tensor:
        index = self.index[rows]
        return self.frames.index_select(0, index.flatten()).view(*index.shape, *self.frames.shape[1:])

    def index_select(self, _: int, rows: Tensor) -> Tensor:
        return self[rows]

    def select(self, kept: Tensor) -> "FrameStacks":
        """Like indexing, without stacking any frames."""
        return replace(self, index=self.index[kept])

    def to(self, device: torch.device | str) -> "FrameStacks":
        return FrameStacks(self.frames.to(device), self.index.to(device))
