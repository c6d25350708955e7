"""Which of a source's columns or arrays holds what, by the user's mapping or else by their usual names."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase, translate

from lit_qd.datasets.readers.columns import PAIRED, READINGS, VECTORS, Columns, plain
from lit_qd.errors import InputError
from lit_qd.formulas import Formula

USUAL = {
    "obs": ("observations", "observation", "obs", "states", "state"),
    "action": ("actions", "action", "acts", "act"),
    "reward": ("rewards", "reward", "rews", "rew", "next.reward"),
    "terminated": ("terminals", "terminal", "terminations", "termination", "terminated", "terminateds", "is_terminal"),
    "truncated": ("timeouts", "timeout", "truncations", "truncation", "truncated", "truncateds", "is_truncated"),
    "done": ("dones", "done", "is_done", "next.done"),
    "last": ("episode_terminals", "is_last"),
    "first": ("episode_starts", "episode_start", "is_first"),
    "episode": ("episode", "episodes", "episode_id", "episode_ids", "episode_index", "eps_id"),
    "step": ("step", "steps", "timestep", "step_index", "frame_index"),
    "time": ("timestamp", "timestamps", "time_stamp", "datetime", "date_time", "time", "date", "t"),
}
FLAGS = ("terminated", "truncated", "done", "last", "first")
EXTRA = "column "  # Begins the role of a column that only a formula reads.
_NEXT = {"next", "new", "prime", "tp1"}
_ABOUT_THE_POLICY = {"prob", "probs", "probability", "logp", "logprob", "logprobs", "logits", "propensity", "mask"}

Found = dict[str, list[str]]  # For each role that a source has, its columns in order.


@dataclass
class Header:
    """A source's names.

    Attributes:
        leaves: The paths inside its groups, which only a mapping can name.
        holds_numbers: Whether a column has one number in each row, and is more than a row counter.
    """

    source: str
    names: list[str]
    holds_numbers: Callable[[str], bool]
    leaves: list[str] = field(default_factory=list)

    def find(self, columns: Columns) -> Found:
        """Missing and doubtful columns are refused."""
        found = {role: self._mapped(role, patterns, columns) for role, patterns in columns.named.items() if patterns}
        if isinstance(columns.reward, str) and (reward := self._reward(columns.reward, columns)):
            found["reward"] = reward
        self._require_one_role(found)
        for role in USUAL:
            if role not in columns.setting and (matches := self._usual(role, self.unused(found))):
                found[role] = matches
        for role in "obs", "action":
            if role not in found:
                raise InputError(
                    f"{self.source} has no {USUAL[role][0]!r} or {role}_0, {role}_1, …; {self.listing()}. "
                    f"Add it, or name it in the columns setting, as in {{{role}: NAME}}.{self._if_long()}"
                )
        for role in READINGS:
            wanted = role in found and (role != "obs" or "next_obs" not in columns.named)
            if wanted and (role == "obs" or "next_obs" in found) and (matches := self._following(found, role)):
                found[f"next_{role}"] = matches
        if "time" in found and "step" in found:  # One clock is enough.
            del found["step" if "time" in columns.named else "time"]
        for role, matches in found.items():
            if len(set(map(plain, matches))) < len(matches) or (len(matches) > 1 and role not in (*VECTORS, *PAIRED)):
                raise InputError(f"{self.source} has several columns for {role}: {quoted(matches)}. Keep one.")
        found |= self._extras(found, columns)
        self._require_no_rival(found, columns)
        return found

    def unused(self, found: Found) -> list[str]:
        """A group of which some arrays are used stands for its others."""
        used = {name for names in found.values() for name in names}
        opened = {name.partition("/")[0] for name in used.intersection(self.leaves)} - used
        inner = [leaf for leaf in self.leaves if leaf.partition("/")[0] in opened]
        inner = [leaf for leaf in inner if not any(leaf.startswith(f"{name}/") for name in used)]
        inner = [leaf for leaf in inner if not any(name.startswith(f"{leaf}/") for name in used)]
        return [name for name in self.names + inner if name.strip() and name not in used and name not in opened]

    def listing(self) -> str:
        return f"it holds {quoted([name for name in self.names + self.leaves if name.strip()]) or 'nothing'}"

    def _if_long(self) -> str:
        values = [name for name in self.names if _words(name)[-1:] in (("value",), ("val",))]
        if len(values) != 1:
            return ""
        return f" If each row holds one tag's value, also set {{pivot: [COLUMN_OF_TAGS, {values[0]}]}}."

    def _matching(self, pattern: str) -> list[str]:
        everything = self.names + self.leaves
        if exact := [name for name in everything if name.strip() == pattern] or _equal(pattern, everything):
            return exact
        wildcard = plain(pattern).replace("[", "[[]")  # Brackets in a name hold its unit.
        among = everything if "/" in pattern else self.names
        return _in_order(_without_following([name for name in among if name and fnmatchcase(plain(name), wildcard)]))

    def _mapped(self, role: str, patterns: list[str], columns: Columns) -> list[str]:
        names = []
        for pattern in patterns:
            if not (matches := self._matching(pattern)):
                raise InputError(
                    f"{self.source} has no {pattern!r}, which columns names for {role}; {self.listing()}."
                    + self._if_long()
                )
            if len(matches) > 1 and role in columns.short_names:
                raise InputError(f"In {self.source}, {pattern!r} matches {quoted(matches)}; give a short name to each.")
            names += matches
        return names

    def _reward(self, text: str, columns: Columns) -> list[str]:
        """Nothing, if the text is a formula."""
        return [] if any(text in names for names in columns.short_names.values()) else self._matching(text)

    def _require_one_role(self, found: Found) -> None:
        counts = Counter(name for role in (*READINGS, "action") for name in set(found.get(role, [])))
        if twice := [name for name, count in counts.items() if count > 1]:
            raise InputError(
                f"columns names {twice[0]!r} more than once among obs, exogenous, action and action_mask; give it one "
                "role. For policies to see their last action, set history."
            )

    def _usual(self, role: str, free: list[str]) -> list[str]:
        """A usual name itself, or for vectors the columns that begin with one: obs_0, obs_speed, obs[1], obs2."""
        if role == "time" and (date := _equal("date", free)) and (time := _equal("time", free)):
            return [date[0], time[0]]
        for option in USUAL[role]:
            exact = _equal(option, free) or [name for name in free if without_unit(name) == option]
            family = _family(option, [name for name in free if name not in exact]) if role in VECTORS else []
            family = [name for name in _without_following(exact + family) if name not in exact]
            numbers = [match and int(match[1]) for name in family for match in [_numbered(option, name)]]
            if exact and family and (rivals := [name for name in family if self.holds_numbers(name)]):
                # Spreadsheets and pandas number a repeated name from its second use: obs, obs.1, obs.2.
                if None not in numbers and sorted(numbers) == [*range(1, len(family) + 1)]:  # type: ignore[type-var]
                    return exact + _in_order(family)
                if self.holds_numbers(exact[0]) or 0 in numbers:
                    raise InputError(
                        f"{self.source} has both {exact[0]!r} and {rivals[0]}; say which are {role} in columns."
                    )
            if exact:
                return exact
            if len({number is None for number in numbers}) > 1:
                raise InputError(
                    f"{self.source} mixes numbered and named columns: {quoted(family)}. "
                    f"List those that are {role} in the columns setting."
                )
            if family:
                return _in_order(family)
        return []

    def _following(self, found: Found, role: str) -> list[str]:
        """The next values' names, which must answer to the present ones one by one."""
        used = {name for names in found.values() for name in names}
        free = [name for name in self.names + self.leaves if name not in used]
        available = {present: name for name in free if (present := _present(name))}
        matches = [available[_words(name)] for name in found[role] if _words(name) in available]
        if 0 < len(matches) < len(found[role]):
            missing = next(name for name in found[role] if _words(name) not in available)
            raise InputError(
                f"{self.source} has {matches[0]!r} but no next value for {missing!r}; add it, or set next_obs: null."
            )
        return matches

    def _extras(self, found: Found, columns: Columns) -> Found:
        """The columns that `where` and the reward's formula read, beside the observations and actions."""
        known = {
            name.strip()
            for role in (*READINGS, "action")
            for name in columns.short_names.get(role, found.get(role, []))
        }
        names = formula_names(columns, "where") + ([] if "reward" in found else formula_names(columns, "reward"))
        matches = {name: _equal(name, self.names + self.leaves) for name in names if name not in known}
        return {EXTRA + name: match[:1] for name, match in matches.items() if match}

    def _require_no_rival(self, found: Found, columns: Columns) -> None:
        """One column, or a few like `state_of_charge`, may have a usual name by chance."""
        obs = found["obs"]
        if "obs" in columns.named or any(_numbered(option, obs[-1]) for option in USUAL["obs"]):
            return
        by_chance = (len(obs) == 1 or plain(obs[0]).startswith("state")) and any(map(self.holds_numbers, obs))
        unused = (name for name in self.unused(found) if not _ABOUT_THE_POLICY.intersection(_words(name)))
        if by_chance and (rivals := [name for name in unused if self.holds_numbers(name)]):
            raise InputError(
                f"{self.source} has {quoted(obs)}, but also {quoted(rivals)}, which may be observations too. List "
                f"those that are in the columns setting, as in {{obs: [{', '.join(obs + rivals[:8])}]}}."
            )


def recognised(cells: Iterable[str], columns: Columns) -> int:
    """How many of a line's cells are names that could be used. The header is the line with the most."""
    patterns = [plain(x).replace("[", "[[]") for names in (*columns.named.values(), columns.pivot) for x in names]
    usual = {option for options in USUAL.values() for option in options}
    stems = re.compile(rf"({'|'.join(USUAL['obs'] + USUAL['action'])})(\d|[_./\[])")
    named = re.compile("|".join(map(translate, patterns)) or "(?!)")
    names = {plain(cell) for cell in cells if cell.strip()}
    return sum(name in usual or bool(stems.match(name) or named.match(name)) for name in names)


def formula_names(columns: Columns, key: str) -> list[str]:
    """The names that `where` or `reward` reads. A reward that is no formula fails later, with more to say."""
    given = getattr(columns, key)
    if not isinstance(given, str):
        return list(given) if isinstance(given, dict) else []
    try:
        return [name for name, _ in Formula(given, key).references]
    except InputError:
        return []


def quoted(names: list[str]) -> str:
    return ", ".join(map(repr, names[:60])) + ", …" * (len(names) > 60)


def _equal(wanted: str, names: list[str]) -> list[str]:
    return [name for name in names if plain(name) == plain(wanted)]


def without_unit(name: str) -> str:
    """`Time (s)` and `reward [EUR]` are the time and the reward, while `obs[0]` is no whole observation."""
    return plain(re.sub(r"\s+[(\[]\D[^()\[\]]*[)\]]\s*$|\s+[(\[]\D[)\]]\s*$", "", name))


def _family(option: str, names: list[str]) -> list[str]:
    family = [name for name in names if re.match(rf"{option}(\d+$|[_./\[])", plain(name))]
    foreign = _ABOUT_THE_POLICY | ({"prev", "previous"} if option in USUAL["action"] else set())
    return [name for name in family if not foreign.intersection(_words(name))]


def _numbered(option: str, name: str) -> re.Match[str] | None:
    return re.match(rf"{option}[_./\[]*(\d+)(?![a-z\d])", plain(name))


def _words(name: str) -> tuple[str, ...]:
    words = re.findall(r"[^\W\d_]+|\d+", plain(name).replace("tp1", "next"))
    return tuple("obs" if word in ("observation", "observations") else word for word in words)


def _present(name: str) -> tuple[str, ...] | None:
    """If the name could be that of a next value, as next_obs_0 and state_x_next are: the words of the present one."""
    words = _words(name)
    place = next((index for index, word in enumerate(words) if word in _NEXT), None)
    return None if place is None else words[:place] + words[place + 1 :]


def _without_following(names: list[str]) -> list[str]:
    present = set(map(_words, names))
    return [name for name in names if _present(name) not in present]


def _in_order(names: list[str]) -> list[str]:
    """The file's order, unless the names are one stem with numbers: obs_2 comes before obs_10."""
    pieces = [re.split(r"(\d+)", plain(name)) for name in names]
    numbers = [list(map(int, each[1::2])) for each in pieces]
    alike = len({tuple(each[::2]) for each in pieces}) == 1
    counted = all(numbers) and len({each[0] for each in pieces}) == 1 and len({x[0] for x in numbers}) == len(names)
    return [name for _, name in sorted(zip(numbers, names))] if alike or counted else names
