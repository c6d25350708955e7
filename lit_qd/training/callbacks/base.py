"""What this package's callbacks have in common."""

from typing import Any

from lightning.pytorch import Callback


class LearnerCallback(Callback):
    """A callback for a `Learner`. Lightning skips a hook that is None, which a small update would otherwise notice."""

    on_train_batch_start: Any = None
    on_before_optimizer_step: Any = None
    on_train_batch_end: Any = None
