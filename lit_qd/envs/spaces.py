"""From Gymnasium's spaces and observations to flat vectors."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from lit_qd.errors import InputError
from lit_qd.types import Spaces


def named_parts(value: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The leaves of nested dictionaries, sorted by name, so that the order of keys never matters."""
    if isinstance(value, Mapping):
        for key in sorted(value):
            yield from named_parts(value[key], f"{prefix}/{key}" if prefix else key)
    else:
        yield prefix, value


def flatten(obs: Any, keep_first_axis: bool = False) -> np.ndarray:
    """Join the parts of one observation into [O], or those of a sequence into [T, O]."""
    parts = [np.reshape(part, (len(part), -1) if keep_first_axis else -1) for _, part in named_parts(obs)]
    return np.concatenate(parts, -1)


def unflatten(obs: np.ndarray, space: Space) -> Any:
    """The inverse of `flatten` for observations [T, O]: arrays shaped and named as `space` has them."""

    def build(part: Any, start: int) -> tuple[Any, int]:
        if not isinstance(part, Mapping):
            end = start + int(np.prod(part.shape))
            return obs[:, start:end].reshape(len(obs), *part.shape), end
        built = {}
        for key in sorted(part):
            built[key], start = build(part[key], start)
        return built, start

    return build(space, 0)[0]


def describe(observation_space: Space, action_space: Space, owner: str) -> Spaces:
    """Reduce Gymnasium's spaces to ours, refusing other kinds. `owner` is named in errors."""
    sizes = {}
    for name, part in named_parts(observation_space):
        if not isinstance(part, spaces.Box) or len(part.shape) > 2:
            raise InputError(f"{owner} observes {part}; use data with vectors, or dictionaries of vectors.")
        sizes[name] = int(np.prod(part.shape))
    obs_size, parts = sum(sizes.values()), {} if "" in sizes else sizes
    if isinstance(action_space, spaces.Discrete):
        return Spaces(obs_size, [], [], parts, int(action_space.n))
    if not isinstance(action_space, spaces.Box) or len(action_space.shape) != 1:
        raise InputError(f"{owner} has the action space {action_space}; use one whose actions are a vector.")
    low, high = (bound.astype(np.float32).tolist() for bound in (action_space.low, action_space.high))
    return Spaces(obs_size, low, high, parts)


def require_match(ours: Spaces, theirs: Spaces, our_name: str, their_name: str) -> None:
    """Refuse two sets of spaces whose sizes, or named parts, differ. Bounds are not compared."""
    sizes = [(each.obs_size, each.action_size, each.action_choices) for each in (ours, theirs)]
    if sizes[0] != sizes[1] or (ours.obs_parts and theirs.obs_parts and ours.obs_parts != theirs.obs_parts):
        raise InputError(f"{our_name} has {ours}, but {their_name} has {theirs}. Use ones that belong together.")
