"""Rows that the user filters out, and cells that hold no reading."""

import bisect
import functools
import math
from collections.abc import Callable

import numpy as np
import torch

from lit_qd.datasets.log import require_finite
from lit_qd.datasets.readers.cells import TRUTHS
from lit_qd.datasets.readers.columns import FOLLOWING, READINGS, Columns
from lit_qd.datasets.readers.names import EXTRA, formula_names, quoted
from lit_qd.datasets.readers.rows import Rows
from lit_qd.errors import InputError
from lit_qd.formulas import Formula

# What loggers write in place of a reading.
_NINES = [10**digits - end for digits in range(3, 9) for end in (1, 0.75, 0.1)]  # 999, 999.25, 999.9, 9999, …
_LARGEST = [2**15 - 1, 2**15, 2**16 - 1, 2**31, 2**32, *10.0 ** np.arange(9, 39), np.finfo(np.float32).max]
_CODES = np.outer([1, -1], _NINES + _LARGEST).ravel()
_CODES = np.append(_CODES, [-99, -99.9, -99.99]).astype(np.float32)
# An outlier is this many times further from the median than any other value. Rewards have bonuses, so need more.
FAR, VERY_FAR = 30, 10_000
_SPELLINGS = {True: ("true", "on", "yes"), False: ("false", "off", "no")}  # YAML reads these words as flags.


def measured(rows: Rows, columns: Columns) -> list[str]:
    """The roles that hold measurements, which may be missing."""
    extras = [] if "reward" in rows.fields else [EXTRA + name for name in formula_names(columns, "reward")]
    return [role for role in (*READINGS, "action", "reward", *FOLLOWING, *dict.fromkeys(extras)) if role in rows.fields]


def blank_missing_numbers(rows: Rows, columns: Columns) -> None:
    if not (codes := np.array(columns.missing_numbers, np.float32)).size:
        return
    for role in {*measured(rows, columns), *(role for role in rows.fields if role.startswith(EXTRA))}:
        if not any(label in rows.words for label in rows.found.get(role, [])):
            values = rows.fields[role]
            if (hits := np.isin(values.astype(np.float32, copy=False), codes)).any():
                rows.fields[role] = np.where(hits, np.float32("nan"), values)


def apply_where(rows: Rows, columns: Columns, names: dict[str, tuple[str, int]]) -> None:
    """`names` gives the role and the place of each observation and action."""
    if not columns.where:
        return

    def column(name: str) -> tuple[np.ndarray, dict[object, int] | None]:
        """Its values, and its words if those are codes."""
        if rows.found.get(EXTRA + name, [None]) == rows.found.get("time"):
            return rows.fields["time"], None
        if EXTRA + name in rows.fields:
            return rows.fields[EXTRA + name], rows.words.get(rows.found[EXTRA + name][0])
        if name not in names:
            raise InputError(
                f"where names {name!r}, which {rows.name} lacks; use one of {quoted([*names, *rows.unused])}."
            )
        role, place = names[name]
        return rows.fields[role][:, place], rows.words.get(rows.label(role, place))

    if isinstance(columns.where, dict):
        kept = np.logical_and.reduce([among(*column(name), wanted) for name, wanted in columns.where.items()])
    else:
        kept = _holds(Formula(columns.where, "where"), column, rows.dates)
    if not kept.any():
        words = [str(word) for name in formula_names(columns, "where") for word in column(name)[1] or ()]
        raise InputError(
            f"where leaves no row of {rows.name}; loosen it." + f" Its words are {quoted(words)}." * bool(words)
        )
    if not kept.all():
        rows.notes.append(f"where leaves out {np.count_nonzero(~kept):,} of {len(kept):,} rows.")
        rows.fields["filtered"] = np.cumsum(~kept)  # It changes wherever rows are left out.
        rows.take(np.flatnonzero(kept))


def _number(value: object) -> float:
    try:
        return float(TRUTHS.get(str(value).lower(), value))  # type: ignore[arg-type]
    except ValueError:
        return math.nan


def among(values: np.ndarray, words: dict[object, int] | None, wanted: list[object]) -> np.ndarray:
    numbers = [number for number in map(_number, wanted) if not math.isnan(number)]
    if words is None:
        return np.isin(values, np.array(numbers, values.dtype if values.dtype.kind == "f" else float))
    spelled = {text for x in wanted for text in (_SPELLINGS[x] if isinstance(x, bool) else [str(x).strip().lower()])}
    codes = [code for word, code in words.items() if str(word).lower() in spelled or _number(word) in numbers]
    return np.isin(values, codes) | (np.isnan(values) & ("" in spelled))


def _holds(
    formula: Formula, column: Callable[[str], tuple[np.ndarray, dict[object, int] | None]], dates: bool
) -> np.ndarray:
    """Words stand for their places in the alphabet, in any letter case, and a quoted date for its time."""
    if any(shift for _, shift in formula.references):
        raise InputError("where looks at one row at a time; leave next and prev out of it.")
    read = {name: column(name) for name, _ in formula.references}
    alphabet = sorted({"", *(str(word).lower() for _, words in read.values() for word in words or ())})
    places = {word: place for place, word in enumerate(alphabet)}

    def values(name: str, _: int) -> torch.Tensor:
        numbers, words = read[name]
        if words is not None:
            table = np.array([*(places[str(word).lower()] for word in words), places[""]], float)
            return torch.from_numpy(table[np.nan_to_num(numbers, nan=-1).astype(int)])
        if numbers.dtype == np.float32:  # As it was written, so that 0.1 equals 0.1.
            distinct, index = np.unique(numbers, return_inverse=True)
            numbers = distinct.astype(str).astype(float)[index]
        return torch.tensor(numbers, dtype=torch.float64)

    def code(text: str) -> float:
        if (word := text.strip().lower()) in places:
            return places[word]
        if dates and text[:4].isdigit() and text[4:5] == "-":
            try:
                return float((np.datetime64(text) - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
            except ValueError:
                raise InputError(f'where holds {text!r}; write a date as "2025-11-30 08:00".') from None
        return bisect.bisect(alphabet, word) - 0.5 if len(alphabet) > 1 else _number(word)

    return np.nan_to_num(formula(values, code).numpy()) != 0


def require_no_outliers(rows: Rows, columns: Columns) -> None:
    """One cell such as −9999 would set a column's scale, and so hide its real readings from every policy."""
    for role in measured(rows, columns) if columns.outliers == "ask" else []:
        values = rows.fields[role].reshape(len(rows), -1)
        if values.dtype == bool or any(label in rows.words for label in rows.found.get(role, [])):
            continue
        sample = np.sort(np.nan_to_num(values[:: len(values) // 1000 + 1].astype(float), posinf=0, neginf=0), 0)
        middle, spread = sample[len(sample) // 2], sample[len(sample) * 3 // 4] - sample[len(sample) // 4]
        extremes = np.array([_reduced(np.fmin, values), _reduced(np.fmax, values)], float)
        with np.errstate(over="ignore"):
            coded = np.isin(extremes.astype(np.float32), _CODES).any(0)
        for place in np.flatnonzero(coded | (abs(extremes - middle).max(0) > FAR / 2 * spread)).tolist():
            # A reward may well be far larger at an episode's end than anywhere else.
            exempt = rows.ends() if role == "reward" else None
            if (row := _outlier(values[:, place], exempt)) is not None:
                value = str(values[row, place]).removesuffix(".0")
                raise InputError(
                    f"{rows.name} has {value} in {rows.label(role, place)!r} at {rows.place(row)} (counted from 0), "
                    f"far from that column's other values. If it stands for no reading, set {{missing: [{value}]}} in "
                    "the columns setting. If it is real, set {outliers: keep} there."
                )


def _reduced(function: np.ufunc, values: np.ndarray) -> np.ndarray:
    """Over the rows of [T, K]. NumPy is slow on short rows, so many are laid side by side first."""
    whole = len(values) // 256 * 256 * values.flags.c_contiguous
    folded = (
        function.reduce(values[:whole].reshape(-1, 256 * values.shape[1])).reshape(256, -1) if whole else values[:0]
    )
    return function.reduce(np.concatenate([folded, values[whole:]]))


def _outlier(values: np.ndarray, exempt: np.ndarray | None) -> int | None:
    """The first row that holds a logger's code far from the readings, or one of a few values far beyond all others."""
    levels, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if len(levels) < 2 or counts.sum() < 20:
        return None
    coded = np.isin(levels.astype(np.float32), _CODES)
    rest, suspects = levels[~coded].astype(float), levels[:0]
    if len(rest):
        beyond = np.maximum(rest[0] - levels, levels - rest[-1])
        suspects = levels[coded & (beyond > 2 * np.ptp(rest))]
    away = abs(levels.astype(float) - levels[np.searchsorted(counts.cumsum(), counts.sum() / 2)])
    order = np.argsort(away)[-4:]  # Three outliers at most, and the furthest of the others.
    factor = FAR if exempt is None and len(levels) > 10 else VERY_FAR  # Few levels say little about their range.
    for inner, outer in zip(away[order], range(1, len(order))):
        far = order[outer:]
        if 0 < inner * factor < away[far[0]] and counts[far].sum() <= counts.sum() / 20:
            suspects = np.append(suspects, levels[far])
    found = np.isin(values, suspects) & (True if exempt is None else ~exempt)
    return int(found.argmax()) if found.any() else None


def _gone(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The row and the place of each number that is not finite."""
    return np.divmod(np.flatnonzero(~np.isfinite(values)), values.size // len(values))


def fill_dropouts(rows: Rows, longest: int) -> None:
    """A reading that is missing for a few steps keeps its last value, as it would in a running controller."""
    filled, ends = 0, rows.ends()
    for role in rows.fields.keys() & READINGS:
        gone, places = _gone(rows.fields[role])
        if len(gone):
            rows.fields[role] = values = rows.fields[role].copy()
            for place in np.unique(places):
                lost = gone[places == place]
                opens = np.append(True, np.diff(lost) > 1) | ends[lost - 1]
                run = np.cumsum(opens) - 1
                before = lost[opens][run] - 1
                short = (np.bincount(run)[run] <= longest) & ~ends[before]
                values[lost[short], place] = values[before[short], place]
                filled += int(short.sum())
    if filled:
        rows.notes.append(
            f"Filled {filled:,} missing readings with the one before, in drop-outs of up to {longest} steps."
        )


def drop_incomplete(rows: Rows, columns: Columns, allowed: bool) -> None:
    """Cut out the rows that still lack something, if that is `allowed`. Otherwise refuse them."""
    roles = [role for role in measured(rows, columns) if rows.fields[role].dtype.kind == "f"]
    if not allowed:
        for role in roles:
            remedy = "To fill short drop-outs and cut out the rest, set {missing: []} in the columns setting."
            require_finite(rows.name, role, rows.fields[role], functools.partial(_cell, rows, role), remedy)
        return
    incomplete, counts = np.zeros(len(rows), bool), dict[tuple[str, int], int]()
    for role in roles:
        gone, places = _gone(rows.fields[role])
        incomplete[gone] = True
        counts |= {(role, place): count for place, count in enumerate(np.bincount(places).tolist())}
    if not counts:
        return
    label = rows.label(*max(counts, key=counts.__getitem__))
    if incomplete.mean() > 0.5:
        raise InputError(
            f"In {rows.name}, {incomplete.sum():,} of {len(rows):,} rows lack a value, most often in {label!r}. Fill "
            "them in, leave that column out, or raise max_dropout in the columns setting to hold readings for longer."
            + " To hold actions too, as in a log of changes, also set {interval: SECONDS}."
            * (not columns.interval)
        )
    rows.notes.append(f"Cut out {incomplete.sum():,} rows that lack a value, most often in {label!r}.")
    rows.cut_out(incomplete)


def _cell(rows: Rows, role: str, row: int, place: int) -> str:
    return f"{rows.place(row)} (counted from 0) of {rows.label(role, place)!r}"
