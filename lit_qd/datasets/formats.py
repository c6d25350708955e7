"""Choosing the reader for a file, several files or a folder."""

from collections.abc import Sequence
from pathlib import Path

from lit_qd.datasets.listing import contents, kind, of_one_kind
from lit_qd.datasets.log import Log
from lit_qd.datasets.readers import imitation, lerobot, rllib
from lit_qd.datasets.readers.arrow import column_names
from lit_qd.datasets.readers.columns import Columns
from lit_qd.datasets.readers.damage import reading
from lit_qd.datasets.readers.exorl import is_exorl, read_exorl
from lit_qd.datasets.readers.hdf5 import read_hdf5
from lit_qd.datasets.readers.minari import MAIN_FILE, is_minari, read_minari
from lit_qd.datasets.readers.npz import read_npz
from lit_qd.datasets.readers.run import read_run
from lit_qd.datasets.readers.selection import Selection
from lit_qd.datasets.readers.tables import TABLE_SUFFIXES, is_table, read_tables
from lit_qd.errors import InputError
from lit_qd.folder import RunFolder, find_checkpoint

SUFFIXES = (".hdf5", ".h5", ".npz", *TABLE_SUFFIXES, ".json")


def read_path(path: Path, name: str, columns: Columns) -> Log:
    selection, run = Selection.parse(columns.setting.get("episodes")), RunFolder(path)
    folders = [path / "data", path, run.dataset / "data"] if path.is_dir() else []
    if path.name == MAIN_FILE:
        folders.append(path.parent)
    with reading(path):
        if folder := next(filter(is_minari, folders), None):
            return read_minari(folder, name, selection)
        if run.checkpoint.is_file() or path.suffix == ".ckpt":
            selection.require_all(name)
            return read_run(find_checkpoint(path), name)
        if (path / lerobot.INFO).is_file():
            return lerobot.read_lerobot_folder(path, name, columns, selection)
        if imitation.is_imitation_folder(path):
            return imitation.read_imitation_folder(path, name, columns, selection)
        paths = contents(path, SUFFIXES) if path.is_dir() else [path]
    if path.is_dir() and (inside := next(filter(None, map(_dataset_around, paths)), None)):
        raise InputError(f"{path} is not a dataset. Name one of those in it, such as {inside}.")
    return read_files(paths, name, columns)


def read_files(paths: Sequence[Path], name: str, columns: Columns) -> Log:
    """Read the data files among `paths` as one log."""
    selection = Selection.parse(columns.setting.get("episodes"))
    notes: list[str] = []
    if not (paths := of_one_kind(paths, SUFFIXES, name, notes)):
        raise InputError(
            f"{name} is not a dataset. Give a Minari, LeRobot, ExORL or run folder, or files ending in "
            f"{', '.join(SUFFIXES)}. Pickles are never opened; save their arrays with numpy.savez."
        )
    with reading(paths[0] if len(paths) == 1 else name):
        names = column_names(paths)
        if kind(paths[0]) == ".h5":
            log = read_hdf5(paths, name, columns, selection)
        elif kind(paths[0]) == ".json" or rllib.is_rllib(names):
            log = rllib.read_rllib(paths, name, columns, selection)
        elif lerobot.is_lerobot(names):
            log = lerobot.read_lerobot(paths, name, columns, selection)
        elif is_table(paths[0]):
            log = read_tables(selection.of_files(paths, name, notes), name, columns)
        elif is_exorl(paths[0]):
            log = read_exorl(paths, name, selection)
        else:
            log = read_npz(selection.of_files(paths, name, notes), name, columns)
    log.notes += notes
    return log


def _dataset_around(path: Path) -> Path | None:
    """The folder of the dataset that this file is a part of, if it is one that is read as a whole."""
    if (path.parent.name == "data" and is_minari(path.parent)) or path.match(lerobot.INFO):
        return path.parent.parent
    return path.parent if path.name == imitation.STATE and imitation.is_imitation_folder(path.parent) else None
