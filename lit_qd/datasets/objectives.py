"""Rewards, limits and measures that the user gives as formulas or as a function."""

import functools
import re
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lit_qd.datasets.log import Log, require_finite
from lit_qd.datasets.readers.columns import Columns, RewardFunction
from lit_qd.datasets.readers.names import quoted
from lit_qd.errors import InputError
from lit_qd.formulas import Formula
from lit_qd.networks.choices import Choices
from lit_qd.types import Objectives, Spaces, Transition

BLOCK = 1 << 16


class Steps:
    """What formulas read at each of T transitions. Before an episode's start, its first values repeat.

    `extras` are columns beside the observations and actions, [T] each.
    """

    def __init__(self, log: Log, spaces: Spaces, steps: Transition, lengths: Tensor, extras: dict[str, Tensor]) -> None:
        self.log, self.spaces, self.steps, self.lengths, self.extras = log, spaces, steps, lengths, extras
        self.obs = {} if spaces.pixels else {name: place for place, name in enumerate(spaces.obs_labels)}
        self.actions = {name: place for place, name in enumerate(spaces.action_labels)}

    def check(self, formula: Formula, extras: bool = False) -> None:
        """Refuse a formula with a name or a shift that a model of the logs could not supply."""
        known = [*self.obs, *self.actions]
        for name, shift in formula.references:
            if name not in known and not (extras and name in self.extras):
                raise self._unknown(formula, name, known)
            if shift < 0 and not self.log.ordered:
                raise InputError(f"The rows of {self.log.name} are in no order, so leave prev out of {formula.text!r}.")
            if shift > (name in self.obs):
                raise InputError(
                    f"The formula for {formula.role}, {formula.text!r}, looks ahead at {name!r}. Use next once at "
                    f"most, and only on {quoted(list(self.obs))}."
                )

    def _unknown(self, formula: Formula, name: str, known: list[str]) -> InputError:
        message = f"The formula for {formula.role}, {formula.text!r}, names {name!r}; use {quoted(known)}"
        if formula.role == "reward" and (unused := self.log.columns.get("unused")):
            message += f", or the columns {quoted(unused)}"
        message += ", in backticks if they hold spaces or brackets."
        if formula.role == "reward" and re.fullmatch(r"\w+(\.\w+)+", formula.text):
            message += " A Python function is never stored with a run, so give it again."
        return InputError(message)

    def evaluate(self, formula: Formula) -> Tensor:
        """[T]. It is worked out in float64, a block at a time."""
        result = torch.empty(len(self.steps.action))
        columns = {reference: self._column(*reference) for reference in formula.references}

        def value(rows: slice, name: str, shift: int) -> Tensor:
            return columns[name, shift][rows].double()

        for rows in (slice(first, first + BLOCK) for first in range(0, len(result), BLOCK)):
            result[rows] = formula(functools.partial(value, rows), self.word if formula.role == "reward" else None)
        return result

    def _column(self, name: str, shift: int) -> Tensor:
        if shift < 0:
            later, starts = self._column(name, shift + 1), (self.lengths.cumsum(0) - self.lengths)[self.lengths > 0]
            return later.roll(1).index_put_((starts,), later[starts])
        if name in self.obs:
            return (self.steps.next_obs if shift > 0 else self.steps.obs)[:, self.obs[name]]
        return self.action()[:, self.actions[name]] if name in self.actions else self.extras[name]

    def action(self) -> Tensor:
        """[T, A]. A choice is its code, and a word its place among the choices."""
        return Choices(self.spaces).table()[self.steps.action] if self.spaces.action_choices else self.steps.action

    def word(self, text: str) -> float:
        places = {part.index(text) for part in self.spaces.choice_values if text in part}
        if len(places) != 1:
            raise InputError(f"The reward's formula holds the text {text!r}; use numbers, or the word of one choice.")
        return places.pop()


def settle_objectives(steps: Steps, columns: Columns) -> tuple[Objectives, Tensor | None]:
    """The objectives, and the rewards [T] if the user's formula or function replaces those of the log."""
    log, reward = steps.log, None
    objectives = log.objectives or Objectives(rewarded=log.reward is not None)
    if callable(columns.reward):
        objectives, reward = replace(objectives, rewarded=True, reward=None), _called(columns.reward, steps)
    elif columns.reward and "reward" not in log.columns:
        objectives, reward = _of_formula(columns.reward, steps, objectives)
    elif "reward" in columns.setting and columns.reward is None:
        objectives, reward = replace(objectives, rewarded=False, reward=None), torch.zeros(len(steps.steps.action))
    if reward is not None:
        require_finite(log.name, "reward", (reward := reward.float()).numpy(), remedy="Or mend the reward in columns.")
    given = {key: getattr(columns, key) for key in ("limits", "measures") if key in columns.setting}
    objectives = replace(objectives, **given)
    formulas = [Formula(text, "limits").excess() for text in objectives.limits]
    for formula in formulas + [Formula(text, f"the measure {name}") for name, text in objectives.measures.items()]:
        steps.check(formula)
        if len(bad := np.argwhere(~np.isfinite(steps.evaluate(formula).numpy()))):
            raise InputError(
                f"The formula for {formula.role}, {formula.text!r}, is NaN or infinite at step {bad[0, 0]} of "
                f"{log.name} (counted from 0); write one that is a number at every step."
            )
    return objectives, reward


def _of_formula(text: str, steps: Steps, objectives: Objectives) -> tuple[Objectives, Tensor]:
    if re.fullmatch(r"[\w.]+\.<\w+>[\w.<>]*", text):
        raise InputError(f"The reward was the Python function {text}, which is never stored with a run; give it again.")
    try:
        formula = Formula(text, "reward")
    except InputError as error:
        if unused := steps.log.columns.get("unused"):
            raise InputError(f"{error} Nor is it a column of {steps.log.name}, which has {quoted(unused)}.") from None
        raise
    steps.check(formula, extras=True)
    # Only a formula over observations and actions can be applied to imagined steps. Other rewards are learned.
    portable = all(name in steps.obs or name in steps.actions for name, _ in formula.references)
    portable = portable and not re.search("[\"']", re.sub("`[^`]*`", "", text))
    return replace(objectives, rewarded=True, reward=text if portable else None), steps.evaluate(formula)


def _called(function: RewardFunction, steps: Steps) -> Tensor:
    obs, action, _, next_obs, _ = steps.steps
    if steps.spaces.pixels:
        raise InputError("A reward function cannot be given images; record the data with the rewards that you want.")
    given = Choices(steps.spaces).spoken(action) if steps.spaces.action_choices else action
    # It gets copies, so that it cannot change the data.
    reward = np.asarray(function(obs.numpy().copy(), np.array(np.asarray(given)), next_obs.numpy().copy()))
    if reward.dtype.kind not in "fiub" or reward.shape not in ((len(obs),), (len(obs), 1)):
        raise InputError(
            f"The reward function gave {reward.dtype} shaped {reward.shape}. It takes obs, action and next_obs of all "
            f"{len(obs):,} steps at once, and must return one number for each."
        )
    return torch.tensor(reward.ravel(), dtype=torch.float64)
