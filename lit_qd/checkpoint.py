"""Checkpoint files: written atomically, versioned, and read without running code."""

import pickle
from pathlib import Path
from typing import Any

import torch

from lit_qd.errors import InputError
from lit_qd.files import replacing

FORMAT_VERSION = 2  # Version 1 is a subset: it lacks some kinds of policy, and entries that have defaults.


def write_checkpoint(checkpoint: dict[str, Any], path: Path) -> None:
    try:
        with replacing(path) as partial, partial.open("wb") as file:
            torch.save(checkpoint | {"format_version": FORMAT_VERSION}, file)
    except (OSError, RuntimeError) as error:  # torch reports a failed write as a RuntimeError.
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        raise OSError(
            f"Cannot write {path} ({getattr(cause, 'strerror', cause)}). Any earlier checkpoint is still whole: "
            "free some space or mend the folder's permissions, and resume with --ckpt_path."
        ) from error


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, KeyError, IndexError, ValueError) as error:
        raise InputError(
            f"{path} is cut short, unreadable, or holds more than tensors and plain data. "
            "Copy it again from the run that wrote it."
        ) from error
    if not isinstance(checkpoint, dict) or not {"format_version", "population"} <= checkpoint.keys():
        raise InputError(f"{path} is not a lit_qd checkpoint. Give a run folder or its checkpoints/last.ckpt.")
    if checkpoint["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {checkpoint['format_version']}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade lit_qd."
        )
    return checkpoint
