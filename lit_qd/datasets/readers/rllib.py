"""RLlib's recordings: Parquet files of steps or of whole episodes, and JSON lines of sample batches."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgpack
import numpy as np

from lit_qd.datasets.log import Log, require_memory
from lit_qd.datasets.readers.arrays import read_arrays
from lit_qd.datasets.readers.arrow import parquet_arrays
from lit_qd.datasets.readers.columns import Columns
from lit_qd.datasets.readers.lazy import joined, nested, taken
from lit_qd.datasets.readers.packed import from_msgpack, from_text
from lit_qd.datasets.readers.selection import Selection
from lit_qd.envs.spaces import named_parts
from lit_qd.errors import InputError

_PACKED = ("obs", "new_obs", "actions")  # These may be compressed.


def is_rllib(names: Sequence[str]) -> bool:
    return list(names) == ["item"] or {"eps_id", "obs", "actions"} <= set(names)


def read_rllib(paths: Sequence[Path], name: str, columns: Columns, selection: Selection) -> Log:
    """Workers write fragments of their episodes as they come, so those are put together again."""
    arrays = joined(name, [piece for path in paths for piece in _pieces(path, name)])
    for key in {"agent_id", "agent_index"} & arrays.keys():
        if len(set(np.asarray(arrays[key]).tolist())) > 1:
            raise InputError(f"{name} holds the steps of several agents, in {key!r}; keep those of one.")
    _, first, episode = np.unique(np.asarray(arrays["eps_id"]).astype(str), return_index=True, return_inverse=True)
    episode = first[episode]  # In order of appearance.
    rows = np.argsort(episode, kind="stable")
    notes: list[str] = []
    rows = rows[np.isin(episode[rows], selection.of(sorted(first), notes))]
    columns = Columns.parse({"episode": "eps_id", **({"step": "t"} if "t" in arrays else {}), **columns.setting})
    log = read_arrays(name, nested({key: taken(array, rows) for key, array in arrays.items()}), columns)
    log.notes += notes
    return log


def _pieces(path: Path, name: str) -> Iterator[dict[str, Any]]:
    if path.suffix.lower() == ".json":
        require_memory(name, path.stat().st_size // 8)
        with path.open(encoding="utf-8") as file:
            yield from (_batch(line, str(path)) for line in file if line.strip())
        return
    arrays: dict[str, Any] = parquet_arrays(path)
    if "item" in arrays:
        yield from map(_episode, np.asarray(arrays["item"]))
        return
    for key in [key for key in _PACKED if key in arrays and arrays[key].dtype == object]:
        cells = np.asarray(arrays[key])
        require_memory(name, len(cells) * from_text(cells[0], name).size)
        arrays[key] = np.stack([from_text(cell, name) for cell in cells])
    yield arrays


def _batch(line: str, name: str) -> dict[str, np.ndarray]:
    batch = {}
    with suppress(json.JSONDecodeError):
        batch = json.loads(line)
    if isinstance(batch, dict) and len(policies := batch.get("policy_batches", {})) == 1:
        (batch,) = policies.values()
    if not (isinstance(batch, dict) and is_rllib(list(batch))):
        raise InputError(
            f"{name} has a line that is not one of RLlib's sample batches for one policy, and no other JSON is read. "
            "If the file is cut short, remove that line; save other logs as CSV or Parquet."
        )
    arrays = {}
    for key, value in batch.items():
        if key in _PACKED and isinstance(value, str):
            arrays[key] = from_text(value, name)
        elif isinstance(value, list) and len(value) == len(batch["eps_id"]):
            arrays[key] = np.array(value)
    return arrays


def _episode(packed: bytes) -> dict[str, np.ndarray]:
    state = msgpack.unpackb(packed, object_hook=from_msgpack, strict_map_key=False)

    def parts(key: str, prefix: str, rows: slice = slice(None)) -> dict[str, np.ndarray]:
        """A fragment repeats the `lookback` steps before it."""
        data, lookback = state[key]["data"], state[key]["lookback"]
        if state[key]["finalized"] and isinstance(data, list):  # A Tuple space.
            data = {str(index): part for index, part in enumerate(data)}
        return {path: np.asarray(part)[lookback:][rows] for path, part in named_parts(data, prefix)}

    arrays = parts("observations", "obs", slice(-1)) | parts("observations", "new_obs", slice(1, None))
    arrays |= parts("actions", "actions") | parts("rewards", "rewards")
    steps = np.arange(len(arrays["rewards"]))
    last = steps == len(steps) - 1
    arrays |= {"terminateds": last & state["is_terminated"], "truncateds": last & state["is_truncated"]}
    return arrays | {"eps_id": np.full(len(steps), state["id_"]), "t": state["t_started"] + steps} if len(steps) else {}
