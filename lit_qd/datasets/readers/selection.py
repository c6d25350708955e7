"""Taking only some episodes of a source that stores them one by one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from lit_qd.errors import InputError


@dataclass(frozen=True)
class Selection:
    """The mapping's `episodes`. Its steps apply in the order of the attributes."""

    every: int = 1
    first: int | None = None
    last: int | None = None

    @classmethod
    def parse(cls, setting: Any) -> Self:
        if setting is None:
            return cls()
        steps = setting if isinstance(setting, Mapping) else {"first": setting}
        if not (steps.keys() <= {"every", "first", "last"} and all(type(x) is int and x > 0 for x in steps.values())):
            raise InputError(
                f"In columns, episodes is {setting!r}; give how many to take, or one of {{last: 100}} and "
                "{every: 10}. The column that numbers episodes is named with the key episode."
            )
        return cls(**steps)

    def of[Item](self, items: Sequence[Item], notes: list[str], unit: str = "episodes") -> Sequence[Item]:
        taken = items[:: self.every][: self.first][-(self.last or 0) :]
        if len(taken) < len(items):
            notes.append(f"Took {len(taken):,} of its {len(items):,} {unit}.")
        return taken

    def of_files[Item](self, files: Sequence[Item], name: str, notes: list[str]) -> Sequence[Item]:
        if len(files) == 1:
            self.require_all(name)
        return self.of(files, notes, "files")

    def require_all(self, name: str) -> None:
        if self != Selection():
            raise InputError(
                f"{name} does not store its episodes one by one, so columns cannot take some with episodes. "
                "Remove that key; where filters the rows of a table."
            )
