"""Deciding whether logged actions are choices, and counting a user's own codes or words from 0."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_qd.datasets.log import Log
from lit_qd.datasets.readers.columns import Columns, is_number, plain
from lit_qd.envs.spaces import MOST_VALUES
from lit_qd.errors import InputError
from lit_qd.networks.choices import Choices
from lit_qd.types import Spaces

MOST_COUNTED = 32  # Whole numbers that count from 0 or 1 to less than this are taken for choices.
FEW, MOST_COMBINED, REPEATS = 8, 64, 10  # So are a few of any size, if each comes this often on average.

Values = list[list[Any]]  # For each part of a choice, its codes or words.


def are_choices(logs: Sequence[Log], columns: Columns) -> bool:
    """For logs that do not declare their actions, judged together."""
    logs = [log for log in logs if not (log.spaces and (log.spaces.action_choices or log.spaces.action_low))]
    if any(any(log.words) or log.mask_names for log in logs):
        if columns.discrete is False:
            raise InputError(f"The actions of {logs[0].name} are words or have a mask; leave out discrete: false.")
        return True
    if columns.discrete is not None:
        return columns.discrete
    if columns.action_low or columns.action_high or columns.action_rate or len({x.action.shape[1] for x in logs}) != 1:
        return False
    if len(stored := {log.discrete for log in logs} - {None}):
        return False not in stored
    if any((log.action[:1000] % 1).any() or (log.action % 1).any() for log in logs):
        return False
    levels = [np.unique(column) for column in np.concatenate([log.action for log in logs]).T]
    sizes, rows = list(map(len, levels)), sum(len(log.action) for log in logs)
    if len(levels) == 1 and 0 <= levels[0][0] <= 1 and sizes[0] > 1 and levels[0][-1] < MOST_COUNTED:
        return bool(levels[0][-1] == sizes[0] - 1 or rows >= REPEATS * sizes[0])
    return min(sizes) > 1 and max(sizes) <= FEW and math.prod(sizes) <= MOST_COMBINED and rows >= REPEATS * max(sizes)


def count_choices(log: Log, spaces: Spaces, of_env: Spaces | None, columns: Columns) -> Spaces:
    """Turn `log.action` [T, parts] into the number of each choice [T], and describe the choices."""
    if spaces.action_choices:  # They are counted already.
        _require_among(log.name, np.unique(log.action).tolist(), range(spaces.action_choices))
        log.action = log.action[:, 0].astype(np.int64)
        return spaces
    parts = [np.unique(column, return_inverse=True) for column in log.action.T]
    words = [_spelled_alike(*pair) for pair in zip(log.words, log.action.T)] if any(log.words) else [[]] * len(parts)
    seen = [[said[int(x)] if said else _code(x) for x in levels] for (levels, _), said in zip(parts, words)]
    for part in [] if columns.discrete else filter(None, words):
        if (strays := [word for word in dict.fromkeys(part) if not _measured(word)]) and any(map(is_number, part)):
            raise InputError(
                f"The actions of {log.name} mix numbers and words. If the words stand for no reading, set "
                f"{{missing: {strays[:20]}}} in the columns setting; if all are choices, set {{discrete: true}}."
            )
    if math.prod(map(len, seen)) > MOST_VALUES or any(len(x) > MOST_COUNTED and any(map(_measured, x)) for x in seen):
        raise InputError(
            f"The actions of {log.name} take {' × '.join(f'{len(x):,}' for x in seen)} values, which is too many for "
            "choices. Write plain numbers, listing any words for no reading under missing in columns; or a few codes."
        )
    if of_env:
        values = [list(part) for part in Choices(of_env).parts]
    else:
        values = _of_mask(log, seen) if log.mask_names else [sorted(set(part)) for part in seen]
    if len(values) != len(seen):
        raise InputError(f"{log.name} has {len(seen)} columns of actions, but a choice has {len(values)} parts.")
    places = []
    for own, (_, index), known in zip(seen, parts, values):
        _require_among(log.name, own, known)
        place = {value: place for place, value in enumerate(known)}
        places.append(np.array([place[value] for value in own])[index])
    log.action = np.ravel_multi_index(places, list(map(len, values))).astype(np.int64)
    spaces = _with_values(spaces, values)
    if log.mask_names:
        _require_legal(log, spaces.action_choices)
    elif not (of_env or columns.discrete or any(log.words)):
        log.notes.append(
            f"Actions are read as {spaces.action_choices} choices; if not, set discrete: false in columns."
        )
    return spaces


def _spelled_alike(words: list[str], codes: np.ndarray) -> list[str]:
    """Words that differ only in letter case or a closing stop are one choice, spelled as it most often is."""
    if not words:
        return []
    counts = np.bincount(codes.astype(np.int64), minlength=len(words))
    keys = [word.casefold().removesuffix(".") for word in words]
    usual = {keys[index]: words[index] for index in counts.argsort(stable=True)}
    return [usual[key] for key in keys]


def _code(number: np.floating) -> int | float:
    return int(number) if number % 1 == 0 else float(str(number))


def _measured(value: int | float | str) -> bool:
    """Whether it looks like a quantity, as 0.5 and `20 kW` do."""
    return isinstance(value, float) or (isinstance(value, str) and value.lstrip("+-")[:1].isdigit())


def _with_values(spaces: Spaces, values: Values) -> Spaces:
    count = math.prod(map(len, values))
    return replace(spaces, action_choices=count, choice_values=[] if values == [list(range(count))] else values)


def _require_among(name: str, seen: Sequence[Any], known: Sequence[Any]) -> None:
    if foreign := [value for value in seen if value not in known]:
        listed = ", ".join(map(str, known[:20])) + ", …" * (len(known) > 20)
        raise InputError(f"{name} has the action {foreign[0]!r}, but the choices are {listed}; use those.")


def _of_mask(log: Log, seen: Values) -> Values:
    """A mask has a column for each choice, logged or not. The ends of their names say which, as in mask_buy."""
    count = len(log.mask_names)
    if len(seen) == 1:
        names = [plain(name) for name in log.mask_names]
        stem = os.path.commonprefix(names)  # noqa: RUF071
        stem = stem[: max(stem.rfind(mark) for mark in "_./[") + 1] or stem
        spelled = {plain(value): value for value in seen[0]}
        labels = [name.removeprefix(stem).removesuffix("]") for name in names]
        if spelled.keys() <= set(labels):
            return [[spelled.get(label, int(label) if label.isdecimal() else label) for label in labels]]
        if set(seen[0]) <= set(range(count)):
            return [list(range(count))]
    if math.prod(len(set(part)) for part in seen) != count or any(log.words):
        raise InputError(
            f"{log.name} has {count} columns of action_mask, and it is unclear which choice each is for. Count the "
            "choices from 0, or end each column's name with its choice, as in mask_buy."
        )
    return [sorted(set(part)) for part in seen]


def _require_legal(log: Log, count: int) -> None:
    mask = log.obs[:, -len(log.mask_names) :]
    if count != mask.shape[1]:
        raise InputError(f"{log.name} has {mask.shape[1]} columns of action_mask for {count} choices; give each one.")
    if len(illegal := np.flatnonzero(mask[np.arange(len(mask)), log.action] == 0)):
        raise InputError(
            f"In {len(illegal):,} steps of {log.name}, the first being {illegal[0]} (counted from 0), action_mask "
            "forbids the logged choice. Write 1 for a legal choice and 0 for another, in the order of the choices."
        )


def shared_values(spaces: Sequence[Spaces]) -> Values:
    """All the codes or words of several sets of choices. It is empty if they need no change, or allow none."""
    values = [[list(part) for part in Choices(each).parts] for each in spaces]
    if not all(each.action_choices for each in spaces) or all(each == values[0] for each in values):
        return []
    kinds = {tuple(Choices(each).worded) for each in spaces}
    if len(kinds) > 1 or any(each.masked for each in spaces):
        raise InputError(f"The sources have other choices, {values[0]} and {values[-1]}; give them the same.")
    return [sorted({value for part in parts for value in part}) for parts in zip(*values)]


def recount(name: str, action: Tensor, spaces: Spaces, values: Values) -> tuple[Tensor, Spaces]:
    """Choices [T] as they are counted among other `values`, which must hold every one that was taken."""
    own = Choices(spaces).values
    changed = _with_values(spaces, values)
    known = {value: place for place, value in enumerate(Choices(changed).values)}
    _require_among(name, [own[index] for index in action.unique().tolist()], list(known))
    return torch.tensor([known.get(value, 0) for value in own])[action], changed
