"""A table's cells as numbers, however a spreadsheet spelled them."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lit_qd.errors import InputError

type Column = np.ndarray | pa.Array

BLANKS = ("", "na", "n/a", "#n/a", "null", "nan")
MOST_STRAYS = 20
TRUTHS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_SWITCHES = {"on": "1", "off": "0"}  # As readings. As actions they stay words, and are returned so.
_NUMBER = r"(?i)^([+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|[+-]?(nan|inf|infinity))$"
_VECTOR = re.compile(r"\s*(\w*\(?\[|\(.*,\s)")  # As Python, NumPy and torch print them.
_OTHER_MARK = {".": ",", ",": "."}
_SPACES = " '\u00a0\u202f"  # These also separate thousands.


def is_text(column: Column) -> bool:
    return isinstance(column, pa.Array) and column.type in (pa.string(), pa.large_string())


def joined_cells(parts: list[Column]) -> pa.Array:
    """One column as it is, or several as text with spaces between."""
    flat = [pa.array(part.ravel(), from_pandas=True) if isinstance(part, np.ndarray) else part for part in parts]
    return flat[0] if len(flat) == 1 else pc.binary_join_element_wise(*(x.cast(pa.string()) for x in flat), " ")


def decimal_mark(name: str, columns: Iterable[tuple[str, pa.Array]], usual: str | None) -> str:
    """The mark that the first telling cell has. In 1.234 it may separate thousands, but in 0.5 or 1.25 it cannot.

    `usual` is a mark that needs no such cell.
    """
    doubt = None
    for label, column in columns:
        column = pc.utf8_trim_whitespace(column)
        for mark, other in _OTHER_MARK.items():
            marked = column.filter(pc.match_substring_regex(column, rf"^[+−-]?[\d{other}{_SPACES}]*[{mark}]\d"))
            marked = marked.filter(pc.match_substring_regex(marked, r"^[^\[(a-df-zA-DF-Z]*\d$"))
            grouped = pc.match_substring_regex(marked, rf"^[+−-]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+$")
            decimal = pc.match_substring_regex(marked, rf"[{mark}]\d+([eE][+-]?\d+)?$")
            if pc.any(pc.and_not(decimal, grouped)).as_py():
                return mark
            if pc.any(pc.and_(grouped, pc.greater(pc.count_substring(marked, mark), 1))).as_py():
                return other
            if mark != usual and pc.any(grouped).as_py():
                doubt = doubt or (marked.filter(grouped)[0].as_py(), label)
    if doubt:
        raise InputError(
            f"In {name}, {doubt[0]!r} (column {doubt[1]!r}) has a mark that may separate decimals or thousands. "
            """Say which mark is the decimal one in the columns setting: {decimal: "."} or {decimal: ","}."""
        )
    return "."


def _not_a_number(place: str, words: list[str]) -> str:
    return (
        f"{place} is not a number. Write plain numbers with no units, and flags as 0 and 1 or TRUE and FALSE. For "
        f"words that stand for no reading, set {{missing: {words}}} in the columns setting."
    )


class StrayWords(InputError):
    """Words such as `Bad` among numbers. `place` is that of the first."""

    def __init__(self, place: str, words: list[str]) -> None:
        super().__init__(_not_a_number(place, words))
        self.place, self.words = place, words


class Cells:
    """Converts one table's columns, block by block. Blank cells, and those that hold a `missing` word, become NaN.

    Attributes:
        first_row: The number that the table gives to the first row of the present block.
    """

    def __init__(self, name: str, missing: list[str], decimal: str = ".") -> None:
        self.name, self.decimal, self.first_row = name, decimal, 1
        self._words: dict[str, str | None] = {**TRUTHS, **_SWITCHES}
        self.take_as_blank([*BLANKS, *missing])

    def take_as_blank(self, words: list[str]) -> None:
        self._words |= dict.fromkeys(word.lower() for word in words)

    def holds_words(self, sample: Column) -> bool:
        """Whether the cells that are not blank are all text that is no number."""
        cells = self.filled(sample)
        return bool(cells) and not any(
            cell.lower() in TRUTHS or _VECTOR.match(cell) or not re.search(r"[^\W\deE_]|^[eE]+$", cell)
            for cell in cells
        )

    def labels(self, column: Column, codes: dict[object, int], blanks: bool = False) -> np.ndarray:
        """[B]: the code of each label, to which `codes` adds the new ones. With `blanks`, NA and the like are NaN."""
        if isinstance(column, np.ndarray):
            return self.labels(pa.array(column.ravel(), from_pandas=True), codes).reshape(column.shape)
        encoded = column.dictionary_encode()
        known = []
        for label in encoded.dictionary.to_pylist():
            label = label.strip() if isinstance(label, str) else label
            blank = label == "" or (blanks and self._words.get(str(label).lower(), "") is None)
            known.append(np.nan if blank else codes.setdefault(label, len(codes)))
        return np.array([*known, np.nan], np.float32 if len(codes) < 1 << 24 else float)[
            encoded.indices.fill_null(len(known)).to_numpy()
        ]

    def numbers(self, column: Column, label: str, precise: bool = False) -> np.ndarray:
        """[B], or [B, K] if each cell holds a vector. Whole numbers that were stored as such stay so."""
        if isinstance(column, np.ndarray):
            with np.errstate(over="ignore"):  # Narrowed at once, so that float64 does not double the memory needed.
                return column.astype(np.float32, copy=False) if column.dtype.kind == "f" and not precise else column
        kind = pa.float64() if precise else pa.float32()
        if is_text(column) and any(map(_VECTOR.match, self.filled(column[:100])[:1])):
            return self._vectors(self._split(column), label, Cells(self.name, []))
        if hasattr(column, "flatten") and not pa.types.is_struct(column.type):
            return self._vectors(column, label, self)
        try:
            numbers = self._parse(column, label, kind) if is_text(column) else column.cast(kind, safe=False)
        except pa.ArrowNotImplementedError:
            raise InputError(f"In {self.name}, {label!r} holds {column.type}; store numbers there.") from None
        return numbers.to_numpy(zero_copy_only=False)

    def filled(self, sample: Column) -> list[str]:
        """The cells of text that are not blank."""
        cells = (cell.strip() for cell in sample.drop_null().to_pylist()) if is_text(sample) else ()  # type: ignore[union-attr]
        return [cell for cell in cells if self._words.get(cell.lower(), "") is not None]

    def _split(self, column: pa.Array) -> pa.Array:
        bare = pc.replace_substring_regex(column, r"dtype=[\w.]+|[a-z][\w.]*\(|[\[\](),;]", " ")
        bare = pc.utf8_trim_whitespace(bare)
        return pc.utf8_split_whitespace(pc.if_else(pc.equal(bare, ""), None, bare))

    def _vectors(self, column: pa.Array, label: str, cells: "Cells") -> np.ndarray:
        if len(pc.unique(pc.list_value_length(column).drop_null())) > 1 or column.null_count == len(column):
            raise InputError(f"In {self.name}, the lists in {label!r} differ in length; give each row the same.")
        try:
            values = cells.numbers(column.flatten(), label).reshape(len(column) - column.null_count, -1)
        except InputError:
            raise InputError(
                f"In {self.name}, the lists in {label!r} hold more than numbers; write each out."
            ) from None
        if not column.null_count:
            return values
        whole = np.full((len(column), values.shape[1]), np.nan, np.float32)
        whole[column.is_valid().to_numpy(zero_copy_only=False)] = values
        return whole

    def _parse(self, column: pa.Array, label: str, kind: pa.DataType) -> pa.Array:
        text = pc.replace_substring(pc.utf8_trim_whitespace(column), "−", "-")
        word = pc.index_in(pc.utf8_lower(text), pa.array(list(self._words), text.type))
        text = pc.if_else(word.is_valid(), pa.array(list(self._words.values()), text.type).take(word), text)
        other = _OTHER_MARK[self.decimal]
        if not pc.any(
            pc.match_substring_regex(text, r"^[+-]?\d{4}")
        ).as_py():  # Thousands are separated always or never.
            groups = rf"^[+-]?[1-9]\d{{0,2}}([{other}{_SPACES}]\d{{3}})+([{self.decimal}]\d*)?$"
            grouped = pc.match_substring_regex(text, groups)
            text = pc.if_else(grouped, pc.replace_substring_regex(text, f"[{other}{_SPACES}]", ""), text)
        text = pc.replace_substring(pc.replace_substring(text, other, "?"), self.decimal, ".")
        try:
            return text.cast(kind)
        except pa.ArrowInvalid:
            numeric = pc.match_substring_regex(text, _NUMBER)
        row = max(0, pc.index(numeric, False).as_py())
        cell = column[row].as_py()[:40]
        place = f"In {self.name}, {cell!r} (column {label!r}, row {self.first_row + row})"
        if re.fullmatch(r"[\s+−-]*[\d.,]+\s*", cell):
            raise InputError(
                f"{place} has a mark that may separate decimals or thousands. Save the table with one decimal mark "
                "throughout, and no thousands separators."
            )
        words = pc.unique(pc.utf8_trim_whitespace(column.filter(pc.invert(numeric))))[: MOST_STRAYS + 1].to_pylist()
        if numeric.true_count and 0 < len(words) <= MOST_STRAYS and not any(re.match(r"\W*\d", x) for x in words):
            raise StrayWords(place, words)
        raise InputError(_not_a_number(place, [cell.strip()]))
