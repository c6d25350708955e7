"""From Gymnasium's spaces and observations to flat vectors."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from PIL import Image

from lit_qd.errors import InputError
from lit_qd.types import FRAME_SIDE, Spaces

FRAME_SPACE = spaces.Box(0, 255, (FRAME_SIDE, FRAME_SIDE), np.uint8)


def is_image(space: Space) -> bool:
    """Whether `space` holds grey or RGB pictures of bytes, at least 32 pixels a side."""
    if not (isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) >= 2):
        return False
    return min(space.shape[:2]) >= 32 and space.shape[2:] in ((), (3,))


def to_frame(image: np.ndarray) -> np.ndarray:
    """A picture as policies see it: grey, and averaged down to a square."""
    return np.asarray(Image.fromarray(image).convert("L").resize((FRAME_SIDE, FRAME_SIDE), Image.Resampling.BOX))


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
    discrete = isinstance(action_space, spaces.Discrete) and action_space.start == 0
    choices = int(action_space.n) if discrete else 0  # type: ignore[attr-defined]
    if is_image(observation_space):
        if not discrete:
            raise InputError(f"{owner} has images and the action space {action_space}; images need discrete actions.")
        return Spaces(FRAME_SIDE**2, [], [], action_choices=choices, pixels=True)
    sizes = {}
    for name, part in named_parts(observation_space):
        if not isinstance(part, spaces.Box) or len(part.shape) > 2:
            raise InputError(f"{owner} observes {part}; use data with vectors, dictionaries of vectors, or images.")
        sizes[name] = int(np.prod(part.shape))
    obs_size, parts = sum(sizes.values()), {} if "" in sizes else sizes
    if discrete:
        return Spaces(obs_size, [], [], parts, choices)
    if not isinstance(action_space, spaces.Box) or len(action_space.shape) != 1:
        raise InputError(f"{owner} has the action space {action_space}; use vectors, or choices counted from 0.")
    low, high = (bound.astype(np.float32).tolist() for bound in (action_space.low, action_space.high))
    return Spaces(obs_size, low, high, parts)


def gymnasium_spaces(ours: Spaces) -> tuple[Space, Space]:
    """The inverse of `describe`, for data that has no environment."""
    observations: Space = FRAME_SPACE if ours.pixels else spaces.Box(-np.inf, np.inf, (ours.obs_size,))
    if ours.obs_parts:
        observations = spaces.Dict()
        for name, size in ours.obs_parts.items():
            *outer, last = name.split("/")
            parent: Any = observations
            for key in outer:
                parent = parent.spaces.setdefault(key, spaces.Dict())
            parent[last] = spaces.Box(-np.inf, np.inf, (size,))
    if ours.action_choices:
        return observations, spaces.Discrete(ours.action_choices)
    return observations, spaces.Box(*np.array([ours.action_low, ours.action_high], np.float32))


def require_match(ours: Spaces, theirs: Spaces, our_name: str, their_name: str) -> None:
    """Refuse two sets of spaces whose sizes, or named parts, differ. Bounds are not compared."""
    sizes = [(each.obs_size, each.action_size, each.action_choices, each.pixels) for each in (ours, theirs)]
    if sizes[0] != sizes[1] or (ours.obs_parts and theirs.obs_parts and ours.obs_parts != theirs.obs_parts):
        raise InputError(f"{our_name} has {ours}, but {their_name} has {theirs}. Use ones that belong together.")
    for names, others in ((ours.obs_names, theirs.obs_names), (ours.action_names, theirs.action_names)):
        if names and others and [name.lower() for name in names] != [name.lower() for name in others]:
            raise InputError(
                f"{our_name} has the columns {', '.join(names)}, but {their_name} has {', '.join(others)}. "
                "Give them the same names."
            )
