"""A table's cells as numbers, however a spreadsheet spelled them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lit_qd.errors import InputError

_WORDS = {
    "true": "1",
    "false": "0",
    "yes": "1",
    "no": "0",
    "": None,
    "na": None,
    "n/a": None,
    "#n/a": None,
    "null": None,
}
_NUMBER = r"(?i)^([+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|[+-]?(nan|inf|infinity))$"
_GROUPED = r"^[+-]?[1-9]\d{0,2},\d{3}$"  # Could be thousands as well as thousandths.


class Cells:
    """Converts one table's columns, block by block. Blank cells become NaN. `rows` counts those already read."""

    def __init__(self, name: str, rows: int, separator: str) -> None:
        self.name, self.rows, self.separator = name, rows, separator
        self._codes: dict[object, int] = {}
        self._comma: str | None = None  # Where the first number with a comma is.
        self._has_point = self._comma_is_decimal = False

    def labels(self, column: pa.Array) -> np.ndarray:
        """[B]: a number for each distinct label."""
        encoded = (pc.utf8_trim_whitespace(column) if _is_text(column) else column).dictionary_encode()
        labels = encoded.dictionary.to_pylist()
        codes = [np.nan if label == "" else self._codes.setdefault(label, len(self._codes)) for label in labels]
        return np.array([*codes, np.nan])[encoded.indices.cast(pa.int64()).fill_null(len(codes)).to_numpy()]

    def numbers(self, column: pa.Array, label: str, precise: bool = False) -> np.ndarray:
        """[K, B], where K is 1 unless each cell holds a list."""
        kind = pa.float64() if precise else pa.float32()
        if hasattr(column, "flatten") and not pa.types.is_struct(column.type):
            if column.null_count or len(pc.unique(pc.list_value_length(column))) > 1:
                raise InputError(f"In {self.name}, the lists in {label!r} differ in length; give each row the same.")
            return self.numbers(column.flatten(), label, precise).reshape(len(column), -1).T
        try:
            numbers = self._parse(column, label, kind) if _is_text(column) else column.cast(kind, safe=False)
        except pa.ArrowNotImplementedError:
            raise InputError(f"In {self.name}, {label!r} holds {column.type}; store numbers there.") from None
        return numbers.to_numpy(zero_copy_only=False)[None]

    def _parse(self, column: pa.Array, label: str, kind: pa.DataType) -> pa.Array:
        self._has_point = self._has_point or bool(pc.any(pc.match_substring(column, ".")).as_py())
        try:
            return column.cast(kind)
        except pa.ArrowInvalid:
            text = pc.replace_substring(pc.utf8_trim_whitespace(column), "−", "-")
        commas = pc.match_substring(text, ",")
        if pc.any(commas).as_py():
            self._comma = self._comma or self._place(column, label, pc.index(commas, True).as_py())
            if not self._comma_is_decimal:
                self._comma_is_decimal = not pc.all(pc.match_substring_regex(text.filter(commas), _GROUPED)).as_py()
            text = pc.replace_substring(text, ",", ".")
        word = pc.index_in(pc.ascii_lower(text), pa.array(list(_WORDS), text.type))
        text = pc.if_else(word.is_valid(), pa.array(list(_WORDS.values()), text.type).take(word), text)
        try:
            return text.cast(kind)
        except pa.ArrowInvalid:
            row = max(0, pc.index(pc.match_substring_regex(text, _NUMBER), False).as_py())
            raise InputError(
                f"{self._place(column, label, row)} is not a number. Write plain numbers, with no units or thousands "
                "separators, and flags as 0 and 1 or TRUE and FALSE."
            ) from None

    def _place(self, column: pa.Array, label: str, row: int) -> str:
        return f"In {self.name}, {column[row].as_py()[:40]!r} (column {label!r}, row {self.rows + row + 1})"

    def require_unambiguous(self) -> None:
        """Refuse a table in which a comma could also have separated thousands. Semicolons go with decimal commas."""
        if self._comma and (self._has_point or not (self._comma_is_decimal or self.separator == ";")):
            raise InputError(
                f"{self._comma} has a comma that may mark decimals or thousands. "
                "Save the table with one decimal mark throughout, and no thousands separators."
            )


def _is_text(column: pa.Array) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
