"""Checking agents beside their clone, in a model that their training never saw."""

from typing import NamedTuple

import torch
from torch import Tensor

from lit_qd.networks.policies.residual import ResidualPolicy
from lit_qd.world.coverage import Typical
from lit_qd.world.model import WorldModel
from lit_qd.world.rollouts import Episodes, play

SCALES = (1.0, 0.8, 0.6, 0.3, 0.0)  # The shares of its residual that an agent is tried with. The last is the clone.
EPISODES = 32  # For each scale, with action noise and again without.
MODEL_NOISE = 0.25  # Of the model's own error. It is drawn apart for each observation, so all of it would be too harsh.
# An episode is charged at most this mean score, since a model that has left the logs often fails to find its way back.
WORST_SCORE = 0.75
WORTHWHILE = 0.02  # Agent 0 must beat the clone by this share. Any residual carries risks that no model shows.
TOLERANCE = 0.2  # A model that misses the logs' return by a larger share shrinks every residual in proportion.


class Check(NamedTuple):
    """Gains are shares of the logs' return, above what the clone earns with the logs' noise."""

    scales: Tensor  # [M], the largest with which each agent passed.
    gains: Tensor  # [M], pessimistic, at those scales.
    mean_states: Tensor  # [M, O], at those scales.
    model_error: Tensor  # The share by which the clone misses the logs' return, plus its own pessimism.


@torch.no_grad()
def check(
    policy: ResidualPolicy, world: WorldModel, first_obs: Tensor, typical: Typical, allowed: float, pessimism: float
) -> Check:
    """Find the largest share of its residual with which each agent gives up at most `allowed` of the return.

    An agent must pass as it will be run, and also under the logs' action noise, which shows its margin. Each step's
    out-of-distribution score costs `pessimism` of a typical reward, and one standard error is taken off.
    Agent 0 seeks return alone, so it keeps a residual only if that is `WORTHWHILE`.
    """
    agents, starts, size = policy.num_agents, first_obs[:EPISODES], typical.reward_size * typical.length

    def played(scales: Tensor, noisy: bool) -> Episodes:
        """Every agent at each of S `scales`, as M·S policies."""

        def act(obs: Tensor, _: int) -> Tensor:
            residual = policy.residual(obs.view(agents, -1, obs.shape[-1])).view(agents, len(scales), EPISODES, -1)
            residual = (scales[:, None, None] * residual).flatten(0, 1)
            return policy.noisy_action(obs, residual, noisy * policy.noise(EPISODES))

        return play(world, act, starts.repeat(agents * len(scales), 1, 1), typical.limit, MODEL_NOISE)

    def pessimistic(episodes: Episodes) -> Tensor:
        scores = (episodes.ood_totals / typical.length).clamp_max(WORST_SCORE)
        return (episodes.returns / size - pessimism * scores).view(agents, -1, EPISODES)

    clone = played(starts.new_zeros(1), True)
    miss = (clone.returns.mean() - typical.reward * typical.length).abs() / size
    error = miss + pessimism * clone.ood_totals.mean() / typical.length
    scales = starts.new_tensor(SCALES) * (TOLERANCE / error).clamp_max(1)

    noisy = played(scales, True)
    deployed = noisy if policy.evaluated_by_sampling else played(scales, False)
    gaps = torch.stack([pessimistic(deployed), pessimistic(noisy)]) - pessimistic(noisy)[:, -1:]  # [2, M, S, E]
    gains = _lower_bound(gaps)
    passes = (gains >= -allowed).all(0)
    passes[0] &= _lower_bound(gaps[0, 0] - gaps[0, 0, -1]) >= WORTHWHILE
    passes |= scales == 0
    chosen = torch.arange(agents, device=starts.device), passes.int().argmax(1)
    return Check(scales[chosen[1]], gains[0][chosen], deployed.mean_states.unflatten(0, (agents, -1))[chosen], error)


def _lower_bound(gaps: Tensor) -> Tensor:
    """The mean over episodes, less one standard error."""
    return gaps.mean(-1) - gaps.std(-1) / EPISODES**0.5
