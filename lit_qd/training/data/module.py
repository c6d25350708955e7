"""What the offline and online DataModules have in common."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from lightning.pytorch import LightningDataModule

from lit_qd.datasets.profile import Profile
from lit_qd.errors import require_range
from lit_qd.types import Batch, Transition


class DataModule(LightningDataModule):
    """An endless stream of batches, in the data's own units and on the training device.

    Subclasses set `profile` in `setup`, which may be called more than once.
    """

    profile: Profile
    batch_size: int

    def __init__(self, eval_episodes: int, **requested: int | None) -> None:
        """Each of the `requested` settings that is None is left to the learner."""
        super().__init__()
        require_range(1, batch_size=1 if requested["batch_size"] is None else requested["batch_size"])
        require_range(0, eval_episodes=eval_episodes)
        self.eval_episodes, self._requested = eval_episodes, requested
        vars(self).update(requested)

    def serve(self, defaults: dict[str, int]) -> None:
        """Get ready for a learner with these `defaults`, forgetting whatever an earlier one asked for."""
        vars(self).update({name: defaults[name] if value is None else value for name, value in self._requested.items()})

    def next_batch(self) -> Batch:
        raise NotImplementedError

    def probe(self) -> Transition | None:
        """Fixed logged rows on which to measure a population, if there is a log."""
        return None

    def notes(self) -> list[str]:
        """What to tell the user before training."""
        return []

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        if isinstance(batch, Batch) and batch.obs.device != device:
            return type(batch)(*(field.to(device) for field in batch))
        return batch

    def train_dataloader(self) -> Any:
        return _Stream(self.next_batch, sys.maxsize)

    def val_dataloader(self) -> Any:
        return _Stream(lambda: 0, 1)  # Evaluation plays episodes, so it needs one turn of the loop and no data.


class _Stream:
    """Unlike a DataLoader, this leaves torch's random stream alone. Having a length stops Lightning prefetching.

    Either would make a resumed run differ from an unbroken one.
    """

    def __init__(self, draw: Callable[[], Any], length: int) -> None:
        self.draw, self.length = draw, length

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Any]:
        return (self.draw() for _ in range(self.length))

    def state_dict(self) -> dict[str, Any]:
        """Tells Lightning that the stream resumes. Its position is the random state, which the learner saves."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
