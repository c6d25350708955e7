"""Recording a population's episodes as a dataset."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator
from joblib import Parallel, delayed
from tqdm import tqdm

from lit_qd.datasets.writing import Recording
from lit_qd.envs.catalog import GIVEN
from lit_qd.envs.given import environment_id
from lit_qd.envs.task import Task
from lit_qd.envs.workers import can_fork, core_count
from lit_qd.networks.population import Population
from lit_qd.rollouts.playing import rollout, rollouts
from lit_qd.types import Episode

EPISODES_PER_JOB, PIXEL_EPISODES_PER_JOB = 32, 8
SPAWNED_STEPS = 100_000  # Below this, starting new interpreters costs more than they save.
FIRST_SEED = 1_000_000  # Far from the reset seeds of evaluation.


def record_population(
    population: Population, recording: Recording, path: Path, steps: int, seed: int = 0, sample: bool = True
) -> None:
    """Record whole episodes, the agents taking turns, until there are at least `steps` steps."""
    recording.write(path, play_steps(population, recording, steps, seed, sample))


def play_steps(
    population: Population, recording: Recording, steps: int, seed: int, sample: bool = True
) -> Iterator[Episode]:
    """The episodes depend on the seed and not on the number of cores, since each job has its own reset seeds."""
    agents, task = population.num_agents, recording.task
    assert task is not None
    seeds = itertools.count(FIRST_SEED * (1 + seed))
    # An object that the user gave may not survive pickling.
    play = rollouts if can_fork(task) or steps < SPAWNED_STEPS or task.id.startswith(GIVEN) else _spawned_rollouts
    length = float(task.inspect()[1])  # Of an episode: the time limit, until some have been played.
    per_job = PIXEL_EPISODES_PER_JOB if population.spaces.pixels else EPISODES_PER_JOB
    taken = played = 0
    with tqdm(total=steps, desc=f"Recording {recording.id}", unit=" steps", unit_scale=True, mininterval=1) as bar:
        while taken < steps:
            rounds = math.ceil((steps - taken) / length / agents)
            jobs = np.array_split([next(seeds) for _ in range(rounds)], math.ceil(rounds * agents / per_job))
            for episodes in play(population, task, [job.tolist() for job in jobs if len(job)], sample):
                for turn in zip(*episodes):
                    if taken < steps:
                        yield from turn
                        added = sum(len(episode.reward) for episode in turn)
                        bar.update(min(added, steps - taken))
                        taken, played = taken + added, played + agents
            length = taken / played


def _spawned_rollouts(
    population: Population, task: Task, groups: Sequence[Sequence[int]], sample: bool
) -> Iterator[list[list[Episode]]]:
    """`rollouts` in new interpreters, for environments that cannot be forked."""
    spec = gym.registry.get(task.id)  # None for module:Name-v0, which each worker imports for itself.
    if spec and isinstance(spec.entry_point, str):
        spec = replace(spec, entry_point=load_env_creator(spec.entry_point))  # type: ignore[arg-type]
    parallel = Parallel(core_count(), return_as="generator", idle_worker_timeout=10)
    return parallel(delayed(_job)(population, task, spec, seeds, sample) for seeds in groups)


def _job(
    population: Population, task: Task, spec: EnvSpec | None, seeds: Sequence[int], sample: bool
) -> list[list[Episode]]:
    environment_id(task.id)  # Any module in it is the user's choice: `playable` refuses a stored one.
    if spec:  # A worker does not know the environments that the user's script registered.
        gym.registry.setdefault(spec.id, spec)
    return rollout(population, task, seeds, sample)
