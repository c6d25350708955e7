"""What a command acts on: a saved run, or a population in memory."""

import os
from pathlib import Path
from typing import NamedTuple

from lit_qd.datasets.profile import Profile
from lit_qd.errors import InputError
from lit_qd.networks.population import Population
from lit_qd.runs.load import Run, load_run


class Subject(NamedTuple):
    """A population in memory has no `run`, and its profile holds only its spaces."""

    population: Population
    profile: Profile
    run: Run | None

    def output(self, named: str | Path | None, default: str) -> Path:
        """The path that the user named, or else `default` in the run's folder."""
        if named:
            return Path(named).expanduser()
        if self.run is None:
            raise InputError("A population has no run folder to write in; give an output.")
        return self.run.folder.path / default


def open_subject(given: str | Path | Population) -> Subject:
    if isinstance(given, Population):
        return Subject(Population.from_state(given.state()), Profile(given.spaces, None), None)
    if not isinstance(given, str | os.PathLike):
        raise InputError(
            f"A {type(given).__name__} is not a run; give a run folder, a checkpoint, or a learner's population."
        )
    run = load_run(given)
    return Subject(run.population, run.profile, run)
