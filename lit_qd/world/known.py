"""What is known of the task without learning it: how inputs move on, exogenous readings, and the user's formulas."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from lit_qd.formulas import Formula, Values
from lit_qd.networks.scaling import Scaling
from lit_qd.types import Objectives, Transition
from lit_qd.world.coverage import Coverage, Typical


class Scores(NamedTuple):
    """What the formulas make of some steps [...]."""

    reward: Tensor | None  # In the learner's scaled units, if the reward has a formula.
    excess: Tensor  # [..., L], by how much each limit is broken, in standard deviations of the data.
    features: Tensor  # [..., F], along which agents differ: the measures if there are any, else the affected readings.


class Known(nn.Module):
    """The parts of a model rollout that need no model. Observations and actions are in the learner's scaled units.

    Each episode follows a row of the logs, from which its exogenous readings are replayed. All tensors here come from
    the logs, and so are not saved.
    """

    typical: Typical
    exogenous: Tensor  # [T, X], after each logged step.
    successors: Tensor  # [T], the row that a replay goes on with.
    excess_scale: Tensor  # [L]
    measure_mean: Tensor  # [K], in the better episodes.
    measure_scale: Tensor  # [K]
    whole_mean: Tensor  # [K], each measure's mean and least value in all of the logs.
    whole_least: Tensor

    def __init__(self, scaling: Scaling, objectives: Objectives) -> None:
        super().__init__()
        self._scaling, self.history, self.spaces = (scaling,), scaling.history, scaling.history.spaces
        self.reward = Formula(objectives.reward, "reward") if objectives.reward else None
        self.limits = [Formula(text, "limits").excess() for text in objectives.limits]
        self.measures = [Formula(text, name) for name, text in objectives.measures.items()]
        self.feature_size = len(self.measures) or self.spaces.affected

    @property
    def scaling(self) -> Scaling:
        return self._scaling[0]  # The population owns and saves it.

    def set_logs(self, logged: Transition, coverage: Coverage) -> None:
        self.typical, rows = coverage.typical, coverage.rows
        values = self._values(logged.obs[rows], logged.action[rows], logged.next_obs[rows])
        excess, measures = (_stacked(each, values, logged.reward[rows]) for each in (self.limits, self.measures))
        tables = {"excess_scale": _spread(excess), "measure_mean": measures.mean(0), "measure_scale": _spread(measures)}
        every = _stacked(self.measures, self._values(logged.obs, logged.action, logged.next_obs), logged.reward)
        tables |= {"whole_mean": every.mean(0), "whole_least": every.amin(0)}
        if self.spaces.exogenous:
            tables["exogenous"] = self._exogenous(logged.next_obs).clone()
            tables["successors"] = self._successors(logged, rows)
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    def at_bound(self, obs: Tensor, action: Tensor) -> Tensor:
        """For each logged action: 1 if it could be no larger, −1 if it could be no smaller, and otherwise 0."""
        if self.spaces.action_choices:
            return torch.zeros_like(action)
        low, high = (self.applied(obs, torch.full_like(action, end)) for end in (-1, 1))
        return (action >= high - 1e-5).to(action.dtype) - (action <= low + 1e-5).to(action.dtype)  # Rescaling rounds.

    def applied(self, obs: Tensor, action: Tensor) -> Tensor:
        """With a rate limit, the part of a move that stays within the bounds."""
        if not self.scaling.limited:
            return action
        inputs = self.scaling.native_obs(obs)
        return self.scaling.action(self.scaling.native_action(action, inputs), inputs)

    def advance(self, obs: Tensor, action: Tensor, predicted: Tensor, row: Tensor) -> tuple[Tensor, Tensor]:
        """The next observation, given the readings that a model has `predicted`, and the next row."""
        spaces, scaling = self.spaces, self.scaling
        readings = [predicted[..., : spaces.affected]]
        if spaces.exogenous:
            row = row % len(self.successors)  # A run may have been resumed with shorter logs.
            readings.append(self.exogenous[row])
            row = self.successors[row]
        if spaces.masked:
            readings.append(predicted[..., spaces.affected :].round())
        following = torch.cat(readings, -1) if len(readings) > 1 else predicted
        if spaces.input_size == spaces.obs_size:
            return following, row
        mean, scale = (self.history.readings(each) for each in (scaling.obs_mean, scaling.obs_scale))
        inputs = scaling.native_obs(obs)
        inputs = self.history.advance(inputs, following * scale + mean, scaling.native_action(action, inputs))
        return scaling.obs(inputs), row

    def scores(self, obs: Tensor, action: Tensor, last_obs: Tensor) -> Scores:
        """Of the steps [M, T, P] of rollouts that end in `last_obs` [M, P, I]."""
        like = obs[..., 0]
        if not (self.reward or self.limits or self.measures):
            return Scores(None, obs[..., :0], obs[..., : self.feature_size])
        values = self._values(obs, action, torch.cat([obs[:, 1:], last_obs[:, None]], 1))
        measures = (_stacked(self.measures, values, like) - self.measure_mean) / self.measure_scale
        return Scores(
            _stacked([self.reward], values, like)[..., 0] / self.scaling.reward_scale if self.reward else None,
            _stacked(self.limits, values, like) / self.excess_scale,
            measures if self.measures else obs[..., : self.feature_size],
        )

    def _values(self, obs: Tensor, action: Tensor, following: Tensor) -> Values:
        scaling = self.scaling
        inputs = scaling.native_obs(obs)
        return self.history.values(inputs, scaling.native_action(action, inputs), scaling.native_obs(following))

    def _exogenous(self, obs: Tensor) -> Tensor:
        return obs[..., self.spaces.affected : self.spaces.affected + self.spaces.exogenous]

    def _successors(self, logged: Transition, pool: Tensor) -> Tensor:
        """The next row; or where the logs break off, the one of `pool` whose exogenous readings and time fit best."""

        def outside(obs: Tensor) -> Tensor:
            return torch.cat([self._exogenous(obs), self.history.time_of_day(obs)], -1)

        before, after = outside(logged.obs), outside(logged.next_obs)
        successors, pool = torch.arange(1, len(before) + 1) % len(before), pool[:4096]
        for rows in (after != before[successors]).any(1).nonzero()[:, 0].split(512):
            successors[rows] = pool[torch.cdist(after[rows], before[pool]).argmin(1)]
        return successors


def _stacked(formulas: list[Formula], values: Values, like: Tensor) -> Tensor:
    """[..., len(formulas)]. Outside the logs a formula may leave its domain, which must not spoil the rest."""
    if not formulas:
        return like.new_zeros(*like.shape, 0)
    return torch.stack([formula(values) for formula in formulas], -1).nan_to_num(0, 0, 0)


def _spread(columns: Tensor) -> Tensor:
    std = (columns - columns.mean(0)).square().mean(0).sqrt()
    return std.where(std > 0, 1)
