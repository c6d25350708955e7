"""From a source's rows to checked transitions. Every format passes through here."""

import hashlib
from dataclasses import replace

import numpy as np
import torch

from lit_qd.data.dataset import Dataset
from lit_qd.data.episodes import episode_ends
from lit_qd.data.log import Log
from lit_qd.envs.references import D4RL_REFERENCES
from lit_qd.envs.spaces import require_match
from lit_qd.envs.task import Task
from lit_qd.errors import InputError
from lit_qd.types import Spaces, Transition


def assemble(log: Log, env: str | None = None) -> Dataset:
    """Check a log and pair each step with its outcome. `env` replaces the environment that the log names."""
    _check_rows(log)
    spaces, time_limit = _settle_environment(log, env)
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
    for array in arrays:
        digest.update(array.data)
    return Dataset(
        **{name: torch.from_numpy(array) for name, array in zip(Transition._fields, arrays)},
        episode_lengths=torch.from_numpy(lengths),
        episode_returns=torch.from_numpy(returns),
        episode_terminated=torch.from_numpy(episode_terminated),
        spaces=spaces,
        task=log.task,
        references=log.references,
        sources=[{"id": log.name, "sha256": digest.hexdigest(), "steps": len(reward)}],
        notes=log.notes,
    )


def _check_rows(log: Log) -> None:
    """Bring the arrays to their working shapes and types, and refuse what is misshapen or not finite."""
    rows = len(log.reward)
    if rows == 0:
        raise InputError(f"{log.name} has no steps; record some first.")
    discrete = log.spaces.action_choices > 0 if log.spaces else log.action.dtype.kind in "iu" and log.action.ndim == 1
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
        kind = bool if field not in labels else np.int64 if single and field == "action" else np.float32
        setattr(log, field, (array[:, 0] if single else array).astype(kind, copy=False))
    if log.next_obs is not None and log.next_obs.shape != log.obs.shape:
        raise InputError(
            f"{log.name} has observations shaped {log.obs.shape} but next observations {log.next_obs.shape}; "
            "they must be alike."
        )


def _settle_environment(log: Log, env: str | None) -> tuple[Spaces, int | None]:
    """Decide the log's task, and return the spaces to train in with the environment's time limit."""
    spaces = _logged_spaces(log)
    if log.spaces:
        require_match(log.spaces, spaces, f"The metadata of {log.name}", "its data")
        spaces = replace(spaces, obs_parts=log.spaces.obs_parts)
    if env and not (log.task and log.task.name == Task(env).name):
        log.task, log.references = Task(env), None
    if log.from_d4rl and log.task and (body := log.task.name.partition("-")[0]) in D4RL_REFERENCES:
        log.references = D4RL_REFERENCES[body]
        if log.task.name == "Walker2d-v5":
            log.task = replace(log.task, kwargs={"xml_file": "walker2d.xml"})
            log.notes.append("Evaluation uses Walker2d's older foot friction, on which D4RL was recorded.")

    declared, time_limit = log.spaces, None
    if log.task:
        try:
            if env:
                log.task = replace(log.task.without_paths(), id=env)
            else:
                log.task.require_trusted()
            declared, time_limit = log.task.inspect()
        except InputError as error:
            if env:
                raise
            log.notes.append(f"No episodes can be played. {error}")
            log.task = None
    if log.task and declared:
        require_match(spaces, declared, log.name, log.task.id)
    if declared and np.isfinite([declared.action_low, declared.action_high]).all():
        return declared, time_limit
    if not spaces.action_choices:
        log.notes.append("No action bounds are declared, so policies keep within the range of the logged actions.")
    return spaces, time_limit


def _logged_spaces(log: Log) -> Spaces:
    if log.action.ndim == 1:
        choices = log.spaces.action_choices if log.spaces else int(log.action.max()) + 1
        return Spaces(log.obs.shape[1], [], [], action_choices=choices)
    low, high = torch.tensor(log.action).aminmax(dim=0)
    return Spaces(log.obs.shape[1], low.tolist(), high.tolist())


def _within_bounds(log: Log, spaces: Spaces) -> np.ndarray:
    if spaces.action_choices:
        return log.action
    clipped = log.action.clip(*np.array([spaces.action_low, spaces.action_high], np.float32))
    if count := np.count_nonzero(clipped != log.action):
        log.notes.append(f"Clipped {count:,} action values ({count / clipped.size:.1%}) to the action space's bounds.")
    return clipped
