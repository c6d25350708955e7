"""From a source's rows to checked transitions. Every format passes through here."""

import hashlib
from typing import Any

import numpy as np
import torch

from lit_qd.datasets.dataset import Dataset
from lit_qd.datasets.episodes import episode_ends
from lit_qd.datasets.frames import FrameStacks
from lit_qd.datasets.log import Log
from lit_qd.datasets.setting import settle_environment
from lit_qd.errors import InputError
from lit_qd.types import Spaces, Transition


def assemble(log: Log, env: str | None = None) -> Dataset:
    """Check a log and pair each step with its outcome. `env` replaces the environment that the log names."""
    _check_rows(log)
    spaces, time_limit = settle_environment(log, env)
    ended, terminated = episode_ends(log, time_limit)
    last = np.flatnonzero(ended)
    lengths = np.diff(last, prepend=-1)
    returns = np.add.reduceat(log.reward, last - lengths + 1, dtype=np.float64)

    obs, action, reward, next_obs = log.obs, _within_bounds(log, spaces), log.reward, log.next_obs
    episode_terminated = terminated[last]
    if next_obs is None:
        # The next row holds the outcome, except at an episode's end. After a true ending none is needed.
        kept = np.flatnonzero(~ended | terminated)
        next_obs = obs[kept + ~ended[kept]]
        obs, action, reward, terminated = obs[kept], action[kept], reward[kept], terminated[kept]
        lengths = lengths - ~episode_terminated
        if not len(kept):
            raise InputError(f"{log.name} has no step with a known outcome; store next observations with it.")
        if dropped := len(ended) - len(kept):
            log.notes.append(f"Dropped {dropped:,} rows that end truncated episodes: their next state is not stored.")

    arrays = [np.require(array, requirements=["C", "W"]) for array in (obs, action, reward, next_obs, terminated)]
    digest = hashlib.sha256()
    for array in arrays if log.frames is None else [*arrays, log.frames]:
        digest.update(array.data)
    fields: dict[str, Any] = {name: torch.from_numpy(array) for name, array in zip(Transition._fields, arrays)}
    if log.frames is not None:
        fields["obs"], fields["next_obs"] = FrameStacks.pair(torch.from_numpy(log.frames), torch.from_numpy(lengths))
    return Dataset(
        **fields,
        episode_lengths=torch.from_numpy(lengths),
        episode_returns=torch.from_numpy(returns),
        episode_terminated=torch.from_numpy(episode_terminated),
        spaces=spaces,
        task=log.task,
        references=log.references,
        sources=[{"id": log.name, "sha256": digest.hexdigest(), "steps": len(reward)}],
        notes=log.notes,
        physics=None if log.physics is None else torch.from_numpy(log.physics),
    )


def _check_rows(log: Log) -> None:
    """Bring the arrays to their working shapes and types, and refuse what is misshapen or not finite."""
    rows = len(log.reward)
    if rows == 0:
        raise InputError(f"{log.name} has no steps; record some first.")
    discrete = log.spaces is not None and log.spaces.action_choices > 0
    labels = {"obs": "observations", "action": "actions", "reward": "rewards", "next_obs": "next observations"}
    for field, label in (labels | {"terminated": "terminals", "truncated": "timeouts"}).items():
        if (array := getattr(log, field)) is None:
            continue
        if len(array) != rows:
            raise InputError(
                f"{log.name} has {rows:,} rewards but {len(array):,} {label}; each step needs one of each."
            )
        single = field in ("reward", "terminated", "truncated") or (field == "action" and discrete)
        if array.dtype.kind not in "fiub" or array.ndim > 2 or not array.size or (single and array.size != rows):
            raise InputError(
                f"{log.name} has {label} of type {array.dtype} and shape {array.shape}; "
                f"each step needs {'one number' if single else 'a vector of numbers'}."
            )
        with np.errstate(over="ignore"):
            array = array.reshape(rows, -1).astype(np.float32, copy=False)
        if not np.isfinite([array.min(), array.max()]).all():
            bad = np.argwhere(~np.isfinite(array))
            raise InputError(
                f"{log.name} has {len(bad):,} NaN or infinite values in its {label}, the first at row {bad[0, 0]} "
                f"(column {bad[0, 1]}, both counted from 0). Repair those rows or remove their episodes."
            )
        if field == "action" and discrete and (array % 1).any():
            raise InputError(f"{log.name} has discrete actions that are not whole numbers; count the choices from 0.")
        kind = bool if field not in labels else np.int64 if single and field == "action" else np.float32
        setattr(log, field, (array[:, 0] if single else array).astype(kind, copy=False))
    if log.next_obs is not None and log.next_obs.shape != log.obs.shape:
        raise InputError(
            f"{log.name} has observations shaped {log.obs.shape} but next observations {log.next_obs.shape}; "
            "they must be alike."
        )


def _within_bounds(log: Log, spaces: Spaces) -> np.ndarray:
    if spaces.action_choices:
        if log.action.min() < 0 or log.action.max() >= spaces.action_choices:
            raise InputError(
                f"{log.name} has actions from {log.action.min()} to {log.action.max()}, but there are "
                f"{spaces.action_choices} choices; count them from 0."
            )
        return log.action
    clipped = log.action.clip(*np.array([spaces.action_low, spaces.action_high], np.float32))
    if count := np.count_nonzero(clipped != log.action):
        log.notes.append(f"Clipped {count:,} action values ({count / clipped.size:.1%}) to the action space's bounds.")
    return clipped
