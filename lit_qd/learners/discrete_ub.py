"""Unique Behavior for discrete actions, from vectors or pixels.

The paper gives only results for this case, so the form is ours. Policies are categorical and critics have one output
for each action, so that exact expectations replace samples. There is no action gradient to diversify; discrete CQL's
penalty supplies the pessimism instead. On pixels all agents share one encoder, which only the critics train.

U enters the actor's loss as well as the value target. Exact expectations leave no noise for agents to start parting
from, so with the target alone they converge on one policy.
"""

import copy
import math

import torch
from torch import Tensor, nn

from lit_qd.datasets.profile import Profile
from lit_qd.errors import require_positive, require_range
from lit_qd.functional.diversity import discrete_uniqueness
from lit_qd.functional.values import value_logs
from lit_qd.learners.rescaling import standardize
from lit_qd.networks.critics import DiscreteCritics, chosen
from lit_qd.networks.optim import polyak
from lit_qd.networks.policies import CategoricalPolicy
from lit_qd.networks.scaling import Scaling
from lit_qd.training.data.offline import OfflineData
from lit_qd.training.data.samplers import Sampler
from lit_qd.training.learner import Learner
from lit_qd.training.optim import Adam
from lit_qd.types import Logs, Transition

BONUS_SHARE = 0.1  # Of the mean reward. A bonus as large as the reward makes it worth failing in order to differ.


class DiscreteUB(Learner):
    """Unique Behavior with categorical policies."""

    actions = ("discrete",)

    def __init__(
        self,
        num_agents: int = 3,
        num_critics: int = 2,
        hidden_size: int = 256,
        uniqueness_weight: float | None = None,
        conservative_weight: float = 1.0,
        entropy_share: float = 0.05,
        actor_bonus: bool = True,
        gamma: float = 0.99,
        tau: float = 0.005,
        learning_rate: float = 3e-4,
    ) -> None:
        """
        Args:
            num_agents: M, the size of the population.
            num_critics: N, the critics of each agent. Their minimum is the agent's value.
            hidden_size: Width of the hidden layers: two for vectors, and one after the encoder for pixels.
            uniqueness_weight: λ. The bonus adds up to λ·log M to each step's reward; 0 trains independent agents.
                By default that is a tenth of the logs' mean reward, which bounds the return given up for it.
            conservative_weight: On the penalty that keeps the logged action's value above the others'.
            entropy_share: The entropy that each agent is steered to, as a share of a uniform choice's. A high one
                spends the states where actions matter little on noise, instead of on differing.
            actor_bonus: Also put λ·U in the actor's loss. With it only in the value target, agents stay alike.
            gamma: Discount.
            tau: Rate at which the target critics follow.
            learning_rate: Of actors, critics and temperatures.
        """
        super().__init__()
        require_range(1, num_agents=num_agents, num_critics=num_critics, hidden_size=hidden_size)
        require_range(0, uniqueness_weight=uniqueness_weight or 0, conservative_weight=conservative_weight)
        require_range(0, 1, entropy_share=entropy_share, gamma=gamma, tau=tau)
        require_positive(learning_rate=learning_rate)
        self.num_agents, self.num_critics, self.hidden_size = num_agents, num_critics, hidden_size
        self.uniqueness_weight, self.conservative_weight = uniqueness_weight, conservative_weight
        self.entropy_share, self.gamma, self.tau, self.learning_rate = entropy_share, gamma, tau, learning_rate
        self.actor_bonus, self.bonus_weight = actor_bonus, uniqueness_weight or 0.0

    @property
    def actors(self) -> CategoricalPolicy:
        return self.population.policy  # type: ignore[return-value]

    def build(self, profile: Profile, scaling: Scaling) -> CategoricalPolicy:
        standardize(profile.statistics, scaling)
        spaces = profile.spaces
        sizes = spaces.action_choices, self.hidden_size, 1 if spaces.pixels else 2
        self.default_batch_size = 32 if spaces.pixels else 256
        actors = CategoricalPolicy(self.num_agents, spaces.input_size, *sizes, spaces.pixels)
        self.critics = DiscreteCritics(self.num_agents, self.num_critics, actors.encoder.size, *sizes)
        self.target_encoder = copy.deepcopy(actors.encoder).requires_grad_(False)
        self.targets = copy.deepcopy(self.critics).requires_grad_(False)
        self.log_temperature = nn.ParameterList([torch.zeros(self.num_agents, 1)])
        # No two losses share a weight, so one step on their sum is a step on each.
        self.optimizer = Adam(nn.ModuleList([actors, self.critics, self.log_temperature]), self.learning_rate)
        return actors

    def setup_data(self, data: OfflineData) -> Sampler:
        if self.uniqueness_weight is None:
            reward = self.trained_reward(data.dataset.reward / self.population.scaling.reward_scale)
            self.bonus_weight = BONUS_SHARE * abs(reward.mean().item()) / math.log(max(2, self.num_agents))
        return super().setup_data(data)

    def trained_reward(self, reward: Tensor) -> Tensor:
        return reward.sign() if self.profile.spaces.pixels else reward

    def update(self, batch: Transition, phase: str) -> Logs:
        temperature = self.log_temperature[0].detach().exp()  # [M, 1]
        target, bonus = self.td_target(batch, temperature)

        features = self.actors.encoder(batch.obs)
        values = self.critics(features)  # [M, N, B, K]
        logged = chosen(values, batch.action)
        gap = values.logsumexp(-1) - logged
        critic_loss = ((logged - target[:, None]).square() + self.conservative_weight * gap).mean(-1).sum(-1)

        log_probs = self.population.scaling.restricted(self.actors.given(features.detach()), batch.obs)  # [M, B, K]
        actor_loss = -self.soft_value(log_probs, values.detach(), temperature).mean(-1)
        if self.actor_bonus:
            actor_loss = actor_loss - self.bonus_weight * discrete_uniqueness(log_probs).mean(-1)
        entropy = -(log_probs.exp() * log_probs).detach().sum(-1).mean(-1)
        temperature_loss = self.log_temperature[0][:, 0] * (entropy - self.entropy_share * self.most_entropy(batch.obs))

        self.optimizer.descend((critic_loss + actor_loss + temperature_loss).sum())
        polyak(self.targets, self.critics, self.tau)
        polyak(self.target_encoder, self.actors.encoder, self.tau)
        losses = {"loss/critic": critic_loss, "loss/actor": actor_loss, "loss/conservative_gap": gap}
        policy = {"policy/entropy": entropy, "policy/uniqueness": bonus, "policy/temperature": temperature}
        return losses | value_logs(logged) | policy

    @torch.no_grad()
    def td_target(self, batch: Transition, temperature: Tensor) -> tuple[Tensor, Tensor]:
        """The value target and the uniqueness in it, both [M, B]. The bonus is taken at s′ and not discounted."""
        log_probs = self.population.scaling.restricted(self.actors(batch.next_obs), batch.next_obs)
        value = self.soft_value(log_probs, self.targets(self.target_encoder(batch.next_obs)), temperature)
        bonus = discrete_uniqueness(log_probs)
        reward = self.trained_reward(batch.reward)
        return reward + (1 - batch.terminated) * (self.bonus_weight * bonus + self.gamma * value), bonus

    @staticmethod
    def soft_value(log_probs: Tensor, values: Tensor, temperature: Tensor) -> Tensor:
        """[M, B]: the expectation of the least critic's value, plus the entropy's worth."""
        return (log_probs.exp() * (values.amin(1) - temperature[..., None] * log_probs)).sum(-1)

    def most_entropy(self, obs: Tensor) -> Tensor | float:
        """That of a uniform choice among the legal ones."""
        if not self.profile.spaces.masked:
            return math.log(self.profile.spaces.action_choices)
        return self.population.scaling.history.legal(obs).sum(-1).clamp_min(1).log().mean()

    def value_range(self, logs: dict[str, float]) -> tuple[float, float] | None:
        entropy = max(logs["policy/temperature"], 1.0) * math.log(self.profile.spaces.action_choices)
        bonuses = entropy + self.bonus_weight * math.log(self.num_agents)
        return self.discounted_range(self.gamma, self.conservative_weight, bonuses + self.conservative_weight)
