"""From a dataset's readings to the inputs that policies take, and how much history those should hold."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from lit_qd.datasets.dataset import Dataset
from lit_qd.errors import InputError
from lit_qd.formulas import Formula
from lit_qd.hardware import memory_limit
from lit_qd.networks.history import DAY, History
from lit_qd.types import Spaces

CANDIDATES = 0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64
SAMPLED_ROWS, MOST_FEATURES, ROWS_PER_FEATURE = 16_000, 400, 10
NEARLY = 0.05  # A window is nearly as good as the best if no reading's squared error is larger by more than this share.
NEGLIGIBLE = 1e-3  # A squared error that does not matter, as a share of the variance of a reading's changes.
BLOCK_VALUES = 1 << 22  # Inputs are built in blocks of this many numbers.


def with_history(dataset: Dataset) -> Dataset:
    """The dataset as a new learner takes it, with the history that it sets or else the one that predicts best."""
    spaces = dataset.spaces
    if spaces.pixels:
        if dataset.history:
            raise InputError("Policies on images always see the latest four; leave history out of columns.")
        return dataset
    least = least_history(dataset)
    if dataset.history == least == 0 and not spaces.time_of_day:
        return dataset
    windows = _Windows(dataset, replace(spaces, **_usual_start(dataset)))
    steps = _best_history(windows, least) if dataset.history is None else max(least, dataset.history)
    return with_inputs(dataset, replace(windows.spaces, history=steps) if steps or spaces.time_of_day else spaces)


def with_inputs(dataset: Dataset, spaces: Spaces) -> Dataset:
    """The dataset in `spaces`, whose readings it has, with `obs` and `next_obs` as the inputs that they describe."""
    if spaces.input_size == spaces.obs_size == dataset.spaces.input_size:
        return replace(dataset, spaces=spaces)
    if spaces.time_of_day and dataset.times is None:
        raise InputError(f"These policies take the time of day, which {dataset.name} lacks; name its time in columns.")
    if (needed := 16 * len(dataset) * spaces.input_size) > memory_limit():  # Holding rows out copies both arrays.
        raise InputError(
            f"With a history of {spaces.history:,} steps, {dataset.name} needs about {needed / 1e9:,.1f} GB, and this "
            f"process may use {memory_limit() / 1e9:,.1f} GB. Set a shorter history in columns, or use a part of it."
        )
    windows, history = _Windows(dataset, spaces), History(spaces)
    obs, next_obs = (torch.empty(len(dataset), spaces.input_size) for _ in range(2))
    for rows in torch.arange(len(dataset)).split(max(1, BLOCK_VALUES // spaces.input_size)):
        obs[rows] = inputs = windows.inputs(rows, spaces.history)
        next_obs[rows] = history.advance(inputs, windows.outcomes[rows], dataset.action[rows], windows.next_times(rows))
    return replace(dataset, obs=obs, next_obs=next_obs, spaces=spaces)


def least_history(dataset: Dataset) -> int:
    """What the formulas look back on. A rate limits the move from the last action, so it needs one step."""
    objectives, history = dataset.objectives, History(dataset.spaces)
    texts = [*filter(None, [objectives.reward]), *objectives.limits, *objectives.measures.values()]
    needs = [history.needed_for(*reference) for text in texts for reference in Formula(text, "the logs").references]
    return max([1 if dataset.spaces.action_rate else 0, *needs])


def _usual_start(dataset: Dataset) -> dict[str, Any]:
    rows = dataset.episode_starts[dataset.episode_lengths > 0]
    actions = dataset.action[rows]
    usual = actions.mode().values[None].float() if dataset.spaces.action_choices else actions.median(0).values
    time = 0.0 if dataset.times is None else (dataset.times[rows] % DAY).median().item()
    return {"first_action": usual.tolist(), "first_time": time}


class _Windows:
    """What came before each row. An episode that plainly continues the one before it keeps that one's history."""

    def __init__(self, dataset: Dataset, spaces: Spaces) -> None:
        history, action, times = History(spaces), dataset.action, dataset.times
        self.dataset, self.spaces = dataset, spaces
        self.readings, self.outcomes = history.readings(dataset.obs), history.readings(dataset.next_obs)
        self.goes_on = (self.outcomes == self.readings.roll(-1, 0)).all(1) & ~dataset.terminated
        self.goes_on[-1] = False
        if times is not None:
            self.goes_on &= history.adjacent(times, times.roll(-1))
        starts = ~self.goes_on.roll(1)
        self.first_rows = (torch.arange(len(dataset)) * starts).cummax(0).values
        self.last_actions = action.roll(1, 0)
        if spaces.action_rate:  # From any other action, the logged one might be out of reach.
            self.last_actions[starts] = action[starts]
        else:
            first = history.first_action()
            self.last_actions[starts] = first.argmax() if spaces.action_choices else first

    def inputs(self, rows: Tensor, steps: int) -> Tensor:
        """[rows, I]. Before a start, its first row repeats."""
        window = torch.maximum(rows[:, None] - torch.arange(steps + 1), self.first_rows[rows, None])
        seconds = None if self.dataset.times is None else self.dataset.times[rows]
        history = History(replace(self.spaces, history=steps))
        return history.of_window(self.readings[window], self.last_actions[window], seconds)

    def next_times(self, rows: Tensor) -> Tensor | None:
        if (times := self.dataset.times) is None:
            return None
        return times[(rows + 1) % len(times)].where(self.goes_on[rows], times[rows] + (self.spaces.step_seconds or 0))


def _best_history(windows: _Windows, least: int) -> int:
    """The shortest window, of at least `least`, from which least squares predicts held-out rows nearly as well as any.

    Each reading that actions affect is judged on its own, so that one with a long lag is not lost among the rest.
    """
    dataset, spaces = windows.dataset, windows.spaces
    rows = (~dataset.terminated).nonzero()[:, 0]  # A terminal step's outcome may not be stored.
    rows = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:SAMPLED_ROWS]]
    held = rows * 40 // len(dataset) % 4 == 3  # Ten stretches, since adjacent rows are too alike to split.
    widest = min(MOST_FEATURES, int((~held).sum()) // ROWS_PER_FEATURE)
    longer = [steps for steps in CANDIDATES if steps > least and replace(spaces, history=steps).input_size <= widest]
    if not (longer and held.sum() > 1 and spaces.affected):
        return least

    changes = _standardized((windows.outcomes[rows] - windows.readings[rows])[:, : spaces.affected])
    action = History(spaces).vector(dataset.action[rows]).float()
    features = (torch.cat([windows.inputs(rows, steps), action], 1) for steps in (least, *longer))
    errors = torch.stack([_held_out_errors(_standardized(each), changes, held) for each in features])  # [C, rows, R]
    best, index = errors.mean(1).min(0)
    spread, gap = torch.std_mean(errors - errors.gather(0, index.expand(1, *errors.shape[1:])), 1)
    excess = ((gap - 2 * spread / held.sum().sqrt() - NEGLIGIBLE) / (best + NEGLIGIBLE)).amax(1)  # Beyond chance.
    return [least, *longer][int((excess <= excess.min().clamp_min(NEARLY)).nonzero()[0])]


def _standardized(columns: Tensor) -> Tensor:
    std, mean = torch.std_mean(columns := columns.double(), 0)
    return (columns - mean) / std.where(std > 0, 1)


def _held_out_errors(features: Tensor, targets: Tensor, held: Tensor) -> Tensor:
    """The squared errors on the `held` rows of a ridge regression on the others."""
    features = torch.cat([features, torch.ones_like(features[:, :1])], 1)
    known = features[~held]
    gram = known.T @ known + 1e-6 * len(known) * torch.eye(known.shape[1])
    return (features[held] @ torch.linalg.solve(gram, known.T @ targets[~held]) - targets[held]).square()
