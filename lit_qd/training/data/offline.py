"""Batches from logged data."""

import copy
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch

from lit_qd.datasets.conforming import for_training
from lit_qd.datasets.dataset import Dataset
from lit_qd.datasets.history import with_history
from lit_qd.datasets.holdout import held_out_rows, probe_rows
from lit_qd.datasets.readers.columns import columns_setting
from lit_qd.envs.given import environment_id
from lit_qd.errors import InputError
from lit_qd.evaluation.off_policy import obstacle
from lit_qd.networks.history import History
from lit_qd.sources import load_dataset, stored_form
from lit_qd.training.data.module import DataModule
from lit_qd.types import Spaces, Transition


class OfflineData(DataModule):
    """One or several logged datasets.

    `dataset` is what training sees. With no environment, a twentieth of the data is held out to measure agents on.
    """

    dataset: Dataset

    def __init__(
        self,
        sources: list[str] | str | Path | Dataset,
        env: str | None = None,
        batch_size: int | None = None,
        eval_episodes: int = 10,
        columns: dict[str, Any] | str | None = None,
    ) -> None:
        """
        Args:
            sources: Dataset ids or paths, such as [litqd/walker2d/medium-v0, litqd/walker2d/expert-v0].
            env: The Gymnasium id to evaluate on. By default, the one that the data names. In Python also an
                environment, or a function that makes one.
            batch_size: Transitions in each update. By default, the learner's published number.
            eval_episodes: Episodes that each agent plays in an evaluation; with 0 the simulator is never stepped.
            columns: Which columns hold what, if their names are not the usual ones. For example
                {obs: [temperature, pressure], action: valve, reward: profit, episode: batch}, or a YAML file of that.
        """
        super().__init__(batch_size, eval_episodes)
        if isinstance(sources, Dataset) and (env or columns):
            raise InputError("This dataset is read already; give env and columns to load_dataset instead.")
        self._given: Any = [sources] if isinstance(sources, str | os.PathLike) else sources
        # Paths are stored whole, so that the run can be resumed from any folder. Arrays are not stored.
        listed = self._given if isinstance(self._given, list | tuple) else []
        self.sources = [stored_form(given) for given in listed if isinstance(given, str | os.PathLike)]
        self.env, self.columns = environment_id(env), columns_setting(columns) or None

    def setup(self, stage: str) -> None:
        if not hasattr(self, "dataset"):
            self._hold(read := self._read(), with_history(read))

    def conformed(self, spaces: Spaces) -> Self:
        if spaces == self.profile.spaces:
            return self
        other = copy.copy(self)
        declared = [name for name in ("action_low", "action_high") if (self.columns or {}).get(name) is not None]
        other._hold(read := self._read(), for_training(read, spaces, declared))
        return other

    def _read(self) -> Dataset:
        given = self._given
        return given if isinstance(given, Dataset) else load_dataset(given, self.env, columns=self.columns)

    def _hold(self, read: Dataset, whole: Dataset) -> None:
        held = torch.zeros(len(whole), dtype=torch.bool) if whole.task else held_out_rows(whole)
        self.profile = replace(whole.profile(), held_out=int(held.sum()))
        self._probe, self._notes = probe_rows(whole, bool(held.any())), _describe(read, whole, self.profile.held_out)
        self.dataset = whole.select(~held) if held.any() else replace(whole, physics=None)
        if not whole.spaces.pixels:
            readings = History(whole.spaces).readings(whole.obs)
            self.reading_range = torch.stack([readings.amin(0), readings.amax(0)])

    def probe(self) -> Transition:
        return self._probe

    def notes(self) -> list[str]:
        return self._notes


def _describe(read: Dataset, whole: Dataset, held_out: int) -> list[str]:
    """How the logs were `read`, and what became of them on the way to training on the `whole`."""
    lines, spaces = [*read.reading(), *whole.notes[len(read.notes) :]], whole.spaces
    names, own = ([*each.obs_names, *each.action_names] for each in (spaces, read.spaces))
    if names and own and names != own:
        lines.append(f"Columns are taken in the run's own order: {', '.join(names)}.")
    if spaces.history or read.history is None:
        lines.append(f"History: policies remember {spaces.history} earlier step{'s' * (spaces.history != 1)}.")
    if not whole.task:
        lines.append(f"With no environment (--data.env), agents are measured on {held_out:,} held-out steps.")
        lines[-1] += "" if obstacle(whole) else " lit-qd evaluate estimates their returns."
    return lines
