"""Which files a folder or a glob stands for."""

import glob
import os
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from lit_qd.errors import InputError

COMPRESSED = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zip": "zip"}  # With fsspec's names.
_SAME = {".hdf5": ".h5"}
_ASIDE = (".txt", ".json")  # Beside other data, these are notes and settings.


def is_glob(source: str | os.PathLike[str]) -> bool:
    return bool(set("*?[") & set(str(source))) and not Path(source).expanduser().exists()


def matches(pattern: str | os.PathLike[str]) -> list[Path]:
    if found := _in_order(map(Path, glob.glob(str(Path(pattern).expanduser()), recursive=True))):  # noqa: PTH207
        return found
    raise InputError(f"No file matches {pattern}. Check the pattern, and the folder that it starts from.")


def kind(path: Path) -> str:
    """A file's suffix, less that of any compression."""
    suffix = (Path(path.stem) if path.suffix.lower() in COMPRESSED else path).suffix.lower()
    return _SAME.get(suffix, suffix)


def contents(folder: Path, kinds: Collection[str]) -> list[Path]:
    """What lies in a folder. If no data lies there directly, the files at any depth."""
    direct = _in_order(folder.iterdir())
    if any(kind(path) in kinds and kind(path) not in _ASIDE for path in direct):
        return direct
    visible = (path for path in folder.rglob("*") if not any(x.startswith(".") for x in path.relative_to(folder).parts))
    return _in_order(filter(Path.is_file, visible))


def of_one_kind(paths: Sequence[Path], kinds: Collection[str], name: str, notes: list[str]) -> list[Path]:
    """The data files among `paths`. The others are named in `notes`."""
    found = {kind(path) for path in paths} & set(kinds)
    found = found - set(_ASIDE) or found
    if len(found) > 1:
        example = next(path for path in paths if kind(path) in found)
        raise InputError(
            f"{name} holds {' and '.join(sorted(found))} files. "
            f"Say which to read with a glob, such as {example.with_name('*' + example.suffix)}."
        )
    if others := [path.name for path in paths if kind(path) not in found]:
        notes.append(f"Not read: {listed(others)}.")
    return [path for path in paths if kind(path) in found]


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")


def natural(name: object) -> list[int | str]:
    """Sorts run_2 before run_10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", str(name)))]


def _in_order(paths: Iterable[Path]) -> list[Path]:
    """Without hidden files, or the locks that Excel leaves."""
    return sorted((path for path in paths if not path.name.startswith((".", "~$"))), key=natural)
