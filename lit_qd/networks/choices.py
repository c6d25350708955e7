"""Discrete actions in the user's own codes or words. Datasets, networks and environments count them from 0."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_qd.types import Spaces


class Choices:
    """The K choices of a discrete action that has P parts.

    Attributes:
        parts: Each part's codes or words.
        values: For each choice, its P codes or words.
        numbers: The same as numbers, in which a word is its place among its part's.
    """

    def __init__(self, spaces: Spaces) -> None:
        self.parts: list[Sequence[Any]] = [*spaces.choice_values] or [range(spaces.action_choices)]
        self.worded = [any(isinstance(value, str) for value in part) for part in self.parts]
        self.values = list(itertools.product(*self.parts))
        numbered = (range(len(part)) if worded else part for part, worded in zip(self.parts, self.worded))
        self.numbers = list(itertools.product(*numbered))

    def table(self) -> Tensor:
        """`numbers` as [K, P]: integers if all are whole, and otherwise float64, which keeps each code exactly."""
        table = torch.tensor(self.numbers, dtype=torch.float64)
        return table if table.frac().any() else table.long()

    def spoken(self, choice: Tensor) -> Tensor | np.ndarray:
        """The codes [...] of choices [...], or [..., P] with several parts. Words come as a NumPy array."""
        if any(self.worded):
            words = np.array(self.values, object)[choice.cpu().numpy()]
            return words if len(self.parts) > 1 else words[..., 0]
        return self.table().to(choice.device)[choice].squeeze(-1)
