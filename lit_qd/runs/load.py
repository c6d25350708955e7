"""Opening a run."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lit_qd.checkpoint import Checkpoint
from lit_qd.datasets.profile import Profile
from lit_qd.envs.spaces import require_match
from lit_qd.envs.task import Task
from lit_qd.errors import Diverged, InputError
from lit_qd.folder import RunFolder, find_checkpoint
from lit_qd.networks.population import Population


@dataclass(frozen=True)
class Run:
    """A checkpoint without its training state. `config` and `journal` are empty for a file of policies alone."""

    population: Population
    profile: Profile
    checkpoint: Path
    config: dict[str, Any]
    updates: int | None
    journal: dict[str, Any]

    @property
    def folder(self) -> RunFolder:
        return RunFolder.around(self.checkpoint)

    def stored_results(self) -> dict[str, Any]:
        """The evaluation of these very weights, if there was one. A run's last may be only in its `results.json`."""
        beside = self.folder.read_results() if self.folder.checkpoint == self.checkpoint.absolute() else {}
        both = self.journal.get("latest_evaluation", {}), beside
        return {key: x for each in both if each.get("updates") == self.updates for key, x in each.items()}


def load_run(run: str | Path) -> Run:
    path = find_checkpoint(run)
    checkpoint = Checkpoint.read(path)
    with checkpoint.decoding():
        population, profile = Population.from_state(checkpoint.population), Profile.from_dict(checkpoint.profile)
    try:
        population.require_finite()
    except Diverged as error:
        raise InputError(
            f"{path} is from a run that diverged: {error}. Train again with a lower learning rate."
        ) from None
    updates = checkpoint.updates if checkpoint.config else None
    return Run(population, profile, path, checkpoint.config, updates, checkpoint.journal)


def load_population(run: str | Path) -> Population:
    """The policies of a run folder or checkpoint, on the CPU. Neither the dataset nor a simulator is needed."""
    return load_run(run).population


def playable(profile: Profile, env: str | None = None) -> Profile:
    """A stored profile, with an environment that is safe to make and fits its spaces. `env` replaces the stored one."""
    task = profile.task
    if env:
        task = Task.chosen(task, env)
        if not (profile.task and profile.task.name == task.name):
            profile = replace(profile, references=None)
    elif task:
        task.require_trusted()
    else:
        raise InputError("These policies come with no environment; give a Gymnasium id with --env.")
    require_match(profile.spaces, task.inspect()[0], "The population", task.id)
    return replace(profile, task=task)
