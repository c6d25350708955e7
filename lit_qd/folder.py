"""Where a run keeps its files."""

import itertools
import json
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Self

from lit_qd.errors import InputError

CELL_FILE = "cell.json"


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

    def status(self) -> str | None:
        """As in `results.json`; None if the run has not written one."""
        return json.loads(self.results.read_bytes()).get("status") if self.results.exists() else None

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
    remedy = f"Name one of the runs in it, such as {inside[-1]}." if inside else "Give a run folder or a .ckpt file."
    raise InputError(f"{run} {'has no checkpoints/last.ckpt' if path.exists() else 'does not exist'}. {remedy}")
