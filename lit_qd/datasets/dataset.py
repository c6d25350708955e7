"""Transitions in memory."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_qd.datasets.choices import recount, shared_values
from lit_qd.datasets.frames import FrameStacks
from lit_qd.datasets.health import warnings
from lit_qd.datasets.profile import Profile, Statistics
from lit_qd.datasets.readers.columns import plain
from lit_qd.datasets.reading import reading
from lit_qd.envs.references import References
from lit_qd.envs.spaces import require_match
from lit_qd.envs.task import Task
from lit_qd.errors import InputError
from lit_qd.types import Episode, Objectives, Spaces, Transition


@dataclass(frozen=True, repr=False, eq=False)
class Dataset:
    """T transitions from E episodes, in order and in the data's own units.

    Attributes:
        obs: [T, O]. For pixels, a `FrameStacks` that indexes like [T, 4, 84, 84].
        action: [T, A], or [T] integers for discrete actions.
        reward: [T], the reward for taking `action` in `obs`.
        next_obs: [T, O]. Where `terminated` is set and the source stores none, it repeats `obs`.
        terminated: [T], true endings only. A time limit is not one.
        episode_lengths: [E], the transitions of each episode.
        episode_returns: [E], counting also a last step that is no transition because its outcome was not stored.
            They are NaN if the transitions are in no order.
        episode_terminated: [E].
        sources: The `id`, `sha256` and `steps` of each dataset in this one.
        notes: What was dropped, clipped or inferred while reading.
        physics: If they are stored, the simulator's states [T + E, P]. Each episode has one more than it has steps.
        times: If the logs have timestamps, [T] seconds since 1970 on their own clock, in float64.
        history: The `history` setting: the steps that policies should remember, or None to choose by prediction error.
            `spaces.history` says how many `obs` holds.
        columns: For a source of named columns or arrays, those of each role, and the `unused` ones.
    """

    obs: Tensor
    action: Tensor
    reward: Tensor
    next_obs: Tensor
    terminated: Tensor
    episode_lengths: Tensor
    episode_returns: Tensor
    episode_terminated: Tensor
    spaces: Spaces
    task: Task | None
    references: References | None
    sources: list[dict[str, Any]]
    notes: list[str]
    physics: Tensor | None = None
    objectives: Objectives = field(default_factory=Objectives)
    times: Tensor | None = None
    history: int | None = 0
    columns: dict[str, list[str]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.reward)

    def __repr__(self) -> str:
        return f"<Dataset {self.name}: {len(self):,} steps in {len(self.episode_returns):,} episodes, {self.spaces}>"

    @property
    def name(self) -> str:
        return " + ".join(source["id"] for source in self.sources)

    @property
    def transitions(self) -> Transition:
        return Transition(self.obs, self.action, self.reward, self.next_obs, self.terminated)

    @property
    def episode_starts(self) -> Tensor:
        """[E]: each episode's first row."""
        return self.episode_lengths.cumsum(0) - self.episode_lengths

    @property
    def mean_return(self) -> float | None:
        """None if there are no rewards, or if the transitions are in no order."""
        known = self.objectives.rewarded and not self.episode_returns.isnan().any()
        return self.episode_returns.mean().item() if known else None

    def rows(self, index: Tensor) -> Transition:
        return Transition(*(part.index_select(0, index) for part in self.transitions))

    def to(self, device: torch.device | str) -> "Dataset":
        """With its transitions on `device`."""
        fields: dict[str, Any] = self.transitions._asdict()
        shared = fields.pop("next_obs") if self.spaces.pixels else None  # Its frames are those of `obs`.
        moved = {name: part.to(device) for name, part in fields.items()}
        if shared is not None:
            moved["next_obs"] = FrameStacks(moved["obs"].frames, shared.index.to(device))
        return replace(self, **moved)

    def select(self, kept: Tensor) -> "Dataset":
        """The rows flagged in `kept` [T], which must be a whole or an opening part of each episode they touch."""
        owner = torch.arange(len(self.episode_lengths)).repeat_interleave(self.episode_lengths)
        lengths = torch.bincount(owner[kept], minlength=len(self.episode_lengths))
        returns = self.episode_returns.index_add(0, owner[~kept], -self.reward[~kept].double())
        fields: dict[str, Any] = {
            name: part.select(kept) if isinstance(part, FrameStacks) else part[kept]
            for name, part in self.transitions._asdict().items()
        }
        return replace(
            self,
            **fields,
            episode_lengths=lengths[lengths > 0],
            episode_returns=returns[lengths > 0],
            episode_terminated=(self.episode_terminated & (lengths == self.episode_lengths))[lengths > 0],
            physics=None,
            times=None if self.times is None else self.times[kept],
        )

    def with_choices(self, values: list[list[Any]]) -> "Dataset":
        """With its discrete actions counted among other codes or words, as `Spaces.choice_values` gives them."""
        action, spaces = recount(self.name, self.action, self.spaces, values)
        return replace(self, action=action, spaces=spaces)

    def in_order_of(self, spaces: Spaces) -> "Dataset":
        """With its columns in the order of the names in `spaces`, where it has the same ones."""
        obs = _order(self.spaces.obs_names, spaces.obs_names)
        action = _order(self.spaces.action_names, spaces.action_names)
        dataset, own = self, self.spaces
        if obs:
            own = replace(own, obs_names=[own.obs_names[index] for index in obs])
            dataset = replace(dataset, obs=self.obs[:, obs], next_obs=self.next_obs[:, obs], spaces=own)
        if action:
            listed = ("action_names", "action_low", "action_high", "action_rate", "choice_values")
            moved: dict[str, Any] = {key: [x[i] for i in action] for key in listed if (x := getattr(own, key))}
            if sizes := list(map(len, own.choice_values)):
                counted = torch.arange(own.action_choices).view([sizes[index] for index in action])
                actions = counted.permute(np.argsort(action).tolist()).flatten()[self.action]
            else:
                actions = self.action[:, action]
            dataset = replace(dataset, action=actions, spaces=replace(own, **moved))
        return dataset

    def breaks(self) -> Tensor:
        """The rows inside an episode whose next observation is not the following row's observation."""
        if self.spaces.pixels:
            return torch.empty(0, dtype=torch.int64)
        broken = (self.next_obs[:-1] != self.obs[1:]).any(1)
        starts = self.episode_starts
        broken[starts[(starts > 0) & (starts < len(self))] - 1] = False
        return broken.nonzero()[:, 0]

    def episodes(self) -> Iterator[Episode]:
        """Each unbroken stretch of an episode."""
        cuts = (self.breaks() + 1).numpy()
        for index, (first, length) in enumerate(zip(self.episode_starts.tolist(), self.episode_lengths.tolist())):
            inside = cuts[slice(*cuts.searchsorted([first, first + length]))].tolist()
            for start, end in pairwise([first, *inside, first + length] if length else []):
                states = slice(start + index, end + index + 1)
                if isinstance(self.obs, FrameStacks):
                    obs = self.obs.frames[states].flatten(1)
                else:
                    obs = torch.cat([self.obs[start:end], self.next_obs[end - 1 : end]])
                steps = obs.numpy(), self.action[start:end].numpy(), self.reward[start:end].numpy()
                physics = None if self.physics is None else self.physics[states].numpy()
                yield Episode(*steps, bool(self.terminated[end - 1]), physics)

    def profile(self) -> Profile:
        obs_std, obs_mean = torch.empty(2, 0) if self.spaces.pixels else torch.std_mean(self.obs, 0, correction=0)
        statistics = Statistics(
            obs_mean=obs_mean.tolist(),
            obs_std=obs_std.tolist(),
            action_std=self.action.reshape(len(self), -1).float().std(0, correction=0).tolist(),
            reward_min=self.reward.min().item(),
            reward_max=self.reward.max().item(),
            reward_std=self.reward.std(correction=0).item(),
            reward_magnitude=self.reward.double().square().mean().sqrt().item(),
            mean_return=math.nan if (mean := self.mean_return) is None else mean,
        )
        return Profile(self.spaces, self.task, statistics, self.references, self.sources, objectives=self.objectives)

    def reading(self) -> list[str]:
        """How the data was read, as `fit` and `dataset info` print it: columns, episodes, notes and warnings."""
        return reading(self, warnings(self))

    def info(self) -> dict[str, Any]:
        """What `lit-qd dataset info --json` prints."""
        returns, terminated, mean = self.episode_returns, int(self.episode_terminated.sum()), self.mean_return
        figures = {"std_return": returns.std(correction=0), "min_return": returns.min(), "max_return": returns.max()}
        faults = warnings(self)
        return {
            "sources": self.sources,
            "env": self.task and self.task.id,
            "steps": len(self),
            "episodes": len(returns),
            "terminated_episodes": terminated,
            "truncated_episodes": len(returns) - terminated,
            **vars(self.spaces),
            "action_size": self.spaces.action_size,
            "history": "auto" if self.history is None else self.history,
            **vars(self.objectives),
            "columns": self.columns,
            "mean_return": mean,
            **{name: None if mean is None else figure.item() for name, figure in figures.items()},
            "normalized_score": self.references.score(mean) if self.references and mean is not None else None,
            "references": self.references and vars(self.references),
            "notes": self.notes,
            "warnings": faults,
            "reading": reading(self, faults),
        }


def digest(arrays: Iterable[Any]) -> str:
    """The SHA-256 of a source's transitions, and then of its frames if it has any."""
    hashed = hashlib.sha256()
    for array in arrays:
        hashed.update(np.ascontiguousarray(array).data)
    return hashed.hexdigest()


def _order(names: list[str], wanted: list[str]) -> list[int]:
    """Where each of the `wanted` names is. It is empty if they are other names, or already in order."""
    own, others = (list(map(plain, each)) for each in (names, wanted))
    return [own.index(name) for name in others] if own != others and sorted(own) == sorted(others) else []


_JOINED = (*Transition._fields, "episode_lengths", "episode_returns", "episode_terminated")


def join(datasets: Sequence[Dataset]) -> Dataset:
    """One dataset after another, in the first one's order of columns. References are kept if all have the same."""
    if len(datasets) == 1:
        return datasets[0]
    datasets = [dataset.in_order_of(datasets[0].spaces) for dataset in datasets]
    if values := shared_values([dataset.spaces for dataset in datasets]):
        datasets = [dataset.with_choices(values) for dataset in datasets]
    first, *others = datasets
    for other in others:
        require_match(first.spaces, other.spaces, first.name, other.name)
        _require_same_meaning(first, other)
    named = [dataset for dataset in datasets if dataset.task]
    for other in named[1:]:
        if other.task != named[0].task:
            raise InputError(
                f"{named[0].name} comes from {named[0].task}, but {other.name} from {other.task}. "
                "To train on both all the same, name the environment with --data.env."
            )
    references = {dataset.references for dataset in datasets}
    names = [name for name in _JOINED if not (first.spaces.pixels and name.endswith("obs"))]
    if all(each.physics is not None and each.task == first.task for each in datasets):
        names.append("physics")
    if all(each.times is not None for each in datasets):
        names.append("times")
    fields: dict[str, Any] = {name: torch.cat([getattr(dataset, name) for dataset in datasets]) for name in names}
    fields = {"physics": None, "times": None} | fields
    if first.spaces.pixels:
        frames = torch.cat([dataset.obs.frames for dataset in datasets])  # type: ignore[attr-defined]
        fields["obs"], fields["next_obs"] = FrameStacks.pair(frames, fields["episode_lengths"])
    formulas = {dataset.objectives.reward for dataset in datasets}
    unused = dict.fromkeys(name for dataset in datasets for name in dataset.columns.get("unused", []))
    shared = [note for note in first.notes if all(note in dataset.notes for dataset in others)]
    return replace(
        first,
        **fields,
        spaces=replace(
            first.spaces,
            action_low=np.min([dataset.spaces.action_low for dataset in datasets], 0).tolist(),
            action_high=np.max([dataset.spaces.action_high for dataset in datasets], 0).tolist(),
            time_of_day=all(dataset.spaces.time_of_day for dataset in datasets) and not named,
        ),
        objectives=replace(first.objectives, reward=None) if len(formulas) > 1 else first.objectives,
        columns=first.columns | ({"unused": list(unused)} if unused else {}),
        task=named[0].task if named else None,
        references=references.pop() if len(references) == 1 else None,
        sources=[source for dataset in datasets for source in dataset.sources],
        notes=shared + [f"{each.name}: {note}" for each in datasets for note in each.notes if note not in shared],
    )


def _require_same_meaning(first: Dataset, other: Dataset) -> None:
    def meaning(dataset: Dataset) -> dict[str, Any]:
        spaces, objectives = dataset.spaces, dataset.objectives
        return {
            "having rewards": objectives.rewarded,
            "limits": objectives.limits,
            "measures": objectives.measures,
            "history": dataset.history,
            "exogenous": spaces.exogenous,
            "action_mask": spaces.masked,
            "action_rate": spaces.action_rate,
        }

    for (what, ours), theirs in zip(meaning(first).items(), meaning(other).values()):
        if ours != theirs:
            raise InputError(
                f"{first.name} and {other.name} differ in {what} ({ours} and {theirs}). Give both the same in columns; "
                "for rewards, set a formula or {reward: null} there."
            )
    steps = first.spaces.step_seconds, other.spaces.step_seconds
    if steps[0] and steps[1] and not 2 / 3 < steps[0] / steps[1] < 3 / 2:
        raise InputError(
            f"A step takes {steps[0]:g} s in {first.name}, but {steps[1]:g} s in {other.name}. Export both at one "
            "interval, or if that does not matter set {time: null} in columns."
        )
