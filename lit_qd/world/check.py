"""Checking agents beside their clone, in a model that their training never saw."""

from typing import NamedTuple

import torch
from torch import Tensor

from lit_qd.networks.policies.residual import ResidualPolicy, Residuals, bounded
from lit_qd.world.coverage import Typical
from lit_qd.world.known import Known
from lit_qd.world.model import WorldModel, predicted
from lit_qd.world.rollouts import Episodes, Position, play, unroll

EPISODES = 32  # For each trial, without action noise and again with the logs'.
HALVINGS = 3  # Of the search for the largest share of its residual with which an agent passes.
NOISY_ALLOWANCE = 1.5  # Times the loss allowed without noise. The noisy episodes only look for a lack of margin.
PESSIMISM = 0.2  # The share of a typical reward that a step loses for each unit of out-of-distribution score.
# An episode is charged at most this mean score above the clone's. A model that has left the logs often fails to find
# its way back, where the real system would.
WORST_SCORE = 0.75
WORTHWHILE = 0.02  # Agent 0 must beat the clone by this share. Any residual carries risks that no model shows.
BEHIND = 2.5  # Times the allowed loss, which is how far an agent may fall behind one that has beaten the logs.
RARE = 0.001  # The share of its steps in which an agent may break a limit, beyond what cannot be avoided.
# The share of return at risk for each nat of divergence, where the model cannot tell what actions do. It is set so that
# walkers which fall only in the simulator are pulled back until they do not.
RISK = 0.7
TOLERANCE = 0.2  # A model that misses the logs' return by a larger share shrinks every residual in proportion.


class Check(NamedTuple):
    """Each of M candidates, at the largest share of its residual with which it passed. At 0 it is the clone."""

    scales: Tensor  # [M]
    gains: Tensor  # [M], pessimistic shares of the logs' return, above what the clone earns with the logs' noise.
    features: Tensor  # [M, F], means over its steps.
    violations: Tensor  # [M, L], the shares of its steps that break each limit.

    def at(self, index: Tensor) -> "Check":
        return Check(*(each[index] for each in self))

    def where(self, mask: Tensor, other: "Check") -> "Check":
        """These candidates where `mask` [M] is true, and elsewhere `other`'s."""
        return Check(*(new.where(mask.view(-1, *[1] * (new.ndim - 1)), old) for new, old in zip(self, other)))


@torch.no_grad()
def check(
    policy: ResidualPolicy,
    residuals: Residuals,
    world: WorldModel,
    known: Known,
    starts: Position,
    effect: Tensor,
    allowed: float,
    most: Tensor | float = 1.0,
    halvings: int = HALVINGS,
) -> tuple[Check, Tensor]:
    """Find the largest share of each residual, up to `most`, with which it gives up at most `allowed` of the return.

    An agent must pass as it will be run, and also under the logs' action noise. Each step's out-of-distribution score
    is charged, and one standard error is taken off. Agent 0 seeks return alone, so it keeps a residual only if that is
    `WORTHWHILE`, and no agent may fall far behind it. Its `unseen_loss` counts among what it gives up.
    `starts` are [EPISODES], and `effect` is the `noise_effect`.

    Also returns the model's error: the share by which the clone surely misses the logs' return, plus its own pessimism.
    """
    typical, count = known.typical, residuals.count
    size = typical.reward_size * typical.length
    noisy = (torch.arange(2 * EPISODES, device=starts.obs.device) >= EPISODES)[:, None]

    def played(scales: Tensor) -> Episodes:
        def residual(obs: Tensor) -> Tensor:
            return scales[:, None, None] * (bounded(residuals(obs)) if scales.any() else 1)

        def act(obs: Tensor, _: int) -> Tensor:
            return policy.noisy_action(obs, residual(obs), noisy * policy.noise(2 * EPISODES))

        def probe(obs: Tensor) -> Tensor:
            shift = residual(obs)
            action = known.applied(obs, policy.noisy_action(obs, shift, obs.new_zeros(())))
            return torch.stack([world.disagreement(obs, action), policy.divergence(obs, shift.expand_as(action))], -1)

        twice = (torch.cat([each, each]) for each in starts)
        start = Position(*(each.expand(len(scales), *each.shape) for each in twice))
        return play(world, known, act, start, probe=probe)

    clone = played(starts.obs.new_zeros(1))
    usual_scores = clone.ood_scores[0, EPISODES:] / typical.length
    worst_score, logged = usual_scores.median() + WORST_SCORE, typical.reward / typical.reward_size
    # Independent noise may cost more than the logged controller's own variation did. Agents get no credit for that.
    without_noise, with_noise = clone.returns[0].view(2, EPISODES) / size
    excess_cost = (without_noise.mean().clamp_max(logged) - with_noise.mean()).clamp_min(0)
    misses = with_noise + excess_cost - logged
    miss = torch.maximum(_lower_bound(misses), _lower_bound(-misses)).clamp_min(0)
    error = miss + PESSIMISM * usual_scores.clamp_max(worst_score).mean()

    def pessimistic(episodes: Episodes) -> Tensor:
        """[M, 2, E]: shares of the logs' return, without noise and with it."""
        scores = (episodes.ood_scores / typical.length).clamp_max(worst_score)
        return (episodes.returns / size - PESSIMISM * scores).unflatten(1, (2, EPISODES))

    def outcome(scales: Tensor, episodes: Episodes) -> Check:
        gains = _lower_bound(pessimistic(episodes)[:, 0] - noisy_clone) - excess_cost
        return Check(scales, gains, *episodes.means(EPISODES))

    deployed_clone, noisy_clone = pessimistic(clone)[0]
    best = Check(*(each.expand(count, *each.shape[1:]) for each in outcome(starts.obs.new_zeros(1), clone)))
    largest, unavoidable = (TOLERANCE / error).clamp_max(most), best.violations[0]
    for halving in range(halvings + 1):
        scales = (best.scales + largest / 2**halving).clamp_max(largest)
        episodes = played(scales)
        trial, shares = outcome(scales, episodes), pessimistic(episodes)
        unavoidable = torch.minimum(unavoidable, trial.violations[0])
        passes = _lower_bound(shares[:, 1] - noisy_clone) >= -NOISY_ALLOWANCE * allowed
        passes &= (trial.violations <= unavoidable + RARE).all(1) & (scales > best.scales)
        passes &= trial.gains - unseen_loss(episodes, effect) >= -allowed
        # No gain pays for straying, since the model cannot say what a lost episode earns.
        straying = episodes.ood_scores[:, :EPISODES].mean(1) / typical.length - usual_scores.mean()
        passes &= PESSIMISM * straying <= allowed
        saved = (clone.limit_costs[0] - episodes.limit_costs[0])[:EPISODES] / typical.length
        passes[0] &= _lower_bound(shares[0, 0] + saved - deployed_clone) >= WORTHWHILE
        lead = trial.gains[0].where(passes[0], best.gains[0])
        passes &= trial.gains >= least_gain(lead, allowed, typical)
        best = trial.where(passes, best)
        if (best.scales == largest).all():
            break
    return best, error


@torch.no_grad()
def noise_effect(policy: ResidualPolicy, world: WorldModel, known: Known, states: Position) -> Tensor:
    """How much the logs' action noise alters a step's change of state, in the units of `WorldModel.disagreement`.

    A plant may answer late, so the noise acts for the length of its history first. `states` are [P].
    """

    def act(obs: Tensor, _: int) -> Tensor:
        without_and_with = torch.arange(2, device=obs.device)[:, None, None]
        return policy.noisy_action(obs, obs.new_zeros(()), without_and_with * policy.noise(obs.shape[1]))

    start = Position(*(each.expand(2, *each.shape) for each in states))
    rollout = unroll(world, known, act, start, world.spaces.history + 1, 0 * world.noise_level)
    without, with_noise = predicted(rollout.end.obs - rollout.obs[:, -1], world.spaces) / world.units.change_scale
    return (with_noise - without).abs().mean()


def unseen_loss(episodes: Episodes, effect: Tensor) -> Tensor:
    """[M]: the share of its return that an agent may lose in ways that the model cannot show.

    A model learns what actions do from the logs' noise. Its members' disagreement on an agent's states, over the
    `effect` of that noise, is about the share of a residual's effect that it gets wrong. At 1 it knows nothing, and an
    agent is safe only as long as it keeps close to the clone.
    """
    means = (episodes.probed / episodes.lengths[..., None])[:, :EPISODES]
    disagreement, divergence = means.quantile(0.5, 1, interpolation="lower").T  # Lost episodes must not decide it.
    return RISK * divergence * (disagreement / effect).nan_to_num(1).clamp_max(1).square()


def least_gain(lead: Tensor, allowed: float, typical: Typical) -> Tensor:
    """The least that an agent must gain over the logs, where the best gains `lead`. All are shares of their return."""
    size = (typical.reward / typical.reward_size + lead).abs().clamp_min(1)  # Of the best's return, if that is larger.
    return (lead - BEHIND * allowed * size).clamp_min(-allowed)


def _lower_bound(gaps: Tensor) -> Tensor:
    """The mean over episodes, less one standard error."""
    return gaps.mean(-1) - gaps.std(-1) / EPISODES**0.5
