"""Stepping environments with a population."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing

import numpy as np
import torch

from lit_qd.envs.spaces import flatten
from lit_qd.envs.task import Task
from lit_qd.networks.population import Population
from lit_qd.types import Episode


class Fleet:
    """Copies of one environment. Each array holds the latest step of every copy."""

    def __init__(self, task: Task, count: int, obs_size: int) -> None:
        self.envs = [task.make() for _ in range(count)]
        self.obs = np.zeros((count, obs_size), np.float32)
        self.reward = np.zeros(count)
        self.terminated, self.ended = np.zeros((2, count), bool)

    def reset(self, index: int, seed: int) -> None:
        self.obs[index] = flatten(self.envs[index].reset(seed=seed)[0])
        self.terminated[index] = self.ended[index] = False

    def step(self, actions: np.ndarray, indices: Iterable[int]) -> None:
        """Apply `actions` [count, A] in the listed copies."""
        for index in indices:
            obs, self.reward[index], terminated, truncated, _ = self.envs[index].step(actions[index])
            self.obs[index] = obs if type(obs) is np.ndarray and obs.ndim == 1 else flatten(obs)
            self.terminated[index], self.ended[index] = terminated, terminated or truncated

    def close(self) -> None:
        for env in self.envs:
            env.close()


def run_episodes(
    task: Task, obs_size: int, seeds: Sequence[int], act: Callable[[np.ndarray], np.ndarray]
) -> list[Episode]:
    """Play one episode from each reset seed, side by side. `act` maps observations [E, O] to actions [E, A]."""
    with closing(Fleet(task, len(seeds), obs_size)) as fleet:
        for index, seed in enumerate(seeds):
            fleet.reset(index, seed)
        observations, actions, rewards = [fleet.obs.copy()], [], []
        lengths = np.zeros(len(seeds), int)
        while running := np.flatnonzero(~fleet.ended).tolist():
            actions.append(act(observations[-1]))
            fleet.step(actions[-1], running)
            observations.append(fleet.obs.copy())
            rewards.append(fleet.reward.copy())
            lengths[running] += 1
    obs, action, reward = (np.stack(rows, 1) for rows in (observations, actions, rewards))  # [E, T, ...]
    return [
        Episode(obs[i, : length + 1].copy(), action[i, :length].copy(), reward[i, :length], bool(fleet.terminated[i]))
        for i, length in enumerate(lengths)
    ]


def rollout(population: Population, task: Task, seeds: Sequence[int], sample: bool = False) -> list[list[Episode]]:
    """Let every agent play from the same reset seeds. Returns each agent's episodes.

    Actions are deterministic, or with `sample` drawn from a stream that the first seed fixes.
    """
    agents, count = population.num_agents, len(seeds)
    generator = torch.Generator().manual_seed(seeds[0])

    def act(obs: np.ndarray) -> np.ndarray:
        obs = obs.reshape(agents, count, -1)
        action = population.sample(obs, generator) if sample else population.act(obs)
        return action.flatten(0, 1).numpy()

    episodes = run_episodes(task, population.spaces.obs_size, list(seeds) * agents, act)
    return [episodes[agent * count : (agent + 1) * count] for agent in range(agents)]


def random_return(task: Task, episodes: int = 50) -> float:
    """The mean return of uniformly random actions."""
    spaces, _ = task.inspect()
    generator = np.random.default_rng(0)

    def act(obs: np.ndarray) -> np.ndarray:
        return generator.uniform(spaces.action_low, spaces.action_high, (len(obs), spaces.action_size)).astype("f")

    return float(
        np.mean([episode.reward.sum() for episode in run_episodes(task, spaces.obs_size, range(episodes), act)])
    )
