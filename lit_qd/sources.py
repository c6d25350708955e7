"""Finding a dataset by id or path, and reading it."""

import glob
import os
import re
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from filelock import FileLock
from minari.storage import get_dataset_path
from minari.storage.remotes import get_cloud_storage

from lit_qd.datasets.assembly import assemble
from lit_qd.datasets.dataset import Dataset
from lit_qd.datasets.formats import read_files, read_path
from lit_qd.datasets.listing import is_glob, matches
from lit_qd.datasets.log import Log
from lit_qd.datasets.readers.arrays import read_arrays
from lit_qd.datasets.readers.columns import Columns, columns_setting
from lit_qd.datasets.readers.selection import Selection
from lit_qd.datasets.writing import require_new
from lit_qd.envs.given import Environment, environment_id
from lit_qd.errors import InputError
from lit_qd.rollouts import builtin

Source = str | os.PathLike[str] | Mapping[str, Any]

_ID = re.compile(r"([-\w]+/)*[-\w]+-v\d+")


def is_id(source: Source) -> bool:
    """Whether `source` has the form of a Minari id, such as `litqd/hopper/medium-v0`."""
    return isinstance(source, str) and bool(_ID.fullmatch(source))


def stored_form(source: str | os.PathLike[str]) -> str:
    """A path or a glob as it is found from any folder. An id stays as it is."""
    path = Path(source).expanduser()
    if is_glob(source):
        return str(glob.escape(str(Path.cwd())) / path)
    return str(path.absolute() if path.exists() else source)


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
    env: Environment | None = None,
    fetch: bool = True,
    columns: Mapping[str, Any] | str | Path | None = None,
) -> Dataset:
    """Read one dataset, or several as one.

    Args:
        source: A built-in or Minari id; a Minari, LeRobot, ExORL or online run's folder; an HDF5 or NPZ file or a
            table; a folder or a glob of such files; a dictionary of arrays or a data frame; or a list of these.
        env: A Gymnasium id, an environment, or a class or function that makes one, to replace the one that the data
            names. Another task of the same dm_control domain relabels the rewards.
        fetch: Whether to record or download an id that is not on this machine yet.
        columns: Which columns or arrays hold what, where their names are not the usual ones; or a YAML file of that.
    """
    sources = list(source) if isinstance(source, list | tuple) else [source]
    if not sources:
        raise InputError("No dataset is named. Set --data.sources, for example to [litqd/walker2d/expert-v0].")
    meaning, env = Columns.parse(columns_setting(columns)), environment_id(env)

    return assemble([log for each in sources for log in _logs(each, meaning, fetch)], env, meaning)


def _logs(source: Any, columns: Columns, fetch: bool) -> list[Log]:
    """One log, or for a glob of folders one for each."""
    if not isinstance(source, str | os.PathLike):
        if not hasattr(source, "keys"):
            raise InputError(
                f"A {type(source).__name__} is not a dataset; give a path, an id or a dictionary of arrays."
            )
        Selection.parse(columns.setting.get("episodes")).require_all("A dictionary of arrays")
        return [read_arrays("arrays", source, columns)]
    if not is_glob(source):
        return [read_path(_locate(source, fetch), str(source), columns)]
    paths = matches(source)
    if all(map(Path.is_dir, paths)):
        return [read_path(path, str(path), columns) for path in paths]
    return [read_files(paths, str(source), columns)]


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
