"""From named columns to a `Log`: each row becomes a step of an episode."""

import re
from collections import Counter

import numpy as np

from lit_qd.datasets.log import Log
from lit_qd.datasets.readers import cleaning, motion
from lit_qd.datasets.readers.columns import FOLLOWING, READINGS, Columns
from lit_qd.datasets.readers.gathering import SUSPECT
from lit_qd.datasets.readers.names import EXTRA, FLAGS, formula_names, quoted
from lit_qd.datasets.readers.order import put_in_order
from lit_qd.datasets.readers.resampling import resample
from lit_qd.datasets.readers.rows import ENDINGS, Rows
from lit_qd.errors import InputError
from lit_qd.types import Spaces

_QUALITY = re.compile("quality|status", re.IGNORECASE)  # What historians call their verdict on a reading.


def log_of_rows(rows: Rows, columns: Columns) -> Log:
    fields = rows.fields
    _shape(rows)
    motion.drop_unfilled(rows)
    cleaning.blank_missing_numbers(rows, columns)
    if columns.interval:
        resample(rows, columns)
    names = {role: _names(rows, columns, role) for role in (*READINGS, "action") if role in fields}
    cleaning.apply_where(rows, columns, _places(rows, names))

    numbered = fields.keys() & {"episode", "step", "time", "first", "filtered"} or "episode" in columns.named
    ordered = bool(numbered) or motion.untangle(rows)
    stride = put_in_order(rows, columns)
    if "first" in fields:
        fields["marked"] = rows.flag("marked") | np.append(fields["first"][1:], True)
    if ordered:
        motion.drop_resets(rows)
        _require_reason_for_ends(rows, columns)

    tolerant = "time" in fields or bool(columns.setting.keys() & {"missing", "max_dropout"})
    cleaning.require_no_outliers(rows, columns)
    if tolerant and not columns.interval:
        cleaning.fill_dropouts(rows, columns.max_dropout)
    _align_rewards(rows, columns, tolerant)
    if ordered:
        motion.release_held_flags(rows)
    cleaning.drop_incomplete(rows, columns, tolerant)

    if not columns.where and (qualities := [label for label in rows.unused if _QUALITY.search(label)]):
        rows.notes.append(f"Rows are kept whatever {quoted(qualities[:3])} says; to leave out bad ones, set where.")
    log = _log(rows, columns, names, stride)
    if not ordered:
        log.ended, log.ordered = np.ones(len(log.action), bool), False
        log.notes.append("No row continues the one before, so each is a lone transition, and returns are unknown.")
    return log


def _shape(rows: Rows) -> None:
    for role, array in rows.fields.items():
        if role in (*READINGS, *FOLLOWING, "action"):
            rows.fields[role] = array.reshape(len(array), -1)
        elif array.size != len(array):
            raise InputError(f"In {rows.name}, {rows.found[role][0]!r} holds lists; each step needs one number.")
        else:
            rows.fields[role] = array.reshape(-1)


def _names(rows: Rows, columns: Columns, role: str) -> list[str]:
    """A name for each number of a role. Arrays have none, unless the mapping gives some."""
    if not (rows.scalars or columns.short_names or "exogenous" in rows.fields):
        return []
    if role not in columns.short_names and len(rows.found[role]) == 1 < rows.widths[role][0]:
        return [f"{role}_{index}" for index in range(rows.widths[role][0])]
    stems = columns.short_names.get(role) or [label.strip() for label in rows.found[role]]
    return [stem + f"_{i}" * (width > 1) for stem, width in zip(stems, rows.widths[role]) for i in range(width)]


def _places(rows: Rows, names: dict[str, list[str]]) -> dict[str, tuple[str, int]]:
    """The role and place behind each name that a formula may use."""
    counts = Counter(name for each in names.values() for name in each)
    if twice := [name for name, count in counts.items() if count > 1]:
        raise InputError(f"columns uses the name {twice[0]!r} twice; give each observation and action its own.")
    labelled = {
        role: each or [f"{role}_{i}" for i in range(rows.fields[role].shape[1])] for role, each in names.items()
    }
    return {name: (role, place) for role, each in labelled.items() for place, name in enumerate(each)}


def _require_reason_for_ends(rows: Rows, columns: Columns) -> None:
    """With no flag for true endings, episodes are taken to be cut off. That must be plain to see."""
    fields, ends = rows.fields, rows.ends()
    if "terminated" in columns.named or fields.keys() & {"terminated", "done"}:
        return
    for role in rows.suspects:
        if fields[role].any() and not (fields[role] & ~ends).any() and not fields[role][ends][:-1].all():
            label = role.removeprefix(SUSPECT)
            raise InputError(
                f"In {rows.name}, {label!r} is set only where some episodes end. Say what it means in the columns "
                f"setting: {{terminated: {label}}} for true endings, or {{terminated: null}} if there are none."
            )
    counted = "episode" in fields or ("step" in fields and "marked" in fields and "part" not in fields)
    if counted and "reward" in fields and not fields.keys() & {*FLAGS, "filtered"}:
        # Episodes of one length ran into a time limit, and the last may be cut short. Otherwise only the user knows.
        lengths = np.diff(np.flatnonzero(fields["marked"]), prepend=-1)
        full = lengths == lengths.max()
        if not (full.all() or (full[:-1].all() and len(lengths) > 2)):
            raise InputError(
                f"{rows.name} does not say why its episodes end. Add a 'terminated' column that flags failures and "
                "goals, or name it in the columns setting. If logging merely stopped, set {terminated: null} there."
            )


def _align_rewards(rows: Rows, columns: Columns, tolerant: bool) -> None:
    """Give each action its own reward. Last rows that hold only a final state become next observations."""
    fields = rows.fields
    last = (fields["marked"] if "marked" in fields else rows.flag(*ENDINGS)) | rows.changes()
    if "marked" in fields and "episode" not in fields and "step" not in fields:
        last = rows.ends()
    reward = fields.get("reward")
    if reward is None and columns.reward_row == "next":
        raise InputError(f"columns sets reward_row, but {rows.name} has no column of rewards; leave it out.")

    def only(flags: np.ndarray, blank: np.ndarray) -> bool:
        """Whether the flagged rows are blank, and no others but for drop-outs."""
        dropouts = 0.1 if tolerant and flags.sum() > 2 else 0
        return bool(not flags.all() and blank[flags].all() and blank[~flags].mean() <= dropouts)

    if reward is not None and not last.all() and np.isnan(reward[~last]).all() and not np.isnan(reward).all():
        fields["reward"] = reward = np.nan_to_num(reward)
        rows.notes.append("Only the last rows of episodes have rewards, so the blank ones are read as 0.")
    unpaid = np.zeros(len(rows), bool) if reward is None else np.isnan(reward)
    idle = np.isnan(fields["action"][:, 0])
    final = "next_obs" not in fields and (only(last, unpaid) or only(last, idle))
    paid_at_last = final and reward is not None and np.nan_to_num(reward[last]).any()
    if not columns.reward_row and (
        paid_at_last or (only(np.roll(last, 1), unpaid) and (last.sum() > 1 or not tolerant))
    ):
        sign = "last row has a reward but no action" if paid_at_last else "first row has no reward"
        raise InputError(
            f"In {rows.name} each episode's {sign}. If a reward is logged with the observation that its action led "
            f"to, set {{reward_row: next}} in the columns setting{', and otherwise same' * bool(paid_at_last)}."
        )
    if not (final or columns.reward_row == "next"):
        return
    ends = last | rows.flag("broken")
    kept = np.flatnonzero(~ends)
    if not len(kept):
        raise InputError(f"{rows.name} has no step with a known outcome; an episode needs two rows at least.")
    if reward is not None and columns.reward_row == "next":
        fields["reward"] = np.roll(reward, -1)
    elif reward is not None:
        fields["reward"] = reward + np.roll(np.where(last, np.nan_to_num(reward), 0), -1)
    if "next_obs" not in fields:
        fields |= {f"next_{role}": np.roll(fields[role], -1, 0) for role in fields.keys() & READINGS}
    for role in fields.keys() & ENDINGS:
        fields[role] = fields[role] | np.roll(fields[role] & last, -1)
    fields["marked"], fields["broken"] = np.roll(last, -1), np.roll(rows.flag("broken"), -1)
    rows.take(kept)
    rows.notes.append("Each episode's last row is read as the state that it ended in.")


def _log(rows: Rows, columns: Columns, names: dict[str, list[str]], stride: float | None) -> Log:
    fields, found = rows.fields, rows.found
    terminated, truncated, done_name = _flags(rows, columns)
    obs, next_obs = _observations(rows)
    log = Log(rows.name, obs, fields["action"], fields.get("reward"), terminated, truncated, next_obs)
    log.done_name, log.notes, log.times = done_name, rows.notes, fields.get("time")
    if fields.keys() & {"marked", "broken"}:
        log.ended = rows.ends()
        if "episode" in fields or "time" not in fields or "filtered" in fields:
            log.broken = rows.flag("broken") & ~rows.flag("marked")
    elif not (fields.keys() & FLAGS or columns.setting.keys() & {"episode", "episode_steps"}):
        log.unmarked = True
    log.words = [list(map(str, rows.words.get(label, ()))) for label in found["action"]]
    if any(log.words) and set(rows.widths["action"]) != {1}:
        raise InputError(f"In {rows.name}, the actions {quoted(found['action'])} mix words and lists; give one kind.")
    log.extras = {name: fields[EXTRA + name] for name in formula_names(columns, "reward") if EXTRA + name in fields}
    if worded := [name for name in log.extras if found[EXTRA + name][0] in rows.words]:
        raise InputError(f"The reward's formula reads {worded[0]!r}, which holds words; use columns of numbers.")
    log.mask_names = _mask_names(rows, names)
    log.spaces = Spaces(
        obs.shape[1],
        [],
        [],
        rows.obs_parts if obs is fields["obs"] and not names["obs"] else {},
        obs_names=[name for role in READINGS for name in names.get(role, [])],
        action_names=names["action"],
        exogenous=fields["exogenous"].shape[1] if "exogenous" in fields else 0,
        masked="action_mask" in fields,
        time_of_day=rows.dates and "time" in columns.named,
        step_seconds=float(f"{stride:.6g}") if stride and "time" in fields else None,
    )
    log.columns = _roles(rows, columns)
    fields.clear()
    return log


def _flags(rows: Rows, columns: Columns) -> tuple[np.ndarray, np.ndarray, str | None]:
    """True endings, time limits, and the name of the flag behind the first if it may also mean the second."""
    fields, none = rows.fields, rows.flag()
    truncated = fields.get("truncated", none)
    if "terminated" in fields or "terminated" in columns.named:
        terminated, either = fields.get("terminated", none), None
    else:
        either = next((role for role in ("done", "first") if role in fields), None)
        ended = np.append(fields["first"][1:], True) if either == "first" else rows.flag("done")
        terminated = ended & ~truncated
    if "last" in fields:  # d3rlpy's files may flag a terminal on the row before the end as well.
        fields["terminated"] = fields["done"] = terminated = terminated & fields["last"]
        truncated = fields["last"] & ~terminated
    truncated = truncated | (rows.flag("done") & ~terminated)
    return terminated, truncated, rows.found[either][0] if either and "truncated" not in fields else None


def _observations(rows: Rows) -> tuple[np.ndarray, np.ndarray | None]:
    """Inputs whose next values are not stored take them from the next row, and keep their last at an end."""
    fields = rows.fields
    roles = [role for role in READINGS if role in fields]
    if len(roles) == 1:
        return fields["obs"], fields.get("next_obs")
    obs = np.hstack([fields[role] for role in roles])
    if "next_obs" not in fields or fields["next_obs"].shape == obs.shape:
        return obs, fields.get("next_obs")
    following = np.arange(len(rows)) + ~rows.ends()
    return obs, np.hstack([fields[f"next_{x}"] if f"next_{x}" in fields else fields[x][following] for x in roles])


def _mask_names(rows: Rows, names: dict[str, list[str]]) -> list[str]:
    if "action_mask" not in rows.fields:
        return []
    mask = rows.fields["action_mask"]
    if len(odd := np.argwhere((mask != 0) & (mask != 1))):
        row, place = odd[0].tolist()
        raise InputError(
            f"{rows.name} has {mask[row, place]:g} in {rows.label('action_mask', place)!r} at {rows.place(row)} "
            "(counted from 0); write 1 for a legal choice and 0 for another."
        )
    return names["action_mask"] or [""] * mask.shape[1]


def _roles(rows: Rows, columns: Columns) -> dict[str, list[str]]:
    """For the reading: each role's columns, and those that have none."""
    roles: dict[str, list[str]] = {}
    for role, labels in rows.found.items():
        labels = [label.strip() for label in labels]
        if role.startswith(EXTRA):
            roles.setdefault("formulas", []).extend(labels)
        elif role in columns.short_names:
            roles[role] = [x if x == label else f"{x} = {label}" for x, label in zip(columns.short_names[role], labels)]
        else:
            roles[role] = labels
    return roles | ({"unused": [label.strip() for label in rows.unused]} if rows.unused else {})
