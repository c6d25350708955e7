"""Model rollouts: episodes played inside a `WorldModel`."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lit_qd.world.coverage import Typical
from lit_qd.world.model import WorldModel

SCORE_EVERY = 4  # Steps between out-of-distribution scores. One costs two steps of the model, and it changes slowly.
MODEL_NOISE = 0.25  # Of the model's own error. It is drawn apart for each observation, so all of it would be too harsh.

Actor = Callable[[Tensor, int], Tensor]  # From observations [M, P, O] and the step's index to actions [M, P, A].


class Rollout(NamedTuple):
    """The next T steps of P episodes for each of M policies. Fields are [M, T, P] unless they say otherwise."""

    obs: Tensor  # [M, T, P, O], before each step.
    last_obs: Tensor  # [M, P, O]
    age: Tensor  # Steps since the episode began.
    reward: Tensor
    terminated: Tensor
    ood_score: Tensor
    lost: Tensor  # Whether the model can no longer say what happens.


def unroll(
    world: WorldModel, typical: Typical, act: Actor, obs: Tensor, age: Tensor, steps: int, noise: Tensor | float
) -> Rollout:
    """Go on from `obs` [M, P, O] at `age` [M, P]. States and scores are differentiable, and rewards are not.

    `noise`, a number or [P, 1], is the share of the model's own error that is added to each step. All M policies meet
    the same random numbers, so that their differences are their own.

    Far from the logs a model may promise any reward. So as the score rises from 1 to 2, whatever a step earns above
    the `typical` reward is taken away.
    """
    like = {"dtype": obs.dtype, "device": obs.device}
    history = []
    for step, disturbance in enumerate(noise * torch.randn(steps, *obs.shape[1:], **like)):  # type: ignore[call-overload]
        action = act(obs, step)
        following, heads = world.step(obs, action, disturbance)
        history.append((obs, action, heads))
        obs = following
    states, actions, heads = (torch.stack(column, 1) for column in zip(*history))
    reward, terminated = world.outcome(heads, torch.rand_like(heads[0, ..., 0]))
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
    reward = reward - doubt * (reward - typical.reward).clamp_min(0)
    return Rollout(states, obs, age[:, None] + index[:, None], reward, terminated, score, lost)


def until_first(over: Tensor) -> Tensor:
    """[M, T, P]: true up to and including each episode's first step that is `over`."""
    return over.cumsum(1) == over.long()


class EpisodeAverages(nn.Module):
    """Each agent's return and mean state over whole episodes, estimated from short pieces of them.

    It keeps running means of the reward, the rate of termination and the state in each of a few bands of age, and
    weighs the bands by the chance of living to see them, as a life table does. So pieces may begin at any age.
    """

    bands = 16
    totals: Tensor  # [M, bands, 3 + O]: steps, reward, terminations and states.

    def __init__(self, num_agents: int, obs_size: int) -> None:
        super().__init__()
        self.register_buffer("totals", torch.zeros(num_agents, self.bands, 3 + obs_size))

    def tally(self, rollout: Rollout, counted: Tensor, limit: int) -> Tensor:
        """The `totals` of the `counted` [M, T, P] steps, where episodes last at most `limit`."""
        band = rollout.age.flatten(1) // math.ceil(limit / self.bands)
        member = (band[:, None] == torch.arange(self.bands, device=band.device)[:, None]) & counted.flatten(1)[:, None]
        columns = torch.stack([torch.ones_like(rollout.reward), rollout.reward, rollout.terminated], -1)
        return member.to(columns.dtype) @ torch.cat([columns, rollout.obs], -1).flatten(1, 2).detach()

    def estimate(self, totals: Tensor, limit: int) -> tuple[Tensor, Tensor]:
        """Returns [M] and mean states [M, O]."""
        width, seen = math.ceil(limit / self.bands), totals[..., :1]
        widths = (limit - width * torch.arange(self.bands, device=totals.device)).clamp(0, width)
        means = totals[..., 1:] / seen.clamp_min(1e-12)
        hazard = means[..., 1].clamp(1e-9, 1 - 1e-6)
        log_survival = widths * (-hazard).log1p()  # Through each band.
        steps = (log_survival.cumsum(1) - log_survival).exp() * -log_survival.expm1() / hazard * (seen[..., 0] > 0)
        states = (steps[..., None] * means[..., 2:]).sum(1) / steps.sum(1, keepdim=True).clamp_min(1e-12)
        return (steps * means[..., 0]).sum(1), states


class Episodes(NamedTuple):
    """Whole model episodes, E for each of M policies."""

    returns: Tensor  # [M, E]
    ood_totals: Tensor  # [M, E], the sum of the steps' out-of-distribution scores.
    state_totals: Tensor  # [M, E, O]
    lengths: Tensor  # [M, E]


@torch.no_grad()
def play(world: WorldModel, typical: Typical, act: Actor, obs: Tensor, noise: float = MODEL_NOISE) -> Episodes:
    """Play from `obs` [M, E, O] until termination or the time limit. A lost episode goes on, and shows in its score."""
    alive, age = torch.ones_like(obs[..., 0], dtype=torch.bool), torch.zeros_like(obs[..., 0])
    returns, scores, steps, states = (torch.zeros_like(like) for like in (age, age, age, obs))
    piece = 2 * SCORE_EVERY  # Short, so that memory does not grow with the length of an episode.
    for start in range(0, typical.limit, piece):
        rollout = unroll(world, typical, act, obs, age + start, min(piece, typical.limit - start), noise)
        counted = until_first(rollout.terminated) & alive[:, None]
        returns += (counted * rollout.reward).sum(1)
        scores += (counted * rollout.ood_score).sum(1)
        states += (counted[..., None] * rollout.obs).sum(1)
        steps += counted.sum(1)
        obs, alive = rollout.last_obs, alive & ~rollout.terminated.any(1)
        if not alive.any():
            break
    return Episodes(returns, scores, states, steps)
