"""Checking agents beside their clone, in a model that their training never saw."""

from typing import NamedTuple

import torch
from torch import Tensor

from lit_qd.networks.policies.residual import ResidualPolicy, Residuals, bounded
from lit_qd.world.coverage import Typical
from lit_qd.world.model import WorldModel
from lit_qd.world.rollouts import Episodes, play

EPISODES = 32  # For each trial, without action noise and again with the logs'.
HALVINGS = 3  # Of the search for the largest share of its residual with which an agent passes.
NOISY_ALLOWANCE = 1.5  # Times the loss allowed without noise. The noisy episodes only look for a lack of margin.
PESSIMISM = 0.2  # The share of a typical reward that a step loses for each unit of out-of-distribution score.
# An episode is charged at most this mean score above the clone's. A model that has left the logs often fails to find
# its way back, where the real system would.
WORST_SCORE = 0.75
WORTHWHILE = 0.02  # Agent 0 must beat the clone by this share. Any residual carries risks that no model shows.
TOLERANCE = 0.2  # A model that misses the logs' return by a larger share shrinks every residual in proportion.


class Check(NamedTuple):
    """Gains are shares of the logs' return, above what the clone earns with the logs' noise."""

    scales: Tensor  # [M], the largest with which each agent passed. At 0 it is the clone.
    gains: Tensor  # [M], pessimistic, at those scales.
    mean_states: Tensor  # [M, O], at those scales.
    model_error: Tensor  # The share by which the clone misses the logs' return, plus its own pessimism.


@torch.no_grad()
def check(
    policy: ResidualPolicy, residuals: Residuals, world: WorldModel, first_obs: Tensor, typical: Typical, allowed: float
) -> Check:
    """Find the largest share of each of `residuals` with which its agent gives up at most `allowed` of the return.

    An agent must pass as it will be run, and also under the logs' action noise. Each step's out-of-distribution score
    is charged, and one standard error is taken off. Agent 0 seeks return alone, so it keeps a residual only if that is
    `WORTHWHILE`.
    """
    starts, size = first_obs[:EPISODES].repeat(2, 1), typical.reward_size * typical.length
    noisy = (torch.arange(2 * EPISODES, device=starts.device) >= EPISODES)[:, None]

    def played(scales: Tensor) -> Episodes:
        def act(obs: Tensor, _: int) -> Tensor:
            residual = scales[:, None, None] * bounded(residuals(obs))
            return policy.noisy_action(obs, residual, noisy * policy.noise(2 * EPISODES))

        return play(world, typical, act, starts.repeat(len(scales), 1, 1))

    scales = starts.new_zeros(len(residuals.weights[0]))
    clone = played(scales)
    usual_scores = clone.ood_totals[0, EPISODES:] / typical.length
    miss = (clone.returns[0, EPISODES:].mean() - typical.reward * typical.length).abs() / size
    error, worst_score = miss + PESSIMISM * usual_scores.mean(), usual_scores.median() + WORST_SCORE

    def pessimistic(episodes: Episodes) -> Tensor:
        """[M, 2, E]: shares of the logs' return, without noise and with it."""
        scores = (episodes.ood_totals / typical.length).clamp_max(worst_score)
        return (episodes.returns / size - PESSIMISM * scores).unflatten(1, (2, EPISODES))

    deployed_clone, noisy_clone = pessimistic(clone)[0]
    gains, states = _lower_bound(deployed_clone - noisy_clone).expand_as(scales), _mean_states(clone)
    largest = (TOLERANCE / error).clamp_max(1)
    for halving in range(HALVINGS + 1):
        trial = (scales + largest / 2**halving).clamp_max(largest)
        episodes = played(trial)
        shares = pessimistic(episodes)
        deployed, with_noise = _lower_bound(shares - noisy_clone).unbind(1)
        passes = (deployed >= -allowed) & (with_noise >= -NOISY_ALLOWANCE * allowed) & (trial > scales)
        passes[0] &= _lower_bound(shares[0, 0] - deployed_clone) >= WORTHWHILE
        scales, gains = torch.where(passes, trial, scales), torch.where(passes, deployed, gains)
        states = torch.where(passes[:, None], _mean_states(episodes), states)
        if (scales == largest).all():
            break
    return Check(scales, gains, states, error)


def _mean_states(episodes: Episodes) -> Tensor:
    """[M, O], without action noise."""
    return episodes.state_totals[:, :EPISODES].sum(1) / episodes.lengths[:, :EPISODES].sum(1, keepdim=True)


def _lower_bound(gaps: Tensor) -> Tensor:
    """The mean over episodes, less one standard error."""
    return gaps.mean(-1) - gaps.std(-1) / EPISODES**0.5
