"""From named columns with a row for each step to a `Log`: putting rows in order, and marking episode ends."""

from typing import Any

import numpy as np

from lit_qd.datasets.log import Log
from lit_qd.datasets.readers.columns import FLAGS, NAMES, Columns
from lit_qd.errors import InputError
from lit_qd.types import Spaces


def log_of_rows(
    name: str,
    fields: dict[str, np.ndarray],
    found: dict[str, list[Any]],
    columns: Columns,
    obs_parts: dict[str, int],
    by_column: bool,
) -> Log:
    """`found` names the columns behind each of `fields`. With `by_column`, each name stands for one number."""
    _check(name, fields, found)
    notes: list[str] = []
    ended = _in_order(name, fields, found, notes)
    none = np.zeros(len(fields["reward"]), bool)
    flags = {key: fields.pop(key) != 0 for key in FLAGS if key in fields}
    truncated = flags.get("truncated", none)
    terminated = flags["done"] & ~truncated if "done" in flags else flags.get("terminated", none)
    if "ended" in flags:  # d3rlpy's files may flag a terminal on the row before the end as well.
        terminated, truncated = flags["ended"] & terminated, flags["ended"] & ~terminated
    if ended is not None and not flags and "terminated" not in columns.named:
        _require_equal_lengths(name, ended)

    log = Log(name, fields["obs"], fields["action"], fields["reward"], terminated, truncated, fields.get("next_obs"))
    log.notes, log.discrete = notes, columns.discrete
    log.done_name = str(found["done"][0]) if "done" in flags and "truncated" not in flags else None
    _absorb_final_observations(log, ended, columns.reward_row)
    width = log.action[0].size if len(log.action) else 0
    if len(columns.action_low) not in (0, 1, width):
        raise InputError(f"columns has {len(columns.action_low)} action bounds, but {name} has {width} actions.")
    low, high = (bound * (width if len(bound) == 1 else 1) for bound in (columns.action_low, columns.action_high))
    obs_names, action_names = (
        [str(each).strip() for each in found[key]] if by_column else [] for key in ("obs", "action")
    )
    size = log.obs[0].size if len(log.obs) else 0
    log.spaces = Spaces(size, low, high, obs_parts, obs_names=obs_names, action_names=action_names)
    return log


def _check(name: str, fields: dict[str, np.ndarray], found: dict[str, list[Any]]) -> None:
    rows = len(fields["reward"])
    if rows == 0:
        raise InputError(f"{name} has no steps; record some first.")
    for key, array in fields.items():
        label = NAMES[key][0].replace("_", " ")
        if len(array) != rows:
            raise InputError(f"{name} has {rows:,} rewards but {len(array):,} {label}; each step needs one of each.")
        single = key in (*FLAGS, "reward", "episode", "step")
        if (array.dtype.kind not in "fiub" and key != "episode") or (single and array.size != rows):
            raise InputError(
                f"{name} has {label} of type {array.dtype} and shape {array.shape}; "
                f"each step needs {'one number' if single else 'a vector of numbers'}."
            )
        fields[key] = array = array.reshape(rows) if single else array
        if key in (*FLAGS, "episode", "step") and array.dtype.kind == "f" and np.isnan(array).any():
            raise InputError(
                f"{name} has no {found[key][0]!r} at row {np.isnan(array).argmax()} (counted from 0); fill it in."
            )


def _in_order(
    name: str, fields: dict[str, np.ndarray], found: dict[str, list[Any]], notes: list[str]
) -> np.ndarray | None:
    """Sort `fields` by episode and step where that is needed, and flag the ends that those two columns show."""
    episode, step = fields.pop("episode", None), fields.pop("step", None)
    if episode is None:
        # A counter that starts again marks an end, but one that falls throughout is a log printed newest first.
        if step is not None and len(step) > 2 and (step[1:] < step[:-1]).mean() > 0.5:
            raise InputError(f"{found['step'][0]!r} runs backwards in {name}; sort the rows, or add an episode column.")
        return None
    ended = np.append(episode[1:] != episode[:-1], True)
    labels, first, of_run = np.unique(episode[ended].astype(str), return_index=True, return_inverse=True)
    scattered = len(labels) < ended.sum()
    if step is None:
        if scattered:
            raise InputError(
                f"In {name} the rows of an episode are not together. Sort them by episode and time, give each episode "
                f"its own {found['episode'][0]!r}, or add a 'step' column that counts within episodes."
            )
        return ended
    step = step.astype(np.float64)
    if scattered or (np.diff(step)[~ended[:-1]] <= 0).any():
        episode = np.repeat(first[of_run], np.diff(np.flatnonzero(ended), prepend=-1))  # In order of appearance.
        order = np.lexsort([step, episode])
        fields.update({key: array[order] for key, array in fields.items()})
        step, ended = step[order], np.append(np.diff(episode[order]) != 0, True)
        if len(twice := np.flatnonzero((np.diff(step) == 0) & ~ended[:-1])):
            raise InputError(
                f"In {name}, rows {order[twice[0]]} and {order[twice[0] + 1]} (counted from 0) have the same episode "
                "and step. Remove the repeat, or give each episode its own number."
            )
        notes.append("Rows are sorted by episode and step.")
    strides = np.diff(step)
    if not ended[:-1].all() and (gaps := ~ended[:-1] & (strides > 1.5 * np.median(strides[~ended[:-1]]))).any():
        ended[:-1] |= gaps
        notes.append(f"Steps are missing in {gaps.sum():,} places; each such break ends an episode as a truncation.")
    return ended


def _require_equal_lengths(name: str, ended: np.ndarray) -> None:
    """Episodes of one length ran into a time limit, and the last may be cut short. Otherwise only the user knows."""
    lengths = np.diff(np.flatnonzero(ended), prepend=-1)
    full = lengths == lengths.max()
    if not (full.all() or (full[:-1].all() and len(lengths) > 2)):
        raise InputError(
            f"{name} does not say why its episodes end. Add a 'terminated' column that flags failures and goals, or "
            "name it in the columns setting. If logging merely stopped, set {terminated: null} there."
        )


def _absorb_final_observations(log: Log, ended: np.ndarray | None, reward_row: str) -> None:
    """Set `log.ended`. Last rows that hold only the state an episode ended in become next observations."""
    last = log.terminated | log.truncated if ended is None else ended.copy()
    last[-1] = True
    blank, first = np.isnan(log.reward), np.roll(last, 1)
    if reward_row == "next":
        log.reward = np.roll(log.reward, -1)
    elif blank.any() and (blank == first).all():
        raise InputError(
            f"In {log.name} each episode's first row has no reward. If a reward is logged with the observation that "
            "its action led to, set {reward_row: next} in the columns setting."
        )
    elif not (blank.any() and (blank == last).all() and log.next_obs is None):
        log.ended = None if ended is None else ended | log.terminated | log.truncated
        return
    kept = np.flatnonzero(~last)
    log.ended = last[kept + 1]
    log.next_obs = log.obs[kept + 1] if log.next_obs is None else log.next_obs[kept]
    log.obs, log.action, log.reward = log.obs[kept], log.action[kept], log.reward[kept]
    log.terminated, log.truncated = (
        flag[kept] | (flag[kept + 1] & log.ended) for flag in (log.terminated, log.truncated)
    )
    log.ended |= log.terminated
    log.notes.append("Each episode's last row is read as the state that it ended in.")
