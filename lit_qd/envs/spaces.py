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


def flatten(obs: Any, leading: tuple[int, ...] = ()) -> np.ndarray:
    """Join an observation's parts into vectors, keeping the `leading` axes."""
    return np.concatenate([np.reshape(part, (*leading, -1)) for _, part in named_parts(obs)], -1)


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
    """Reduce Gymnasium's spaces to ours, refusing what the learners cannot handle. `owner` is named in errors."""
    if not isinstance(action_space, spaces.Box) or len(action_space.shape) != 1:
        raise InputError(f"{owner} has the action space {action_space}, but the learners need a continuous vector.")
    sizes = {}
    for name, part in named_parts(observation_space):
        if not isinstance(part, spaces.Box) or len(part.shape) > 2:
            raise InputError(f"{owner} observes {part}, but the learners need vectors or dictionaries of vectors.")
        sizes[name] = int(np.prod(part.shape))
    low, high = (bound.astype(np.float32).tolist() for bound in (action_space.low, action_space.high))
    return Spaces(sum(sizes.values()), low, high, {} if "" in sizes else sizes)
