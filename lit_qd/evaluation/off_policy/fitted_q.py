"""Fitted Q evaluation (Le, Voloshin and Yue 2019) of many agents at once, on the task's reward alone.

Each agent has a few critics, each fitted to its own resample of the episodes. By the performance difference lemma,

    agent's return = logged return − Σ_t [ r_t + γ V(s_t+1) − V(s_t) ]

over a logged episode, where V is the agent's value. That is on the scale of an episode's return; the discount is only
how far ahead an action's effect is followed.

Logs cannot show what an action does that they never tried. So each critic has two outputs: an optimistic one, which
extrapolates, and a pessimistic one, for which every unsupported action risks the worst outcome.
"""

import copy
import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lit_qd.networks.optim import Adam, polyak
from lit_qd.networks.stacked import NormedMLP
from lit_qd.types import Transition

MEMBERS, WIDTH, BATCH = 3, 64, 256
TAU, LEARNING_RATE = 0.05, 2e-3
HAZARD = 0.05  # The chance of the worst outcome in one step, for each unit of out-of-distribution score above 1.


class Choices(NamedTuple):
    """What M agents would do in T states."""

    actions: Tensor  # [M, T, A]
    ood_score: Tensor  # [M, T]

    def at(self, rows: Tensor) -> "Choices":
        return Choices(self.actions.index_select(1, rows), self.ood_score.index_select(1, rows))


class FittedQ(nn.Module):
    """Rewards are centred. The arguments after `gamma` are values: of a termination, the worst outcome, and bounds."""

    def __init__(
        self, agents: int, inputs: int, gamma: float, ending: float, worst: float, least: float, most: float
    ) -> None:
        super().__init__()
        self.agents, self.gamma, self.ending, self.worst = agents, gamma, ending, worst
        self.bounds = min(least, ending), max(most, ending)
        self.net = NormedMLP(agents * MEMBERS, inputs, 2, WIDTH)

    def forward(self, obs: Tensor, actions: Tensor) -> Tensor:
        """[M, MEMBERS, B, 2], optimistic then pessimistic, for `actions` [B, A] or [M, B, A]."""
        inputs = torch.cat([obs.expand(self.agents, -1, -1), actions.expand(self.agents, -1, -1)], -1)
        values = self.net(inputs.repeat_interleave(MEMBERS, 0)).unflatten(0, (self.agents, MEMBERS))
        return values / math.sqrt(1 - self.gamma)

    def value(self, obs: Tensor, own: Choices) -> Tensor:
        """The same for each agent's own actions."""
        optimistic, pessimistic = self(obs, own.actions).clamp(*self.bounds).unbind(-1)
        hazard = -(-HAZARD * (own.ood_score[:, None] - 1).clamp_min(0)).expm1()
        return torch.stack([optimistic, pessimistic + hazard * (self.worst - pessimistic).clamp_max(0)], -1)

    def backup(self, batch: Transition, following: Choices) -> Tensor:
        future = self.value(batch.next_obs, following).masked_fill(batch.terminated[:, None], self.ending)
        return batch.reward[:, None] + self.gamma * future

    def fitted(self, logged: Transition, following: Choices, weights: Tensor, updates: int) -> "FittedQ":
        """Learn from rows weighted by `weights` [MEMBERS, T], and return the target critics, which are the smoother."""
        targets = copy.deepcopy(self).requires_grad_(False)
        optimizer = Adam(self, LEARNING_RATE, updates).to(weights.device)
        for _ in range(updates):
            rows = torch.randint(len(logged.obs), (BATCH,), device=weights.device)
            batch = Transition(*(field.index_select(0, rows) for field in logged))
            errors = (self(batch.obs, batch.action) - targets.backup(batch, following.at(rows))).square().sum(-1)
            optimizer.descend((weights.index_select(1, rows) * errors).mean(-1).sum())
            polyak(targets, self, TAU)
        return targets

    def gain(self, logged: Transition, own: Choices, following: Choices) -> Tensor:
        """[M, MEMBERS, 2]: each agent's reward above the logged behaviour's, a step, over the rows that `own` has."""
        total = logged.obs.new_zeros(self.agents, MEMBERS, 2)
        for rows in torch.arange(own.actions.shape[1], device=logged.obs.device).split(2000):
            batch = Transition(*(field[rows] for field in logged))
            total += (self.value(batch.obs, own.at(rows)) - self.backup(batch, following.at(rows))).sum(2)
        return total / own.actions.shape[1]
