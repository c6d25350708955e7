"""APT (Liu and Abbeel 2021): reward the distance R from a state to its neighbours in the batch.

R is measured between states, or as in URLB between representations that forward and inverse dynamics models shape. The
Shannon, Rényi and Behavioral rewards differ only in the function they apply to it. A state is not its own neighbour.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from lit_qd.networks.stacked import StackedMLP, Trunk
from lit_qd.online.reward import IntrinsicReward
from lit_qd.training.optim import Adam
from lit_qd.types import Logs, Spaces, Window

MOST_STRETCH = 20  # A coordinate's unit is at least its standard deviation over this, so that none decides R alone.


def shannon_reward(radius: Tensor) -> Tensor:
    return radius.log1p()


def renyi_reward(radius: Tensor, q: float) -> Tensor:
    """(R^(1−q) − 1)/(1 − q). RISE's plain R^(1−q) falls with R for q > 1, and so would pay for crowding."""
    log_radius = radius.clamp_min(1e-3).log()
    return log_radius if q == 1 else ((1 - q) * log_radius).expm1() / (1 - q)


def behavioral_reward(radius: Tensor, alpha: float, beta: float) -> Tensor:
    """The Behavioral Entropy paper's R·exp(−β L^α)·L^α, L = log(R + 1). It is not Shannon's reward at α = 1."""
    power = radius.log1p() ** alpha
    return radius * (-beta * power).exp() * power


def neighbour_radius(points: Tensor, k: int, kth: bool) -> Tensor:
    """[B]: the mean distance from each of [B, D] points to its k nearest others, or the distance to the k-th."""
    centred = points - points.mean(0)
    norms = centred.square().sum(-1)
    itself = torch.eye(len(points), dtype=torch.bool, device=points.device)
    squared = (norms[:, None] + norms - 2 * centred @ centred.T).masked_fill(itself, math.inf)
    nearest = squared.topk(k, largest=False).values.clamp_min(0).sqrt()  # Rounding can take a square below zero.
    return nearest[:, -1] if kth else nearest.mean(-1)


def in_units_of_change(obs: Tensor, next_obs: Tensor) -> Tensor:
    """States [B, O], with each coordinate divided by its root mean square change, and 0 if it never changes.

    Distance then grows with the time needed to cover it. In units of standard deviation, the many coordinates that
    change at every step, such as velocities and forces, drown the few that say where the body is.
    """
    change = (next_obs - obs).square().mean(0).sqrt()
    return torch.where(change > 0, obs / change.maximum(obs.std(0) / MOST_STRETCH), 0)


class APT(IntrinsicReward):
    """`shape` turns R into the reward. With a representation `size` of 0, R is measured between states.

    If those are `scaled`, they are in units of their change, and R is divided by its mean over the batch.
    """

    def __init__(
        self,
        spaces: Spaces,
        hidden_size: int,
        size: int,
        learning_rate: float,
        shape: Callable[[Tensor], Tensor],
        k: int,
        kth: bool,
        scaled: bool,
    ) -> None:
        super().__init__()
        self.size, self.shape, self.k, self.kth, self.scaled = size, shape, k, kth, scaled
        if size:
            self.trunk = Trunk(1, spaces.obs_size, size)
            self.predictor = StackedMLP(1, size + spaces.action_size, size, hidden_size, 1, wide_head=True).orthogonal()
            self.inverse = StackedMLP(1, 2 * size, spaces.action_size, hidden_size, 1).orthogonal()
            self.optimizer = Adam(nn.ModuleList([self.trunk, self.predictor, self.inverse]), learning_rate)

    def forward(self, batch: Window) -> tuple[Tensor, Logs]:
        logs = self.learn(batch) if self.size else {}
        with torch.no_grad():
            radius = neighbour_radius(self.points(batch), self.k, self.kth)
        reward = self.shape(radius / radius.mean().clamp_min(1e-12) if self.scaled else radius)
        return reward, logs | {"reward/mean_radius": radius, "reward/max_radius": radius.amax()}

    def points(self, batch: Window) -> Tensor:
        if self.size:
            return self.trunk(batch.obs[None])[0].to(batch.obs.dtype)
        return in_units_of_change(batch.obs, batch.next_obs) if self.scaled else batch.obs

    def learn(self, batch: Window) -> Logs:
        """Both errors are norms, not squares, and nothing is detached."""
        here, there = self.trunk(torch.cat([batch.obs, batch.next_obs])[None]).chunk(2, 1)
        predicted = self.predictor(torch.cat([here, batch.action[None].to(here.dtype)], -1))
        forward_loss = torch.linalg.vector_norm(there - predicted, dim=-1).mean()
        guessed = self.inverse(torch.cat([here, there], -1)).tanh()
        inverse_loss = torch.linalg.vector_norm(batch.action - guessed, dim=-1).mean()
        self.optimizer.descend(forward_loss + inverse_loss)
        return {"loss/forward": forward_loss, "loss/inverse": inverse_loss}
