"""Writing any dataset as a Minari one, with its own rewards or another task's."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lit_qd.datasets.dataset import Dataset
from lit_qd.datasets.writing import Recording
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
    Recording(name, dataset.task, dataset.references, description, dataset.spaces).write(path, dataset.episodes())
    return path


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
