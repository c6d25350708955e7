"""Copies of an environment, stepped side by side."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from lit_qd.envs.parts import Parts, action_converter
from lit_qd.envs.physics import simulator, state_parts
from lit_qd.envs.spaces import describe
from lit_qd.envs.task import Task


class VectorEnvironment:
    """Copies of one environment. Each array holds the latest step of every copy.

    `physics` has no columns unless `keep_physics` is set and the environment runs on MuJoCo.
    """

    def __init__(self, task: Task, count: int, keep_physics: bool = False) -> None:
        self.envs = [task.make() for _ in range(count)]
        observation_space, action_space = self.envs[0].observation_space, self.envs[0].action_space
        spaces = describe(observation_space, action_space, task.id)
        self._obs_parts = None if isinstance(observation_space, Box) else Parts(observation_space, task.id)
        self._native = action_converter(action_space, task.id)
        self.obs = np.zeros((count, spaces.obs_size), np.uint8 if spaces.pixels else np.float32)
        self.reward = np.zeros(count)
        self.terminated, self.ended = np.zeros((2, count), bool)
        self._states = [state_parts(found[1]) for env in self.envs if keep_physics and (found := simulator(env))]
        self.physics = np.zeros((count, sum(map(len, self._states[0])) if self._states else 0))

    def reset(self, index: int, seed: int) -> None:
        self.obs[index] = self._flat(self.envs[index].reset(seed=seed)[0])
        self.terminated[index] = self.ended[index] = False
        if self._states:
            np.concatenate(self._states[index], out=self.physics[index])

    def step(self, actions: np.ndarray, indices: Iterable[int]) -> None:
        """Apply `actions` [count, A], or joint choices [count], in the listed copies."""
        for index in indices:
            obs, self.reward[index], terminated, truncated, _ = self.envs[index].step(self._native(actions[index]))
            self.obs[index] = self._flat(obs)
            self.terminated[index], self.ended[index] = terminated, terminated or truncated
            if self._states:
                np.concatenate(self._states[index], out=self.physics[index])

    def _flat(self, obs: Any) -> np.ndarray:
        return self._obs_parts.vectors(obs, 1)[0] if self._obs_parts else np.ravel(obs)

    def close(self) -> None:
        for env in self.envs:
            env.close()
