"""Exploring without a task's reward, to make a dataset (Suttle, Suresh and Nieto-Granda 2025).

The agent is URLB's DDPG: TD3's update, on critics that share their first layer and look three steps ahead. The
intrinsic reward of a window's first state stands for the whole window. The dataset is every step taken.

The defaults explore in minutes. `configs/walker_be.yaml` has the paper's sizes, and its distances.
"""

from collections.abc import Callable
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import Tensor

from lit_qd.datasets.profile import Profile
from lit_qd.datasets.writing import Recording
from lit_qd.errors import InputError, require_choice, require_positive, require_range
from lit_qd.evaluation.coverage import Yardstick
from lit_qd.folder import RunFolder
from lit_qd.functional.entropy import conditioned_beta
from lit_qd.learners.td3 import TD3
from lit_qd.networks.policies import Policy, UniformPolicy
from lit_qd.networks.population import Population
from lit_qd.networks.scaling import Scaling
from lit_qd.online.apt import APT, behavioral_reward, renyi_reward, shannon_reward
from lit_qd.online.reward import IntrinsicReward
from lit_qd.online.rnd import RND
from lit_qd.online.smm import SMM
from lit_qd.training.data.collector import Collector
from lit_qd.training.data.online import OnlineData
from lit_qd.types import Episode, Logs, Spaces, Transition, Window

Reward = Literal["behavioral", "renyi", "shannon", "rnd", "smm", "random"]


class Explorer(TD3):
    """Visits as much as it can, and keeps it all. Its run folder is a dataset."""

    online = True
    default_updates = 41_000  # With the random start, about 500 000 steps.
    default_batch_size = 256
    sampler: Collector

    def __init__(
        self,
        reward: Reward = "behavioral",
        prelec_alpha: float = 0.7,
        prelec_beta: float | None = None,
        renyi_q: float = 0.5,
        reward_scale: float | None = None,
        representation_size: int = 128,
        neighbours: int = 12,
        kth: bool = False,
        raw_states: bool = True,
        standardize: bool = True,
        skills: int = 4,
        confusion_weight: float = -1.0,
        hidden_size: int = 256,
        gamma: float = 0.98,
        tau: float = 0.02,
        learning_rate: float = 5e-4,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            reward: APT with one of three entropies, RND, SMM, or uniformly random actions.
            prelec_alpha: α of the behavioral reward. Below 1 it is close to Shannon's; above, it favours rare states.
            prelec_beta: Its β. By default (log M)^(1 − α), where M is the size of a state or representation.
            renyi_q: The order of the renyi reward.
            reward_scale: Multiplies the reward. By default 1, and for the behavioral reward whatever makes it 1 at the
                mean distance, or β where distances are not scaled.
            representation_size: Of ICM's representation, and of RND's output.
            neighbours: k, for APT.
            kth: Use the distance to the k-th neighbour, as the paper writes it, instead of the mean over k.
            raw_states: Measure distances between states, instead of between ICM's representations as URLB does.
            standardize: Standardise the networks' inputs by the random start, and measure distances between states in
                units of each coordinate's change. Without it, the coordinates with the largest numbers decide.
            skills: For SMM. Each is one agent of the saved population.
            confusion_weight: SMM's κ, on −log p(skill | state). URLB's code has +1.
            hidden_size: Width of the hidden layers.
            gamma: Discount.
            tau: Rate at which the target critics follow.
            learning_rate: Of the actor, the critics, ICM and RND.
        """
        super().__init__(
            hidden_size=hidden_size,
            cloning_weight=0.0,
            gamma=gamma,
            tau=tau,
            learning_rate=learning_rate,
            rescale=False,
            standardize=standardize,
            **kwargs,
        )
        require_choice(get_args(Reward), reward=reward)
        require_positive(prelec_alpha=prelec_alpha, renyi_q=renyi_q)
        require_positive(prelec_beta=1 if prelec_beta is None else prelec_beta)
        require_positive(reward_scale=1 if reward_scale is None else reward_scale)
        require_range(2, representation_size=representation_size, skills=skills)
        require_range(1, neighbours=neighbours)
        require_range(-1e6, 1e6, confusion_weight=confusion_weight)
        self.reward, self.prelec_alpha, self.prelec_beta, self.renyi_q = reward, prelec_alpha, prelec_beta, renyi_q
        self.reward_scale, self.representation_size = reward_scale, representation_size
        self.neighbours, self.kth, self.raw_states = neighbours, kth, raw_states
        self.skills, self.confusion_weight = skills, confusion_weight
        self.factor = reward_scale or 1.0
        self.eager_phases = ("main",) if reward == "random" else ()

    def build(self, profile: Profile, scaling: Scaling) -> Policy:
        if self.reward == "random":
            return UniformPolicy(1, profile.spaces.action_size, 0)
        self.intrinsic = self.build_reward(profile.spaces)
        return self.build_networks(profile, self.intrinsic.skills, shared_trunk=True)

    def build_reward(self, spaces: Spaces) -> IntrinsicReward:
        """Override this to explore with a reward of your own."""
        if self.reward == "rnd":
            return RND(spaces, self.hidden_size, self.representation_size, self.learning_rate)
        if self.reward == "smm":
            return SMM(spaces, self.hidden_size, self.skills, self.confusion_weight)
        size = 0 if self.raw_states else self.representation_size
        beta = self.prelec_beta or conditioned_beta(self.prelec_alpha, size or max(2, spaces.obs_size))
        scaled = self.raw_states and self.standardize
        if self.reward == "behavioral":  # Left alone, its size spans orders of magnitude over α.
            at_mean = behavioral_reward(torch.ones((), dtype=torch.float64), self.prelec_alpha, beta).item()
            self.factor = self.reward_scale or (1 / max(at_mean, 1e-12) if scaled else beta)
        shapes: dict[str, Callable[[Tensor], Tensor]] = {
            "behavioral": lambda radius: behavioral_reward(radius, self.prelec_alpha, beta),
            "renyi": lambda radius: renyi_reward(radius, self.renyi_q),
            "shannon": shannon_reward,
        }
        shape = shapes[self.reward]
        return APT(spaces, self.hidden_size, size, self.learning_rate, shape, self.neighbours, self.kth, scaled)

    def setup_data(self, data: OnlineData) -> Collector:
        collector = data.collector(
            self.population, self.default_batch_size, num_envs=12, random_steps=8000, n_steps=3, keep_physics=True
        )
        collector.standardizes = self.standardize and not self.updates_made  # Trained weights keep their units.
        if self.reward in ("behavioral", "renyi", "shannon") and (size := collector.batch_size) <= self.neighbours:
            raise InputError(f"batch_size is {size}; raise it above neighbours, which is {self.neighbours}.")
        self.yardstick: Yardstick | None = None
        return collector

    def update(self, batch: Window, phase: str) -> Logs:
        if self.reward == "random":
            return {"reward/task": batch.reward}
        reward, logs = self.intrinsic(batch)
        reward = self.factor * reward
        obs, next_obs = (self.actor.with_skill(each, batch.agent) for each in (batch.obs, batch.next_obs))
        seen = Transition(obs, batch.action, reward, next_obs, batch.terminated)
        logs |= self.improve(seen, self.gamma ** batch.steps.to(reward.dtype))
        return logs | {"reward/intrinsic": reward, "reward/task": batch.reward}

    def after_evaluation(self, population: Population, results: dict[str, Any], played: list[list[Episode]]) -> None:
        replay, self.yardstick = self.sampler.replay, self.yardstick or Yardstick.of_task(self.sampler.task)
        visited: np.ndarray = replay.columns(replay.steps.rows)[0]
        results |= {"steps": replay.size} | self.yardstick.measure(visited)

    def finish(self, folder: RunFolder) -> dict[str, Any]:
        if not folder.dataset.exists():  # A resumed run may have written it already.
            description = f"Everything that an explorer with the {self.reward} reward visited."
            episodes = self.sampler.replay.episodes(self.sampler.replay.size)
            Recording(folder.dataset.name, self.sampler.task, None, description).write(folder.dataset, episodes)
        return {"datasets": {"dataset": str(folder.dataset)}}
