"""How one learner draws its batches, in the data's own units."""

import sys
from typing import Any

import torch
from torch import Tensor

from lit_qd.datasets.dataset import Dataset
from lit_qd.types import Batch, Tagged

HEADROOM = 1 << 30  # Bytes of a GPU's memory that a dataset must leave free for training.


class Sampler:
    """An endless source of batches. It draws from torch's global streams, which the learner saves."""

    def __init__(self, batch_size: int) -> None:
        self.batch_size = batch_size

    def draw(self) -> Batch:
        raise NotImplementedError

    def settings(self) -> dict[str, Any]:
        """The values in force for those of the DataModule's settings that may be left to the learner."""
        return {"batch_size": self.batch_size}

    def move_to(self, device: torch.device) -> None:
        """Prepare to train on `device`."""

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


class UniformSampler(Sampler):
    """Rows of a dataset, with replacement. With `tags` [T, K], batches are `Tagged` with their rows of it."""

    def __init__(self, dataset: Dataset, batch_size: int, tags: Tensor | None = None) -> None:
        super().__init__(batch_size)
        self.dataset, self.device = dataset, torch.device("cpu")
        self._placed, self._on_host = dataset, False
        self._tables = {} if tags is None else {"tags": tags}

    def rows(self) -> Tensor:
        return torch.randint(len(self.dataset), (self.batch_size,), device=self.device)

    def draw(self) -> Batch:
        rows = self.rows()
        batch = self._placed.rows(rows.cpu() if self._on_host else rows)
        if self._on_host:
            batch = type(batch)(*(field.to(self.device) for field in batch))
        return Tagged(*batch, self._tables["tags"][rows]) if "tags" in self._tables else batch

    def move_to(self, device: torch.device) -> None:
        """A dataset that does not fit stays on the host. Rows are drawn on the device anyway, so they are the same."""
        self.device, self._placed, self._on_host = device, self.dataset, False
        self._tables = {name: table.to(device) for name, table in self._tables.items()}
        if device.type == "cuda":
            try:
                self._placed, _ = self.dataset.to(device), torch.empty(HEADROOM, dtype=torch.uint8, device=device)
            except torch.OutOfMemoryError:
                print("The data does not fit on the GPU, so each batch is copied there.", file=sys.stderr)
                self._on_host = True


class WeightedSampler(UniformSampler):
    """The first `count` rows of each batch are drawn in proportion to `weights` [T]. The rest stay uniform.

    With `allowed`, only those rows are drawn.
    """

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int,
        weights: Tensor,
        count: int,
        allowed: Tensor | None = None,
        tags: Tensor | None = None,
    ) -> None:
        super().__init__(dataset, batch_size, tags)
        if allowed is not None:
            self._tables["allowed"], weights = allowed, weights[allowed]
        self._tables["cumulative"], self.count = (weights.double() / weights.sum()).cumsum(0)[:-1], count

    def weighted_rows(self, count: int, generator: torch.Generator | None = None) -> Tensor:
        shares = torch.rand(count, generator=generator, dtype=torch.float64, device=self.device)
        return torch.searchsorted(self._tables["cumulative"], shares, right=True)

    def rows(self) -> Tensor:
        rows = torch.randint(len(self._tables["cumulative"]) + 1, (self.batch_size,), device=self.device)
        rows[: self.count] = self.weighted_rows(self.count)
        return self._tables["allowed"][rows] if "allowed" in self._tables else rows


class EpisodeSampler(UniformSampler):
    """Each run of `steps` rows in a batch comes from one episode, drawn in proportion to its length."""

    def __init__(self, dataset: Dataset, batch_size: int, steps: int) -> None:
        super().__init__(dataset, batch_size)
        lengths, self.steps = dataset.episode_lengths, steps
        self._tables["spans"] = torch.stack([dataset.episode_starts, lengths], 1).repeat_interleave(lengths, 0)

    def rows(self) -> Tensor:
        rows = super().rows()
        start, length = self._tables["spans"][rows[:: self.steps]].repeat_interleave(self.steps, 0).T
        return start + torch.randint_like(rows, 2**62) % length
