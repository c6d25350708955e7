"""Conservative Q-learning (Kumar et al. 2020): SAC whose critics also push down the value of actions not in the data.

    L_Q = Σ_j mean (Q_j(s, a) − y)² + weight · mean [ logsumexp_i Q_j(s, a_i) − Q_j(s, a) ]

The a_i are drawn uniformly, from π(·|s) and from π(·|s′). Two codebases go by this name, and each is a preset. Of
ExORL's we mend two slips: it applies tanh twice, and it averages log π over action dimensions where it should sum.
"""

import copy
import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor, nn

from lit_qd.datasets.profile import Profile
from lit_qd.errors import require_choice, require_positive, require_range
from lit_qd.functional.distributions import Gaussian
from lit_qd.functional.values import value_logs
from lit_qd.learners.rescaling import CONTROL_REWARD, rescale_unusual, standardize
from lit_qd.networks.critics import Critics
from lit_qd.networks.optim import polyak
from lit_qd.networks.policies import GaussianPolicy
from lit_qd.networks.scaling import Scaling
from lit_qd.networks.stacked import NormedMLP
from lit_qd.training.learner import Learner
from lit_qd.training.optim import Adam
from lit_qd.types import Logs, Transition


@dataclass(frozen=True)
class Preset:
    hidden_size: int
    conservative_weight: float
    samples: int
    tau: float
    learning_rate: float
    actor_learning_rate: float
    batch_size: int
    updates: int


PRESETS = {
    "corl": Preset(256, 10.0, 10, 0.005, 3e-4, 3e-5, 256, 1_000_000),
    "exorl": Preset(1024, 0.01, 3, 0.01, 1e-4, 1e-4, 1024, 100_000),
}


class CQL(Learner):
    """A single policy with a pessimistic critic."""

    def __init__(
        self,
        preset: Literal["corl", "exorl"] = "corl",
        hidden_size: int | None = None,
        conservative_weight: float | None = None,
        samples: int | None = None,
        gamma: float = 0.99,
        tau: float | None = None,
        learning_rate: float | None = None,
        actor_learning_rate: float | None = None,
    ) -> None:
        """
        Args:
            preset: `corl` for D4RL, `exorl` for exploratory data. It sets the networks, the estimate of the
                logsumexp, and every setting below that is left out; their values are given in that order.
            hidden_size: Width of every hidden layer: 256 or 1024.
            conservative_weight: On the penalty: 10 or 0.01.
            samples: Actions from each of the three sources: 10 or 3.
            gamma: Discount.
            tau: Rate at which the target critics follow: 0.005 or 0.01.
            learning_rate: Of the critics: 3e-4 or 1e-4.
            actor_learning_rate: Of the actor and the temperature: 3e-5 or 1e-4.
        """
        super().__init__()
        require_choice(PRESETS, preset=preset)
        self.preset, self.hidden_size, self.conservative_weight = preset, hidden_size, conservative_weight
        self.samples, self.gamma, self.tau = samples, gamma, tau
        self.learning_rate, self.actor_learning_rate = learning_rate, actor_learning_rate
        given: dict[str, Any] = {name: getattr(self, name, None) for name in vars(PRESETS[preset])}
        self.chosen = chosen = replace(PRESETS[preset], **{name: x for name, x in given.items() if x is not None})
        require_range(1, hidden_size=chosen.hidden_size, samples=chosen.samples)
        require_range(0, conservative_weight=chosen.conservative_weight)
        require_range(0, 1, gamma=gamma, tau=chosen.tau)
        require_positive(learning_rate=chosen.learning_rate, actor_learning_rate=chosen.actor_learning_rate)
        self.default_updates, self.default_batch_size = chosen.updates, chosen.batch_size

    def build(self, profile: Profile, scaling: Scaling) -> GaussianPolicy:
        assert profile.statistics is not None
        obs, actions, width = profile.spaces.input_size, profile.spaces.action_size, self.chosen.hidden_size
        if self.preset == "corl":
            standardize(profile.statistics, scaling)
            actor, temperature = GaussianPolicy(1, obs, actions, width, 3, least_log_std=-20), 1.0
            self.critics = Critics.plain(1, 2, obs, actions, width, 3)
            self.critics.net.orthogonal(math.sqrt(2), head_gain=0.01)
        else:
            rescale_unusual(profile.statistics, scaling, CONTROL_REWARD)
            # Starting at 1/A keeps ExORL's first entropy weight.
            actor, temperature = GaussianPolicy(1, obs, actions, width, 2, least_log_std=-10, normed=True), 1 / actions
            actor.net.orthogonal()
            self.critics = Critics(1, 2, lambda count: NormedMLP(count, obs + actions, 1, width).orthogonal())
        self.targets = copy.deepcopy(self.critics).requires_grad_(False)
        self.log_temperature = nn.ParameterList([torch.full((1,), math.log(temperature))])
        self.critic_optimizer = Adam(self.critics, self.chosen.learning_rate)
        self.actor_optimizer = Adam(actor, self.chosen.actor_learning_rate)
        self.temperature_optimizer = Adam(self.log_temperature, self.chosen.actor_learning_rate)
        return actor

    def update(self, batch: Transition, phase: str) -> Logs:
        """Step the critics, then the actor against the new critics, then the temperature and the targets."""
        policy: Gaussian = self.population.policy(batch.obs)  # [1, B, A]
        critic_loss, logs = self.critic_loss(batch, policy)
        self.critic_optimizer.descend(critic_loss)

        raw, temperature = policy.sample(), self.log_temperature[0].detach().exp()
        log_prob = policy.squashed_log_prob(raw)
        actor_loss = (temperature * log_prob - self.critics(batch.obs, raw.tanh()).min(1).values).mean()
        self.actor_optimizer.descend(actor_loss)

        entropy = -log_prob.detach().mean()
        self.temperature_optimizer.descend((self.log_temperature[0] * (entropy + batch.action.shape[-1])).sum())
        polyak(self.targets, self.critics, self.chosen.tau)
        policy_logs = {"policy/entropy": entropy, "policy/temperature": temperature}
        return {"loss/critic": critic_loss, "loss/actor": actor_loss, **logs, **policy_logs}

    def critic_loss(self, batch: Transition, policy: Gaussian) -> tuple[Tensor, Logs]:
        with torch.no_grad():
            following: Gaussian = self.population.policy(batch.next_obs)
            future = self.targets(batch.next_obs, following.sample().tanh())[0].amin(0)
            target = batch.reward + self.gamma * (1 - batch.terminated) * future
            actions, log_probs = self.proposals(policy, following)
        values = self.critics.of_many(batch.obs, torch.cat([batch.action[None], actions]))  # [2, 1 + 3K, B]
        logged = values[:, 0]
        # CORL weights each sample by its density. ExORL does not, and counts the logged action among them.
        gap = (values[:, 1:] - log_probs if self.preset == "corl" else values).logsumexp(1) - logged
        loss = ((logged - target).square() + self.chosen.conservative_weight * gap).mean(-1).sum()
        return loss, {"loss/conservative_gap": gap, **value_logs(logged)}

    def proposals(self, policy: Gaussian, following: Gaussian) -> tuple[Tensor, Tensor]:
        """Actions [3K, B, A] from the three sources, and the log-density [3K, B] that each was drawn with."""
        count = self.chosen.samples
        both = Gaussian(*(torch.cat(parts).repeat_interleave(count, 0) for parts in zip(policy, following)))
        raw = both.sample()
        uniform = 2 * torch.rand_like(raw[:count]) - 1
        flat = torch.full_like(uniform[..., 0], -raw.shape[-1] * math.log(2))
        return torch.cat([uniform, raw.tanh()]), torch.cat([flat, both.squashed_log_prob(raw)])

    def value_range(self, logs: dict[str, float]) -> tuple[float, float] | None:
        # The penalty shifts a step's value by about its weight, in either direction.
        return self.discounted_range(self.gamma, self.chosen.conservative_weight, self.chosen.conservative_weight)
