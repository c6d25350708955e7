"""The settings that `--ckpt_path` or `--from` brings with it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from lit_qd.checkpoint import Checkpoint
from lit_qd.folder import RunFolder
from lit_qd.shipped import read_config
from lit_qd.training.resume import require_training_state
from lit_qd.training.stored import stored_settings
from lit_qd.training.trainer import Trainer

Group = Literal["model", "data", "trainer"]
# These are not the run's to bring along. Lightning would count the time already spent against `max_time`.
_OF_THE_LAUNCH = "devices", "num_nodes", "strategy", "default_root_dir", "max_time"
_REMEDY = "give --{0}.{1} yourself, or pass the run's config.yaml as --config too"


class ResumedRun:
    """A checkpoint, and the run's folder if it lies in one. With `anew`, a new run starts from its weights."""

    def __init__(self, path: Path, anew: bool = False) -> None:
        self.path, self.checkpoint, self.anew = path, Checkpoint.read(path), anew
        require_training_state(self.checkpoint)
        folder = RunFolder.around(path)
        self.folder = folder if folder.checkpoint.parent == path.absolute().parent else None
        self.learner: str = self.checkpoint.config["model"]["class_path"]
        self.seed: int = self.checkpoint.config["seed_everything"]

    def settings(self, learner: type, data: type, given: Callable[[str], set[str]]) -> dict[Group, dict[str, Any]]:
        """Those that the user has not `given`, for each of the three constructors."""
        config = self.checkpoint.config
        # Callbacks and loggers are in config.yaml alone. They are read so that they cannot be dropped unnoticed.
        written = read_config(self.folder.config).get("trainer") if self.folder and self.folder.config.exists() else {}
        trainer = (written if isinstance(written, dict) else {}) | config["trainer"]
        stored: dict[Group, tuple[type, dict[str, Any]]] = {
            "model": (learner, config["model"]["init_args"]),
            "data": (data, config["data"]),
            "trainer": (Trainer, {name: value for name, value in trainer.items() if name not in _OF_THE_LAUNCH}),
        }
        taken = {group: stored_settings(group, *each, given(group), _REMEDY) for group, each in stored.items()}
        if self.folder and "default_root_dir" not in given("trainer"):
            taken["trainer"]["default_root_dir"] = str(self.folder.path.parent)
        return taken
