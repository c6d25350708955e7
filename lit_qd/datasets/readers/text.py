"""Tables as text: finding the header, the separator and the decimal mark, and parsing in chunks with Arrow."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from lit_qd.datasets.readers.cells import BLANKS, Cells, decimal_mark
from lit_qd.datasets.readers.columns import Columns
from lit_qd.datasets.readers.names import recognised
from lit_qd.errors import InputError

OPENING_LINES = 50  # The header must be among these.
SAMPLED_LINES = 100
CHUNK = 1 << 21  # Characters, for every 64 columns.
PIECES = 64  # Of a chunk.
_SEPARATORS = ",;\t| "
_DATUM = re.compile(r"[^A-DF-SU-Ya-df-z]*\d[^A-DF-SU-Ya-df-z]*")  # A number, a date or a vector, but no unit.
_SUMMARY = re.compile(r"(grand )?totals?|sum|average|mean|min|max|count")

Opener = Callable[[str | None], AbstractContextManager[TextIO]]


class TextTable:
    """A CSV file or the like. `opened` gives its text from the start, and takes `newline` as `open` does."""

    def __init__(self, name: str, opened: Opener, columns: Columns) -> None:
        self.name, self._opened, self._columns = name, opened, columns
        self.cells, self.notes = Cells(name, columns.missing_words), list[str]()
        self.leaves, self.opaque = list[str](), set[str]()
        with opened(None) as file:
            lines = list(itertools.islice(iter(lambda: file.readline(1 << 20), ""), OPENING_LINES + SAMPLED_LINES))
            # Translating line ends takes half as long as parsing, and Arrow needs none of it.
            self._newline = "\n" if file.newlines in ("\n", "\r\n") else None
        self.recognised, start, self._separator = self._find_header(lines)
        self._header_line, self._skipped = lines[start], start + 1
        self.names = self._cells_of(lines[start].lstrip("# "), self._separator)
        rows = [self._cells_of(line, self._separator) for line in lines[start + 1 :]]
        rows = [row for row in self._without_units(rows) if "".join(row).strip()]
        # Separators may trail the rows and not the header, or the reverse.
        width = Counter(map(len, rows)).most_common(1)[0][0] if rows else len(self.names)
        if not "".join(cell for row in [*rows, self.names] for cell in row[min(width, len(self.names)) :]).strip():
            self.names = (self.names + [""] * width)[:width]
        self._places = {name: place for place, name in reversed([*enumerate(self.names)])}
        self._chunk_size = CHUNK * max(1, len(self.names) // 64)
        self._rows = [row for row in rows if len(row) == len(self.names) and row != self.names]

    def sample(self, label: str) -> pa.Array:
        place = self._places[label]
        return pa.array([row[place] for row in self._rows], pa.string())

    def settle_decimal(self, numeric: list[str]) -> None:
        def columns() -> Iterator[tuple[str, pa.Array]]:
            yield from ((label, self.sample(label)) for label in numeric)
            if self._separator != ",":  # Nothing so far has told, and here the comma is as likely as the point.
                for block in self._blocks(dict.fromkeys(numeric, pa.string())):
                    yield from block.items()

        usual = "." if self._separator in ", " else None
        self.cells.decimal = self._columns.decimal or decimal_mark(self.name, columns(), usual)

    def blocks(self, kinds: Mapping[str, pa.DataType]) -> Iterator[Mapping[str, pa.Array]]:
        """Arrow parses the columns that begin with plain numbers or flags. The others stay text."""
        number = re.compile(rf"\s*[+-]?\d*[{self.cells.decimal}]?\d*([eE][+-]?\d+)?\s*|{'|'.join(BLANKS)}", re.I)
        types = {}
        for label, kind in kinds.items():
            cells = {row[self._places[label]] for row in self._rows}.difference(self._columns.missing_words)
            flags = kind != pa.string() and {cell.lower() for cell in cells} <= {"true", "false", ""}
            types[label] = kind if all(map(number.fullmatch, cells)) else pa.bool_() if flags else pa.string()
        return self._blocks(types)

    def _blocks(self, types: dict[str, pa.DataType]) -> Iterator[dict[str, pa.Array]]:
        self.cells.first_row = self._skipped + 1
        for chunk in self._chunks():
            try:
                table = self._parse(chunk, types)
            except pa.ArrowInvalid:
                table = None
            numbers_first = [] if table is None else sorted(table.columns, key=lambda x: x.type == pa.string())
            if all(column.null_count or _blank(column).true_count for column in numbers_first):
                table = self._parse_as_text(_with_newlines(chunk), types)
            lines = table.num_rows
            if b'"' in chunk and chunk.count(b"\n") > lines:
                self._require_closed_quotes(_with_newlines(chunk))
            if lines:
                yield {label: column.combine_chunks() for label, column in zip(types, table.columns)}
            self.cells.first_row += lines

    def _chunks(self) -> Iterator[bytes]:
        with self._opened(self._newline) as file:
            for _ in range(self._skipped):
                file.readline()
            chunk = self._chunk(file)
            while following := self._chunk(file):
                if len(following) < self._chunk_size // 8:  # A footer must not be left on its own.
                    chunk += following
                else:
                    yield chunk
                    chunk = following
            if (last := self._without_footer(_with_newlines(chunk))).strip():
                yield last.encode()

    def _chunk(self, file: TextIO) -> bytes:
        """Whole lines in UTF-8, which do not end inside a quoted cell.

        They are decoded in small pieces. Large copies would go back to the system each time, and cost page faults.
        """
        written, quotes = pa.BufferOutputStream(), 0
        for index in range(PIECES + 1000):
            text = file.read(self._chunk_size // PIECES + 1) if index < PIECES else file.readline()
            written.write(text.encode())
            quotes += text.count('"') if '"' in text else 0
            if not text or (index >= PIECES and quotes % 2 == 0):
                break
        return written.getvalue().to_pybytes()

    def _parse(self, chunk: bytes, types: dict[str, pa.DataType], misshapen: Callable[[Any], str] | None = None) -> Any:
        # Arrow knows columns by position, since those that are not read may have blank or repeated names.
        places = {str(self._places[label]): kind for label, kind in types.items()}
        nulls = [*BLANKS, *(word.upper() for word in BLANKS), "NaN", *self._columns.missing_words]
        return pa.csv.read_csv(
            pa.BufferReader(chunk),
            pa.csv.ReadOptions(
                use_threads=misshapen is None,
                column_names=[*map(str, range(len(self.names)))],
                block_size=self._chunk_size // 4,
            ),
            pa.csv.ParseOptions(
                delimiter=self._separator, newlines_in_values=b'"' in chunk, invalid_row_handler=misshapen
            ),
            pa.csv.ConvertOptions(
                include_columns=list(places), column_types=places, null_values=nulls, decimal_point=self.cells.decimal
            ),
        )

    def _parse_as_text(self, chunk: str, types: dict[str, pa.DataType]) -> pa.Table:
        """Without blank rows, comments and repeats of the header."""
        ragged: list[Any] = []

        def misshapen(row: Any) -> str:
            if not row.text.strip(f'"{_SEPARATORS}') or row.text.startswith("#"):
                return "skip"
            ragged.append(row)
            return "error"

        try:
            chunk = ("\n" + chunk).replace("\n" + self._header_line, "\n")
            table = self._parse(chunk.encode(), dict.fromkeys(types, pa.string()), misshapen)
        except pa.ArrowInvalid as error:
            self._require_closed_quotes(chunk[1:])
            if not ragged:
                raise
            raise InputError(
                f"A row of {self.name} has {ragged[0].actual_columns} cells, but the header has {len(self.names)}: "
                f"{ragged[0].text[:80]!r}. Complete or remove it. Decimal commas need semicolons between the cells."
            ) from error
        blank = _blank(table.column(0))
        for column in table.columns[1:]:
            blank = pc.and_(blank, _blank(column))
        return table.filter(pc.invert(blank))

    def _require_closed_quotes(self, chunk: str) -> None:
        """A quoted cell may span lines, but one that holds a whole row has swallowed it."""
        reader, line, least = csv.reader(io.StringIO(chunk), delimiter=self._separator), 0, len(self.names) - 1
        try:
            for row in reader:
                spanning = [cell for cell in row if "\n" in cell and not cell.endswith(("]", ")"))]
                if any(text.count(self._separator) >= least for cell in spanning for text in cell.split("\n")[1:]):
                    break
                line = reader.line_num
            else:
                return
        except csv.Error:  # The cell is too long for any but a runaway one.
            pass
        raise InputError(
            f"In {self.name}, a quotation mark in line {self.cells.first_row + line} is not closed, so its cell would "
            "swallow the rows after it. Remove the mark, or close it."
        )

    def _find_header(self, lines: list[str]) -> tuple[int, int, str]:
        """The first line and separator that give the most known names, or else the most words; after that count."""
        spaced = not any(separator in "".join(lines[-3:]) for separator in _SEPARATORS[:-1])
        candidates = []
        for index, line in enumerate(lines[:OPENING_LINES]):
            for separator in _SEPARATORS if spaced else _SEPARATORS[:-1]:
                if line.strip() and (separator in line or separator == ","):
                    cells = self._cells_of(line.lstrip("# "), separator)
                    words = [cell for cell in cells if cell.strip()[:1].isalpha()]
                    known = recognised(cells if words or not index else [], self._columns)
                    candidates.append((known if known > 1 else 0, len(words) * (known < 2), -index, known, separator))
        if not candidates:
            raise InputError(f"{self.name} has no header; put the names of its columns in the first line.")
        *_, index, known, separator = max(candidates, key=lambda candidate: candidate[:3])
        return known, -index, separator

    @staticmethod
    def _cells_of(line: str, separator: str) -> list[str]:
        if len(line) > csv.field_size_limit():
            return line.rstrip("\n").split(separator)
        return next(csv.reader([line.rstrip("\n").replace("\0", "")], delimiter=separator), [])

    def _without_units(self, rows: list[list[str]]) -> list[list[str]]:
        """Up to three lines below the header may hold words where the rows hold numbers."""
        counts = [sum(bool(_DATUM.fullmatch(cell)) for cell in row) for row in rows[:20]]
        for index, row in enumerate(rows[:3]):
            blank = {*BLANKS, *(word.lower() for word in self._columns.missing_words)}
            words = [cell for cell in row if cell.strip().lower() not in blank and not _DATUM.fullmatch(cell)]
            if not (len(words) > counts[index] and 3 * counts[index] < max(counts)):
                return rows[index:]
            self.notes.append(f"Skipped a line of units or labels below the header: {', '.join(words)[:80]}.")
            self._skipped += 1
        return rows[3:]

    def _without_footer(self, chunk: str) -> str:
        """Up to five last lines that each begin with a word of their own, where the rows begin with numbers."""
        body, *tail = chunk.rstrip(f"\n{_SEPARATORS}").rsplit("\n", 12)
        first = [next(iter(self._cells_of(line, self._separator)), "").strip().lower() for line in tail]
        opening = [row[0] for row in self._rows[: max(1, len(self._rows) - 5)]]
        numbered = all(re.match(r"\s*[-+−\[(.]*\d", cell) for cell in opening)
        usual = {word.strip().lower() for word in [*self._columns.missing_words, *opening]}
        kept = len(tail)
        while kept > max(0, len(tail) - 5):
            word = first[kept - 1]
            foreign = numbered and re.match(r"[^\W\d]|[#`*]", word) and word not in BLANKS
            own = first.count(word) == 1 and word not in usual
            if tail[kept - 1].strip(_SEPARATORS) and not (own and (foreign or _SUMMARY.fullmatch(word))):
                break
            kept -= 1
        if not (footer := [line for line in tail[kept:] if line.strip(_SEPARATORS)]):
            return chunk
        if (note := f"Skipped a footer below the rows: {footer[0][:80]!r}.") not in self.notes:
            self.notes.append(note)
        return "\n".join([body, *tail[:kept], ""])


def _with_newlines(chunk: bytes) -> str:
    return io.IncrementalNewlineDecoder(None, translate=True).decode(chunk.decode(), final=True)


def _blank(column: pa.ChunkedArray) -> pa.Array:
    """Flags the cells that are null, or text with nothing in it."""
    if column.type != pa.string():
        return column.is_null().combine_chunks()
    return pc.equal(pc.utf8_trim_whitespace(column), "").combine_chunks()
