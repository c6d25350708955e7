"""From Gymnasium's spaces to ours, and from images to frames."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from PIL import Image

from lit_qd.envs.parts import Parts
from lit_qd.errors import InputError
from lit_qd.types import FRAME_SIDE, Spaces

FRAME_SPACE = spaces.Box(0, 255, (FRAME_SIDE, FRAME_SIDE), np.uint8)
MOST_VALUES = 10_000  # Of a one-hot number, and of a joint choice.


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


def describe(observation_space: Space, action_space: Space, owner: str) -> Spaces:
    """Reduce Gymnasium's spaces to ours, refusing other kinds. `owner` is named in errors."""
    actions = _describe_actions(Parts(action_space, owner))
    if is_image(observation_space):
        if not actions.action_choices:
            raise InputError(f"{owner} has images and the action space {action_space}; images need discrete actions.")
        return replace(actions, obs_size=FRAME_SIDE**2, pixels=True)
    parts = Parts(observation_space, owner)
    for keys, leaf in parts.leaves.items():
        if not (parts.codes[keys] or (isinstance(leaf, spaces.Box) and len(leaf.shape) <= 2)):
            raise InputError(
                f"{owner} observes {leaf}; use vectors, discrete values, dictionaries or tuples of those, or images."
            )
        if max(map(len, parts.codes[keys]), default=0) > MOST_VALUES:
            raise InputError(f"{owner} observes {leaf}; over {MOST_VALUES:,} values cannot be one-hot, so use a Box.")
    sizes = parts.sizes
    named = {} if "" in sizes else sizes
    return replace(actions, obs_size=sum(sizes.values()), obs_parts=named, obs_choices=parts.one_hot)


def _describe_actions(parts: Parts) -> Spaces:
    if choices := parts.choices:
        count = math.prod(map(len, choices))
        if choices == [range(count)]:
            return Spaces(0, [], [], action_choices=count)
        if count > MOST_VALUES:
            raise InputError(
                f"{parts.owner} has the action space {parts.space}, with over {MOST_VALUES:,} combinations. "
                "Use fewer, or a Box."
            )
        return Spaces(0, [], [], action_choices=count, choice_values=[list(codes) for codes in choices])
    boxes = list(parts.leaves.values())
    if not (boxes and all(isinstance(box, spaces.Box) for box in boxes)):
        raise InputError(f"{parts.owner} has the action space {parts.space}; use vectors or choices, but not both.")
    low, high = np.hstack([[box.low.ravel(), box.high.ravel()] for box in boxes]).astype(np.float32).tolist()
    return Spaces(0, low, high)


def gymnasium_spaces(ours: Spaces) -> tuple[Space, Space]:
    """Spaces that `describe` reduces to the same sizes and order, for data that has no environment."""
    observations: Space = FRAME_SPACE if ours.pixels else spaces.Box(-np.inf, np.inf, (ours.obs_size,))
    paths = [name.split("/") for name in ours.obs_parts]
    # A Dict is read in the order of its sorted names, so parts in any other order stay one vector.
    if paths == sorted(paths) and sum(ours.obs_parts.values()) == ours.obs_size:
        observations = spaces.Dict()
        for (*outer, last), size in zip(paths, ours.obs_parts.values()):
            parent: Any = observations
            for key in outer:
                parent = parent.spaces.setdefault(key, spaces.Dict())
            parent[last] = spaces.Box(-np.inf, np.inf, (size,))
    if len(ours.choice_values) > 1:
        return observations, spaces.MultiDiscrete([len(codes) for codes in ours.choice_values])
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
