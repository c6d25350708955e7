"""LeRobot's datasets. Version 2 has a Parquet file for each episode, and version 3 has many episodes in each."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lit_qd.datasets.log import Log
from lit_qd.datasets.readers.arrays import read_arrays
from lit_qd.datasets.readers.arrow import parquet_arrays
from lit_qd.datasets.readers.columns import Columns
from lit_qd.datasets.readers.damage import reading
from lit_qd.datasets.readers.groups import ABOUT_ENDS, add_unused
from lit_qd.datasets.readers.lazy import is_vector, joined, taken
from lit_qd.datasets.readers.selection import Selection
from lit_qd.errors import InputError

INFO = "meta/info.json"


def is_lerobot(names: Sequence[str]) -> bool:
    return {"episode_index", "frame_index"} <= set(names) and any(name.startswith("observation.") for name in names)


def read_lerobot_folder(folder: Path, name: str, columns: Columns, selection: Selection) -> Log:
    with reading(folder / INFO):
        info = json.loads((folder / INFO).read_text(encoding="utf-8"))
    if not str(info["codebase_version"]).startswith(("v2.", "v3.")):
        raise InputError(f"{name} is a LeRobot {info['codebase_version']} dataset; convert it to v2 or v3.")
    if not (paths := sorted(folder.glob("data/**/[!.]*.parquet"))):
        raise InputError(f"{name} has no Parquet files in data/; download those too.")
    return read_lerobot(paths, name, columns, selection, info)


def read_lerobot(
    paths: Sequence[Path], name: str, columns: Columns, selection: Selection, info: dict[str, Any] | None = None
) -> Log:
    """`info` is the folder's description, if the files are read with it."""
    info, notes = info or {}, []
    arrays = joined(name, [parquet_arrays(path) for path in paths])
    # Pictures that are not kept as videos lie in the files as records.
    pictures = list(dict.fromkeys(key.partition("/")[0] for key in arrays if "/" in key))
    arrays = {key: array for key, array in arrays.items() if "/" not in key}
    episode = np.asarray(arrays["episode_index"])
    if info.get("total_frames", len(episode)) != len(episode):
        notes.append(f"{INFO} counts {info['total_frames']:,} frames, but data/ holds {len(episode):,}.")
    videos = [key for key, feature in info.get("features", {}).items() if feature.get("dtype") == "video"]
    rows = np.flatnonzero(np.isin(episode, selection.of(np.unique(episode).tolist(), notes)))

    def features(prefix: str) -> list[str]:
        return [key for key, array in arrays.items() if key.startswith(prefix) and is_vector(array)]

    defaults: dict[str, Any] = {
        "obs": [key for key in features("observation.") if not key.startswith("observation.language")],
        "action": ["action"] if "action" in arrays else features("action."),
        "truncated": ["next.truncated"] if "next.truncated" in arrays else [],
    }
    # Demonstrations that all have one length were recorded for a set time.
    timed = len(set(np.unique_counts(episode).counts)) == 1 and "next.reward" not in arrays
    if timed and "next.done" in arrays and not columns.setting.keys() & ABOUT_ENDS:
        defaults["truncated"] = ["next.done"]
    defaults = {key: names for key, names in defaults.items() if names}
    columns = Columns.parse({"time": None, **defaults, **columns.setting})
    log = read_arrays(name, {key: taken(array, rows) for key, array in arrays.items()}, columns)
    log.notes += notes
    add_unused(log, pictures + videos)
    return log
