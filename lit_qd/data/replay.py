"""Every step that an online run has taken."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from lit_qd.types import Episode, Spaces, Transition


class Replay:
    """A table that only grows. With E environments, row t·E + e is environment e's step t."""

    def __init__(self, spaces: Spaces, num_envs: int) -> None:
        self.num_envs = num_envs
        # Columns: obs, action, reward, next_obs, terminated, ended.
        self.widths = [spaces.obs_size, spaces.action_size, 1, spaces.obs_size, 1, 1]
        self.table = torch.empty(0, sum(self.widths))
        self.size = 0

    @property
    def rows(self) -> Tensor:
        return self.table[: self.size]

    def extend(self, rows: Tensor) -> None:
        end = self.size + len(rows)
        if end > len(self.table):
            grown = self.table.new_empty(2 * end, self.table.shape[1])
            grown[: self.size] = self.rows
            self.table = grown
        self.table[self.size : end] = rows
        self.size = end

    def add(self, *columns: np.ndarray) -> None:
        """Append one step of every environment."""
        self.extend(torch.from_numpy(np.column_stack(columns)))

    def sample(self, batch_size: int, window: int) -> Transition:
        """Draw uniformly from the latest `window` rows."""
        rows = self.table.index_select(0, torch.randint(max(0, self.size - window), self.size, (batch_size,)))
        obs, action, reward, next_obs, terminated, _ = (part.contiguous() for part in rows.split(self.widths, 1))
        return Transition(obs, action, reward[:, 0], next_obs, terminated[:, 0].bool())

    def episodes(self, size: int) -> Iterator[Episode]:
        """The first `size` rows as episodes, in the order they began. Unfinished ones count as truncated."""
        rows, spans = self.rows[:size].numpy(), []
        for env in range(self.num_envs):
            steps = np.arange(env, len(rows), self.num_envs)
            spans += [span for span in np.split(steps, np.flatnonzero(rows[steps, -1]) + 1) if len(span)]
        for span in sorted(spans, key=lambda span: span[0]):
            obs, action, reward, next_obs, terminated, _ = np.split(rows[span], np.cumsum(self.widths[:-1]), 1)
            yield Episode(np.concatenate([obs, next_obs[-1:]]), action, reward[:, 0], bool(terminated[-1, 0]))
