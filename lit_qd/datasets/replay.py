"""Every step that an online run has taken."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from lit_qd.types import Episode, Spaces, Transition, Window


class _Table:
    """Rows that are only ever added."""

    def __init__(self) -> None:
        self._store, self.size = np.empty((0, 0), np.float32), 0

    @property
    def rows(self) -> np.ndarray:
        return self._store[: self.size]

    def extend(self, rows: np.ndarray) -> None:
        end = self.size + len(rows)
        if end > len(self._store):
            grown = np.empty((2 * end, rows.shape[1]), rows.dtype)
            if self.size:
                grown[: self.size] = self.rows
            self._store = grown
        self._store[self.size : end] = rows
        self.size = end


class Replay:
    """With E environments, row t·E + e is environment e's step t.

    Attributes:
        steps: The columns obs, action, reward, next_obs, terminated and ended.
        agents: If the policy has several, the one that took each step.
        physics: If they are kept, the state that each step arrived in.
        first_physics: And the state that each episode began in, in the order they began.
    """

    _TABLES = (("steps", "replay"), ("agents", "agents"), ("physics", "physics"), ("first_physics", "first_physics"))

    def __init__(self, spaces: Spaces, num_envs: int) -> None:
        self.num_envs = num_envs
        self._edges = np.cumsum([0, spaces.obs_size, spaces.action_size, 1, spaces.obs_size, 1, 1]).tolist()
        self.steps, self.agents, self.physics, self.first_physics = (_Table() for _ in self._TABLES)

    @property
    def size(self) -> int:
        return self.steps.size

    def columns(self, rows: np.ndarray) -> list[np.ndarray]:
        return [rows[..., start:end] for start, end in zip(self._edges, self._edges[1:])]

    def add(self, *columns: np.ndarray) -> None:
        """Append one step of every environment."""
        self.steps.extend(np.column_stack(columns).astype(np.float32))

    def sample(self, batch_size: int, window: int, n_steps: int | None = None) -> Transition | Window:
        """Draw uniformly from the latest `window` rows: single steps, or with `n_steps` windows of up to so many."""
        first = torch.randint(max(0, self.size - window), self.size, (batch_size,)).numpy()
        table, last = self.steps.rows, first
        for _ in range(1, n_steps or 1):
            last = last + self.num_envs * ((table[last, -1] == 0) & (last + self.num_envs < self.size))
        rows = table.take(first, 0)
        obs, action, reward, *_ = self.columns(rows)
        *_, next_obs, terminated, _ = self.columns(table.take(last, 0) if n_steps else rows)
        fields = [obs, action, reward[:, 0], next_obs, terminated[:, 0] > 0]
        if n_steps:
            agents = self.agents.rows[first, 0] if self.agents.size else np.zeros_like(first)
            fields += [(last - first) // self.num_envs + 1, agents]
        return (Window if n_steps else Transition)(*(torch.from_numpy(field.copy()) for field in fields))

    def episodes(self, size: int) -> Iterator[Episode]:
        """The first `size` rows as episodes, in the order they began. Unfinished ones count as truncated."""
        rows, spans = self.steps.rows[:size], []
        for env in range(self.num_envs):
            steps = np.arange(env, len(rows), self.num_envs)
            spans += [span for span in np.split(steps, np.flatnonzero(rows[steps, -1]) + 1) if len(span)]
        for index, span in enumerate(sorted(spans, key=lambda span: span[0])):
            obs, action, reward, next_obs, terminated, _ = self.columns(rows[span])
            physics = (
                np.vstack([self.first_physics.rows[index], self.physics.rows[span]]) if self.physics.size else None
            )
            yield Episode(np.concatenate([obs, next_obs[-1:]]), action, reward[:, 0], bool(terminated[-1, 0]), physics)

    def state(self) -> dict[str, Tensor]:
        tables = {key: getattr(self, name) for name, key in self._TABLES}
        return {key: torch.from_numpy(table.rows) for key, table in tables.items() if table.size}

    @classmethod
    def from_state(cls, spaces: Spaces, num_envs: int, state: dict[str, Any]) -> Self:
        replay = cls(spaces, num_envs)
        for name, key in cls._TABLES:
            if key in state:
                getattr(replay, name).extend(state[key].numpy())
        return replay
