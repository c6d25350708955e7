"""Writing episodes as Minari datasets."""

import itertools
import math
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import minari
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator
from joblib import Parallel, delayed
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage
from tqdm import tqdm

from lit_qd.envs.references import References
from lit_qd.envs.spaces import gymnasium_spaces, is_image, unflatten
from lit_qd.envs.task import Task
from lit_qd.envs.workers import can_fork, core_count
from lit_qd.errors import InputError
from lit_qd.networks.population import Population
from lit_qd.rollout import rollout, rollouts
from lit_qd.types import Episode, Spaces

FORMAT_VERSION = 1  # Of the `lit_qd` entry in a dataset's metadata.
EPISODES_PER_JOB, PIXEL_EPISODES_PER_JOB = 32, 8
SPAWNED_STEPS = 100_000  # Below this, starting new interpreters costs more than they save.
FIRST_SEED = 1_000_000  # Far from the reset seeds of evaluation.


def require_new(path: Path) -> None:
    if path.exists():
        raise InputError(f"{path} exists already; choose another name, or delete it first.")


@dataclass(frozen=True)
class Recording:
    """What a dataset says about itself. `spaces` are needed only where there is no task."""

    id: str
    task: Task | None
    references: References | None
    description: str
    spaces: Spaces | None = None

    def write(self, path: Path, episodes: Iterable[Episode]) -> None:
        """Create the dataset's folder at `path`. It appears whole or not at all."""
        require_new(path)
        if self.task:
            with self.task.make() as env:
                observation_space, action_space, spec = env.observation_space, env.action_space, env.spec
        else:
            assert self.spaces is not None
            (observation_space, action_space), spec = gymnasium_spaces(self.spaces), None
        metadata: dict[str, Any] = {
            "dataset_id": self.id,
            "minari_version": minari.__version__,
            "description": self.description,
            "lit_qd": {"format_version": FORMAT_VERSION, "task": self.task and asdict(self.task)},
        }
        if self.spaces and self.spaces.obs_names:
            metadata["lit_qd"]["names"] = {"obs_names": self.spaces.obs_names, "action_names": self.spaces.action_names}
        if self.references:
            metadata |= {"ref_min_score": self.references.low, "ref_max_score": self.references.high}
            metadata["lit_qd"]["reference_origin"] = self.references.origin

        def buffer(episode: Episode) -> EpisodeBuffer:
            last = np.arange(len(episode.reward)) == len(episode.reward) - 1
            action = episode.action.astype(action_space.dtype)
            if isinstance(action_space, gym.spaces.Box):  # A bound rounded to float32 can lie outside the space.
                action = action.clip(action_space.low, action_space.high)
            return EpisodeBuffer(
                observations=unflatten(episode.obs, observation_space),
                actions=action,
                rewards=episode.reward,
                terminations=last & episode.terminated,
                truncations=last & (not episode.terminated),
                infos=None if episode.physics is None else {"physics": episode.physics},
            )

        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as scratch:
            partial = Path(scratch, "dataset").absolute()
            partial.mkdir()
            # Minari can rebuild neither an environment made by a function nor our reduction of images.
            named = spec if spec and isinstance(spec.entry_point, str) and not is_image(observation_space) else None
            storage = MinariStorage.new(partial / "data", observation_space, action_space, named, jpeg_encoding=False)
            storage.update_metadata(metadata)
            storage.update_episodes(map(buffer, episodes))
            partial.rename(path)


def record_population(
    population: Population, recording: Recording, path: Path, steps: int, seed: int = 0, sample: bool = True
) -> None:
    """Record whole episodes, the agents taking turns, until there are at least `steps` steps."""
    recording.write(path, _play(population, recording, steps, seed, sample))


def _play(population: Population, recording: Recording, steps: int, seed: int, sample: bool) -> Iterator[Episode]:
    """The episodes depend on the seed and not on the number of cores, since each job has its own reset seeds."""
    agents, task = population.num_agents, recording.task
    assert task is not None
    seeds = itertools.count(FIRST_SEED * (1 + seed))
    play = rollouts if can_fork(task) or steps < SPAWNED_STEPS else _spawned_rollouts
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
    spec = gym.registry.get(task.name)
    if spec and isinstance(spec.entry_point, str):
        spec = replace(spec, entry_point=load_env_creator(spec.entry_point))  # type: ignore[arg-type]
    parallel = Parallel(core_count(), return_as="generator", idle_worker_timeout=10)
    return parallel(delayed(_job)(population, task, spec, seeds, sample) for seeds in groups)


def _job(
    population: Population, task: Task, spec: EnvSpec | None, seeds: Sequence[int], sample: bool
) -> list[list[Episode]]:
    if spec and task.id == task.name:  # A worker does not know the environments that the user's script registered.
        gym.registry.setdefault(spec.id, spec)
    return rollout(population, task, seeds, sample)
