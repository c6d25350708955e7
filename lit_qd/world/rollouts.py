"""Model rollouts: episodes played inside a `WorldModel`."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lit_qd.world.known import Known
from lit_qd.world.model import WorldModel

SCORE_EVERY = 4  # Steps between out-of-distribution scores. One costs two steps of the model, and it changes slowly.
LIMIT_MARGIN = 0.25  # Standard deviations short of a limit at which a step begins to pay for it, since models err.
LIMIT_COST = 5.0  # Typical rewards that a step pays at the limit itself. Beyond it the cost rises to four times that.

Actor = Callable[[Tensor, int], Tensor]  # From observations [M, P, I] and the step's index to actions [M, P, A].


class Position(NamedTuple):
    """Where P episodes of each of M policies stand."""

    obs: Tensor  # [M, P, I]
    age: Tensor  # [M, P], steps since the episode began.
    row: Tensor  # [M, P], the logged step whose exogenous readings come next.


class Rollout(NamedTuple):
    """The next T steps of P episodes for each of M policies. Fields are [M, T, P] unless they say otherwise."""

    obs: Tensor  # [M, T, P, I], before each step.
    age: Tensor
    reward: Tensor
    terminated: Tensor
    ood_score: Tensor
    lost: Tensor  # Whether the model can no longer say what happens.
    excess: Tensor  # [M, T, P, L] and [M, T, P, F]; see `Scores`.
    features: Tensor
    end: Position

    @property
    def limit_cost(self) -> Tensor:
        """In typical rewards."""
        return LIMIT_COST * (1 + self.excess / LIMIT_MARGIN).clamp(0, 4).sum(-1)


def unroll(world: WorldModel, known: Known, act: Actor, start: Position, steps: int, noise: Tensor) -> Rollout:
    """Play on from `start`. States, scores and rewards are differentiable.

    `noise`, [R] or [P, R], is the multiple of the model's own error that is added to each step. All M policies meet
    the same random numbers, so that their differences are their own.

    Far from the logs a model may promise any reward. So as the score rises from 1 to 2, whatever a step earns above
    the typical reward is taken away.
    """
    obs, age, row = start
    history = []
    for step, disturbance in enumerate(noise * obs.new_empty(steps, obs.shape[1], noise.shape[-1]).normal_()):
        action = known.applied(obs, act(obs, step))
        readings, heads = world.step(obs, action, disturbance)
        history.append((obs, action, heads))
        obs, row = known.advance(obs, action, readings, row)
    states, actions, heads = (torch.stack(column, 1) for column in zip(*history))
    reward, terminated = world.outcome(heads, torch.rand_like(heads[0, ..., 0]))
    scores = known.scores(states, actions, obs)
    reward = reward if scores.reward is None else scores.reward
    index = torch.arange(steps, device=obs.device)
    # Nothing is known of what follows a terminal step, so that step is scored in its place.
    last = (terminated.cumsum(1) == 0).sum(1, keepdim=True)
    scored = torch.minimum(index[min(SCORE_EVERY, steps) - 1 :: SCORE_EVERY, None], last)[..., None]
    score, lost = world.out_of_distribution(
        *(x.gather(1, scored.expand(-1, -1, -1, x.shape[-1])) for x in (states, actions))
    )
    nearest = (index // SCORE_EVERY).clamp_max(score.shape[1] - 1)
    score, lost = score[:, nearest], (lost & (scored[..., 0] < last))[:, nearest]
    doubt = (score.detach() - 1).clamp(0, 1) * ~terminated  # The members are not fitted to a terminal step's change.
    reward = reward - doubt * (reward - known.typical.reward).clamp_min(0)
    ages, end = age[:, None] + index[:, None], Position(obs, age + steps, row)
    return Rollout(states, ages, reward, terminated, score, lost, scores.excess, scores.features, end)


def until_first(over: Tensor) -> Tensor:
    """[M, T, P]: true up to and including each episode's first step that is `over`."""
    return over.cumsum(1) == over.long()


class EpisodeAverages(nn.Module):
    """Each agent's return and mean features over whole episodes, estimated from short pieces of them.

    It keeps running means of the reward, the rate of termination and the features in each of a few bands of age, and
    weighs the bands by the chance of living to see them, as a life table does. So pieces may begin at any age.
    """

    bands = 16
    totals: Tensor  # [M, bands, 3 + F]: steps, reward, terminations and features.

    def __init__(self, num_agents: int, feature_size: int) -> None:
        super().__init__()
        self.register_buffer("totals", torch.zeros(num_agents, self.bands, 3 + feature_size))

    def tally(self, rollout: Rollout, counted: Tensor, limit: int) -> Tensor:
        """The `totals` of the `counted` [M, T, P] steps, where episodes last at most `limit`."""
        band = rollout.age.flatten(1) // math.ceil(limit / self.bands)
        member = (band[:, None] == torch.arange(self.bands, device=band.device)[:, None]) & counted.flatten(1)[:, None]
        columns = torch.stack([torch.ones_like(rollout.reward), rollout.reward, rollout.terminated], -1)
        return member.to(columns.dtype) @ torch.cat([columns, rollout.features], -1).flatten(1, 2).detach()

    def estimate(self, totals: Tensor, limit: int) -> tuple[Tensor, Tensor]:
        """Returns [M] and mean features [M, F]."""
        width, seen = math.ceil(limit / self.bands), totals[..., :1]
        widths = (limit - width * torch.arange(self.bands, device=totals.device)).clamp(0, width)
        means = totals[..., 1:] / seen.clamp_min(1e-12)
        hazard = means[..., 1].clamp(1e-9, 1 - 1e-6)
        log_survival = widths * (-hazard).log1p()  # Through each band.
        steps = (log_survival.cumsum(1) - log_survival).exp() * -log_survival.expm1() / hazard * (seen[..., 0] > 0)
        states = (steps[..., None] * means[..., 2:]).sum(1) / steps.sum(1, keepdim=True).clamp_min(1e-12)
        return (steps * means[..., 0]).sum(1), states


class Episodes(NamedTuple):
    """Sums over the steps of whole model episodes, E for each of M policies."""

    lengths: Tensor  # [M, E]
    returns: Tensor  # [M, E]
    ood_scores: Tensor  # [M, E]
    strayed: Tensor  # [M, E], the steps whose score is above 1.
    limit_costs: Tensor  # [M, E]
    violations: Tensor  # [M, E, L], the steps that break each limit.
    features: Tensor  # [M, E, F]
    probed: Tensor  # [M, E, K]; see `play`.

    def means(self, count: int | None = None) -> tuple[Tensor, Tensor]:
        """Features [M, F] and violations [M, L], as means over the steps of all episodes or of the first `count`."""
        steps = self.lengths[:, :count].sum(1, keepdim=True)
        return self.features[:, :count].sum(1) / steps, self.violations[:, :count].sum(1) / steps


@torch.no_grad()
def play(
    world: WorldModel,
    known: Known,
    act: Actor,
    start: Position,
    limit: int | None = None,
    probe: Callable[[Tensor], Tensor] = lambda obs: obs[..., :0],
) -> Episodes:
    """Play until termination or the time limit. A lost episode goes on, and shows in its score.

    `probe` maps observations [M, E, I] to K numbers. It is asked every few steps, and each answer stands for those.
    """
    alive, limit = torch.ones_like(start.age, dtype=torch.bool), limit or known.typical.limit
    totals: list[Tensor] = []
    piece = 2 * SCORE_EVERY  # Short, so that memory does not grow with the length of an episode.
    for first in range(0, limit, piece):
        rollout = unroll(world, known, act, start, min(piece, limit - first), world.noise_level)
        counted = (until_first(rollout.terminated) & alive[:, None]).to(start.obs.dtype)
        score, broken = rollout.ood_score, rollout.excess > 0
        probed = probe(start.obs)[:, None]
        steps = counted, rollout.reward, score, score > 1, rollout.limit_cost, broken, rollout.features, probed
        sums = [(each * (counted if each.ndim == 3 else counted[..., None])).sum(1) for each in steps]
        totals = [before + more for before, more in zip(totals, sums)] or sums
        start, alive = rollout.end, alive & ~rollout.terminated.any(1)
        if not alive.any():
            break
    return Episodes(*totals)
