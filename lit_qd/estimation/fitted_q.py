"""Fitted Q evaluation (Le, Voloshin and Yue 2019) of many agents at once, on the task's reward alone.

Each agent has a few critics, each fitted to its own resample of the episodes. They give the advantage
A(s, a) = Q(s, a) − Q(s, π(s)) of every logged action, and by the performance difference lemma

    agent's return = logged return − Σ_t A(s_t, a_t)

That is on the scale of an episode's return, and errors in the level of Q cancel. The discount is only how far ahead an
action's effect is followed.

Logs cannot show what an action does that they never tried. So each critic has two outputs: a trusting one, which
extrapolates, and a wary one, for which every unsupported action risks the worst outcome. It gives the estimate.
"""

import copy
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from tqdm import tqdm

from lit_qd.data.dataset import Dataset
from lit_qd.errors import InputError, require_range
from lit_qd.estimation.support import Support
from lit_qd.networks.population import Population
from lit_qd.networks.scaling import Scaling
from lit_qd.networks.stacked import NormedMLP
from lit_qd.training import hardware
from lit_qd.training.optim import Adam, polyak

GAMMA, UPDATES = 0.99, 6000
MEMBERS, WIDTH, BATCH = 3, 64, 256
TAU, LEARNING_RATE = 0.05, 2e-3
HAZARD = 0.05  # The chance of the worst outcome in one step, for each unit of strangeness beyond the support.
MOST_ROWS, MEASURED_ROWS = 1_000_000, 50_000
T_QUANTILE = 2.92  # Student's, for 90 % of MEMBERS estimates.


class _Rows(NamedTuple):
    """Logged steps in the critics' units. Rewards are centred, so that a value of 0 is the data's average."""

    obs: Tensor  # [T, O]
    action: Tensor  # [T, A]
    reward: Tensor  # [T]
    next_obs: Tensor  # [T, O]
    terminated: Tensor  # [T]
    next_actions: Tensor  # [T, M, A]
    next_hazard: Tensor  # [T, M]
    weights: Tensor  # [T, MEMBERS]


class _Critics(nn.Module):
    """`ending`, `worst` and `best` are the values of a termination, of the worst outcome, and of the best."""

    def __init__(self, agents: int, inputs: int, gamma: float, ending: float, worst: float, best: float) -> None:
        super().__init__()
        self.agents, self.gamma, self.ending, self.worst, self.best = agents, gamma, ending, worst, best
        self.net = NormedMLP(agents * MEMBERS, inputs, 2, WIDTH)
        self.scale = 1 / math.sqrt(1 - gamma)

    def forward(self, obs: Tensor, actions: Tensor) -> Tensor:
        """[M, MEMBERS, B, 2], trusting then wary, for `actions` [B, A] or [M, B, A]."""
        inputs = torch.cat([obs.expand(self.agents, -1, -1), actions.expand(self.agents, -1, -1)], -1)
        return self.scale * self.net(inputs.repeat_interleave(MEMBERS, 0)).unflatten(0, (self.agents, MEMBERS))

    def state_value(self, obs: Tensor, actions: Tensor, hazard: Tensor) -> Tensor:
        """The same for each agent's own `actions`, with the `hazard` [M, B] that they carry."""
        trusting, wary = self(obs, actions).clamp(min(self.worst, self.ending), max(self.best, self.ending)).unbind(-1)
        return torch.stack([trusting, wary + hazard[:, None] * (self.worst - wary).clamp_max(0)], -1)


def estimate_returns(
    populations: Sequence[Population], dataset: Dataset, gamma: float = GAMMA, updates: int = UPDATES, seed: int = 0
) -> dict[str, Any]:
    """Estimate the episode return of every agent of `populations`, with an interval. It keeps the random state."""
    require_range(0, 0.9999, gamma=gamma)
    require_range(1, updates=updates)
    if dataset.spaces.pixels:
        raise InputError("Returns cannot be estimated from images; give an environment with --env.")
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return _estimate(populations, dataset, gamma, updates)


def _estimate(populations: Sequence[Population], dataset: Dataset, gamma: float, updates: int) -> dict[str, Any]:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    dtype = torch.bfloat16 if hardware.fastest_precision(device.type == "cuda") == "bf16-mixed" else None
    statistics, scaling, choices = dataset.profile().statistics, Scaling(dataset.spaces), dataset.spaces.action_choices
    assert statistics is not None
    scaling.standardize(statistics.obs_mean, statistics.obs_std)
    unit, centre = statistics.reward_std or statistics.reward_magnitude or 1.0, dataset.reward.mean().item()

    def encoded(action: Tensor) -> Tensor:
        return nn.functional.one_hot(action, choices).float() if choices else scaling.action(action)

    def acted(obs: Tensor) -> Tensor:
        """[M, T, A], as each agent acts when it is evaluated."""
        acts = [each.sample if each.policy.evaluated_by_sampling else each.act for each in populations]
        return torch.cat([encoded(torch.cat([act(part) for act in acts])) for part in obs.split(4096)], 1).to(device)

    index = torch.randperm(len(dataset))[:MOST_ROWS]
    logged = dataset.rows(index)
    obs, next_obs = scaling.obs(logged.obs).to(device), scaling.obs(logged.next_obs).to(device)
    action, next_actions = encoded(logged.action).to(device), acted(logged.next_obs)
    support = Support(obs, action, choices > 0, dtype)
    episode = torch.arange(len(dataset.episode_lengths)).repeat_interleave(dataset.episode_lengths)[index]
    # Long episodes are resampled in stretches, so that a log of one episode has an interval too.
    stretch = (episode + index // 1000).unique(return_inverse=True)[1]
    weights = torch.empty(int(stretch.max()) + 1, MEMBERS).exponential_()[stretch]
    reward, terminated = ((logged.reward - centre) / unit).to(device), logged.terminated.to(device)
    hazard = _hazard(support.strangeness(next_obs, next_actions))
    by_row = next_actions.transpose(0, 1).contiguous(), hazard.T.contiguous()
    rows = _Rows(obs, action, reward, next_obs, terminated, *by_row, weights.to(device))

    def forever(reward: float) -> float:
        return (reward - centre) / unit / (1 - gamma)

    worst = min(statistics.reward_min, 0) if dataset.terminated.any() else statistics.reward_min
    values = forever(0), forever(worst), forever(statistics.reward_max)
    critics = _Critics(len(next_actions), obs.shape[1] + action.shape[1], gamma, *values).to(device)
    critics.net.compute_dtype = critics.net.trunk.compute_dtype = dtype
    critics = _fit(critics, rows, updates)

    own = acted(logged.obs[:MEASURED_ROWS])
    strangeness = support.strangeness(obs[:MEASURED_ROWS], own)
    parts = zip(obs.split(2000), action.split(2000), own.split(2000, 1), _hazard(strangeness).split(2000, 1))
    gaps = [(critics.state_value(s, mine, risk) - critics(s, a)).sum(2) for s, a, mine, risk in parts]
    steps = len(dataset) / len(dataset.episode_lengths)
    gains = (torch.stack(gaps).sum(0) / own.shape[1] * unit * steps).double().cpu()  # [M, MEMBERS, 2]
    limits = min(worst, statistics.reward_min) * steps, statistics.reward_max * steps
    return _summary(gains, dataset, limits) | {
        "gamma": gamma,
        "unsupported": (strangeness > 1).double().mean(1).tolist(),
    }


def _hazard(strangeness: Tensor) -> Tensor:
    return -(-HAZARD * (strangeness - 1).clamp_min(0)).expm1()


def _fit(critics: _Critics, rows: _Rows, updates: int) -> _Critics:
    """Returns the target critics, which are the smoother."""
    targets = copy.deepcopy(critics).requires_grad_(False)
    optimizer = Adam(critics, LEARNING_RATE, updates).to(rows.obs.device)
    for _ in tqdm(range(updates), "Fitted Q evaluation", unit=" updates", delay=2, mininterval=1, disable=None):
        index = torch.randint(len(rows.obs), (BATCH,), device=rows.obs.device)
        batch = _Rows(*(field.index_select(0, index) for field in rows))
        following = targets.state_value(batch.next_obs, batch.next_actions.transpose(0, 1), batch.next_hazard.T)
        target = batch.reward[:, None] + critics.gamma * following.masked_fill(
            batch.terminated[:, None], critics.ending
        )
        errors = (critics(batch.obs, batch.action) - target).square().sum(-1)
        optimizer.descend((batch.weights.T * errors).mean(-1).sum())
        polyak(targets, critics, TAU)
    return targets


def _summary(gains: Tensor, dataset: Dataset, limits: tuple[float, float]) -> dict[str, Any]:
    """From each critic's estimate of an agent's gain over the data, [M, MEMBERS, 2], to estimates and intervals."""
    returns = dataset.episode_returns
    logged = returns.mean().item()
    spread, means = torch.std_mean(logged + gains, 1)  # [M, 2]
    margin = T_QUANTILE * spread
    low, high = (means - margin).amin(1), (means + margin).amax(1)
    # An episode of the agent's may outlast the logged ones, so the ceiling is loose; the floor is not.
    estimate, low, high = (x.clamp_min(min(limits[0], returns.min().item())) for x in (means[:, 1], low, high))
    error = 1.645 * returns.std(correction=0).item() / math.sqrt(len(returns))
    order = estimate.argsort(descending=True, stable=True)
    return {
        "contenders": order[high[order] >= low[order[0]]].tolist(),  # The best, and all that cannot be told from it.
        "estimates": estimate.tolist(),
        "estimate_intervals": torch.stack([low, high], 1).tolist(),
        "data_return": logged,
        "data_return_interval": [logged - error, logged + error],
    }
