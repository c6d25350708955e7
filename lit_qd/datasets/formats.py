"""Choosing the reader for a file or folder."""

import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

from lit_qd.datasets.log import Log
from lit_qd.datasets.readers.columns import Columns
from lit_qd.datasets.readers.exorl import episode_files, read_exorl
from lit_qd.datasets.readers.hdf5 import read_hdf5
from lit_qd.datasets.readers.minari import MAIN_FILE, is_minari, read_minari
from lit_qd.datasets.readers.npz import read_npz
from lit_qd.datasets.readers.run import read_run
from lit_qd.datasets.readers.tables import read_csv, read_parquet
from lit_qd.errors import InputError
from lit_qd.folder import RunFolder, find_checkpoint

_READERS: dict[str, Callable[[Path, str, Columns], Log]] = {
    **dict.fromkeys((".hdf5", ".h5"), read_hdf5),
    ".npz": read_npz,
    **dict.fromkeys((".csv", ".tsv", ".txt"), read_csv),
    ".parquet": read_parquet,
}
_DAMAGE = (
    *(OSError, LookupError, ValueError, TypeError, EOFError, ImportError, zipfile.BadZipFile, zlib.error),
    *(AssertionError, AttributeError, NotImplementedError),  # How Minari answers metadata of the wrong kind.
)


def read_path(path: Path, name: str, columns: Columns) -> Log:
    run = RunFolder(path)
    folders = [path / "data", path, run.dataset / "data"] if path.is_dir() else []
    if path.name == MAIN_FILE:
        folders.append(path.parent)
    try:
        if folder := next(filter(is_minari, folders), None):
            return read_minari(folder, name)
        if run.checkpoint.is_file() or path.suffix == ".ckpt":
            return read_run(find_checkpoint(path), name)
        if path.is_file() and (reader := _READERS.get(path.suffix.lower())):
            return reader(path, name, columns)
        if files := episode_files(path):
            return read_exorl(files, name)
    except InputError:
        raise
    except MemoryError:
        raise InputError(f"{path} declares more than memory can hold. Use a part of it, or a larger machine.") from None
    except _DAMAGE as error:
        raise InputError(
            f"Cannot read {path} ({' '.join(str(error).split())}). "
            "If it is cut short or damaged, delete it and copy, download or record it again."
        ) from error
    inside = sorted(found.parents[1] for found in path.glob("**/data/metadata.json"))
    remedy = f"Give a Minari, ExORL or run folder, or a file ending in {', '.join(_READERS)}."
    raise InputError(
        f"{path} is not a dataset. {f'Name one of those in it, such as {inside[0]}.' if inside else remedy}"
    )
