"""Batches from logged data."""

from pathlib import Path

import torch
from torch import Tensor

from lit_qd.data.dataset import Dataset
from lit_qd.data.module import DataModule
from lit_qd.data.sources import load_dataset
from lit_qd.types import Transition

PROBE_ROWS = 10_000


def probe_rows(dataset: Dataset) -> Transition:
    """The fixed rows on which populations are compared with the data."""
    rows = torch.randperm(len(dataset), generator=torch.Generator().manual_seed(0))[:PROBE_ROWS]
    return Transition(*(field[rows] for field in dataset.transitions))


class OfflineData(DataModule):
    """Draws batches from one or several datasets, which are kept on the training device."""

    dataset: Dataset

    def __init__(
        self,
        sources: list[str] | str | Path,
        env: str | None = None,
        batch_size: int | None = None,
        eval_episodes: int = 10,
    ) -> None:
        """
        Args:
            sources: Dataset ids or paths, such as [litqd/walker2d/medium-v0, litqd/walker2d/expert-v0].
            env: The Gymnasium id to evaluate on. By default, the one that the data names.
            batch_size: Transitions in each update. By default, the learner's published number.
            eval_episodes: Episodes that each agent plays in an evaluation; with 0 the simulator is never stepped.
        """
        super().__init__(batch_size, eval_episodes)
        self._given = [sources] if isinstance(sources, str | Path) else list(sources)
        # Paths are stored whole, so that the run can be resumed from any folder.
        paths = [Path(source).expanduser() for source in self._given]
        self.sources = [str(path.absolute() if path.exists() else given) for path, given in zip(paths, self._given)]
        self.env = env
        self._cumulative: Tensor | None = None

    def setup(self, stage: str) -> None:
        if not hasattr(self, "dataset"):
            self.dataset = load_dataset(self._given, self.env)
            self.profile, self._probe = self.dataset.profile(), probe_rows(self.dataset)
        device = self.trainer.strategy.root_device if self.trainer else "cpu"
        self._table = Transition(*(field.to(device) for field in self.dataset.transitions))
        if self._cumulative is not None:
            self._cumulative = self._cumulative.to(device)

    def serve(self, default_batch_size: int) -> None:
        super().serve(default_batch_size)
        self._cumulative = None

    def favour(self, weights: Tensor, count: int) -> None:
        """Draw the first `count` rows of each batch in proportion to `weights` [T]. The rest stay uniform."""
        self._cumulative, self._favoured = (weights.double() / weights.sum()).cumsum(0)[:-1], count

    def favoured_rows(self, count: int, generator: torch.Generator | None = None) -> Tensor:
        assert self._cumulative is not None
        shares = torch.rand(count, generator=generator, dtype=torch.float64, device=self._cumulative.device)
        return torch.searchsorted(self._cumulative, shares, right=True)

    def next_batch(self) -> Transition:
        rows = torch.randint(len(self.dataset), (self.batch_size,), device=self._table.obs.device)
        if self._cumulative is not None:
            rows[: self._favoured] = self.favoured_rows(self._favoured)
        return Transition(*(field.index_select(0, rows) for field in self._table))

    def probe(self) -> Transition:
        return self._probe

    def notes(self) -> list[str]:
        dataset = self.dataset
        summary = (
            f"Data: {dataset.name}, {len(dataset):,} steps in {len(dataset.episode_returns):,} episodes, "
            f"mean return {dataset.episode_returns.mean():.5g}."
        )
        missing = ["With no environment (--data.env), returns are not measured."] * (dataset.task is None)
        return [summary, *dataset.notes, *missing]
