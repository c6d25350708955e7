"""A source's columns by their roles, before they are ordered, cleaned and cut into episodes."""

import bisect
from dataclasses import dataclass, field

import numpy as np

from lit_qd.datasets.readers.names import Found

ENDINGS = ("terminated", "truncated", "done", "last")
Fields = dict[str, np.ndarray]


@dataclass
class Rows:
    """Every field has one entry for each row.

    Beside the roles of `found`, the fields may be: `part`, which numbers files or parallel environments; `instant`,
    which is `time` without the jumps of daylight saving; `marked`, the ends of episodes that the source shows other
    than by flags; and `broken`, the rows after which some are missing.

    Attributes:
        widths: For each role, how many numbers each of its columns holds.
        words: For each column that holds words, the code of each.
        obs_parts: For nested observations, the size of each part.
        scalars: Whether each column of the observations and actions holds one number.
        suspects: The roles of unused columns that look like flags.
        files: The name and the first row of each.
        origin: Where each row was in the source, once rows have been moved or removed.
        dates: Whether `time` holds real dates, rather than elapsed seconds.
    """

    name: str
    found: Found
    unused: list[str]
    fields: Fields = field(default_factory=dict)
    widths: dict[str, list[int]] = field(default_factory=dict)
    words: dict[str, dict[object, int]] = field(default_factory=dict)
    obs_parts: dict[str, int] = field(default_factory=dict)
    scalars: bool = True
    suspects: list[str] = field(default_factory=list)
    files: list[tuple[str, int]] = field(default_factory=list)
    origin: np.ndarray | None = None
    dates: bool = False
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.fields["action"])

    def take(self, index: np.ndarray) -> None:
        """Keep these rows, in this order."""
        self.origin = index if self.origin is None else self.origin[index]
        for role, array in self.fields.items():
            self.fields[role] = array.take(index, 0)

    def cut_out(self, removed: np.ndarray) -> None:
        """Remove the flagged rows, so that no transition leads across them."""
        self.fields["broken"] = self.flag("broken") | np.append(removed[1:], False)
        self.take(np.flatnonzero(~removed))

    def flag(self, *roles: str) -> np.ndarray:
        """[T]: where any of these flags is set."""
        flags = np.zeros(len(self), bool)
        for role in self.fields.keys() & roles:
            flags |= self.fields[role]
        return flags

    def changes(self, *roles: str) -> np.ndarray:
        """[T]: the rows after which one of these fields changes, and the last row."""
        changed = np.zeros(len(self), bool)
        changed[-1] = True
        for role in self.fields.keys() & roles:
            changed[:-1] |= self.fields[role][1:] != self.fields[role][:-1]
        return changed

    def ends(self) -> np.ndarray:
        """[T]: the rows that the following one does not continue."""
        return self.flag(*ENDINGS, "marked", "broken") | self.changes()

    def disuse(self, role: str) -> None:
        """Leave out a column that turns out not to be what its name suggests."""
        self.fields.pop(role, None)
        self.unused += self.found.pop(role)

    def label(self, role: str, column: int) -> str:
        """The name of the column that holds this number of a role."""
        role = role if role in self.found else role.removeprefix("next_")
        return self.found[role][bisect.bisect_right(np.cumsum(self.widths[role]), column)].strip()

    def place(self, row: int | np.integer) -> str:
        """Where a row is in its file, counted from 0."""
        row = row if self.origin is None else self.origin[row]
        if len(self.files) < 2:
            return f"row {row}"
        name, first = self.files[bisect.bisect_right(self.files, row, key=lambda file: file[1]) - 1]
        return f"row {row - first} of {name}"
