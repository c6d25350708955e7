"""From sources' rows to checked transitions. Every format passes through here."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from lit_qd.datasets.choices import are_choices
from lit_qd.datasets.dataset import Dataset, digest, join
from lit_qd.datasets.episodes import keep_final_rewards, settle_ends
from lit_qd.datasets.frames import FrameStacks
from lit_qd.datasets.log import LABELS, Log, require_finite
from lit_qd.datasets.objectives import Steps, settle_objectives
from lit_qd.datasets.readers.columns import TABLE_KEYS, Columns
from lit_qd.datasets.setting import settle_environment, settle_spaces
from lit_qd.errors import InputError
from lit_qd.networks.history import DAY
from lit_qd.types import Spaces, Transition


def assemble(logs: Sequence[Log], env: str | None = None, columns: Columns | None = None) -> Dataset:
    """Check logs, pair each step with its outcome, and join them. They are used up.

    What one log leaves in doubt is judged over all. `env` replaces the environment that they name.
    """
    columns = columns or Columns()
    _require_effect(logs, columns)
    for log in logs:
        _check_rows(log)
    environments = [settle_environment(log, env) for log in logs]
    settle_ends(logs, [time_limit for _, time_limit in environments], columns)
    discrete = are_choices(logs, columns)
    if "reward" not in columns.setting and all(x.columns and x.reward is not None and not x.reward.any() for x in logs):
        for log in logs:
            log.reward = None
            log.notes.append("Every reward is 0, so the logs are read as having none.")
    spaces = (settle_spaces(log, of_env, discrete, columns) for log, (of_env, _) in zip(logs, environments))
    return _with_useful_clock(join([_dataset(log, each, columns) for log, each in zip(logs, spaces)]))


def _with_useful_clock(dataset: Dataset) -> Dataset:
    """In short logs, or a robot's brief episodes, the time of day would only tell a policy which row it is in."""
    spaces, times = dataset.spaces, dataset.times
    if spaces.time_of_day and times is not None and ((spaces.step_seconds or 1) < 1 or np.ptp(times.numpy()) < DAY):
        return replace(dataset, spaces=replace(spaces, time_of_day=False))
    return dataset


def _require_effect(logs: Sequence[Log], columns: Columns) -> None:
    if not any(log.columns for log in logs) and (idle := [key for key in TABLE_KEYS if key in columns.setting]):
        raise InputError(
            f"{logs[0].name} has no named columns, so {', '.join(idle)} in the columns setting would have no effect. "
            "Leave that out."
        )
    for log in logs:
        if columns.episode_steps and (log.physics is not None or log.frames is not None):
            raise InputError(f"{log.name} has images or physics states, which episode_steps cannot cut; leave it out.")
        if not log.ordered and (columns.history != 0 or columns.action_rate):
            raise InputError(
                f"The rows of {log.name} are in no order, so it has no history; set neither that nor a rate."
            )


def _check_rows(log: Log) -> None:
    """Bring the arrays to their working shapes and types, and refuse what is misshapen or not finite."""
    if (rows := len(log.action)) == 0:
        raise InputError(f"{log.name} has no steps; record some first.")
    discrete = log.spaces is not None and log.spaces.action_choices > 0
    for field, label in (LABELS | {"terminated": "terminals", "truncated": "timeouts"}).items():
        if (array := getattr(log, field)) is None:
            continue
        if len(array) != rows:
            raise InputError(
                f"{log.name} has {rows:,} actions but {len(array):,} {label}; each step needs one of each."
            )
        single = field in ("reward", "terminated", "truncated")
        lone = single or (field == "action" and discrete)
        if array.dtype.kind not in "fiub" or array.ndim > 2 or not array.size or (lone and array.size != rows):
            raise InputError(
                f"{log.name} has {label} of type {array.dtype} and shape {array.shape}; "
                f"each step needs {'one number' if lone else 'a vector of numbers'}."
            )
        if field in LABELS or array.dtype != bool:
            with np.errstate(over="ignore"):
                array = np.require(array, np.float32, ["C", "W"])
            require_finite(log.name, field, array)
        array = array.reshape(rows) if single else array.reshape(rows, -1)
        setattr(log, field, array if field in LABELS else array.astype(bool, copy=False))
    if log.next_obs is not None and log.next_obs.shape != log.obs.shape:
        raise InputError(
            f"{log.name} has observations shaped {log.obs.shape} but next observations {log.next_obs.shape}; "
            "they must be alike."
        )


def _dataset(log: Log, spaces: Spaces, columns: Columns) -> Dataset:
    assert log.ended is not None
    logged = log.reward is not None
    if logged and (columns.reward is None or "reward" in log.columns):
        keep_final_rewards(log)
    last = np.flatnonzero(log.ended)
    lengths, episode_terminated = np.diff(last, prepend=-1), log.terminated[last]
    returns = np.zeros(len(last)) if log.reward is None else _sums(log.reward, lengths)
    if log.returns is not None and len(log.returns) == len(returns):
        returns = log.returns
    if logged and not log.columns:
        log.extras["reward"] = log.reward  # type: ignore[assignment]
    if log.next_obs is None:
        lengths = lengths - ~episode_terminated
        _pair_with_next_rows(log)

    reward = np.zeros(len(log.action), np.float32) if log.reward is None else log.reward
    arrays = log.obs, log.action, reward, log.next_obs, log.terminated
    steps = Transition(*(torch.from_numpy(np.require(array, requirements=["C", "W"])) for array in arrays))
    extras = {name: torch.tensor(values) for name, values in log.extras.items() if isinstance(columns.reward, str)}
    objectives, computed = settle_objectives(Steps(log, spaces, steps, torch.from_numpy(lengths), extras), columns)
    if computed is not None:
        steps, returns = steps._replace(reward=computed), _sums(computed.numpy(), lengths)
        log.references = None
        if log.task and objectives.rewarded:
            log.notes.append(f"Training uses your reward, while returns in {log.task.id} are in its own.")
    if computed is not None or not logged or log.times is not None:  # A lone row says nothing then.
        kept = lengths > 0
        lengths, returns, episode_terminated = lengths[kept], returns[kept], episode_terminated[kept]
    if columns.episode_steps:
        lengths, returns, episode_terminated = _cut(steps, lengths, returns, episode_terminated, columns.episode_steps)

    fields: dict[str, Any] = steps._asdict()
    if log.frames is not None:
        fields["obs"], fields["next_obs"] = FrameStacks.pair(torch.from_numpy(log.frames), torch.from_numpy(lengths))
    sha256 = digest([*(part.numpy() for part in steps), *([] if log.frames is None else [log.frames])])
    return Dataset(
        **fields,
        episode_lengths=torch.from_numpy(lengths),
        episode_returns=torch.tensor(returns if log.ordered else returns * np.nan, dtype=torch.float64),
        episode_terminated=torch.from_numpy(episode_terminated),
        spaces=spaces,
        task=log.task,
        references=log.references,
        sources=[{"id": log.name, "sha256": sha256, "steps": len(steps.reward)}],
        notes=log.notes,
        physics=None if log.physics is None else torch.from_numpy(log.physics),
        objectives=objectives,
        times=None if log.times is None else torch.from_numpy(np.require(log.times, np.float64, ["C", "W"])),
        history=columns.history if columns.history != 0 or "history" in columns.setting else log.history,
        columns=log.columns,
    )


def _pair_with_next_rows(log: Log) -> None:
    """The next row holds the outcome, except at an episode's end. After a true ending none is needed."""
    assert log.ended is not None
    kept = np.flatnonzero(~log.ended | log.terminated)
    if not len(kept):
        raise InputError(f"{log.name} has no step with a known outcome; store next observations with it.")
    log.next_obs = log.obs.take(kept + ~log.ended[kept], 0)
    if not (dropped := len(log.ended) - len(kept)):
        return
    log.notes.append(f"Dropped {dropped:,} rows that end truncated episodes: their next state is not stored.")
    # Only first rows are missing from the outcomes, so the old observations can be freed before the new are made.
    firsts = np.flatnonzero(np.roll(log.ended, 1)[kept])
    log.obs = starts = log.obs[kept[firsts]]
    for field in "action", "reward", "terminated", "times":
        if (array := getattr(log, field)) is not None:
            setattr(log, field, array.take(kept, 0))
    log.extras = {name: values[kept] for name, values in log.extras.items()}
    del kept
    log.obs = np.roll(log.next_obs, 1, 0)
    log.obs[firsts] = starts


def _sums(reward: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """[E]: the total of each episode, of which some may be empty."""
    sums, filled = np.zeros(len(lengths)), lengths > 0
    sums[filled] = np.add.reduceat(reward, (lengths.cumsum() - lengths)[filled], dtype=np.float64)
    return sums


def _cut(
    steps: Transition, lengths: np.ndarray, returns: np.ndarray, terminated: np.ndarray, longest: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The lengths, returns and endings of episodes that are cut after every `longest` transitions."""
    pieces = np.maximum(1, -(-lengths // longest))
    closing = pieces.cumsum() - 1
    cut_lengths, cut_terminated = np.full(pieces.sum(), longest), np.zeros(pieces.sum(), bool)
    cut_lengths[closing], cut_terminated[closing] = lengths - (pieces - 1) * longest, terminated
    cut_returns = _sums(steps.reward.numpy(), cut_lengths)
    cut_returns[closing] += returns - _sums(steps.reward.numpy(), lengths)  # A last row that is no transition.
    return cut_lengths, cut_returns, cut_terminated
