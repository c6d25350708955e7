"""Which settings may be taken from a checkpoint or a run's folder.

There is one rule. Numbers are taken anywhere, and text only where it is listed here as text that nothing imports,
builds or calls. A setting that holds any other text must be given again by the user. What is taken goes to constructors
as it is, and never through the command line's parser, which builds the classes that a dictionary or a string names.
"""

import inspect
from collections.abc import Callable, Collection, Iterator
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

from lit_qd.envs.catalog import TRUSTED_PACKAGES
from lit_qd.errors import InputError


def _any_text(_: str) -> bool:
    return True


_DICTIONARIES = (
    "obs",
    "exogenous",
    "action",
    "action_mask",
    "next_obs",
    "measures",
    "where",
    "action_low",
    "action_high",
    "action_rate",
)
# Each position is the keys that lead to it, through any lists. `*` is any one key.
_TEXT: dict[tuple[str, ...], Callable[[str], bool]] = {
    ("model", "descriptors", "feature"): _any_text,
    ("data", "sources"): _any_text,
    # Names of columns, and formulas. A reward function is stored by its name, which is only ever read as one of these.
    ("data", "columns", "*"): _any_text,
    **{("data", "columns", key, "*"): _any_text for key in _DICTIONARIES},
    ("data", "env"): lambda name: name.rpartition(":")[0] in TRUSTED_PACKAGES,
    ("trainer", "precision"): _any_text,
    ("trainer", "accelerator"): _any_text,
}


def stored_settings(
    group: Literal["model", "data", "trainer"], kind: type, stored: dict[str, Any], given: Collection[str], remedy: str
) -> dict[str, Any]:
    """The `stored` arguments for `kind` that the user has not `given`. A learner's text arguments are listed too."""
    taken = {name: value for name, value in stored.items() if name not in given}
    for name, value in taken.items():
        for position, text in _texts(value, (group, name)):
            declared = group == "model" and len(position) == 2 and _is_text(_annotation(kind, name))
            allows = _TEXT.get(position) or _TEXT.get((*position[:-1], "*"))
            if not (declared or (allows and allows(text))):
                raise InputError(
                    f"The stored setting {group}.{name} holds {text[:80]!r}, and text that names a module, class, "
                    f"function or path is never taken from a file. If you trust it, {remedy.format(group, name)}."
                )
    return taken


def _texts(value: Any, position: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _texts(item, (*position, key))
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, position)
    elif isinstance(value, str):
        yield position, value
    elif not isinstance(value, int | float | None):
        raise InputError(f"The stored setting {'.'.join(map(str, position))} is damaged; give it yourself.")


def _annotation(kind: type, name: str) -> Any:
    """Of a constructor argument, which a subclass may pass on as `**kwargs`."""
    for base in kind.__mro__:
        if parameter := inspect.signature(base.__init__).parameters.get(name):  # type: ignore[misc]
            return type(parameter.default) if parameter.annotation is parameter.empty else parameter.annotation
    return None


def _is_text(annotation: Any) -> bool:
    origin = get_origin(annotation)
    if origin in (Union, UnionType, list, tuple):
        return any(map(_is_text, get_args(annotation)))
    return annotation in (str, "str", "str | None") or origin is Literal
