"""Putting rows in order by episode and by a clock, which is the step or the time, and finding the gaps in it."""

import numpy as np

from lit_qd.datasets.readers.columns import Columns
from lit_qd.datasets.readers.names import FLAGS
from lit_qd.datasets.readers.rows import ENDINGS, Rows
from lit_qd.errors import InputError

GAP = 1.5  # A stride of more than this many usual ones is a gap.
FEW = 0.05  # Rows with no time of their own are dropped up to this share, and refused beyond it.
HOUR = 3600
_REVERSED = "The table has its newest row first, so it is read from the bottom."


def put_in_order(rows: Rows, columns: Columns) -> float | None:
    """Set the fields `marked` and `broken` from the episodes, the files and the clock. Returns its usual stride."""
    role = next(iter(rows.fields.keys() & {"step", "time"}), None)
    if "episode" in rows.fields:
        _require_filled(rows, "episode")
    needed = not (rows.fields.keys() & {"episode", *FLAGS} or "episode" in columns.named)
    # A column that only has a clock's name, and that nothing depends on, must also behave like a clock.
    optional = not (needed or role in columns.named or (role == "step" and "episode" in rows.fields))
    if role == "time" and rows.dates and "part" in rows.fields and not (optional or "episode" in rows.fields):
        _chain_files(rows)
    if role:
        try:
            return _by_clock(rows, role, optional)
        except _NoClock:
            rows.fields.pop("instant", None)
            rows.disuse(role)
    if "episode" in rows.fields:
        ended = rows.changes("episode", "part")
        if groups(rows).max() + 1 < ended.sum():
            raise InputError(
                f"In {rows.name} the rows of an episode are not together. Sort them by episode and time, give each "
                f"episode its own {rows.found['episode'][0]!r}, or add a 'step' column that counts within episodes."
            )
    if rows.fields.keys() & {"episode", "part"}:
        rows.fields["marked"] = rows.changes("episode", "part")
    _break_where_filtered(rows)
    return None


class _NoClock(Exception):
    pass


def _require_filled(rows: Rows, role: str) -> None:
    if rows.fields[role].dtype.kind == "f" and (blank := ~np.isfinite(rows.fields[role])).any():
        raise InputError(
            f"{rows.name} has no {rows.found[role][0]!r} at {rows.place(blank.argmax())} (counted from 0); fill it in, "
            "remove the row, or leave it out with where in the columns setting."
        )


def _break_where_filtered(rows: Rows) -> None:
    if "filtered" in rows.fields:
        rows.fields["broken"] = rows.changes("filtered")


def groups(rows: Rows) -> np.ndarray:
    """[T]: a number for each episode of each file, in the order in which they appear."""
    last = np.flatnonzero(rows.changes("episode", "part"))
    key = np.zeros(len(last), np.int64)
    for role in rows.fields.keys() & {"episode", "part"}:
        key = key * len(last) + np.unique(rows.fields[role][last], return_inverse=True)[1]
    _, first, of_run = np.unique(key, return_index=True, return_inverse=True)
    return first.argsort().argsort().astype(np.int32)[of_run].repeat(np.diff(last, prepend=-1))


def _chain_files(rows: Rows) -> None:
    """Put files in the order of their dates, without the rows that exports have in common where they overlap."""
    part, clock = rows.fields["part"], rows.fields.get("instant", rows.fields["time"])
    firsts = np.flatnonzero(np.roll(rows.changes("part"), 1))
    earliest, latest = (extreme.reduceat(clock, firsts) for extreme in (np.fmin, np.fmax))
    if (earliest[1:] > latest[:-1]).all():
        return
    part = earliest.argsort(stable=True).argsort().repeat(np.diff(firsts, append=len(rows)))
    order = np.lexsort([part, clock])
    twice = np.flatnonzero((np.diff(clock[order]) == 0) & (np.diff(part[order]) != 0))
    copies = order[twice + 1][_alike(rows, order[twice], order[twice + 1])]
    kept = np.arange(len(rows))
    if len(copies) > len(twice) / 2:  # Otherwise they are the logs of several plants.
        rows.notes.append(f"Dropped {len(copies):,} rows that another file holds too.")
        kept = np.delete(kept, copies)
    rows.fields["part"] = part
    rows.take(kept[part[kept].argsort(stable=True)])


def _alike(rows: Rows, these: np.ndarray, those: np.ndarray) -> np.ndarray:
    """Whether each pair of rows holds the same values."""
    same = np.ones(len(these), bool)
    for role in rows.fields.keys() & {"obs", "exogenous", "action", "reward"}:
        one, other = (rows.fields[role].reshape(len(rows), -1)[index] for index in (these, those))
        same &= ((one == other) | (np.isnan(one) & np.isnan(other))).all(1)
    return same


def _by_clock(rows: Rows, role: str, optional: bool) -> float | None:
    if role == "time" and not optional and 0 < (blank := np.isnan(rows.fields[role])).mean() < FEW:
        rows.notes.append(f"Dropped {blank.sum():,} rows that have no time, the first at {rows.place(blank.argmax())}.")
        rows.take(np.flatnonzero(~blank))
    clock = rows.fields.get("instant", rows.fields[role]).astype(np.float64, copy=False)
    if optional and not (np.isfinite(clock).all() and np.ptp(clock)):
        raise _NoClock
    _require_filled(rows, role)
    order, group, notes = _sorted(rows, clock, role, optional)
    clock = clock if order is None else clock[order]
    inside, strides = np.diff(group) == 0, np.diff(clock)
    some = slice(None, None, len(strides) // 100_003 * 2 + 1)
    usual = strides[some][inside[some]]
    stride = float(np.median(usual[usual > 0])) if (usual > 0).any() else None
    even = np.mean(abs(usual / stride - 1) < 0.5) if stride else 0
    repeated = (inside & (strides == 0)).any()
    del strides
    if optional and even < 0.9 and not (rows.dates or notes == [_REVERSED]):
        raise _NoClock
    if order is not None:
        rows.take(order)
    rows.notes += notes
    rows.fields["group"] = group
    if optional and even < 0.9:  # It orders the rows, but its gaps mean nothing.
        rows.fields["marked"] = rows.changes("group")
        del rows.fields["group"]
        _break_where_filtered(rows)
        return None
    rows.fields["instant"] = clock
    if repeated:
        _drop_repeats(rows, role, stride)
    _mark_gaps(rows, role, stride, optional)
    return stride


def _sorted(
    rows: Rows, clock: np.ndarray, role: str, optional: bool
) -> tuple[np.ndarray | None, np.ndarray, list[str]]:
    """The order of the rows if it is not theirs, each one's group in that order, and what to note."""
    group, order, notes, numbered = groups(rows), None, [], "episode" in rows.fields

    def strides() -> tuple[np.ndarray, np.ndarray]:
        return np.diff(clock if order is None else clock[order]), np.diff(group) == 0

    moves, inside = strides()
    falls = np.count_nonzero(inside & (moves < 0))
    if falls > 3 * np.count_nonzero(inside & (moves >= 0)) and not (role == "step" and numbered):
        part = rows.fields.get("part", np.zeros(len(rows), np.int8))
        order = np.lexsort([-np.arange(len(rows)), part])
        _, first, group = np.unique(group[order], return_index=True, return_inverse=True)
        group = first.argsort().argsort()[group]
        notes.append(_REVERSED)
        moves, inside = strides()
    if not numbered and (back := inside & (moves <= 0)).any():
        present = clock if order is None else clock[order]
        if rows.dates:  # Only an end that is flagged can explain why a date comes again.
            flagged = rows.flag(*ENDINGS)
            back &= (flagged if order is None else flagged[order])[:-1]
            back &= 4 * np.count_nonzero(inside & (moves < 0) & ~back) <= np.count_nonzero(back)
        else:  # A counter that starts again begins an episode, unless the rows are merely shuffled.
            back &= (moves < 0) | ((present[1:] == present.min()) & (role == "step"))
            back &= 4 * back.sum() < len(back) or len(np.unique(present)) < len(present)
        group = np.cumsum(np.append(0, back | ~inside))
        inside = np.diff(group) == 0
    if (inside & (moves < 0)).any() or (np.diff(group) < 0).any():
        again = np.lexsort([clock if order is None else clock[order], group])
        order, group = again if order is None else order[again], group[again]
        notes.append(f"Rows are sorted by {'episode and ' * numbered}{role}.")
    return order, group, notes


def _drop_repeats(rows: Rows, role: str, stride: float | None) -> None:
    """Rows of one time: copies are dropped, and those that disagree are not trusted."""

    def repeats() -> np.ndarray:
        return np.flatnonzero(~rows.changes("group", "instant"))

    twice, label = repeats(), rows.found[role][0]
    if role == "time":
        if (same := _alike(rows, twice, twice + 1)).any():
            rows.notes.append(f"Dropped {same.sum():,} rows that repeat an earlier one.")
            rows.take(np.delete(np.arange(len(rows)), twice[same] + 1))
        if len(repeats()) and rows.dates and stride:
            _undo_fall_back(rows, stride)
        twice = repeats()
    if not len(twice):
        return
    if role == "step" or len(twice) > FEW * len(rows):
        first, second = (rows.place(twice[0] + shift).removeprefix("row ") for shift in (0, 1))
        what = f"episode and {role}" if "episode" in rows.fields else role
        beside = f" ({{episode: [NAME, {rows.found['episode'][0]}]}})" if "episode" in rows.fields else ""
        raise InputError(
            f"In {rows.name}, rows {first} and {second} (counted from 0) have the same {what}. Remove the repeat, "
            f"name the column that tells such rows apart as episode{beside}, or if {label!r} does not order the rows "
            f"set {{{role}: null}}." + " A date and a time of day are named as {time: [DATE, TIME]}." * (role == "time")
        )
    doubtful = np.union1d(twice, twice + 1)
    rows.notes.append(
        f"Dropped {len(doubtful):,} rows that share a time but differ, the first at {rows.place(twice[0])}."
    )
    rows.take(np.delete(np.arange(len(rows)), doubtful))


def _undo_fall_back(rows: Rows, stride: float) -> None:
    """When daylight saving ends, a local clock shows an hour of the night twice. The file's order tells them apart."""
    fields, origin = rows.fields, np.arange(len(rows)) if rows.origin is None else rows.origin
    for direction in 1, -1:  # The file may have its newest row first.
        written = np.lexsort([direction * origin, fields["group"]])
        clock, inside = fields["instant"][written], np.diff(fields["group"][written]) == 0
        strides = np.diff(clock)
        night = (clock[1:] + HOUR) % (24 * HOUR) < 5 * HOUR
        fell = inside & night & (abs(strides + HOUR - stride) < stride / 2)
        if fell.any() and not (inside & (strides <= 0) & ~fell).any():
            rows.take(written)
            fields["instant"] = clock + HOUR * np.cumsum(np.append(0, fell))
            rows.notes.append("An hour that comes twice is read as the end of daylight saving.")
            return


def _mark_gaps(rows: Rows, role: str, stride: float | None, optional: bool) -> None:
    fields = rows.fields
    marked, strides = rows.changes("group"), np.append(np.diff(fields.pop("instant")), 0)
    del fields["group"]
    if stride is None:
        fields["marked"] = marked
        return
    adjacent = (strides > 0) & (strides <= GAP * stride)
    if len(rows.files) > 1:  # An episode may go on in the next file.
        marked &= ~(adjacent & rows.changes("part") & ~rows.changes("episode"))
    gaps = ~marked & ~adjacent & ~rows.flag(*ENDINGS)
    hurried = ~marked & (strides < stride / 2)
    if role == "time" and not optional and (uneven := np.count_nonzero(gaps | hurried)) > max(2, len(rows) / 3):
        raise InputError(
            f"In {rows.name}, {uneven:,} of {len(rows):,} rows do not follow the one before by the usual {stride:g} s. "
            "Steps need a fixed interval: to resample the log set {interval: SECONDS} in the columns setting, or if "
            "each row is a step set {time: null}."
        )
    if hurried.any() and role == "time":
        rows.notes.append(
            f"{hurried.sum():,} steps take under half the usual {stride:g} s, and count as whole ones; to resample the "
            "log, set interval in columns."
        )
    if gaps.any():
        what = "Steps are missing" if role == "step" else f"Steps take {stride:g} s, and time is missing"
        rows.notes.append(f"{what} in {gaps.sum():,} places; each such break ends an episode as a truncation.")
    if marked[:-1].any() or "episode" in fields or role == "time":
        fields["marked"] = marked
    fields["broken"] = gaps
