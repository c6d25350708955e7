"""Deciding which task and spaces a log belongs to, and giving it that task's rewards."""

from dataclasses import replace

import numpy as np

from lit_qd.datasets.log import Log
from lit_qd.envs import domains
from lit_qd.envs.catalog import GIVEN
from lit_qd.envs.references import D4RL_REFERENCES
from lit_qd.envs.spaces import require_match
from lit_qd.envs.task import Task
from lit_qd.errors import InputError
from lit_qd.types import Spaces

MOST_CHOICES = 32  # A lone column of whole numbers with more levels than this is taken for a continuous action.


def settle_environment(log: Log, env: str | None) -> tuple[Spaces, int | None]:
    """Decide the log's task, and return the spaces to train in with the environment's time limit."""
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
    spaces = _logged_spaces(log, of_env)
    if log.task and of_env:
        require_match(spaces, of_env, log.name, log.task.id)
    for declared in (of_env, log.spaces):
        if declared and (declared.action_choices or (declared.action_low and _bounded(declared))):
            return replace(declared, obs_names=spaces.obs_names, action_names=spaces.action_names), time_limit
    if spaces.action_choices:
        log.notes.append(
            f"Actions are read as {spaces.action_choices} choices; if not, set discrete: false in columns."
        )
    else:
        log.notes.append("No action bounds are declared, so policies keep within the range of the logged actions.")
    return spaces, time_limit


def _bounded(spaces: Spaces) -> bool:
    return bool(np.isfinite([spaces.action_low, spaces.action_high]).all())


def _logged_spaces(log: Log, of_env: Spaces | None) -> Spaces:
    """The spaces that the rows themselves show. A lone column of whole numbers may become discrete actions."""
    declared = log.spaces or Spaces(log.obs.shape[1], [], [])
    if log.action.ndim == 2 and log.action.shape[1] == 1 and not (declared.action_low or (log.action % 1).any()):
        levels = np.unique(log.action)
        counted = levels[0] == 0 < levels[-1] < MOST_CHOICES and len(levels) == levels[-1] + 1
        if of_env.action_choices if of_env else counted if log.discrete is None else log.discrete:
            log.action = log.action[:, 0].astype(np.int64)
    size = declared.obs_size if declared.pixels else log.obs.shape[1]
    if log.action.ndim == 1:
        choices = declared.action_choices or (of_env and of_env.action_choices) or int(log.action.max()) + 1
        spaces = replace(declared, obs_size=size, action_choices=choices)
    elif log.discrete:
        raise InputError(f"{log.name} needs one column of whole numbers for discrete actions; or set discrete: false.")
    else:
        spaces = replace(
            declared, obs_size=size, action_low=log.action.min(0).tolist(), action_high=log.action.max(0).tolist()
        )
    if declared.action_low or declared.action_choices:
        require_match(declared, spaces, f"The description of {log.name}", "its data")
    return spaces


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
