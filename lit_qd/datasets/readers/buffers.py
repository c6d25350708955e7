"""Arrays as replay buffers shape them: an axis for environments, offsets for episodes, and final observations."""

import numpy as np

from lit_qd.datasets.readers.columns import READINGS, VECTORS, Columns, plain
from lit_qd.datasets.readers.motion import distances
from lit_qd.datasets.readers.names import EXTRA, FLAGS, USUAL
from lit_qd.datasets.readers.rows import ENDINGS, Fields, Rows
from lit_qd.errors import InputError

_LENGTHS = ("episode_lengths", "ep_lengths", "traj_lengths", "path_lengths", "lengths")
OFFSETS = (*_LENGTHS, "episode_ends", "episode_offsets", "offsets", "ends", "indices", "index")


def flattened(name: str, rows: Rows, fields: Fields, offsets: Fields, columns: Columns) -> Fields:
    """The fields with one entry for each step. `offsets` are arrays that may say where episodes end."""
    _join_lanes(name, rows, fields)
    count = len(fields["reward" if "reward" in fields else "action"])
    if count == 0:
        raise InputError(f"{name} has no steps; record some first.")
    for role in fields.keys() & {"episode", "first", "step", "time"}:
        if len(fields[role]) != count and role in ("episode", "first"):
            offsets = {rows.found[role][0]: fields[role]} | offsets
        if fields[role].size != count and (role not in columns.named or role == "episode"):
            # Archives also use these names for counts, which say nothing about a row.
            del fields[role]
            if role in rows.found:
                rows.disuse(role)
    for label, array in {} if "episode" in fields or "first" in fields else offsets.items():
        if (last := _last_rows(label, array, count)) is not None:
            _mark_ends(rows, fields, label, last, count)
            break
    else:
        if columns.named.get("episode") and "episode" not in fields:
            raise InputError(
                f"In {name}, {columns.named['episode'][0]!r} neither labels each step nor gives offsets; mend it."
            )
    _split_final_observations(fields, count, columns)
    _check(name, fields, count)
    return fields


def _join_lanes(name: str, rows: Rows, fields: Fields) -> None:
    """From [time, lane, …] or [lane, time, …] to one lane after another. A lane is an environment or an episode."""
    obs, action = fields["obs"], fields["action"]
    grid = next((fields[role] for role in ("reward", *ENDINGS) if role in fields), action).shape[:2]
    if obs.ndim != 3 or len(grid) < 2 or action.shape[:2] != grid:
        return
    extra = np.subtract(obs.shape[:2], grid).tolist()
    if extra not in ([0, 0], [1, 0], [0, 1]):
        return
    axis = extra.index(1) if 1 in extra else 1 - grid.index(1) if 1 in grid else _time_axis(name, fields)
    for role, array in list(fields.items()):
        if array.ndim > 1 and array.shape[1 - axis] == grid[1 - axis] and array.shape[axis] - grid[axis] in (0, 1):
            fields[role] = (array if axis else array.swapaxes(0, 1)).reshape(-1, *array.shape[2:])
        if role in rows.widths and role in VECTORS:
            rows.widths[role] = [width // array.shape[1] for width in rows.widths[role]]
    fields["part"] = np.arange(grid[1 - axis]).repeat(grid[axis])
    rows.notes.append(f"The arrays are read as {grid[1 - axis]:,} environments or episodes of {grid[axis]:,} steps.")


def _time_axis(name: str, fields: Fields) -> int:
    """The one along which each observation lies nearer to the one before, or to its stored outcome."""
    obs = fields["obs"][:200, :200]
    outcomes = fields.get("next_obs", obs)[:200, :200]
    outcomes = outcomes if outcomes.shape == obs.shape else obs
    moves = [distances(outcomes[:-1], obs[1:], obs).mean(), distances(outcomes[:, :-1], obs[:, 1:], obs).mean()]
    if not min(moves) < 0.8 * max(moves):
        raise InputError(
            f"{name} has observations shaped {fields['obs'].shape}, and does not show which of the first two axes is "
            "time. Store one row for each step, with an episode array."
        )
    return int(np.argmin(moves))


def _last_rows(label: str, array: np.ndarray, count: int) -> np.ndarray | None:
    """Each episode's last row, if the array holds their lengths, their starts or their ends."""
    if array.ndim != 1 or not 0 < len(array) < count or array.dtype.kind not in "fiu" or (array % 1).any():
        return None
    bounds = array.astype(np.int64)
    if plain(label) in _LENGTHS:
        return bounds.cumsum() - 1 if bounds.sum() == count and bounds.min() > 0 else None
    if bounds[-1] == count - 1 and bounds[0] > 0:
        bounds = bounds + 1
    elif len(bounds) == 1 and plain(label) in USUAL["episode"]:  # A count of episodes.
        return None
    strides = np.diff(bounds)
    counts_rows = len(strides) and (strides == 1).all()
    if bounds[0] < 0 or bounds[-1] > count or (strides <= 0).any() or counts_rows:
        return None
    return np.union1d(bounds[bounds > 0], count) - 1


def _mark_ends(rows: Rows, fields: Fields, label: str, last: np.ndarray, count: int) -> None:
    """Offsets say as much as flags on first rows do. Other flags may then be stored once for each episode."""
    fields["first"] = np.isin(np.arange(count), [0, *(last + 1)])
    rows.found["first"] = [label]
    for role in fields.keys() & ENDINGS:
        if fields[role].size == len(last):
            flags, fields[role] = fields[role].ravel(), np.zeros(count, fields[role].dtype)
            fields[role][last] = flags


def _split_final_observations(fields: Fields, count: int, columns: Columns) -> None:
    """Readings that have one more row for each episode hold the state that it ended in."""
    if len(fields["obs"]) <= count or "next_obs" in fields:
        return
    known = {role: array.reshape(count) for role, array in fields.items() if array.size == len(array) == count}
    starts = [known[role][1:] != known[role][:-1] for role in known.keys() & {"episode", "part"}]
    starts += [known["first"][1:] != 0] if "first" in known else []
    flagged = [known[role][:-1] != 0 for role in known.keys() & ENDINGS]
    for signs in starts, starts + flagged:
        before = np.cumsum(np.append(0, np.logical_or.reduce([np.zeros(count - 1, bool), *signs])))
        if len(fields["obs"]) == count + before[-1] + 1:
            present = np.arange(count) + before
            for role in [role for role in READINGS if len(fields.get(role, ())) == len(fields["obs"])][::-1]:
                if "next_obs" not in columns.named:
                    fields[f"next_{role}"] = fields[role][present + 1]
                fields[role] = fields[role][present]
            return
    lanes = known.get("part", np.zeros(count, int))
    if len(fields["obs"]) == count + lanes[-1] + 1:  # One more for each lane, in which a reset follows each end.
        fields["obs"] = fields["obs"][np.arange(count) + lanes]


def _check(name: str, fields: Fields, count: int) -> None:
    base = "rewards" if "reward" in fields else "actions"
    for role, array in fields.items():
        label = {"next_obs": "next observations"}.get(role) or USUAL.get(role, [role])[0].replace("_", " ")
        if len(array) != count:
            raise InputError(f"{name} has {count:,} {base} but {len(array):,} {label}; each step needs one of each.")
        single = role in (*FLAGS, "reward", "episode", "step", "time") or role.startswith(EXTRA)
        if array.dtype.kind not in "fiub" or not array.size or (array.size != count if single else array.ndim > 2):
            raise InputError(
                f"{name} has {label} of type {array.dtype} and shape {array.shape}; each step needs "
                + ("one number." if single else "a vector of numbers. Images are read from Minari datasets.")
            )
        fields[role] = array.reshape(count) if single else array
