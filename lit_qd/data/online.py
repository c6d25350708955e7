"""Batches from a replay buffer that the learner fills by acting."""

from typing import Any

import numpy as np
import torch

from lit_qd.data.module import DataModule
from lit_qd.data.profile import Profile
from lit_qd.data.replay import Replay
from lit_qd.envs.task import Task
from lit_qd.errors import InputError, require_range
from lit_qd.networks.population import Population
from lit_qd.rollout import Fleet
from lit_qd.types import Transition


class OnlineData(DataModule):
    """Steps environments with the learner's current policy, once before every update."""

    def __init__(
        self,
        env: str,
        num_envs: int = 1,
        random_steps: int = 10_000,
        replay_size: int = 1_000_000,
        batch_size: int | None = None,
        eval_episodes: int = 10,
    ) -> None:
        """
        Args:
            env: A Gymnasium id with continuous actions.
            num_envs: Copies of the environment, and so steps taken for each update.
            random_steps: Steps of uniformly random actions before the first update.
            replay_size: Batches come from this many of the latest steps. All steps are kept.
            batch_size: Transitions in each update. By default, the learner's published number.
            eval_episodes: Episodes in each evaluation; 0 turns evaluation off.
        """
        super().__init__(batch_size, eval_episodes)
        require_range(1, num_envs=num_envs, replay_size=replay_size)
        require_range(0, random_steps=random_steps)
        self.env, self.num_envs, self.random_steps, self.replay_size = env, num_envs, random_steps, replay_size

    def setup(self, stage: str) -> None:
        if hasattr(self, "profile"):
            return
        task = Task(self.env)
        spaces, _ = task.inspect()
        self.profile = Profile(spaces, task)
        self.replay = Replay(spaces, self.num_envs)
        self.fleet = Fleet(task, self.num_envs, spaces.obs_size)
        self.fleet.ended[:] = True
        self.seeds = [0] * self.num_envs  # The reset seed of each environment's current episode.

    def next_batch(self) -> Transition:
        assert self.trainer is not None
        population: Population = self.trainer.lightning_module.population  # type: ignore[assignment]
        while self.replay.size < self.random_steps:
            self._step(None)
        self._step(population)
        return self.replay.sample(self.batch_size, self.replay_size)

    def _step(self, population: Population | None) -> None:
        fleet, spaces = self.fleet, self.profile.spaces
        for index in np.flatnonzero(fleet.ended).tolist():
            self.seeds[index] = int(torch.randint(2**62, ()))
            fleet.reset(index, self.seeds[index])
        obs = fleet.obs.copy()
        if population is None:
            shares = torch.rand(self.num_envs, spaces.action_size)
            action = torch.lerp(torch.tensor(spaces.action_low), torch.tensor(spaces.action_high), shares).numpy()
        else:
            action = population.sample(obs)[0].cpu().numpy()
        fleet.step(action, range(self.num_envs))
        self.replay.add(obs, action, fleet.reward, fleet.obs, fleet.terminated, fleet.ended)

    def state_dict(self) -> dict[str, Any]:
        return {"replay": self.replay.rows.clone(), "seeds": self.seeds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the buffer, and bring each environment to where it was by playing its episode again."""
        if len(state_dict["seeds"]) != self.num_envs:
            raise InputError(f"This run collects with num_envs={len(state_dict['seeds'])}; resume with the same.")
        self.replay.size, self.seeds = 0, list(state_dict["seeds"])
        self.replay.extend(state_dict["replay"])
        _, actions, *_, ended = self.replay.rows.unflatten(0, (-1, self.num_envs)).split(self.replay.widths, -1)
        for index, seed in enumerate(self.seeds):
            start = max(ended[:, index, 0].nonzero().flatten().tolist(), default=-1) + 1
            self.fleet.reset(index, seed)
            for action in actions[start:].numpy():
                self.fleet.step(action, [index])
            self.fleet.ended[index] = start == len(actions)
