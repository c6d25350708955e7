"""Batches from a replay buffer that the learner fills by acting."""

from typing import Any

import numpy as np
import torch

from lit_qd.datasets.profile import Profile
from lit_qd.datasets.replay import Replay
from lit_qd.envs.task import Task
from lit_qd.errors import InputError, require_range
from lit_qd.networks.population import Population
from lit_qd.rollouts.vector import VectorEnvironment
from lit_qd.training.data.module import DataModule
from lit_qd.types import Batch


class OnlineData(DataModule):
    """Steps environments with the learner's current policy, once before every update.

    If the policy has several agents, each episode is played by one of them, drawn uniformly.
    """

    num_envs: int
    random_steps: int

    def __init__(
        self,
        env: str,
        num_envs: int | None = None,
        random_steps: int | None = None,
        replay_size: int = 1_000_000,
        batch_size: int | None = None,
        eval_episodes: int = 10,
    ) -> None:
        """
        Args:
            env: A Gymnasium id with continuous actions.
            num_envs: Copies of the environment, and so steps taken for each update. By default 1 for SAC, and 2 for
                the Explorer.
            random_steps: Steps of uniformly random actions before the first update. By default 10 000 for SAC, and
                4000 for the Explorer.
            replay_size: Batches come from this many of the latest steps. All steps are kept.
            batch_size: Transitions in each update. By default, the learner's published number.
            eval_episodes: Episodes in each evaluation; 0 plays none.
        """
        super().__init__(eval_episodes, batch_size=batch_size, num_envs=num_envs, random_steps=random_steps)
        require_range(1, num_envs=1 if num_envs is None else num_envs, replay_size=replay_size)
        require_range(0, random_steps=random_steps or 0)
        self.env, self.replay_size = env, replay_size

    def setup(self, stage: str) -> None:
        if not hasattr(self, "profile"):
            self.task = Task(self.env)
            self.profile = Profile(self.task.inspect()[0], self.task)

    def serve(self, defaults: dict[str, int]) -> None:
        """Beside the settings' defaults, a learner may ask for windows of `n_steps`, and to `keep_physics`."""
        super().serve(defaults)
        self._n_steps = defaults.get("n_steps")
        self.replay = Replay(self.profile.spaces, self.num_envs)
        self.vector_env = VectorEnvironment(self.task, self.num_envs, bool(defaults.get("keep_physics")))
        self.vector_env.ended[:] = True
        self.seeds = [0] * self.num_envs  # The reset seed of each environment's current episode.

    def next_batch(self) -> Batch:
        assert self.trainer is not None
        population: Population = self.trainer.lightning_module.population  # type: ignore[assignment]
        while self.replay.size < self.random_steps:
            self._step(population, at_random=True)
        self._step(population)
        return self.replay.sample(self.batch_size, self.replay_size, self._n_steps)

    def _step(self, population: Population, at_random: bool = False) -> None:
        vector_env, replay, spaces, everyone = self.vector_env, self.replay, self.profile.spaces, range(self.num_envs)
        for index in np.flatnonzero(vector_env.ended).tolist():
            self.seeds[index] = int(torch.randint(2**32, ()))  # dm_control takes no larger seeds.
            vector_env.reset(index, self.seeds[index])
            if vector_env.physics.size:
                replay.first_physics.extend(vector_env.physics[index, None])
        obs, agents = vector_env.obs.copy(), np.array(self.seeds) % population.num_agents
        if at_random:
            shares = torch.rand(self.num_envs, spaces.action_size)
            action = torch.lerp(torch.tensor(spaces.action_low), torch.tensor(spaces.action_high), shares).numpy()
        else:
            action = population.sample(obs).cpu().numpy()[agents, everyone]
        vector_env.step(action, everyone)
        replay.add(obs, action, vector_env.reward, vector_env.obs, vector_env.terminated, vector_env.ended)
        if population.num_agents > 1:
            replay.agents.extend(agents[:, None])
        if vector_env.physics.size:
            replay.physics.extend(vector_env.physics)

    def state_dict(self) -> dict[str, Any]:
        return self.replay.state() | {"seeds": self.seeds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the buffer, and bring each environment to where it was by playing its episode again."""
        if len(state_dict["seeds"]) != self.num_envs:
            raise InputError(f"This run collects with num_envs={len(state_dict['seeds'])}; resume with the same.")
        self.seeds = list(state_dict["seeds"])
        self.replay = Replay.from_state(self.profile.spaces, self.num_envs, state_dict)
        rows = self.replay.steps.rows
        _, actions, *_, ended = self.replay.columns(rows.reshape(-1, self.num_envs, rows.shape[1]))
        for index, seed in enumerate(self.seeds):
            start = np.flatnonzero(ended[:, index, 0]).max(initial=-1) + 1
            self.vector_env.reset(index, seed)
            for action in actions[start:]:
                self.vector_env.step(action, [index])
            self.vector_env.ended[index] = start == len(actions)
