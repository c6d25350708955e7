"""What the offline and online DataModules have in common."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

import torch
from lightning.pytorch import LightningDataModule

from lit_qd.checkpoint import Checkpoint
from lit_qd.datasets.profile import Profile
from lit_qd.errors import InputError, require_range
from lit_qd.folder import find_checkpoint
from lit_qd.training.length import epoch_length
from lit_qd.training.resume import require_training_state
from lit_qd.training.settings import Settings
from lit_qd.training.stored import stored_settings
from lit_qd.types import Batch, Spaces, Transition


class DataModule(Settings, LightningDataModule):
    """A source of batches that any number of learners may share, since each draws through a sampler of its own.

    Subclasses set `profile` in `setup`, which may be called more than once.
    """

    profile: Profile
    reading_range: torch.Tensor | None = None  # [2, O], if there is a log.

    def __init__(self, batch_size: int | None, eval_episodes: int) -> None:
        super().__init__()
        require_range(1, batch_size=1 if batch_size is None else batch_size)
        require_range(0, eval_episodes=eval_episodes)
        self.batch_size, self.eval_episodes = batch_size, eval_episodes

    def conformed(self, spaces: Spaces) -> Self:
        """A copy for weights that were trained in `spaces`, or this itself if it has those or cannot change."""
        return self

    def probe(self) -> Transition | None:
        """Fixed logged rows on which to measure a population, if there is a log."""
        return None

    def notes(self) -> list[str]:
        """What to tell the user before training."""
        return []

    @property
    def hparams_initial(self) -> Any:
        return {"data": super().hparams_initial}  # Loggers get them merged with the learner's.

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: str | Path, **kwargs: Any) -> Self:  # type: ignore[override]
        """The data of a run folder or checkpoint. Keyword arguments replace its stored settings."""
        checkpoint = Checkpoint.read(find_checkpoint(checkpoint_path))
        require_training_state(checkpoint)
        with checkpoint.decoding():
            return cls(**stored_settings("data", cls, checkpoint.config["data"], kwargs, "pass {1} yourself"), **kwargs)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        if isinstance(batch, Batch) and batch.obs.device != device:
            return type(batch)(*(field.to(device) for field in batch))
        return batch

    def train_dataloader(self) -> Any:
        if not (self.trainer and (sampler := getattr(self.trainer.lightning_module, "sampler", None))):
            raise InputError(f"{type(self).__name__} gives batches to lit_qd's learners only; use lit_qd.load_dataset.")
        return _Stream(sampler.draw, epoch_length(self.trainer))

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
