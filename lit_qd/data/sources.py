"""Finding a dataset by id or path, and reading it."""

import os
import re
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from filelock import FileLock
from minari.storage import get_dataset_path
from minari.storage.remotes import get_cloud_storage

from lit_qd.data import builtin
from lit_qd.data.assembly import assemble
from lit_qd.data.dataset import Dataset, join
from lit_qd.data.log import Log
from lit_qd.data.readers.arrays import read_arrays
from lit_qd.data.readers.columns import Columns, columns_setting
from lit_qd.data.readers.exorl import episode_files, read_exorl
from lit_qd.data.readers.hdf5 import read_hdf5
from lit_qd.data.readers.minari import read_minari
from lit_qd.data.readers.npz import read_npz
from lit_qd.data.readers.run import read_run
from lit_qd.data.readers.tables import read_csv, read_parquet
from lit_qd.data.recording import require_new
from lit_qd.errors import InputError
from lit_qd.folder import RunFolder, find_checkpoint

Source = str | os.PathLike[str] | Mapping[str, Any]

_READERS: dict[str, Callable[[Path, str, Columns], Log]] = {
    **dict.fromkeys((".hdf5", ".h5"), read_hdf5),
    ".npz": read_npz,
    **dict.fromkeys((".csv", ".tsv", ".txt"), read_csv),
    ".parquet": read_parquet,
}
_DAMAGE = OSError, LookupError, ValueError, TypeError, EOFError, ImportError, zipfile.BadZipFile, zlib.error
_ID = re.compile(r"([-\w]+/)*[-\w]+-v\d+")


def is_id(source: Source) -> bool:
    """Whether `source` has the form of a Minari id, such as `litqd/hopper/medium-v0`."""
    return isinstance(source, str) and bool(_ID.fullmatch(source))


def destination(output: str | Path) -> tuple[str, Path]:
    """The id and the folder of a dataset to be written, which must be new."""
    if is_id(output):
        name, path = str(output), get_dataset_path(str(output))
        if name.startswith(builtin.NAMESPACE):
            raise InputError(f"Ids under {builtin.NAMESPACE} belong to the built-in data; choose one like mine/a-v0.")
    else:
        path = Path(output).expanduser()
        name = path.name if is_id(path.name) else "recording-v0"
    require_new(path)
    return name, path


def load_dataset(
    source: Source | Sequence[Source],
    env: str | None = None,
    fetch: bool = True,
    columns: Mapping[str, Any] | str | Path | None = None,
) -> Dataset:
    """Read one dataset, or several as one.

    Args:
        source: A built-in or Minari id; a Minari, ExORL or online run's folder; an HDF5, NPZ, CSV or Parquet file;
            a dictionary of arrays or a data frame; or a list of these.
        env: A Gymnasium id, to replace the one that the data names. Another task of the same dm_control domain
            relabels the rewards.
        fetch: Whether to record or download an id that is not on this machine yet.
        columns: Which columns or arrays hold what, where their names are not the usual ones; or a YAML file of that.
    """
    sources = list(source) if isinstance(source, list | tuple) else [source]
    if not sources:
        raise InputError("No dataset is named. Set --data.sources, for example to [litqd/walker2d/expert-v0].")
    meaning = Columns.parse(columns_setting(columns))

    def read(each: Any) -> Log:
        if isinstance(each, str | os.PathLike):
            return _read(_locate(each, fetch), str(each), meaning)
        if not hasattr(each, "keys"):
            raise InputError(f"A {type(each).__name__} is not a dataset; give a path, an id or a dictionary of arrays.")
        return read_arrays("arrays", each, meaning)

    return join([assemble(read(each), env) for each in sources])


def _locate(source: str | os.PathLike[str], fetch: bool) -> Path:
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


def _read(path: Path, name: str, columns: Columns) -> Log:
    run = RunFolder(path)
    folders = [path / "data", path, run.dataset / "data"] if path.is_dir() else []
    folders += [path.parent] * (path.name == "main_data.hdf5")
    try:
        if folder := next((folder for folder in folders if (folder / "metadata.json").is_file()), None):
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
