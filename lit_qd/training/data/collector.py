"""The sampler of an online learner, which fills its replay buffer by acting."""

from functools import cached_property
from typing import Any

import numpy as np
import torch

from lit_qd.datasets.replay import Replay
from lit_qd.envs.task import Task
from lit_qd.networks.population import Population
from lit_qd.rollouts.vector import VectorEnvironment
from lit_qd.training.data.samplers import Sampler
from lit_qd.types import Batch


class Collector(Sampler):
    """Steps environments with the population's current policy, once before every batch.

    If the policy has several agents, each episode is played by one of them, drawn uniformly. With `n_steps`, batches
    are windows of up to so many steps.

    Attributes:
        standardizes: Whether the population's observations are standardised by those of the random start.
    """

    standardizes = False

    def __init__(
        self,
        task: Task,
        population: Population,
        batch_size: int,
        num_envs: int,
        random_steps: int,
        replay_size: int,
        n_steps: int | None = None,
        keep_physics: bool = False,
    ) -> None:
        super().__init__(batch_size)
        self.task, self.population, self.num_envs, self.random_steps = task, population, num_envs, random_steps
        self.replay_size, self.n_steps, self.keep_physics = replay_size, n_steps, keep_physics
        self.replay = Replay(population.spaces, num_envs)
        self.seeds = [0] * num_envs  # The reset seed of each environment's current episode.

    @cached_property
    def envs(self) -> VectorEnvironment:
        envs = VectorEnvironment(self.task, self.num_envs, self.keep_physics)
        envs.ended[:] = True
        return envs

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"num_envs": self.num_envs, "random_steps": self.random_steps}

    def draw(self) -> Batch:
        if self.replay.size < self.random_steps:
            self._start_at_random()
        self._step()
        return self.replay.sample(self.batch_size, self.replay_size, self.n_steps)

    def _start_at_random(self) -> None:
        while self.replay.size < self.random_steps:
            self._step(at_random=True)
        if self.standardizes:
            obs = self.replay.columns(self.replay.steps.rows)[0]
            self.population.scaling.standardize(obs.mean(0, np.float64).tolist(), obs.std(0, np.float64).tolist())

    def _step(self, at_random: bool = False) -> None:
        envs, replay, population, everyone = self.envs, self.replay, self.population, range(self.num_envs)
        for index in np.flatnonzero(envs.ended).tolist():
            self.seeds[index] = int(torch.randint(2**32, ()))  # dm_control takes no larger seeds.
            envs.reset(index, self.seeds[index])
            if envs.physics.size:
                replay.first_physics.extend(envs.physics[index, None])
        obs, agents, spaces = envs.obs.copy(), np.array(self.seeds) % population.num_agents, population.spaces
        if at_random:
            shares = torch.rand(self.num_envs, spaces.action_size)
            action = torch.lerp(torch.tensor(spaces.action_low), torch.tensor(spaces.action_high), shares).numpy()
        else:
            action = population.decide(obs, sample=True).cpu().numpy()[agents, everyone]
        envs.step(action, everyone)
        replay.add(obs, action, envs.reward, envs.obs, envs.terminated, envs.ended)
        if population.num_agents > 1:
            replay.agents.extend(agents[:, None])
        if envs.physics.size:
            replay.physics.extend(envs.physics)

    def state_dict(self) -> dict[str, Any]:
        return self.replay.state() | {"seeds": self.seeds}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the buffer, and bring each environment to where it was by playing its episode again."""
        self.seeds = list(state["seeds"])
        self.num_envs = len(self.seeds)
        self.replay = Replay.from_state(self.population.spaces, self.num_envs, state)
        rows = self.replay.steps.rows
        _, actions, *_, ended = self.replay.columns(rows.reshape(-1, self.num_envs, rows.shape[1]))
        for index, seed in enumerate(self.seeds):
            start = np.flatnonzero(ended[:, index, 0]).max(initial=-1) + 1
            self.envs.reset(index, seed)
            for action in actions[start:]:
                self.envs.step(action, [index])
            self.envs.ended[index] = start == len(actions)
