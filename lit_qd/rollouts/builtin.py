"""Datasets that need no download: they are rolled out from policies that ship in the package, or simple ones."""

from itertools import chain
from pathlib import Path

import numpy as np

from lit_qd.checkpoint import Checkpoint
from lit_qd.datasets.profile import Profile
from lit_qd.datasets.writing import Recording
from lit_qd.envs.catalog import MAZE
from lit_qd.envs.planes import plane_of
from lit_qd.envs.task import Task
from lit_qd.errors import InputError
from lit_qd.networks.population import Population
from lit_qd.rollouts.playing import run_episodes
from lit_qd.rollouts.recording import FIRST_SEED, play_steps
from lit_qd.types import Episode

NAMESPACE = "litqd/"
STEPS = 500_000  # Half of a D4RL file, so that two datasets are recorded within a minute on two cores.
REPLAY_STEPS = 200_000  # As in D4RL, the steps until a run reaches its medium policy are fewer.
POLICIES = {
    f"{NAMESPACE}{path.stem.replace('-', '/', 1)}-v0": path
    for path in sorted(Path(__file__).with_name("policies").glob("*.ckpt"))
}
MAZE_PLAY = f"{NAMESPACE}maze/play-v0"
MAZE_EPISODES, MAZE_EPISODE_STEPS = 500, 400


def require_known(name: str) -> None:
    if name not in (known := [*POLICIES, MAZE_PLAY]):
        raise InputError(f"{name} is not a built-in dataset. Choose from {', '.join(known)}.")


def record(name: str, path: Path) -> None:
    if name == MAZE_PLAY:
        Recording(name, Task(MAZE), None, "A noisy controller that wanders from cell to cell.").write(path, _wander())
        return
    stored = Checkpoint.read(POLICIES[name])
    profile = Profile.from_dict(stored.profile)
    assert profile.task is not None
    recording = Recording(name, profile.task, profile.references, "Sampled from SAC policies that ship with lit_qd.")
    population, steps = Population.from_state(stored.population), REPLAY_STEPS if "replay" in name else STEPS
    # Each policy gets as many steps, however soon it falls.
    share, agents = steps // population.num_agents, range(population.num_agents)
    recording.write(path, chain.from_iterable(play_steps(population.agent(m), recording, share, m) for m in agents))


def _wander() -> list[Episode]:
    """Steer to a neighbouring cell, now and then rest there, and choose the next. The goal plays no part."""
    plane = plane_of(Task(MAZE))
    assert plane is not None and plane.walls is not None
    left, _, _, top = plane.extent
    centres = np.argwhere(~plane.walls)[:, ::-1] * (1, -1) + (left + 0.5, top - 0.5)  # [cells, 2]
    adjacent = np.abs(centres[:, None] - centres).sum(-1) == 1
    generator = np.random.default_rng(0)
    target, previous, resting = np.full((3, MAZE_EPISODES), -1)
    flailing = np.zeros(MAZE_EPISODES, bool)

    def act(obs: np.ndarray) -> np.ndarray:
        nearest = np.linalg.norm(obs[:, None, :2] - centres, axis=-1).argmin(1)
        lost = (target < 0) | ~(adjacent[nearest, target] | (nearest == target))
        target[lost] = nearest[lost]
        for index in np.flatnonzero((np.linalg.norm(obs[:, :2] - centres[target], axis=-1) < 0.4) & (resting <= 0)):
            if generator.random() < 0.1:
                resting[index] = generator.integers(5, 25)
                continue
            odds = adjacent[target[index]] * np.where(np.arange(len(centres)) == previous[index], 0.15, 1)
            previous[index], target[index] = target[index], generator.choice(len(centres), p=odds / odds.sum())
        resting[:] -= 1
        steering = 2.5 * (centres[target] - obs[:, :2]) - 0.4 * obs[:, 2:]
        # Spells of random action reach walls and high speeds, so that critics need not guess what happens there.
        flailing[:] = generator.random(MAZE_EPISODES) < np.where(flailing, 0.85, 0.08)
        noisy = (steering.clip(-1, 1) + generator.normal(0, 0.5, steering.shape)).clip(-1, 1)
        return np.where(flailing[:, None], generator.uniform(-1, 1, steering.shape), noisy).astype(np.float32)

    seeds = range(FIRST_SEED, FIRST_SEED + MAZE_EPISODES)
    return run_episodes(Task(MAZE, time_limit=MAZE_EPISODE_STEPS), seeds, act)
