"""Finding a dataset by id or path, and reading it."""

import os
import re
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from pathlib import Path

from filelock import FileLock
from minari.storage import get_dataset_path
from minari.storage.remotes import get_cloud_storage

from lit_qd.data import builtin
from lit_qd.data.assembly import assemble
from lit_qd.data.dataset import Dataset, join
from lit_qd.data.log import Log
from lit_qd.data.readers.hdf5 import read_hdf5
from lit_qd.data.readers.minari import read_minari
from lit_qd.data.readers.npz import read_npz
from lit_qd.errors import InputError

Source = str | os.PathLike[str]

_READERS: dict[str, Callable[[Path, str], Log]] = {".hdf5": read_hdf5, ".h5": read_hdf5, ".npz": read_npz}
_ID = re.compile(r"([-\w]+/)*[-\w]+-v\d+")


def is_id(source: Source) -> bool:
    """Whether `source` has the form of a Minari id, such as `litqd/hopper/medium-v0`."""
    return isinstance(source, str) and bool(_ID.fullmatch(source))


def load_dataset(source: Source | Sequence[Source], env: str | None = None, fetch: bool = True) -> Dataset:
    """Read one dataset, or several as one.

    Args:
        source: A built-in or Minari id, a Minari dataset's folder, an HDF5 or NPZ file, or a list of these.
        env: A Gymnasium id, to replace the one that the data names.
        fetch: Whether to record or download an id that is not on this machine yet.
    """
    sources = [source] if isinstance(source, str | os.PathLike) else list(source)
    if not sources:
        raise InputError("No dataset is named. Set --data.sources, for example to [litqd/walker2d/expert-v0].")
    return join([assemble(_read(_locate(each, fetch), str(each)), env) for each in sources])


def _locate(source: Source, fetch: bool) -> Path:
    path = Path(source).expanduser()
    if path.exists():
        return path
    if not is_id(source):
        raise InputError(f"{source} does not exist. Give a path, or a dataset id such as litqd/walker2d/expert-v0.")
    name = str(source)
    path = get_dataset_path(name)
    if not (path / "data").exists():
        if not fetch:
            raise InputError(f"{name} is not on this machine.")
        if name.startswith(builtin.NAMESPACE):
            builtin.require_known(name)
        # Of several processes that want it at once, one makes it and the others wait.
        with FileLock(get_dataset_path() / f".{name.replace('/', '.')}.lock"):
            if not (path / "data").exists():
                (builtin.record if name.startswith(builtin.NAMESPACE) else _download)(name, path)
    return path


def _download(name: str, path: Path) -> None:
    """Fetch from Minari's remote into a scratch folder, so that a broken download leaves nothing behind."""
    print(f"Downloading {name}.", file=sys.stderr)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=get_dataset_path()) as scratch:
        try:
            with redirect_stdout(sys.stderr):
                get_cloud_storage().download_dataset(name, Path(scratch))
            path.mkdir(parents=True, exist_ok=True)
            Path(scratch, name, "data").rename(path / "data")
        except Exception as error:  # Each remote's client has exceptions of its own.
            if path.is_dir() and not any(path.iterdir()):
                path.rmdir()
            raise InputError(
                f"{name} is not a path here, nor in {get_dataset_path()}, and downloading it failed "
                f"({type(error).__name__}). Check the name and the connection, and try again."
            ) from error


def _read(path: Path, name: str) -> Log:
    folders = [path / "data", path] if path.is_dir() else [path.parent] * (path.name == "main_data.hdf5")
    minari_folder = next((folder for folder in folders if (folder / "metadata.json").is_file()), None)
    reader = read_minari if minari_folder else _READERS.get(path.suffix.lower()) if path.is_file() else None
    if reader is None:
        inside = sorted(found.parents[1] for found in path.glob("**/data/metadata.json"))
        remedy = f"Name one of those in it, such as {inside[0]}." if inside else ""
        raise InputError(
            f"{path} is not a dataset. {remedy or f'Give a Minari folder, or a file ending in {_SUFFIXES}.'}"
        )
    try:
        return reader(minari_folder or path, name)
    except InputError:
        raise
    except (OSError, KeyError, ValueError, EOFError, ImportError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"Cannot read {path} ({' '.join(str(error).split())}). "
            "If it is cut short or damaged, delete it and copy, download or record it again."
        ) from error


_SUFFIXES = ", ".join(_READERS)
