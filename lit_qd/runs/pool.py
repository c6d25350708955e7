"""The agents of one or several runs, and what is known of them before any trial."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from lit_qd.envs.spaces import require_match
from lit_qd.errors import InputError
from lit_qd.functional.diversity import distances
from lit_qd.networks.population import Population
from lit_qd.runs.subject import Subject, open_subject
from lit_qd.types import STACKED_FRAMES, Episode

Runs = str | Path | Population | Sequence[str | Path | Population]
STATES_PER_EPISODE = 100  # In which the agents' actions are compared.


class Pool:
    """M agents, counted through all the runs.

    Attributes:
        names: Each run as the user gave it. A population in memory is named by its position.
        members: For each agent, its run's position and its own index there.
    """

    def __init__(self, runs: Runs) -> None:
        given: list[Any] = [runs] if isinstance(runs, str) or not isinstance(runs, Iterable) else list(runs)
        if not given:
            raise InputError("There are no agents to choose from; give a run folder, a checkpoint or a population.")
        self.subjects = [open_subject(each) for each in given]
        self.names = [str(each if subject.run else at) for at, (each, subject) in enumerate(zip(given, self.subjects))]
        self._files = [subject.run and subject.run.checkpoint.resolve() for subject in self.subjects]
        for name, subject, file in zip(self.names, self.subjects, self._files):
            require_match(
                self.subjects[0].profile.spaces, subject.profile.spaces, f"Run {self.names[0]}", f"run {name}"
            )
            if file and self._files.count(file) > 1:
                raise InputError(f"{name} is given more than once; name each run once.")
        counts = [subject.population.num_agents for subject in self.subjects]
        self.members = [(run, agent) for run, count in enumerate(counts) for agent in range(count)]

    def label(self, index: int) -> dict[str, Any]:
        run, agent = self.members[index]
        return {"run": self.names[run], "agent": agent}

    def population(self, index: int) -> Population:
        run, agent = self.members[index]
        return self.subjects[run].population.agent(agent)

    def index(self, name: str | None, agent: float, place: str) -> int:
        """The inverse of `label`. A run may also be named by its whole path, or by the end of that."""
        if not name and len(self.names) > 1:
            raise InputError(f"{place} names no run. With several runs, give each trial its run beside its agent.")
        runs = [0] if not name else [self.names.index(name)] if name in self.names else self._ending_in(name)
        if len(runs) != 1:
            raise InputError(
                f"{place} names the run {name!r}, which is {'more than' if runs else 'not'} one of "
                f"{', '.join(self.names)}. Write it as it is given there."
            )
        if (runs[0], agent) not in self.members:
            last = self.subjects[runs[0]].population.num_agents - 1
            raise InputError(f"{place} names agent {agent:g}; the agents are counted from 0 to {last}.")
        return self.members.index((runs[0], int(agent)))

    def spellings(self) -> list[str]:
        """Each saved run's name, and the ends of its path."""
        return [each for run, file in enumerate(self._files) if file for each in [self.names[run], *self._ends(run)]]

    def _ends(self, run: int) -> list[str]:
        parts = Path(self.names[run]).expanduser().absolute().parts
        return [str(Path(*parts[first:])) for first in range(len(parts))]

    def _ending_in(self, name: str) -> list[int]:
        return [run for run, file in enumerate(self._files) if file and str(Path(name)) in self._ends(run)]

    def estimates(self) -> Tensor:
        """[M], NaN where there is none."""
        return torch.cat([_estimated_returns(subject) for subject in self.subjects])

    def known_distances(self) -> Tensor:
        """[M, M] without playing. Agents of different runs are infinitely far apart."""
        blocks = [_distances_within(subject) for subject in self.subjects]
        return torch.block_diag(*blocks).where(torch.block_diag(*map(torch.ones_like, blocks)) > 0, math.inf)

    def actions(self, episode: Episode) -> Tensor:
        """[M, B, A]: what every agent would have done in some of the episode's states. Choices are one-hot."""
        populations = [subject.population for subject in self.subjects]
        actions = torch.cat([population.decide(_inputs(population, episode)) for population in populations])
        choices = populations[0].spaces.action_choices
        return one_hot(actions, choices).float() if choices else actions


def scaled_distances(values: Tensor) -> Tensor:
    """[M, M] from actions or measures [M, B, A], each of the A in its own standard deviations."""
    spread = values.std((0, 1), correction=0)
    return distances((values / spread.where(spread > 0, 1)).flatten(1))


def _estimated_returns(subject: Subject) -> Tensor:
    run, stored, count = subject.run, _stored_results(subject), subject.population.num_agents
    saved = run and run.folder.saved_estimates(run.updates, count)
    estimates = saved or stored.get("checked_returns") or stored.get("estimates") or [None] * count
    return torch.tensor([math.nan if each is None else each for each in estimates], dtype=torch.float64)


def _distances_within(subject: Subject) -> Tensor:
    """Between the agents' actions in logged states, as training measured them; or else between their measures."""
    if disagreements := _stored_results(subject).get("disagreements"):
        return torch.tensor(disagreements, dtype=torch.float64)
    count, measures = subject.population.num_agents, subject.population.measures
    if measures is not None:
        return scaled_distances(measures[:, None])
    return torch.full((count, count), math.inf, dtype=torch.float64).fill_diagonal_(0)


def _stored_results(subject: Subject) -> dict[str, Any]:
    return subject.run.stored_results() if subject.run else {}


def _inputs(population: Population, episode: Episode) -> Tensor:
    """[B, ...]: what the population's policies would have read at evenly spaced steps of the episode."""
    spaces, history, readings = population.spaces, population.scaling.history, torch.from_numpy(episode.obs[:-1])
    steps = torch.arange(0, len(readings), math.ceil(len(readings) / STATES_PER_EPISODE))
    if spaces.pixels:
        stacks = (steps[:, None] + torch.arange(1 - STACKED_FRAMES, 1)).clamp_min(0)
        return readings[stacks].view(-1, *spaces.obs_shape)
    if spaces.input_size == spaces.obs_size:
        return readings[steps]
    inputs = [history.start(readings[0])]
    for reading, action in zip(readings[1:], torch.from_numpy(episode.action)):
        inputs.append(history.advance(inputs[-1], reading, action))
    return torch.stack(inputs)[steps]
