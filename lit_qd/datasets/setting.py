"""Deciding which task and spaces a log belongs to, and giving it that task's rewards."""

from dataclasses import replace

import numpy as np
import torch

from lit_qd.datasets.choices import count_choices
from lit_qd.datasets.log import Log
from lit_qd.datasets.readers.columns import Columns, plain
from lit_qd.envs import domains
from lit_qd.envs.catalog import GIVEN
from lit_qd.envs.references import D4RL_REFERENCES
from lit_qd.envs.spaces import require_match
from lit_qd.envs.task import Task
from lit_qd.errors import InputError
from lit_qd.types import Spaces

_PER_ACTION = ("action_low", "action_high", "action_rate")


def settle_environment(log: Log, env: str | None) -> tuple[Spaces | None, int | None]:
    """Decide the log's task, and return the environment's spaces and time limit."""
    stored = log.task
    if env:
        log.task = Task.chosen(stored, env)
        if not (stored and stored.name == log.task.name):
            log.references = None
            _relabel(log, stored, log.task)
    if log.from_d4rl and log.task and (body := log.task.name.partition("-")[0]) in D4RL_REFERENCES:
        log.references = D4RL_REFERENCES[body]
        if log.task.name == "Walker2d-v5":
            log.task = replace(log.task, kwargs={"xml_file": "walker2d.xml"})
            log.notes.append("Evaluation uses Walker2d's older foot friction, on which D4RL was recorded.")

    of_env, time_limit = None, None
    if log.task:
        try:
            if not env:
                log.task.require_trusted()
            of_env, time_limit = log.task.inspect()
        except InputError as error:
            if env:
                raise
            log.notes.append(f"No episodes can be played. {error}")
            log.task = None
    return of_env, time_limit


def settle_spaces(log: Log, of_env: Spaces | None, discrete: bool, columns: Columns) -> Spaces:
    """The spaces to train in. The log's actions are brought into them: clipped, or counted from 0."""
    declared = log.spaces or Spaces(log.obs.shape[1], [], [])
    spaces = replace(declared, obs_size=declared.obs_size if declared.pixels else log.obs.shape[1])
    if declared.action_choices or (not declared.action_low and (of_env.action_choices if of_env else discrete)):
        spaces = count_choices(log, spaces, of_env, columns)
    elif columns.discrete or any(log.words) or spaces.masked:
        raise InputError(f"The actions of {log.name} cannot be choices, since its environment's are continuous.")
    else:
        low, high = torch.from_numpy(log.action).aminmax(dim=0)
        spaces = replace(spaces, action_low=low.tolist(), action_high=high.tolist())
    if declared.action_low or declared.action_choices:
        require_match(declared, spaces, f"The description of {log.name}", "its data")
    if log.task and of_env:
        require_match(spaces, of_env, log.name, log.task.id)
        spaces = replace(spaces, obs_parts=of_env.obs_parts, obs_choices=of_env.obs_choices, time_of_day=False)
    if not spaces.action_choices:
        return _bounded(log, spaces, [each for each in (of_env, declared) if each and each.action_low], columns)
    if given := [key for key in _PER_ACTION if getattr(columns, key)]:
        raise InputError(f"columns sets {given[0]}, but the actions of {log.name} are choices; leave it out.")
    return spaces


def _bounded(log: Log, logged: Spaces, declared: list[Spaces], columns: Columns) -> Spaces:
    """The user's bounds win over the environment's, those over the source's, and those over the logged range."""
    known = next((each for each in declared if np.isfinite([each.action_low, each.action_high]).all()), None)
    if not (known or (columns.action_low and columns.action_high)):
        log.notes.append("No action bounds are declared, so policies keep within the range of the logged actions.")
    low = _per_action(log, logged, "action_low", columns, (known or logged).action_low)
    high = _per_action(log, logged, "action_high", columns, (known or logged).action_high)
    if (np.array(low) > high).any():
        raise InputError(f"For {log.name}, action_low is {low} and action_high {high}; set the first below the second.")
    if (np.array(logged.action_low) < low).any() or (np.array(logged.action_high) > high).any():
        clipped = log.action.clip(*np.array([low, high], np.float32))
        count, log.action = np.count_nonzero(clipped != log.action), clipped
        log.notes.append(f"Clipped {count:,} action values ({count / clipped.size:.1%}) to the action space's bounds.")
    rate = logged.action_rate
    if columns.action_rate:  # An action with no rate of its own may cross its whole range.
        rate = _per_action(log, logged, "action_rate", columns, rate or [b - a or 1.0 for a, b in zip(low, high)])
    return replace(logged, action_low=low, action_high=high, action_rate=rate)


def _per_action(log: Log, spaces: Spaces, key: str, columns: Columns, default: list[float]) -> list[float]:
    given, names = getattr(columns, key), [plain(name) for name in spaces.action_labels]
    if isinstance(given, dict):
        given = {plain(name): value for name, value in given.items()}
        if unknown := given.keys() - names:
            raise InputError(f"In columns, {key} names {min(unknown)!r}; use {', '.join(spaces.action_labels)}.")
        return [given.get(name, value) for name, value in zip(names, default)]
    if len(given) not in (0, 1, len(names)):
        raise InputError(f"columns has {len(given)} values of {key}, but {log.name} has {len(names)} actions.")
    return given * (len(names) // len(given)) if given else default


def _relabel(log: Log, stored: Task | None, task: Task) -> None:
    """Give the log the rewards of `task`, if both belong to dm_control. Other rewards are the user's to vouch for."""
    domain = log.domain or domains.domain_of(stored)
    if not domains.is_control(task):
        if domain and task.id.startswith(GIVEN):
            log.notes.append(f"Rewards are as logged. To relabel them, give env as an id, such as {domain.ids[0]}.")
        return
    if not (domain or domains.is_control(stored)) and log.physics is not None:
        domain = domains.domain_of(task)  # Data that has lost its task, such as converted ExORL files.
        domain = domain if domain and log.physics.shape[1] == domain.physics_size else None
    if not (domain or domains.is_control(stored)):
        if not (log.spaces and log.spaces.obs_parts):
            log.notes.append(f"{task.name} is observed with its parts in sorted order, which is not dm_control's own.")
        return
    if domain is None or task.name not in domain.ids:
        remedy = f"Choose from {', '.join(domain.ids)}." if domain else "Only Walker and Quadruped tasks can be."
        origin = domain.name if domain else stored
        raise InputError(f"{log.name} is {origin} data, so it cannot be relabelled for {task.name}. {remedy}")
    if log.physics is None or log.ended is None or log.physics.shape[1] != domain.physics_size:
        raise InputError(
            f"{log.name} has no physics states, so its rewards cannot be recomputed for {task.name}. "
            "Use the task it was recorded on, or record it again."
        )
    if not np.isfinite(log.physics).all():
        raise InputError(f"{log.name} has NaN or infinity in its physics states; remove those episodes.")
    episode = np.cumsum(log.ended) - log.ended
    log.reward = domains.rewards(task, log.physics[np.arange(len(episode)) + episode + 1]).astype(np.float32)
    log.notes.append(f"Rewards are relabelled for {task.name}.")
