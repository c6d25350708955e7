"""Importing what the user names, also from the current folder."""

import importlib
import pkgutil
import sys
from pathlib import Path
from typing import Any

from lit_qd.errors import InputError


def import_named(name: str) -> Any:
    """The module or attribute that `name` stands for, written as `module`, `module.attribute` or `module:attribute`.

    Importing runs code, so `name` must come from the user and never from a checkpoint, a run folder or a dataset.
    The current folder is searched last and only during this call: a name in a file cannot reach it later.
    """
    folder = str(Path.cwd())
    added = folder not in sys.path
    if added:
        sys.path.append(folder)
    importlib.invalidate_caches()
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise InputError(
            f"Cannot import {name} ({error}). Check the name; its module must be installed, or be a file in {folder}."
        ) from error
    finally:
        if added:
            sys.path.remove(folder)
