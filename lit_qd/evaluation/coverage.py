"""How much of an environment a set of states covers. Only figures from one `Yardstick` can be compared."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from lit_qd.envs.planes import Plane, plane_of
from lit_qd.envs.task import Task
from lit_qd.functional.entropy import Neighbourhoods, enclosing_radius
from lit_qd.rollouts.playing import random_episodes

SAMPLE_SIZE, NEIGHBOURS = 10_000, 12
RENYI_Q, PRELEC_ALPHA = 0.5, 0.7


def subsample(states: np.ndarray, count: int = SAMPLE_SIZE) -> np.ndarray:
    """Drawn over the whole of `states`, since consecutive steps are each other's neighbours."""
    return states[np.random.default_rng(0).permutation(len(states))[:count]]


@dataclass(frozen=True)
class Yardstick:
    """What states are divided by, and the plane in which occupied cells are counted if the task has one."""

    scale: np.ndarray
    plane: Plane | None

    @classmethod
    def of_task(cls, task: Task) -> Self:
        """The spread under random actions, which is the same for every run on this task and at every moment of it."""
        return cls.pooled([episode.obs for episode in random_episodes(task, 8)], task)

    @classmethod
    def pooled(cls, states: Sequence[np.ndarray], task: Task | None = None) -> Self:
        return cls(np.concatenate([subsample(each) for each in states]).std(0, np.float64) + 1e-3, plane_of(task))

    def measure(self, states: np.ndarray, count: int = SAMPLE_SIZE) -> dict[str, float | None]:
        """Coverage of [T, O] states. Behavioral entropy is None where it is undefined."""
        drawn = subsample(states, count)
        if len(drawn) <= NEIGHBOURS:
            return {}
        scaled = torch.from_numpy(drawn / self.scale)
        balls = Neighbourhoods.of(scaled, NEIGHBOURS)
        return {
            "coverage_entropy": balls.shannon().item(),
            "coverage_renyi": balls.renyi(RENYI_Q).item(),
            "coverage_log_behavioral": None if balls.too_dense() else balls.log_behavioral(PRELEC_ALPHA).item(),
            "coverage_repeated": balls.floored,
            "coverage_radius": enclosing_radius(scaled).item(),
            **({"coverage_cells": self.plane.occupied(drawn)} if self.plane else {}),
        }
