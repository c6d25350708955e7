"""Checkpoints: their entries, and files that are written atomically, versioned, and read without running code."""

import os
import pickle
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, Self

import torch
from torch import Tensor

from lit_qd.errors import InputError
from lit_qd.files import replacing

# Each earlier version is a subset. Version 2 lacks the provenance, and version 1 also some kinds of policy and
# entries that have defaults.
FORMAT_VERSION = 3
_UNREADABLE = pickle.UnpicklingError, zipfile.BadZipFile, RuntimeError, EOFError, OSError, LookupError, ValueError


class _Entry[T]:
    """One key of a checkpoint. If it is absent, it reads as an empty value of its `kind`."""

    def __init__(self, key: str, kind: type) -> None:
        self.key, self.kind = key, kind

    def __get__(self, checkpoint: "Checkpoint", _: type) -> T:
        value = checkpoint.entries.get(self.key, self.kind())
        if not isinstance(value, self.kind):
            raise checkpoint.damaged(f"its {self.key} is no {self.kind.__name__}")
        return value  # type: ignore[return-value]

    def __set__(self, checkpoint: "Checkpoint", value: T) -> None:
        checkpoint.entries[self.key] = value


@dataclass
class Checkpoint:
    """A view of the dictionary that Lightning saves. All of it is tensors and plain data.

    A file of policies alone has only `population` and `profile`.
    """

    entries: dict[str, Any] = field(default_factory=dict)
    name: str = "The checkpoint"

    version = _Entry[int]("format_version", int)
    population = _Entry[dict[str, Any]]("population", dict)
    profile = _Entry[dict[str, Any]]("profile", dict)
    config = _Entry[dict[str, Any]]("config", dict)  # As in the run's config.yaml.
    provenance = _Entry[list[dict[str, Any]]]("provenance", list)
    updates = _Entry[int]("global_step", int)
    weights = _Entry[dict[str, Tensor]]("state_dict", dict)
    replay = _Entry[dict[str, Any]]("OnlineData", dict)  # Every step that an online run has taken.
    best_policies = _Entry[list[dict[str, Any]]]("records", list)  # SAC's, each better than those before it.
    _callbacks = _Entry[dict[str, Any]]("callbacks", dict)
    _random_state = _Entry[dict[str, Tensor]]("random_state", dict)
    _other_processes = _Entry[list[dict[str, Tensor]]]("other_processes", list)

    @property
    def process_states(self) -> list[dict[str, Tensor]]:
        """What each process of the run keeps for itself: its random streams, and the learner's local state."""
        return [self._random_state, *self._other_processes]

    @process_states.setter
    def process_states(self, states: list[dict[str, Tensor]]) -> None:
        self._random_state, self._other_processes = states[0], states[1:]

    @property
    def journal(self) -> dict[str, Any]:
        return self._callbacks.get("Journal", {})

    @property
    def resumable(self) -> bool:
        """Whether it has all training state, which Lightning leaves out on `save_weights_only`."""
        return "optimizer_states" in self.entries

    @classmethod
    def of_policies(cls, population: dict[str, Any], profile: dict[str, Any], entries: dict[str, Any]) -> Self:
        """Make `entries` a checkpoint of today's version."""
        checkpoint = cls(entries)
        checkpoint.version, checkpoint.population, checkpoint.profile = FORMAT_VERSION, population, profile
        return checkpoint

    @classmethod
    def checked(cls, entries: Any, name: str) -> Self:
        """Take what was loaded from a file, if it is a checkpoint that this release can read."""
        checkpoint = cls(entries, name)
        if not (isinstance(entries, dict) and checkpoint.version and checkpoint.population):
            raise InputError(f"{name} is not a lit_qd checkpoint. Give a run folder or its checkpoints/last.ckpt.")
        if checkpoint.version > FORMAT_VERSION:
            raise InputError(
                f"{name} has format version {checkpoint.version}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade lit_qd."
            )
        match checkpoint.config:
            case {"model": {"class_path": str(), "init_args": dict()}, "data": dict(), "trainer": dict()} as config:
                if not isinstance(config.get("seed_everything"), int):
                    raise checkpoint.damaged("its seed is no number")
            case config if config:
                raise checkpoint.damaged("its settings are not those of a run")
        checkpoint._migrate()
        return checkpoint

    def _migrate(self) -> None:
        """An explorer stored before it had the setting `standardize` was trained without it."""
        with self.decoding():
            latest = self.config["model"]["init_args"] if self.config else {}
            for settings in latest, *(stretch["model"] for stretch in self.provenance):
                if "raw_states" in settings:
                    settings.setdefault("standardize", False)

    @classmethod
    def read(cls, path: Path) -> Self:
        with opened_whole(path) as file:
            entries = torch.load(file, map_location="cpu", weights_only=True)
        return cls.checked(entries, str(path))

    def write(self, path: Path) -> None:
        try:
            with replacing(path) as partial, partial.open("wb") as file:
                torch.save(self.entries, file)
        except (OSError, RuntimeError) as error:  # torch reports a failed write as a RuntimeError.
            cause = error.__context__ if isinstance(error.__context__, OSError) else error
            raise OSError(
                f"Cannot write {path} ({getattr(cause, 'strerror', cause)}). Any earlier checkpoint is still whole: "
                "free some space or mend the folder's permissions, and resume with --ckpt_path."
            ) from error

    def damaged(self, reason: object) -> InputError:
        return InputError(f"{self.name} is damaged ({reason}). Copy it again from the run that wrote it.")

    @contextmanager
    def decoding(self) -> Iterator[None]:
        """Blame the file if building something from its entries fails."""
        try:
            yield
        except InputError:
            raise
        except (AttributeError, LookupError, MemoryError, RuntimeError, TypeError, ValueError) as error:
            raise self.damaged(" ".join(f"{type(error).__name__}: {error}".split())[:200]) from error


@contextmanager
def opened_whole(path: Path) -> Iterator[IO[bytes]]:
    """Open a checkpoint's file once its contents match the checksums that torch writes but never reads."""
    try:
        with path.open("rb") as file:
            archive = zipfile.ZipFile(file)
            declared = sum(member.file_size for member in archive.infolist())
            if declared > os.fstat(file.fileno()).st_size or archive.testzip():
                raise zipfile.BadZipFile
            file.seek(0)
            yield file
    except _UNREADABLE as error:
        raise InputError(
            f"{path} is cut short, damaged, or holds more than tensors and plain data. "
            "Copy it again from the run that wrote it."
        ) from error
