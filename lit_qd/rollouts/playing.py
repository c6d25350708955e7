"""Stepping environments with a population."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import torch

from lit_qd.envs.domains import domain_of
from lit_qd.envs.task import Task
from lit_qd.envs.workers import can_fork, core_count, forked_map
from lit_qd.networks.population import Population
from lit_qd.rollouts.vector import VectorEnvironment
from lit_qd.types import Episode

FORKED_STEPS = 20_000  # Below this, starting workers costs more than they save.


def run_episodes(task: Task, seeds: Sequence[int], act: Callable[[np.ndarray], np.ndarray]) -> list[Episode]:
    """Play one episode from each reset seed, side by side. `act` maps observations [E, O] to actions [E, A].

    Physics states are kept where they allow relabelling.
    """
    with closing(VectorEnvironment(task, len(seeds), keep_physics=domain_of(task) is not None)) as vector_env:
        for index, seed in enumerate(seeds):
            vector_env.reset(index, seed)
        running = np.arange(len(seeds))
        states, steps = [(running, vector_env.obs.copy(), vector_env.physics.copy())], []
        while len(running):
            action = act(vector_env.obs)
            vector_env.step(action, running.tolist())
            states.append((running, vector_env.obs[running], vector_env.physics[running]))
            steps.append((running, action[running], vector_env.reward[running]))
            running = running[~vector_env.ended[running]]
    return [
        Episode(obs, action, reward, bool(terminated), physics if physics.size else None)
        for (obs, physics), (action, reward), terminated in zip(
            _by_episode(states), _by_episode(steps), vector_env.terminated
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
    batch = np.zeros((agents, len(seeds), *(spaces.obs_shape if spaces.pixels else [spaces.obs_size])), np.float32)
    own = batch.reshape(agents * len(seeds), -1, spaces.obs_size)[share]  # [E, frames, O]
    history, readings = population.scaling.history, torch.from_numpy(batch)
    inputs, action = readings, None

    @torch.inference_mode()
    def act(obs: np.ndarray) -> np.ndarray:
        nonlocal inputs, action
        # An episode's first frame stands in for those before it.
        own[:, :-1] = obs[:, None] if action is None else own[:, 1:]
        own[:, -1] = obs
        if spaces.input_size > spaces.obs_size:
            inputs = history.start(readings) if action is None else history.advance(inputs, readings, action)
        action = population.decide(inputs, sample, generator)
        return action.flatten(0, 1).numpy()[share]

    return run_episodes(task, (list(seeds) * agents)[share], act)


def random_episodes(task: Task, count: int) -> list[Episode]:
    """Episodes of uniformly random actions, the same at every call."""
    return rollout(Population.uniform(task.inspect()[0]), task, range(count), sample=True)[0]


def random_return(task: Task, episodes: int = 50) -> float:
    """The mean return of uniformly random actions."""
    return float(np.mean([episode.reward.sum() for episode in random_episodes(task, episodes)]))
