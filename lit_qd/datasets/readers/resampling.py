"""Rows that were logged at uneven times, or only when a value changed, as steps of one length."""

import numpy as np

from lit_qd.datasets.log import require_memory
from lit_qd.datasets.readers.columns import Columns
from lit_qd.datasets.readers.names import FLAGS
from lit_qd.datasets.readers.order import groups
from lit_qd.datasets.readers.rows import Rows
from lit_qd.errors import InputError


def resample(rows: Rows, columns: Columns) -> None:
    """At each multiple of `interval`, every column has its latest value, unless it is in too long a drop-out."""
    fields, interval, longest = rows.fields, columns.interval, columns.max_dropout + 1
    assert interval is not None
    if not columns.named.get("time") or fields.keys() & {*FLAGS, "step", "next_obs"}:
        raise InputError(
            f"interval needs the columns setting to name time, and {rows.name} to have no end flags, steps or next "
            "observations. Set those to null, or leave interval out."
        )
    logged, clock = len(rows), fields.pop("instant", fields["time"])
    fields["time"] = fields["time"] - clock  # The offset from UTC, which is held like a reading.
    group, timed = groups(rows), np.flatnonzero(np.isfinite(clock))
    order = timed[np.lexsort([clock[timed], group[timed]])]
    rows.take(order)
    group, ticks = group[order], np.ceil(clock[order] / interval - 1e-6).astype(np.int64)
    # Groups are laid on one axis, so far apart that nothing is held from one into the next.
    shifts = group * (np.ptp(ticks) + longest + 1)
    ticks, closing = ticks + shifts, np.searchsorted(group, group, "right") - 1

    def lives(known: np.ndarray) -> np.ndarray:
        """The steps for which each of these rows is the latest, or 1 if a long drop-out follows it."""
        spans = np.minimum(np.append(ticks[known[1:]], ticks[-1] + 1), ticks[closing[known]] + 1) - ticks[known]
        return np.where(spans > longest, 1, spans)

    spans = lives(np.arange(len(rows)))
    require_memory(rows.name, int(spans.sum()) * sum(x[0].size for x in fields.values()))
    latest = np.arange(len(rows)).repeat(spans)
    grid = ticks[latest] + np.arange(len(latest)) - (spans.cumsum() - spans)[latest]
    stored = dict(fields)
    rows.take(latest)
    for role in [role for role, array in stored.items() if array.dtype.kind == "f"]:
        for source, target in zip(stored[role].reshape(len(ticks), -1).T, fields[role].reshape(len(grid), -1).T):
            if 0 < len(known := np.flatnonzero(np.isfinite(source))) < len(source):
                index = np.searchsorted(ticks[known], grid, "right") - 1
                alive = (index >= 0) & (grid < (ticks[known] + lives(known))[index])
                target[:] = np.where(alive, source[known[index]], np.nan)
    fields["instant"] = (grid - shifts[latest]) * interval
    fields["time"] += fields["instant"]
    rows.notes.append(
        f"Resampled {logged:,} rows to {len(rows):,} at {interval:g} s, holding values for up to {longest - 1} steps."
    )
