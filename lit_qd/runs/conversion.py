"""Writing any dataset as a Minari one, with its own rewards or another task's."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lit_qd.datasets.dataset import Dataset
from lit_qd.datasets.writing import Conversion, Recording
from lit_qd.envs.domains import DOMAINS, domain_of
from lit_qd.envs.given import Environment, environment_id
from lit_qd.envs.task import Task
from lit_qd.errors import InputError
from lit_qd.sources import Source, destination, load_dataset


def convert(
    sources: Source | Sequence[Source] | Dataset,
    output: str | Path,
    env: Environment | None = None,
    columns: Mapping[str, Any] | str | Path | None = None,
) -> Path:
    """Write what `load_dataset` reads as one Minari dataset, and return its folder.

    Args:
        sources: As for `load_dataset`, or a dataset that is already read.
        output: A Minari id such as `mine/logs-v0`, stored where Minari looks for it, or any other path.
        env: As for `load_dataset`.
        columns: As for `load_dataset`.
    """
    if isinstance(sources, Dataset) and (env or columns):
        raise InputError("This dataset is read already; give env and columns to load_dataset instead.")
    name, path = destination(output)
    dataset = sources if isinstance(sources, Dataset) else load_dataset(sources, env, columns=columns)
    description = f"Converted from {' + '.join(Path(source['id']).name for source in dataset.sources)}."
    if not dataset.objectives.rewarded:
        description += " It has no rewards; zeros stand in for them."
    dataset = _without_history(dataset)
    Recording(name, dataset.task, dataset.references, description, _conversion(dataset)).write(path, dataset.episodes())
    return path


def _without_history(dataset: Dataset) -> Dataset:
    """Only the readings are stored, of a dataset that training has given a window of earlier ones."""
    spaces = dataset.spaces
    if spaces.pixels or dataset.obs.shape[1] == spaces.obs_size:
        return dataset
    obs, next_obs = dataset.obs[:, : spaces.obs_size], dataset.next_obs[:, : spaces.obs_size]
    plain = replace(spaces, history=0, first_action=[], first_time=0.0)
    return replace(dataset, obs=obs, next_obs=next_obs, spaces=plain, history=spaces.history)


def _conversion(dataset: Dataset) -> Conversion:
    spaces, lengths, notes = dataset.spaces, dataset.episode_lengths.numpy(), []
    if len(breaks := dataset.breaks().numpy()):
        notes.append(f"Converting split episodes in {len(breaks):,} places, where a step did not lead to the next.")
    if empty := np.count_nonzero(lengths == 0):
        notes.append(f"Converting left out {empty:,} episodes that had no step with a known outcome.")
    of_env = dataset.task.inspect()[0] if dataset.task else spaces
    if (of_env.action_low, of_env.action_high) != (spaces.action_low, spaces.action_high):
        notes.append(
            f"The environment's action bounds replace those that this was converted with; to keep them, set "
            f"action_low: {spaces.action_low} and action_high: {spaces.action_high} in columns."
        )
    # A return also counts a last row that is no step. That share stays with the end of its episode.
    last, totals = lengths.cumsum()[lengths > 0] - 1, dataset.reward.double().cumsum(0).numpy()
    beyond = dataset.episode_returns.numpy()[lengths > 0] - np.diff(totals[last], prepend=0)
    ends = np.union1d(last, breaks)
    sums = np.diff(totals[ends], prepend=0)
    returns = sums.copy()
    returns[ends.searchsorted(last)] += beyond
    stored = [] if np.allclose(returns, sums) else [None if np.isnan(x) else x for x in returns.tolist()]
    times = None if dataset.times is None else dataset.times.numpy()
    return Conversion(spaces, dataset.objectives, dataset.history, stored, notes, times)


def relabel(sources: Source | Sequence[Source], output: str | Path, env: Environment) -> Path:
    """Write a Walker or Quadruped dataset again with the rewards of `env`, another task of its domain."""
    env = environment_id(env) or ""
    if not domain_of(Task(env)):
        known = ", ".join(name for domain in DOMAINS for name in domain.ids)
        raise InputError(f"Data cannot be relabelled for {env}. Choose from {known}.")
    destination(output)
    dataset = load_dataset(sources, env)
    if dataset.physics is None:
        raise InputError(f"{dataset.name} has no physics states to compute rewards from; record it with the Explorer.")
    return convert(dataset, output)
