"""Bringing logs into the terms of policies that exist already: their column order, codes, history and bounds."""

import hashlib
import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_qd.datasets.dataset import Dataset
from lit_qd.datasets.history import least_history, with_inputs
from lit_qd.envs.spaces import require_match
from lit_qd.errors import InputError
from lit_qd.networks.choices import Choices
from lit_qd.networks.history import History
from lit_qd.types import Spaces

MOST_CLIPPED, SLACK = (
    0.05,
    0.01,
)  # At most this share of actions may lie beyond the bounds by that share of their width.


def for_evaluation(dataset: Dataset, spaces: Spaces) -> Dataset:
    """The dataset as policies for `spaces` read it. Its actions keep their own bounds."""
    dataset = _arranged(dataset, spaces, "The population")
    own = dataset.spaces
    return with_inputs(dataset, replace(spaces, action_low=own.action_low, action_high=own.action_high))


def for_training(dataset: Dataset, spaces: Spaces, declared: Collection[str] = ()) -> Dataset:
    """The dataset wholly in `spaces`. Settings that those cannot honour are refused, with any `declared` bounds."""
    asked = dataset.spaces
    dataset = _arranged(dataset, spaces, "The run")
    settings: dict[str, tuple[Any, Any]] = {
        "action_rate": (dataset.spaces.action_rate, spaces.action_rate),
        **{name: (getattr(dataset.spaces, name), getattr(spaces, name)) for name in declared},
        "exogenous": (asked.exogenous, spaces.exogenous),
        "action_mask": (asked.masked, spaces.masked),
        "history": (max(dataset.history or spaces.history, least_history(dataset)), spaces.history),
    }
    for name, (wanted, stored) in settings.items():
        if wanted and wanted != stored:
            raise InputError(
                f"The run's {name} is {stored or 'none'}, and its weights cannot take the {wanted} that the columns of "
                f"{dataset.name} ask for. Keep the run's own, or train afresh."
            )
    return with_inputs(dataset if spaces.action_choices else _clipped(dataset, spaces), spaces)


def _arranged(dataset: Dataset, spaces: Spaces, owner: str) -> Dataset:
    """With the columns and codes of `spaces`. Hashes are those that the sources would have if they were read so."""
    arranged = _with_actions_of(_with_readings_of(dataset, spaces), spaces)
    require_match(spaces, arranged.spaces, owner, dataset.name)
    stored, own = spaces.step_seconds, dataset.spaces.step_seconds
    if spaces.input_size > spaces.obs_size and stored and own and not math.isclose(stored, own, rel_tol=0.1):
        raise InputError(f"{owner} steps every {stored:g} s, but {dataset.name} every {own:g} s; resample it.")
    if arranged is dataset or spaces.pixels:
        return arranged
    parts = zip(*(field.split([source["steps"] for source in dataset.sources]) for field in arranged.transitions))
    hashes = [hashlib.sha256(b"".join(field.numpy().tobytes() for field in part)).hexdigest() for part in parts]
    return replace(arranged, sources=[source | {"sha256": sha} for source, sha in zip(dataset.sources, hashes)])


def _order(own: list[str], wanted: list[str]) -> list[int] | None:
    """Where each wanted name stands among the own, if they are the same names in another order."""
    own, wanted = ([name.lower() for name in names] for names in (own, wanted))
    return [*map(own.index, wanted)] if own != wanted and sorted(own) == sorted(set(wanted)) else None


def _with_readings_of(dataset: Dataset, spaces: Spaces) -> Dataset:
    own = dataset.spaces
    by_part = ([f"{name}/{i}" for name, size in x.obs_parts.items() for i in range(size)] for x in (own, spaces))
    order = _order(own.obs_names, spaces.obs_names) if own.obs_names and spaces.obs_names else _order(*by_part)
    if order is None:
        return dataset
    obs, next_obs = (History(own).readings(each)[:, order] for each in (dataset.obs, dataset.next_obs))
    own = replace(own, obs_names=spaces.obs_names, obs_parts=spaces.obs_parts)
    return replace(dataset, obs=obs, next_obs=next_obs, spaces=own)


def _with_actions_of(dataset: Dataset, spaces: Spaces) -> Dataset:
    """Logs that show few levels of a continuous action, or one of a discrete one, are read as the other kind."""
    own, count = dataset.spaces, len(spaces.action_labels)
    order = _order(own.action_names, spaces.action_names)
    same = (own.action_choices, own.choice_values) == (spaces.action_choices, spaces.choice_values)
    if (same and not order) or len(own.action_labels) != count or own.obs_size != spaces.obs_size:
        return dataset
    names, order = spaces.action_names if order else own.action_names, order or list(range(count))
    rate = [own.action_rate[index] for index in order] if own.action_rate else []
    low: list[float] = []
    high: list[float] = []
    if spaces.action_choices:
        action = _as_choices(dataset, order, spaces)
    elif not own.action_choices:
        action = dataset.action[:, order]
        low, high = ([bounds[index] for index in order] for bounds in (own.action_low, own.action_high))
    elif any(Choices(own).worded):
        return dataset
    else:
        action = Choices(own).table().float()[dataset.action][:, order]
        low, high = action.amin(0).tolist(), action.amax(0).tolist()
    own = replace(own, action_low=low, action_high=high, action_rate=rate, action_names=names)
    own = replace(own, action_choices=spaces.action_choices, choice_values=spaces.choice_values)
    return replace(dataset, action=action, spaces=own)


def _as_choices(dataset: Dataset, order: list[int], spaces: Spaces) -> Tensor:
    """[T]: which of the choices of `spaces` each logged action is, with its parts taken in `order`."""
    levels, rows = dataset.action.unique(dim=0 if dataset.action.ndim > 1 else None, return_inverse=True)
    own = Choices(dataset.spaces).values
    logged = [own[level] for level in levels.tolist()] if dataset.spaces.action_choices else levels.tolist()

    def rounded(values: Any) -> tuple[Any, ...]:
        return tuple(value if isinstance(value, str) else float(np.float32(value)) for value in values)

    places = {rounded(values): place for place, values in enumerate(Choices(spaces).values)}
    logged = [[values[index] for index in order] for values in logged]
    if unknown := [values for values in logged if rounded(values) not in places]:
        raise InputError(
            f"{dataset.name} has the action {', '.join(map(repr, unknown[0]))}, which is none of these policies' "
            f"{spaces.action_choices} choices. Leave those rows out with where in columns, or train afresh."
        )
    return torch.tensor([places[rounded(values)] for values in logged])[rows]


def _clipped(dataset: Dataset, spaces: Spaces) -> Dataset:
    low, high = torch.tensor([spaces.action_low, spaces.action_high])
    action = dataset.action.clamp(low, high)
    far = ((action - dataset.action).abs() > SLACK * (high - low)).float().mean(0).max().item()
    if far > MOST_CLIPPED:
        raise InputError(
            f"The run has {spaces}, and {far:.0%} of the steps of {dataset.name} lie beyond those bounds. "
            "Use logs in the run's own units, or train afresh."
        )
    if not (count := int((action != dataset.action).sum())):
        return dataset
    note = f"Clipped {count:,} action values ({count / action.numel():.1%}) to the run's own bounds."
    return replace(dataset, action=action, notes=[*dataset.notes, note])
