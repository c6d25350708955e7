"""Stepping environments with a population."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import torch

from lit_qd.envs.domains import domain_of
from lit_qd.envs.physics import simulator, state_parts
from lit_qd.envs.spaces import describe, flatten
from lit_qd.envs.task import Task
from lit_qd.envs.workers import can_fork, core_count, forked_map
from lit_qd.networks.population import Population
from lit_qd.types import Episode

FORKED_STEPS = 20_000  # Below this, starting workers costs more than they save.


class Fleet:
    """Copies of one environment. Each array holds the latest step of every copy.

    `physics` has no columns unless `keep_physics` is set and the environment runs on MuJoCo.
    """

    def __init__(self, task: Task, count: int, keep_physics: bool = False) -> None:
        self.envs = [task.make() for _ in range(count)]
        spaces = describe(self.envs[0].observation_space, self.envs[0].action_space, task.id)
        self.obs = np.zeros((count, spaces.obs_size), np.uint8 if spaces.pixels else np.float32)
        self.reward = np.zeros(count)
        self.terminated, self.ended = np.zeros((2, count), bool)
        self._states = [state_parts(found[1]) for env in self.envs if keep_physics and (found := simulator(env))]
        self.physics = np.zeros((count, sum(map(len, self._states[0])) if self._states else 0))

    def reset(self, index: int, seed: int) -> None:
        self.obs[index] = flatten(self.envs[index].reset(seed=seed)[0])
        self.terminated[index] = self.ended[index] = False
        if self._states:
            np.concatenate(self._states[index], out=self.physics[index])

    def step(self, actions: np.ndarray, indices: Iterable[int]) -> None:
        """Apply `actions` [count, A] in the listed copies."""
        for index in indices:
            obs, self.reward[index], terminated, truncated, _ = self.envs[index].step(actions[index])
            self.obs[index] = obs if type(obs) is np.ndarray and obs.ndim == 1 else flatten(obs)
            self.terminated[index], self.ended[index] = terminated, terminated or truncated
            if self._states:
                np.concatenate(self._states[index], out=self.physics[index])

    def close(self) -> None:
        for env in self.envs:
            env.close()


def run_episodes(task: Task, seeds: Sequence[int], act: Callable[[np.ndarray], np.ndarray]) -> list[Episode]:
    """Play one episode from each reset seed, side by side. `act` maps observations [E, O] to actions [E, A].

    Physics states are kept where they allow relabelling.
    """
    with closing(Fleet(task, len(seeds), keep_physics=domain_of(task) is not None)) as fleet:
        for index, seed in enumerate(seeds):
            fleet.reset(index, seed)
        running = np.arange(len(seeds))
        states, steps = [(running, fleet.obs.copy(), fleet.physics.copy())], []
        while len(running):
            action = act(fleet.obs)
            fleet.step(action, running.tolist())
            states.append((running, fleet.obs[running], fleet.physics[running]))
            steps.append((running, action[running], fleet.reward[running]))
            running = running[~fleet.ended[running]]
    return [
        Episode(obs, action, reward, bool(terminated), physics if physics.size else None)
        for (obs, physics), (action, reward), terminated in zip(
            _by_episode(states), _by_episode(steps), fleet.terminated
        )
    ]


def _by_episode(moments: Sequence[tuple[np.ndarray, ...]]) -> Iterable[tuple[np.ndarray, ...]]:
    """Each episode's columns, from tuples of the episodes running at one moment and their values then."""
    owners, *columns = (np.concatenate(column) for column in zip(*moments))
    order, ends = np.argsort(owners, kind="stable"), np.bincount(owners).cumsum()[:-1]
    return zip(*(np.split(column[order], ends) for column in columns))


def rollout(population: Population, task: Task, seeds: Sequence[int], sample: bool = False) -> list[list[Episode]]:
    """Let every agent play from the same reset seeds. Returns each agent's episodes.

    Actions are deterministic, or with `sample` drawn from a stream that the first seed fixes.
    """
    (played,) = rollouts(population, task, [seeds], sample)
    return played


def rollouts(
    population: Population, task: Task, groups: Sequence[Sequence[int]], sample: bool
) -> Iterator[list[list[Episode]]]:
    """A `rollout` for each group of seeds, on all cores where that pays. The episodes are the same on any number."""
    agents = population.num_agents
    pays = can_fork(task) and agents * sum(map(len, groups)) * task.inspect()[1] >= FORKED_STEPS
    workers = core_count() if pays else 1
    parts = min(math.ceil(workers / len(groups)), agents * min(map(len, groups)))
    jobs = [(seeds, slice(part, None, parts)) for seeds in groups for part in range(parts)]
    with closing(forked_map(lambda job: _play(population, task, sample, *job), jobs, workers)) as shares:
        for seeds in groups:
            episodes: list[Any] = [None] * (agents * len(seeds))
            for part in range(parts):
                episodes[part::parts] = next(shares)
            yield [episodes[agent * len(seeds) : (agent + 1) * len(seeds)] for agent in range(agents)]


def _play(population: Population, task: Task, sample: bool, seeds: Sequence[int], share: slice) -> list[Episode]:
    """A `share` of all agents' episodes. The policy still sees a whole batch, so rounding and noise stay the same."""
    agents, spaces = population.num_agents, population.spaces
    generator = torch.Generator().manual_seed(seeds[0])
    batch = np.zeros((agents, len(seeds), *spaces.obs_shape), np.float32)
    own = batch.reshape(agents * len(seeds), -1, spaces.obs_size)[share]  # [E, frames, O]
    fresh = True

    @torch.inference_mode()
    def act(obs: np.ndarray) -> np.ndarray:
        nonlocal fresh
        # An episode's first frame stands in for those before it.
        own[:, :-1] = obs[:, None] if fresh else own[:, 1:]
        own[:, -1], fresh = obs, False
        action = population.sample(batch, generator) if sample else population.act(batch)
        return action.flatten(0, 1).numpy()[share]

    return run_episodes(task, (list(seeds) * agents)[share], act)


def random_episodes(task: Task, count: int) -> list[Episode]:
    """Episodes of uniformly random actions, the same at every call."""
    return rollout(Population.uniform(task.inspect()[0]), task, range(count), sample=True)[0]


def random_return(task: Task, episodes: int = 50) -> float:
    """The mean return of uniformly random actions."""
    return float(np.mean([episode.reward.sum() for episode in random_episodes(task, episodes)]))
