"""Controllable diversity: a chosen agent earns weight · b(s, a, s′) beside the task's reward, with b from 0 to 1."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_qd.datasets.dataset import Dataset
from lit_qd.datasets.profile import Profile
from lit_qd.errors import InputError, require_positive, require_range
from lit_qd.imports import import_named
from lit_qd.networks.history import History
from lit_qd.types import Episode, Spaces

Match = Callable[[Tensor, Tensor, Tensor], Tensor]  # Observations, actions and next observations, in raw units, to [T].
_KEYS = {"path": {"position", "width"}, "feature": {"value", "width"}, "function": set()}
_COMMON = {"agent", "weight", "ends_at_goal"}


def path_distance(points: Tensor, corners: Tensor) -> Tensor:
    """[T]: from each of `points` [T, D] to the polyline through `corners` [K, D]."""
    nearest = (points - corners[0]).norm(dim=-1)
    for start, end in pairwise(corners):
        along = ((points - start) @ (end - start) / (end - start).square().sum().clamp_min(1e-12)).clamp(0, 1)
        nearest = nearest.minimum((points - start - along[:, None] * (end - start)).norm(dim=-1))
    return nearest


class Descriptors:
    """A learner's `descriptors` setting. `weight` bounds what they add to one step's reward, or take from it."""

    def __init__(self, settings: list[dict[str, Any]], num_agents: int) -> None:
        self.settings, self.num_agents = settings, num_agents
        for setting in settings:
            kinds = setting.keys() & _KEYS.keys()
            if len(kinds) != 1 or "agent" not in setting:
                raise InputError(f"The descriptor {setting} needs an agent, and one of path, feature and function.")
            if unknown := setting.keys() - (allowed := _COMMON | kinds | _KEYS[min(kinds)]):
                raise InputError(f"A descriptor has the key {min(unknown)!r}; use {', '.join(sorted(allowed))}.")
            if setting["agent"] not in range(num_agents):
                raise InputError(f"A descriptor's agent is {setting['agent']!r}; choose from 0 to {num_agents - 1}.")
            if "feature" in setting and "value" not in setting:
                raise InputError(f"The descriptor for {setting['feature']} needs the value to aim for.")
            if odd := [key for key in ("weight", "width", "value") if not isinstance(setting.get(key, 0), int | float)]:
                raise InputError(f"A descriptor's {odd[0]} is {setting[odd[0]]!r}; set it to a number.")
            require_range(0, weight=setting.get("weight", 1))
            require_positive(width=setting.get("width", 1))
        self.weight = sum(setting.get("weight", 1.0) for setting in settings)

    def bonuses(self, dataset: Dataset) -> Tensor:
        """[T, M], to add to the rewards."""
        bonuses = torch.zeros(len(dataset), self.num_agents)
        obs, next_obs = map(History(dataset.spaces).readings, (dataset.obs, dataset.next_obs))
        spreads = [column.std().item() for column in (*obs.T, *dataset.action.T)]
        for setting in self.settings:
            match = _match(setting, dataset.spaces, spreads)
            values = torch.as_tensor(match(obs, dataset.action, next_obs)).float()
            if values.shape != (len(dataset),) or not (values.min() >= 0 and values.max() <= 1):
                raise InputError(
                    f"A descriptor gave shape {list(values.shape)} and values from {values.min():g} to "
                    f"{values.max():g}; return one number from 0 to 1 for each of the {len(dataset):,} steps."
                )
            # Where reaching the goal ends the episode, a positive bonus would pay for loitering on the way.
            ends = setting.get("ends_at_goal", "path" in setting and bool(dataset.terminated.any()))
            bonuses[:, setting["agent"]] += setting.get("weight", 1.0) * (values - float(ends))
        return bonuses

    def matches(self, played: list[list[Episode]], profile: Profile) -> list[list[float]]:
        """For each descriptor, every agent's mean b over the steps it played."""

        def steps(episodes: list[Episode]) -> list[Tensor]:
            columns = zip(*((episode.obs[:-1], episode.action, episode.obs[1:]) for episode in episodes))
            return [torch.from_numpy(np.concatenate(column)) for column in columns]

        assert profile.statistics is not None
        spreads = profile.statistics.obs_std[: profile.spaces.obs_size] + profile.statistics.action_std
        matches = (_match(setting, profile.spaces, spreads) for setting in self.settings)
        return [[torch.as_tensor(match(*steps(own))).float().mean().item() for own in played] for match in matches]


def _match(setting: dict[str, Any], spaces: Spaces, spreads: list[float]) -> Match:
    """`spreads` are the standard deviations of the logged observations, then of the actions."""
    if "function" in setting:
        function = import_named(name) if isinstance(name := setting["function"], str) else name
        if not callable(function):
            raise InputError(f"A descriptor's function is {name!r}; write it as module.name.")
        return function
    if "path" in setting:
        position = setting.get("position", [0, 1])
        try:
            corners = torch.tensor(setting["path"], dtype=torch.float32)
            path_distance(torch.zeros(1, spaces.obs_size)[:, position], corners.view(len(corners), len(position)))
        except (TypeError, ValueError, IndexError, RuntimeError) as error:
            raise InputError(
                f"A descriptor's path must be a list of points such as [[0, 0], [2, 1]], in the observations that "
                f"position names ({position}, of {spaces.obs_size})."
            ) from error
        width = setting.get("width", 0.5)
        return lambda _, __, after: (-0.5 * (path_distance(after[:, position], corners) / width).square()).exp()

    names = [f"obs_{i}" for i in range(spaces.obs_size)] + [f"action_{i}" for i in range(spaces.action_size)]
    columns = {name: i for each in (names, spaces.obs_names + spaces.action_names) for i, name in enumerate(each)}
    if (column := columns.get(str(setting["feature"]))) is None:
        raise InputError(f"A descriptor's feature is {setting['feature']!r}; choose from {', '.join(columns)}.")

    def feature(obs: Tensor, action: Tensor) -> Tensor:
        return obs[:, column] if column < spaces.obs_size else action[:, column - spaces.obs_size]

    width = setting.get("width") or spreads[column] / 2 or 1.0
    return lambda obs, action, _: (-0.5 * ((feature(obs, action) - setting["value"]) / width).square()).exp()
