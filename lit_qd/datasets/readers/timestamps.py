"""Timestamps as seconds: on the log's own wall clock, and as instants, which never jump."""

import re
import warnings
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lit_qd.datasets.readers.cells import Cells, Column, is_text, joined_cells
from lit_qd.datasets.readers.columns import Columns
from lit_qd.datasets.readers.names import FLAGS
from lit_qd.datasets.readers.rows import Rows
from lit_qd.errors import InputError
from lit_qd.networks.history import DAY

UNITS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "min": 60, "h": 3600, "days": DAY}
_SPREADSHEET_1970 = 25_569  # Spreadsheets count days from the end of 1899.
_ZONE = r"(?:Z|UTC|GMT|(?<= )[A-Z]{2,3}T|([+-])(\d\d)(?::?(\d\d))?)$"
_COMPACT = r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d{4}|\d{6})?"


Seconds = tuple[np.ndarray, np.ndarray]  # On the wall clock, and how far that is ahead of UTC where the stamps say.


class Stamps:
    """One column of times, block by block. Forms that only the whole column can settle wait until it is there."""

    def __init__(self, name: str, label: str, columns: Columns) -> None:
        self.name, self.label, self.format, self.stated = name, label, columns.time_format, "time" in columns.named
        self.missing, self.dates, self.notes = columns.missing_words, True, list[str]()
        self.unbroken = "episode" in columns.named
        self._blocks: list[Seconds | pa.Array] = []
        self._count = 0

    def add(self, parts: list[Column]) -> np.ndarray:
        """Take a block, or its dates and its times of day. Returns places that `resolve` turns into seconds."""
        column = joined_cells(parts)
        self._blocks.append(self._exactly(column) or column)
        self._count += len(column)
        return np.arange(self._count - len(column), self._count, dtype=np.uint32).reshape(
            getattr(parts[0], "shape", -1)
        )

    def resolve(self, rows: Rows) -> None:
        """Replace the field `time`. Blank cells become NaN."""
        blocks, self._blocks = self._blocks, []
        if waiting := [index for index, block in enumerate(blocks) if isinstance(block, pa.Array)]:
            columns: list[pa.Array] = [blocks[index] for index in waiting]
            if len({column.type for column in columns}) > 1:
                columns = [column.cast(pa.string()) for column in columns]
            try:
                whole = self._guessed(pa.concat_arrays(columns))
            except InputError:
                if self.stated or not (self.unbroken or rows.fields.keys() & {"episode", *FLAGS}):
                    raise
                rows.disuse("time")  # Nothing needs it.
                return
            bounds = np.cumsum(list(map(len, columns)))
            for index, wall, offset in zip(waiting, *(np.split(each, bounds) for each in whole)):
                blocks[index] = wall, offset
        places, offsets = rows.fields["time"], np.concatenate([offset for _, offset in blocks])
        rows.fields["time"], rows.dates = np.concatenate([wall for wall, _ in blocks])[places], self.dates
        if np.ptp(offsets):
            rows.fields["instant"] = rows.fields["time"] - offsets[places]
        rows.notes += self.notes

    def _exactly(self, column: pa.Array) -> Seconds | None:
        """Times that are stored as such, or written as ISO 8601 has them."""
        offset = np.zeros(len(column), np.int32)
        if pa.types.is_timestamp(column.type) and column.type.tz:
            wall = _seconds(pc.local_timestamp(column))
            return wall, np.nan_to_num(wall - _seconds(column)).round()
        if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
            return _seconds(column), offset
        if pa.types.is_duration(column.type):
            self.dates = False
            return _numbers(column.cast(pa.int64())) * UNITS[column.type.unit], offset
        if self.format or not is_text(column) or not re.match(r"\s*\d{4}-\d\d-\d\d", first := _first(column)):
            return None
        zone = re.search(r"(?<=:\d\d)([.]\d+)?(Z|[+-]\d\d:\d\d)$", first)
        with suppress(pa.ArrowInvalid):  # Most blocks are tidy, and have one zone.
            if not zone or pc.all(pc.ends_with(column, zone[2])).as_py():
                ahead = _without_zones(pa.array([first]), first)[1].item()
                return _seconds(column.cast(pa.timestamp("us", zone and "UTC"))) + ahead, offset + ahead
        text, offset = _without_zones(column, first)
        with suppress(pa.ArrowInvalid):
            return _seconds(pc.if_else(pc.equal(text, ""), None, text).cast(pa.timestamp("ns"))), offset
        return None

    def _guessed(self, column: pa.Array) -> Seconds:
        if pa.types.is_nested(column.type) or not (first := _first(column)):
            raise InputError(f"In {self.name}, {self.label!r} holds no times; give one in each row.")
        numeric = re.fullmatch(r"[+-]?\d*[.,]?\d*([eE][+-]?\d+)?", first) and not re.fullmatch(_COMPACT, first)
        if self.format in UNITS or (numeric and not self.format):
            commas = is_text(column) and pc.any(pc.match_substring(column, ",")).as_py()
            numbers = Cells(self.name, self.missing, "," if commas else ".").numbers(column, self.label, precise=True)
            return self._of_numbers(numbers), np.zeros(len(column), np.int32)
        text, offset = _without_zones(column.cast(pa.string()), first)
        midnight = pc.match_substring(text, " 24:00").fill_null(False).to_numpy(zero_copy_only=False)  # A day's end.
        return self._of_text(pc.replace_substring(text, " 24:00", " 00:00"), first) + DAY * midnight, offset

    def _of_numbers(self, numbers: np.ndarray) -> np.ndarray:
        """Numbers that give a date from 1980 to 2100 count from 1970. Others count from any start."""
        known = numbers[np.isfinite(numbers)]
        middle, stride = (np.median(x[:1000]) if len(x) else 0 for x in (known, abs(np.diff(known[:1000]))))
        for unit in [self.format] if self.format else ("s", "ms", "us", "ns"):
            if 3.2e8 < middle * UNITS[unit] < 4.1e9 and unit != "days":
                return numbers / round(1 / UNITS[unit]) if UNITS[unit] < 1 else numbers * UNITS[unit]
        minutes = round(stride * 1440)
        clockwork = 0 < minutes <= 60 and 60 % minutes == 0 and abs(stride * 1440 / minutes - 1) < 0.01
        if 29_000 < middle < 73_000 and (self.format == "days" or (clockwork and not self.format)):
            self.notes.append(f"{self.label!r} is read as a spreadsheet's count of days.")
            return ((numbers - _SPREADSHEET_1970) * DAY).round(1)
        self.dates = False
        if self.stated and not self.format:
            self.notes.append(
                f"{self.label!r} is read as elapsed seconds; for another unit set time_format, as in min."
            )
        return numbers * UNITS[self.format or "s"]

    def _of_text(self, text: pa.Array, first: str) -> np.ndarray:
        import pandas as pd

        cells = pd.Series(text.to_numpy(zero_copy_only=False), dtype=object)
        cells = cells.where(~cells.isin(["", *self.missing]))
        if not self.format and re.fullmatch(r"\d+:\d\d:\d\d([.,]\d+)?|\d+:\d\d", first):
            self.dates, padding = False, ":00" * (first.count(":") == 1)
            spans = pd.to_timedelta(cells.str.replace(",", ".") + padding, errors="coerce")
            readings = {"": spans.dt.total_seconds().to_numpy()}
            if self.stated:
                self.notes.append(
                    f"{self.label!r} has no dates, so it is read as elapsed time. For the time of day, name a column "
                    f"of dates too: {{time: [NAME, {self.label}]}}."
                )
        else:
            orders = ["year"] if self.format or re.match(r"\d{4}", first) else ["month", "day", "year"]
            some = cells.dropna().iloc[:: len(cells) // 1000 + 1].reset_index(drop=True)
            orders = [order for order in orders if np.isfinite(self._of_dates(some, order)[1]).all()] or orders
            readings = dict(self._of_dates(cells, order) for order in orders)
        failures = {layout: np.flatnonzero(np.isnan(x) & cells.notna().to_numpy()) for layout, x in readings.items()}
        if not (whole := {layout: readings[layout] for layout, failed in failures.items() if not len(failed)}):
            row = min(failures.values(), key=len)[0]
            raise InputError(
                f"In {self.name}, {cells[row][:40]!r} (column {self.label!r}, row {row} from 0) is not a time "
                + (f"of the form {self.format}" if self.format else "like the others" if row else "of a known form")
                + """. Mend it, or give its form in the columns setting, as in {time_format: "%d/%m/%Y %H:%M"}."""
            )
        layout = self._likelier(whole, first) if len(whole) > 1 else next(iter(whole))
        if layout and not self.format and not layout.startswith("%Y"):
            self.notes.append(f"Dates are read as {layout}.")
        return whole[layout]

    def _of_dates(self, cells: Any, order: str) -> tuple[str, np.ndarray]:
        """A few forms may be mixed, since programs leave out a time of 0:00 and a fraction of 0."""
        import pandas as pd

        left, layouts = cells.dropna(), list[str]()
        seconds = np.full(len(cells), np.nan)
        while len(left) and len(layouts) < 4 and (layout := self.format or _layout(left.iloc[0], order)):
            try:
                parsed = pd.to_datetime(left, format=re.sub(r" ?%[zZ]$", "", layout), errors="coerce")
            except (ValueError, re.error) as error:
                raise InputError(
                    f"In columns, time_format is {layout!r} ({error}); write it as for strftime."
                ) from None
            seconds[left.index] = (parsed - pd.Timestamp(0)).dt.total_seconds()
            left = left[parsed.isna()]
            layouts.append(layout)
        return next(iter(layouts), ""), seconds

    def _likelier(self, readings: dict[str, np.ndarray], first: str) -> str:
        """Read wrongly, each new day of 01/02/2024, 02/02/2024, … would leap a month. Without such leaps, ask."""
        days = {layout: np.diff(np.unique(x[np.isfinite(x)] // DAY)) for layout, x in readings.items()}
        adjacent = {layout: np.count_nonzero(each == 1) for layout, each in days.items()}
        one, other, *_ = sorted(days, key=lambda layout: -adjacent[layout])
        if adjacent[one] > adjacent[other] or not len(days[one]):  # Within one day, all give the same steps.
            return one
        leading = "day or the month" if "%y" not in (one[:2], other[:2]) else "year last or"
        raise InputError(
            f"In {self.name}, dates such as {first!r} may have the {leading} first. Say which in the columns "
            f"""setting: {{time_format: "{one}"}} or {{time_format: "{other}"}}."""
        )


def _layout(cell: str, order: str) -> str | None:
    """The form in which the `order`, a year, month or day, comes first.

    pandas finds it, once the cell has a year of four digits, a point before its fraction, and no AM or PM.
    """
    from pandas.tseries.api import guess_datetime_format

    before_year = r"^()(?=\d\d([-/.])\d\d\2\d\d\b)" if order == "year" else r"^(\d\d?[-/. ]\w+[-/. ])(?=\d\d\b(?!:))"
    probe, short_year = re.subn(before_year, r"\g<1>20", re.sub("[A-Z]{3,}", lambda name: name[0].title(), cell))
    day_first = order == "day"
    probe, comma = re.subn(r"(:\d\d),(\d)", r"\1.\2", probe)
    half_day = re.search(r"( ?)[AP]M$", probe, re.I)
    with warnings.catch_warnings(action="ignore"):
        layout = guess_datetime_format(probe[: half_day.start()] if half_day else probe, day_first)
    if layout is None or (order == "year") != layout.startswith("%Y"):
        return None
    if "%d" in layout and "%m" in layout and (layout.index("%d") < layout.index("%m")) != day_first:
        return None
    layout = layout.replace("%Y", "%y" if short_year else "%Y").replace(".%f", ",%f" if comma else ".%f")
    return layout.replace("%H", "%I") + f"{half_day[1]}%p" if half_day else layout


def _first(column: pa.Array) -> str:
    """The first cell that is not blank."""
    return next(filter(None, (str(cell).strip() for cell in column.drop_null())), "")


def _without_zones(text: pa.Array, first: str) -> tuple[pa.Array, np.ndarray]:
    """The stamps without what follows the time of day, and the offset that this gives, in seconds."""
    text = pc.ascii_trim_whitespace(text)
    if not re.search(rf":\d\d([.,]\d+)? ?([AP]M )?{_ZONE}", first):
        return text, np.zeros(len(text), np.int32)
    endings = pc.utf8_slice_codeunits(text, -7).fill_null("").dictionary_encode()
    matches = [re.search(f" ?{_ZONE}", ending) for ending in endings.dictionary.to_pylist()]
    index = endings.indices.to_numpy()
    lengths = np.array([len(match[0]) if match else 0 for match in matches], np.int8)
    offsets = [int(f"{x[1]}1") * (3600 * int(x[2]) + 60 * int(x[3] or 0)) if x and x[1] else 0 for x in matches]
    bare = text
    for length in set(lengths.tolist()) - {0}:
        shortened = pc.utf8_slice_codeunits(text, 0, -length)
        bare = shortened if (lengths == length).all() else pc.if_else(lengths[index] == length, shortened, bare)
    return bare, np.array(offsets, np.int32)[index]


def _numbers(column: pa.Array) -> np.ndarray:
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _seconds(column: pa.Array) -> np.ndarray:
    kind = pa.timestamp("us", getattr(column.type, "tz", None))
    return _numbers(column.cast(kind, safe=False).cast(pa.int64())) / 1e6
