"""TD3 as ExORL (Yarats et al. 2022) trains it on exploratory data: twin critics, and a deterministic actor.

It has no target actor and no delayed updates. With `cloning_weight` it is TD3+BC (Fujimoto and Gu 2021), which data
from a narrow policy needs.
"""

import copy
from typing import Any

import torch
from torch import Tensor

from lit_qd.datasets.profile import Profile
from lit_qd.errors import require_positive, require_range
from lit_qd.functional.values import value_logs
from lit_qd.learners.rescaling import CONTROL_REWARD, rescale_as_asked
from lit_qd.networks.critics import Critics
from lit_qd.networks.optim import polyak
from lit_qd.networks.policies import NoisyPolicy, Policy
from lit_qd.networks.scaling import Scaling
from lit_qd.networks.stacked import NormedMLP
from lit_qd.training.learner import Learner
from lit_qd.training.optim import Adam
from lit_qd.types import Logs, Transition

NOISE_CLIP = 1.5  # In standard deviations.


def perturbed(mean: Tensor, noise: float) -> Tensor:
    """`mean` plus clipped noise, held within the bounds by a clamp that gradients pass straight through."""
    action = mean + noise * torch.randn_like(mean).clamp(-NOISE_CLIP, NOISE_CLIP)
    return action + (action.clamp(-1 + 1e-6, 1 - 1e-6) - action).detach()


class TD3(Learner):
    """A single policy from data that covers the task widely."""

    default_updates = 100_000
    default_batch_size = 1024

    def __init__(
        self,
        hidden_size: int = 1024,
        cloning_weight: float = 0.0,
        noise: float = 0.2,
        gamma: float = 0.99,
        tau: float = 0.01,
        learning_rate: float = 1e-4,
        rescale: bool = True,
        standardize: bool = False,
    ) -> None:
        """
        Args:
            hidden_size: Width of both hidden layers, in the actor and each critic.
            cloning_weight: On the squared distance from logged actions, against Q scaled to size 1. TD3+BC is 0.4.
            noise: Standard deviation of the noise on actions, which lie in ±1.
            gamma: Discount.
            tau: Rate at which the target critics follow.
            learning_rate: Of the actor and the critics.
            rescale: Standardise observations, and scale rewards, if they are far from the size of dm_control's.
            standardize: Standardise observations in any case. ExORL does not.
        """
        super().__init__()
        require_range(1, hidden_size=hidden_size)
        require_range(0, cloning_weight=cloning_weight)
        require_range(0, 1, gamma=gamma, tau=tau)
        require_positive(noise=noise, learning_rate=learning_rate)
        self.hidden_size, self.cloning_weight, self.noise = hidden_size, cloning_weight, noise
        self.gamma, self.tau, self.learning_rate, self.rescale = gamma, tau, learning_rate, rescale
        self.standardize = standardize

    @property
    def actor(self) -> NoisyPolicy:
        return self.population.policy  # type: ignore[return-value]

    def build(self, profile: Profile, scaling: Scaling) -> Policy:
        rescale_as_asked(profile.statistics, scaling, self.rescale, self.standardize, CONTROL_REWARD)
        return self.build_networks(profile, skills=1, shared_trunk=False)

    def build_networks(self, profile: Profile, skills: int, shared_trunk: bool) -> NoisyPolicy:
        actions, width = profile.spaces.action_size, self.hidden_size
        actor = NoisyPolicy(skills, profile.spaces.input_size, actions, width, self.noise, skills if skills > 1 else 0)
        actor.net.orthogonal()
        self.critics = Critics(
            1, 2, lambda n: NormedMLP(n, actor.inputs + actions, 1, width, shared_trunk).orthogonal()
        )
        self.targets = copy.deepcopy(self.critics).requires_grad_(False)
        self.critic_optimizer = Adam(self.critics, self.learning_rate)
        self.actor_optimizer = Adam(actor, self.learning_rate)
        return actor

    def update(self, batch: Any, phase: str) -> Logs:
        return self.improve(batch, self.gamma)

    def improve(self, batch: Transition, discount: Tensor | float) -> Logs:
        """Step the critics, then the actor against the new critics, then the targets."""
        value = self.critics(batch.obs, batch.action)[0]  # [2, B]
        critic_loss = (value - self.td_target(batch, discount)).square().mean(-1).sum()
        self.critic_optimizer.descend(critic_loss)
        actor_loss, logs = self.actor_loss(batch)
        self.actor_optimizer.descend(actor_loss)
        polyak(self.targets, self.critics, self.tau)
        return {"loss/critic": critic_loss, "loss/actor": actor_loss, **logs, **value_logs(value)}

    @torch.no_grad()
    def td_target(self, batch: Transition, discount: Tensor | float) -> Tensor:
        following = self.targets(batch.next_obs, perturbed(self.actor.mean(batch.next_obs), self.noise))[0].amin(0)
        return batch.reward + discount * (1 - batch.terminated) * following

    def actor_loss(self, batch: Transition) -> tuple[Tensor, Logs]:
        mean = self.actor.mean(batch.obs)
        value = self.critics(batch.obs, perturbed(mean, self.noise))[0].min(0).values
        if not self.cloning_weight:
            return -value.mean(), {}
        cloning = (mean - batch.action).square().mean()
        size = value.detach().abs().mean().clamp_min(1e-6)
        return cloning - value.mean() / (self.cloning_weight * size), {"loss/cloning": cloning}

    def value_range(self, logs: dict[str, float]) -> tuple[float, float] | None:
        return self.discounted_range(self.gamma)
