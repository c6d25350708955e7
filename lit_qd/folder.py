"""Where a run keeps its files."""

import itertools
import json
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from lit_qd.errors import InputError

CELL_FILE = "cell.json"
EVALUATION_FORMAT = {"name": "lit_qd evaluation", "version": 1}
ENDED = ("finished", "stopped", "diverged")  # The statuses of a run that resuming would take no further.


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoints" / "last.ckpt"

    @property
    def results(self) -> Path:
        return self.path / "results.json"

    @property
    def evaluation(self) -> Path:
        """Where `evaluate` keeps its latest results for the last checkpoint."""
        return self.path / "evaluation.json"

    @property
    def dataset(self) -> Path:
        """Where a finished explorer leaves everything it visited."""
        return self.path / "dataset-v0"

    @property
    def lock(self) -> Path:
        """Held by the process that is training here."""
        return self.path / ".lock"

    @property
    def cell(self) -> Path:
        """For a run of a study, the file with its cell's labels and settings."""
        return self.path.parent / CELL_FILE

    def read_results(self) -> dict[str, Any]:
        """Its `results.json`; empty if that is missing or cannot be parsed."""
        return _read_mapping(self.results) if self.results.exists() else {}

    def read_evaluation(self) -> dict[str, Any]:
        """Its `evaluation.json`; empty if that is missing, cannot be parsed or has another format."""
        stored = _read_mapping(self.evaluation) if self.evaluation.is_file() else {}
        return stored if stored.get("format") == EVALUATION_FORMAT else {}

    def saved_estimates(self, updates: int | None, agents: int) -> list[float] | None:
        """The returns that `evaluate` has estimated for the weights after `updates`, if it has."""
        stored = self.read_evaluation()
        found = stored.get("estimates") if stored.get("updates") == updates else None
        return found if isinstance(found, list) and [*map(type, found)] == [float] * agents else None

    def status(self) -> str | None:
        """As in `results.json`; None if the run has not written one, and `damaged` if that does not say."""
        if not self.results.exists():
            return None
        return status if isinstance(status := self.read_results().get("status"), str) else "damaged"

    @classmethod
    def create(cls, root: Path, label: str) -> Self:
        """Make a folder that no other run has, even one started in the same second."""
        name = f"{datetime.now():%Y%m%d-%H%M%S}-{label}"
        try:
            root.mkdir(parents=True, exist_ok=True)
            for attempt in itertools.count(1):
                path = root / (name if attempt == 1 else f"{name}-{attempt}")
                try:
                    path.mkdir()
                    break
                except FileExistsError:
                    continue
        except OSError as error:
            raise InputError(
                f"Cannot create a run folder in {root} ({error.strerror}). Choose another --trainer.default_root_dir."
            ) from error
        return cls(path)

    @classmethod
    def around(cls, checkpoint: Path) -> Self:
        """The run that a checkpoint belongs to. For one copied elsewhere, this is the folder it lies in."""
        checkpoint = checkpoint.absolute()
        return cls(checkpoint.parents[checkpoint.parent.name == "checkpoints"])


def find_checkpoint(run: str | Path) -> Path:
    """The checkpoint that `run` stands for: a file, or a run folder's last one."""
    path = Path(run).expanduser()
    if path.is_file():
        return path
    if RunFolder(path).checkpoint.is_file():
        return RunFolder(path).checkpoint
    inside = sorted(found.parents[1] for found in path.glob("*/checkpoints/last.ckpt"))
    inside = inside or sorted(path.glob("checkpoints/*.ckpt"))  # As a ModelCheckpoint names them.
    remedy = f"Name one of those in it, such as {inside[-1]}." if inside else "Give a run folder or a .ckpt file."
    raise InputError(f"{run} {'has no checkpoints/last.ckpt' if path.exists() else 'does not exist'}. {remedy}")


def read_cell(path: Path) -> dict[str, Any]:
    """A study's `cell.json`."""
    cell = _read_mapping(path)
    kinds = {"grid": str, "labels": dict, "settings": dict, "inputs": dict, "overridden": str}
    if not (
        {"grid", "labels"} <= cell.keys()
        and all(isinstance(cell[key], kind) for key, kind in kinds.items() if key in cell)
        and all(isinstance(label, str) for label in cell["labels"].values())
    ):
        raise InputError(
            f"{path} is cut short or damaged. Delete it and run the sweep with its first settings, which keeps the run."
        )
    return cell


def _read_mapping(path: Path) -> dict[str, Any]:
    try:
        stored = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        return {}
    return stored if isinstance(stored, dict) else {}
