"""A learned model of the logs: where an action leads, what it earns, and how far that can be trusted."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from lit_qd.networks.stacked import SkipMLP
from lit_qd.types import Logs, Spaces, Transition

MEMBERS = 2  # The fewest that can disagree. For the same time, two accurate members serve better than more.
LOST = 3.0  # A rollout is lost when members disagree this many times more than on all but a thousandth of the logs.
NEGLIGIBLE = 0.01  # A disagreement, as a share of a usual change of state, that matters little however unusual it is.
FURTHEST = 1.0  # Standard deviations beyond the logged range at which a rollout is lost.
LEAST_NOISE = 0.25  # Of the model's own error. Where that is not real noise, adding all of it would be too harsh.


def predicted(obs: Tensor, spaces: Spaces) -> Tensor:
    """[..., R]: the readings that a model predicts, which are all but the exogenous ones."""
    if not spaces.exogenous:
        return obs[..., : spaces.obs_size]
    return torch.cat([obs[..., : spaces.affected], obs[..., spaces.affected + spaces.exogenous : spaces.obs_size]], -1)


class Units(NamedTuple):
    """What the model takes from the data without learning it, in the learner's scaled units."""

    obs_low: Tensor  # [I]
    obs_high: Tensor  # [I]
    obs_limits: Tensor  # [2, R]. Where the logs pile up at an end of their range, that end; elsewhere, far beyond it.
    change_scale: Tensor  # [R], the standard deviation of s′ − s.
    reward_mean: Tensor  # [2], of the steps that go on and of those that terminate.
    reward_scale: Tensor  # [2]
    reward_range: Tensor  # [2]
    terminates: Tensor  # Whether any logged episode does.

    @classmethod
    def of(cls, logged: Transition, spaces: Spaces) -> "Units":
        ends = logged.terminated > 0
        going = ~ends if (~ends).sum() > 1 else torch.ones_like(ends)  # A terminal s′ may not be stored.
        rewards = logged.reward[going], logged.reward[ends if ends.any() else going]
        std, mean = (torch.stack(each) for each in zip(*(torch.std_mean(each, correction=0) for each in rewards)))
        std = std.clamp_min(std[0]).clamp_min(1e-3)
        low = torch.minimum(logged.obs.amin(0), logged.next_obs.amin(0))
        high = torch.maximum(logged.obs.amax(0), logged.next_obs.amax(0))
        at_ends = torch.stack([(logged.next_obs < low + 1e-3).sum(0), (logged.next_obs > high - 1e-3).sum(0)])
        room = 2 * FURTHEST * (at_ends <= max(3, len(ends) / 1000))
        return cls(
            obs_low=low,
            obs_high=high,
            obs_limits=predicted(torch.stack([low - room[0], high + room[1]]), spaces),
            change_scale=predicted(logged.next_obs - logged.obs, spaces)[going].std(0, correction=0).clamp_min(1e-3),
            reward_mean=mean,
            reward_scale=std,
            reward_range=torch.stack([logged.reward.min() - std[0], logged.reward.max() + std[0]]),
            terminates=ends.any(),
        )


class WorldModel(nn.Module):
    """An ensemble that predicts the change of readings, the size of its own error, the reward and termination.

    A terminating step's reward has a head of its own, so that a goal's prize does not leak into the steps before it.
    Row i of any batch belongs to member i mod `MEMBERS`.
    """

    usual_disagreement: Tensor  # [2], its 90th and 99.9th percentile on the logs.
    noise_level: Tensor  # [R], the noise of a model rollout, in units of the predicted error.

    def __init__(self, spaces: Spaces, hidden_size: int) -> None:
        super().__init__()
        self.spaces, readings = spaces, spaces.obs_size - spaces.exogenous
        self.heads = [readings, readings, 3]
        self.net = SkipMLP(MEMBERS, spaces.input_size + spaces.action_width, sum(self.heads), hidden_size, 4)
        self.register_buffer("noise_level", torch.full((readings,), LEAST_NOISE))
        self.register_buffer("usual_disagreement", torch.ones(2))

    def set_units(self, units: Units) -> None:
        for name, value in units._asdict().items():
            self.register_buffer(name, value, persistent=False)

    @property
    def units(self) -> Units:
        return Units(*(self._buffers[name] for name in Units._fields))  # type: ignore[arg-type]

    def forward(self, obs: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The change and the log of its mean absolute error, in units of `change_scale`, and the `outcome` heads."""
        inputs = torch.cat([obs, action], -1)
        outputs = self.net(inputs.view(-1, MEMBERS, inputs.shape[-1]).transpose(0, 1))
        change, log_error, heads = outputs.transpose(0, 1).reshape(*obs.shape[:-1], -1).split(self.heads, -1)
        return change, log_error, heads

    def losses(self, batch: Transition) -> Logs:
        """Terms to be summed. The change matters most, and the weights keep the other heads from crowding it out."""
        units, ended = self.units, batch.terminated
        change, log_error, heads = self(batch.obs, batch.action)
        error, log_error = self._error(change, batch), _bounded(log_error)
        laplace = error.detach().abs() * (-log_error).exp() + log_error
        reward_errors = heads[:, :2] - (batch.reward[:, None] - units.reward_mean) / units.reward_scale
        return {
            "dynamics": (_robust(error) * (1 - ended)).mean(),
            "error_scale": 0.01 * (laplace.mean(-1) * (1 - ended)).mean(),
            "reward": 0.2 * _robust(torch.where(ended[:, None] > 0, reward_errors[:, 1:], reward_errors[:, :1])).mean(),
            "termination": 0.5 * binary_cross_entropy_with_logits(_termination_logit(heads), ended),
        }

    def log_error(self, batch: Transition) -> Tensor:
        """[B]: the log of how far the predicted change is off."""
        error = self._error(self(batch.obs, batch.action)[0], batch)
        return (error.square().mean(-1) + NEGLIGIBLE**2).log() / 2 * (1 - batch.terminated)

    def _error(self, change: Tensor, batch: Transition) -> Tensor:
        return change - predicted(batch.next_obs - batch.obs, self.spaces) / self.units.change_scale

    def step(self, obs: Tensor, action: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The next `predicted` readings and the `outcome` heads. `noise` is in units of the predicted error."""
        units = self.units
        change, log_error, heads = self(obs, action)
        change = torch.addcmul(change, _bounded(log_error.detach()).exp(), noise)
        readings = torch.addcmul(predicted(obs, self.spaces), change, units.change_scale)
        return readings.clamp(*units.obs_limits), heads

    def outcome(self, heads: Tensor, uniform: Tensor) -> tuple[Tensor, Tensor]:
        """The reward, and whether the step terminates, as decided by the `uniform` draws."""
        units = self.units
        terminated = (uniform < _termination_logit(heads).sigmoid()) & units.terminates
        going, ending = torch.addcmul(units.reward_mean, heads[..., :2], units.reward_scale).unbind(-1)
        return torch.where(terminated, ending, going).clamp(*units.reward_range), terminated

    def disagreement(self, obs: Tensor, action: Tensor) -> Tensor:
        """[...]: the mean absolute gap between the members' changes."""
        return self._gaps(obs, action).mean(-1).view(obs.shape[:-1])

    def _gaps(self, obs: Tensor, action: Tensor) -> Tensor:
        inputs = torch.cat([obs, action], -1)
        first, second = self.net(inputs.view(1, -1, inputs.shape[-1]).expand(MEMBERS, -1, -1))[..., : self.heads[0]]
        return (first - second).abs()

    @torch.no_grad()
    def calibrate(self, obs: Tensor, action: Tensor) -> None:
        """Note how far the fitted members disagree on these logged rows, and how much of their error is real noise.

        Members that err only for want of fit disagree by about their error. Those that face noise agree.
        """
        gaps, errors = self._gaps(obs, action), _bounded(self(obs, action)[1]).exp()
        noise = math.sqrt(math.pi / 2) * (1 - 2 * gaps.mean(0) / errors.mean(0))  # From a mean absolute error to a σ.
        self.noise_level.copy_(noise.clamp_min(LEAST_NOISE))
        ordered = gaps.mean(-1).sort().values.clamp_min(1e-6)
        self.usual_disagreement.copy_(torch.stack([ordered[int(share * len(ordered))] for share in (0.9, 0.999)]))

    def out_of_distribution(self, obs: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """A score, and whether the model is lost.

        The score is 0 on nine tenths of the logs, and about 1 at twice their disagreement. Leaving their range adds to
        it, since members often extrapolate alike.
        """
        units, (usual, most) = self.units, self.usual_disagreement
        disagreement = self.disagreement(obs, action)
        beyond = (obs - obs.clamp(units.obs_low, units.obs_high)).abs().amax(-1) / FURTHEST
        score = ((disagreement - usual) / (usual + NEGLIGIBLE)).clamp_min(0) + 4 * beyond
        return score.clamp_max(8), (disagreement > LOST * (most + NEGLIGIBLE)) | (beyond > 1)  # Its tail is heavy.


def _bounded(log_error: Tensor) -> Tensor:
    return (log_error - 2).clamp(-7, 1)  # It starts near a typical error.


def _termination_logit(heads: Tensor) -> Tensor:
    return heads[..., 2] - 6  # It starts near a typical rate.


def _robust(error: Tensor) -> Tensor:
    """Nearly the length of the error, so that rare impacts do not drown the rest.

    A sum of absolute errors would fit each coordinate's median, whose bias adds up along a rollout.
    """
    return (error.square().mean(-1) + 0.05**2).sqrt() - 0.05
