"""Transitions in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_qd.data.profile import Profile, Statistics
from lit_qd.envs.references import References
from lit_qd.envs.spaces import require_match
from lit_qd.envs.task import Task
from lit_qd.errors import InputError
from lit_qd.types import Spaces, Transition


@dataclass(frozen=True, repr=False, eq=False)
class Dataset:
    """T transitions from E episodes, in order and in the data's own units.

    Attributes:
        obs: [T, O].
        action: [T, A], or [T] integers for discrete actions.
        reward: [T], the reward for taking `action` in `obs`.
        next_obs: [T, O]. Where `terminated` is set and the source stores none, it repeats `obs`.
        terminated: [T], true endings only. A time limit is not one.
        episode_lengths: [E], the transitions of each episode.
        episode_returns: [E], counting also a last step that is no transition because its outcome was not stored.
        episode_terminated: [E].
        sources: The `id`, `sha256` and `steps` of each dataset in this one.
        notes: What was dropped, clipped or inferred while reading.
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

    def profile(self) -> Profile:
        obs_std, obs_mean = torch.std_mean(self.obs, 0, correction=0)
        statistics = Statistics(
            obs_mean=obs_mean.tolist(),
            obs_std=obs_std.tolist(),
            action_std=self.action.reshape(len(self), -1).float().std(0, correction=0).tolist(),
            reward_min=self.reward.min().item(),
            reward_max=self.reward.max().item(),
            reward_std=self.reward.std(correction=0).item(),
            reward_magnitude=self.reward.double().square().mean().sqrt().item(),
            mean_return=self.episode_returns.mean().item(),
        )
        return Profile(self.spaces, self.task, statistics, self.references, self.sources)

    def info(self) -> dict[str, Any]:
        """What `lit-qd dataset info` prints."""
        returns, terminated = self.episode_returns, int(self.episode_terminated.sum())
        return {
            "sources": self.sources,
            "env": self.task and self.task.id,
            "steps": len(self),
            "episodes": len(returns),
            "terminated_episodes": terminated,
            "truncated_episodes": len(returns) - terminated,
            **vars(self.spaces),
            "action_size": self.spaces.action_size,
            "mean_return": returns.mean().item(),
            "std_return": returns.std(correction=0).item(),
            "min_return": returns.min().item(),
            "max_return": returns.max().item(),
            "normalized_score": self.references and self.references.score(returns.mean().item()),
            "references": self.references and vars(self.references),
            "notes": self.notes,
        }


_JOINED = (*Transition._fields, "episode_lengths", "episode_returns", "episode_terminated")


def join(datasets: Sequence[Dataset]) -> Dataset:
    """One dataset after another. Reference returns are kept only if all have the same."""
    first, *others = datasets
    if not others:
        return first
    for other in others:
        require_match(first.spaces, other.spaces, first.name, other.name)
    named = [dataset for dataset in datasets if dataset.task]
    for other in named[1:]:
        if other.task != named[0].task:
            raise InputError(
                f"{named[0].name} comes from {named[0].task}, but {other.name} from {other.task}. "
                "To train on both all the same, name the environment with --data.env."
            )
    references = {dataset.references for dataset in datasets}
    return replace(
        first,
        **{name: torch.cat([getattr(dataset, name) for dataset in datasets]) for name in _JOINED},
        spaces=replace(
            first.spaces,
            action_low=np.min([dataset.spaces.action_low for dataset in datasets], 0).tolist(),
            action_high=np.max([dataset.spaces.action_high for dataset in datasets], 0).tolist(),
        ),
        task=named[0].task if named else None,
        references=references.pop() if len(references) == 1 else None,
        sources=[source for dataset in datasets for source in dataset.sources],
        notes=[f"{dataset.name}: {note}" for dataset in datasets for note in dataset.notes],
    )
