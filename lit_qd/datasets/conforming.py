"""Bringing logs into the terms of policies that exist already: their column order, codes, history and bounds."""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import torch

from lit_qd.datasets.dataset import Dataset, digest
from lit_qd.datasets.history import least_history, with_inputs
from lit_qd.envs.spaces import require_match
from lit_qd.errors import InputError
from lit_qd.networks.choices import Choices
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
    arranged = _with_actions_of(_with_parts_of(dataset.in_order_of(spaces), spaces), spaces)
    require_match(spaces, arranged.spaces, owner, dataset.name)
    stored, own = spaces.step_seconds, dataset.spaces.step_seconds
    if spaces.input_size > spaces.obs_size and stored and own and not math.isclose(stored, own, rel_tol=0.1):
        raise InputError(f"{owner} steps every {stored:g} s, but {dataset.name} every {own:g} s; resample it.")
    if arranged is dataset or spaces.pixels:
        return arranged
    parts = zip(*(field.split([source["steps"] for source in dataset.sources]) for field in arranged.transitions))
    hashes = [digest(field.numpy() for field in part) for part in parts]
    return replace(arranged, sources=[source | {"sha256": sha} for source, sha in zip(dataset.sources, hashes)])


def _with_parts_of(dataset: Dataset, spaces: Spaces) -> Dataset:
    """With the named parts of its observations in the same order."""
    own, wanted = dataset.spaces.obs_parts, spaces.obs_parts
    if own != wanted or list(own) == list(wanted):
        return dataset
    columns = dict(zip(own, torch.arange(spaces.obs_size).split(list(own.values()))))
    order = torch.cat([columns[name] for name in wanted])
    own_spaces = replace(dataset.spaces, obs_parts=wanted)
    return replace(dataset, obs=dataset.obs[:, order], next_obs=dataset.next_obs[:, order], spaces=own_spaces)


def _with_actions_of(dataset: Dataset, spaces: Spaces) -> Dataset:
    """Logs that show few levels of a continuous action, or one of a discrete one, are read as the other kind."""
    own = dataset.spaces
    same = (own.action_choices, own.choice_values) == (spaces.action_choices, spaces.choice_values)
    if same or (own.obs_size, len(own.action_labels)) != (spaces.obs_size, len(spaces.action_labels)):
        return dataset
    if own.action_choices and spaces.action_choices:
        return dataset.with_choices([list(part) for part in Choices(spaces).parts])
    choices = Choices(own if own.action_choices else spaces)
    if any(choices.worded):
        return dataset
    codes = choices.table().float()
    own = replace(own, action_choices=spaces.action_choices, choice_values=spaces.choice_values)
    if not spaces.action_choices:
        own = replace(own, action_low=codes.amin(0).tolist(), action_high=codes.amax(0).tolist())
        return replace(dataset, action=codes[dataset.action], spaces=own)
    known, action = (dataset.action[:, None] == codes).all(-1).max(1)
    return (
        replace(dataset, action=action, spaces=replace(own, action_low=[], action_high=[])) if known.all() else dataset
    )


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
