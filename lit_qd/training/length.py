"""How long a Trainer's run and its epochs are, in updates."""

import sys

from lightning.pytorch import Trainer

EPOCH = 1000  # Batches are drawn with replacement, so an epoch is a convention. This is the field's.
LIGHTNING_DEFAULT_EPOCHS = 1000  # What Lightning puts in `max_epochs` when it is given no limit at all.


def _max_epochs(trainer: Trainer) -> int | None:
    unset = trainer.max_epochs in (None, -1) or (trainer.max_epochs, trainer.max_steps) == (
        LIGHTNING_DEFAULT_EPOCHS,
        -1,
    )
    return None if unset else trainer.max_epochs


def epoch_length(trainer: Trainer) -> int:
    """Before a share in `limit_train_batches` is taken. Where nothing counts epochs, a run is a single one."""
    if isinstance(trainer.limit_train_batches, int):
        return trainer.limit_train_batches
    counted = (
        _max_epochs(trainer) is not None
        or trainer.min_epochs
        or trainer.limit_train_batches != 1
        or trainer.check_val_every_n_epoch not in (None, 1)
        or isinstance(getattr(trainer, "val_check_interval", None), float)  # A time leaves it unset.
    )
    return EPOCH if counted else sys.maxsize


def total_updates(trainer: Trainer, default: int) -> int:
    """The first limit that the trainer will reach, or if it was given none the learner's `default`."""
    limits = [] if trainer.max_steps == -1 else [trainer.max_steps]
    if not limits and _max_epochs(trainer) is None:
        limits.append(default)
    if trainer.max_epochs not in (None, -1):
        limit, length = trainer.limit_train_batches, epoch_length(trainer)
        limits.append(trainer.max_epochs * (int(limit * length) if isinstance(limit, float) else length))
    return min(limits)


def evaluation_due(trainer: Trainer) -> bool:
    """Whether the update just made ends an interval between evaluations."""
    return bool(
        trainer.enable_validation and trainer.val_check_batch and not trainer.global_step % trainer.val_check_batch
    )
