"""Anchored UB: good and different agents in minutes, by starting from the data's own behaviour.

`ResidualLearner` trains more candidates than there are agents, in a model of the logs, and here each is pushed away
from the others. In a second model each is then checked, and pulled back towards the clone until it passes. Those that
are still furthest apart become the agents. No simulator is stepped.

Where the UB paper rewards unlike actions, this pushes mean *states* apart, with the force of DOMiNO (Zahavy et al.,
2023): different actions are cheap, and often lead to the same gait.
"""

import math

import torch
from torch import Tensor

from lit_qd.errors import require_positive, require_range
from lit_qd.functional.diversity import most_spread, pair_distances, spacing_force
from lit_qd.learners.residual_learner import ResidualLearner
from lit_qd.training.processes import mean_over_processes
from lit_qd.world.check import WORTHWHILE, Check

SPARE = 0.75  # Extra candidates for each agent that seeks to differ, to replace those that the check pulls back.
OVERSHOOT = 1.2  # Times the spacing wanted, beyond which residuals shrink. A smaller excess is the check's own noise.
SHRINKINGS = 3  # At most. Half a residual gives more than half the spacing, so one does not always suffice.


class AnchoredUB(ResidualLearner):
    """The quick learner: agents grow apart from a clone of the data in a model of it, and are checked in another."""

    def __init__(
        self,
        num_agents: int = 5,
        max_return_loss: float = 0.1,
        spacing: float = 1.4,
        uniqueness_weight: float = 1.0,
        hidden_size: int = 160,
        reward_weight: float = 0.5,
        anchor_weight: float = 0.02,
        support_weight: float = 0.15,
        horizon: int | None = None,
        imagined_episodes: int | None = None,
        learning_rate: float = 5e-3,
        model_updates: int | None = None,
    ) -> None:
        """
        Args:
            num_agents: M, the size of the population. Agent 0 seeks return alone.
            max_return_loss: The share of the logs' return that an agent may give up for being different. Where agent 0
                gains much, the others also stay within 2.5 times this share of it.
            spacing: The distance wanted between agents' mean states, or their `measures` if the logs' mapping has any,
                in standard deviations of the data.
            uniqueness_weight: λ, which scales the push towards that spacing. With 0 every agent seeks return alone.
            hidden_size: Width of the clone and the models. Each agent's own networks are two fifths as wide.
            reward_weight: On the normalised advantage in return. It is eight times as much for agent 0.
            anchor_weight: On the KL divergence of an agent from the clone.
            support_weight: The share of a typical reward that training charges for a unit of out-of-distribution score.
            horizon: Steps of the model in each update, through which gradients pass. By default 24, and up to 48 for
                a plant whose history shows a lag.
            imagined_episodes: How many model episodes each candidate plays at once. By default 32, and half as many if
                the horizon is over 32 steps.
            learning_rate: At its peak, for the clone and the models. The agents' is three quarters of it.
            model_updates: Updates of the clone and the models; the rest of the run trains the agents. By default this
                follows the size of the data, up to 3500. 600 updates of the agents come after.
        """
        super().__init__(max_return_loss, hidden_size, horizon, imagined_episodes, learning_rate, model_updates)
        require_range(1, num_agents=num_agents)
        require_range(0, uniqueness_weight=uniqueness_weight, reward_weight=reward_weight)
        require_range(0, anchor_weight=anchor_weight, support_weight=support_weight)
        require_positive(spacing=spacing)
        self.num_agents, self.spacing = num_agents, spacing
        self.uniqueness_weight, self.reward_weight = uniqueness_weight, reward_weight
        self.anchor_weight, self.support_weight = anchor_weight, support_weight

    def candidate_count(self) -> int:
        return self.num_agents + math.ceil(SPARE * (self.num_agents - 1))

    def inherit(self, weights: dict[str, Tensor]) -> None:
        """The candidates begin as the run's agents, rather than as those that its check left out."""
        agents = {
            f"candidates.{name}": weights[f"population.policy.residuals.{name}"]
            for name in self.candidates.state_dict()
        }
        super().inherit(weights | agents)

    def wanted_spacing(self) -> float:
        return self.spacing if self.uniqueness_weight else 0.0

    def wanted_forces(self, features: Tensor, share: Tensor) -> Tensor:
        return spacing_force(features, self.spacing * share)

    def make_agents(self) -> None:
        """Check the candidates in the held-out model, pull back those that fall short, and keep the most different."""
        outcome, error = self.check_candidates()
        # Training sees a slow state, such as a heading, too late to stop it. Spacing beyond that wanted is only risk.
        for _ in range(SHRINKINGS):
            spacing = pair_distances(outcome.features[self.choose(outcome)].cpu()).mean().item()
            if not spacing > OVERSHOOT * self.spacing:  # It is NaN for one agent.
                break
            differs = self.differs().flatten()
            shrunk, _ = self.check_candidates(outcome.scales * torch.where(differs, self.spacing / spacing, 1.0))
            outcome = shrunk.where(differs & (shrunk.scales > 0) & (shrunk.gains > outcome.gains - WORTHWHILE), outcome)
        chosen = self.choose(outcome)
        self.policy.adopt(self.candidates, chosen)
        self.keep_check(outcome.at(chosen), error)

    def check_candidates(self, most: Tensor | float = 1.0) -> tuple[Check, Tensor]:
        """Their `check`, averaged over the processes."""
        outcome, error = self.check(self.candidates, most)
        *averaged, error = mean_over_processes(*outcome, error)
        return Check(*averaged), error

    def choose(self, outcome: Check) -> Tensor:
        """[M]: the best candidate, and those that are furthest apart."""
        standing = self.standing(outcome)
        return standing[most_spread(outcome.features[standing], self.num_agents, self.wanted_spacing())]

    def standing(self, outcome: Check) -> Tensor:
        """[C]: the best candidate first, and also in place of any that passed with no share of its residual."""
        order = torch.arange(len(outcome.gains), device=outcome.gains.device)
        lead, best = outcome.gains.where(outcome.scales > 0, -math.inf).max(0)
        if self.profile.objectives.rewarded and lead > outcome.gains[0] + WORTHWHILE:
            order[0], order[best] = best, 0
        return order.where(outcome.scales[order] > 0, order[0])
