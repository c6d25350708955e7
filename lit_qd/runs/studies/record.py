"""What a cell's folder remembers of how it was run, so that a study goes on only as it began."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import yaml

from lit_qd.errors import InputError
from lit_qd.files import to_json, write_text
from lit_qd.folder import CELL_FILE, RunFolder, read_cell
from lit_qd.runs.studies.grid import Cell, flattened
from lit_qd.shipped import read_config

# In a folder of data. Others, such as the report of an explorer's run, may come and go.
_DATA_SUFFIXES = (".hdf5", ".npz", ".arrow", ".parquet", ".ckpt")


class Records:
    """The `cell.json` files of the study in `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._digests: dict[tuple[Path, int, int], str] = {}

    def path(self, cell: Cell) -> Path:
        return self.folder / cell.name / CELL_FILE

    def write(self, cell: Cell) -> None:
        record = {"grid": cell.grid, "labels": cell.labels, "settings": cell.settings, "inputs": self._inputs(cell)}
        write_text(self.path(cell), to_json(record | {"overridden": cell.overridden}))

    def require_same(self, cell: Cell, run: RunFolder | None) -> None:
        """Refuse a cell whose `run` was made with other settings, or from files that have changed since."""
        path = self.path(cell)
        stored = read_cell(path) if path.exists() else {}
        if run is None:
            return
        before, now = stored.get("settings", cell.settings), cell.settings
        if (seed := run.read_results().get("seed")) is not None and type(now.get("seed_everything")) is int:
            before = before | {"seed_everything": seed}  # A run that was copied here is not this cell's.
        self._require_equal(path, before, now, "Use the same settings")
        if "inputs" in stored:  # Release 0.3.0 kept none.
            for name, content in self._inputs(cell).items():
                earlier = stored["inputs"].get(name, content)
                if isinstance(content, dict) and isinstance(earlier, dict):
                    self._require_equal(path, earlier, content, f"Undo the change to {name}")
                elif earlier != content:
                    raise InputError(
                        f"{name} has changed since {path.parent} was run. Restore it, or use another --root."
                    )

    def _require_equal(self, path: Path, before: dict[str, Any], now: dict[str, Any], remedy: str) -> None:
        before, now = json.loads(to_json([before, now]))
        if changed := [key for key in before | now if before.get(key) != now.get(key)]:
            raise InputError(
                f"{path.parent} was run with {changed[0]}={before.get(changed[0])}, not {now.get(changed[0])}. "
                f"{remedy}, or use another --root."
            )

    def _inputs(self, cell: Cell) -> dict[str, Any]:
        """By name, the settings in each YAML file that the cell reads, and a digest of each path with its data."""
        inputs: dict[str, Any] = {}
        settings = flattened(cell.settings)
        if config := settings.get("config"):
            try:
                configured = flattened(read_config(str(config)))
            except InputError:  # The cell itself will fail, and say why.
                configured = {}
            inputs[str(config)] = {key: value for key, value in configured.items() if key not in settings}
            settings = configured | settings
        if isinstance(columns := settings.get("data.columns"), str) and _is_path(columns):
            inputs[columns] = flattened(read_config(columns))
        sources = [] if cell.parent else settings.get("data.sources", [])
        if isinstance(sources, str) and sources.startswith("["):  # As --set gives a list.
            sources = yaml.safe_load(sources)
        for source in map(str, sources if isinstance(sources, list) else [sources]):
            if _is_path(source):
                inputs[source] = self._digest(Path(source).expanduser())
        return json.loads(json.dumps(inputs, default=str))

    def _digest(self, path: Path) -> str:
        if path.is_dir():
            files = sorted(file for file in path.rglob("*") if file.suffix in _DATA_SUFFIXES)
            return hashlib.sha256("".join(map(self._digest, files)).encode()).hexdigest()
        version = path, path.stat().st_size, path.stat().st_mtime_ns
        if version not in self._digests:
            with path.open("rb") as file:
                self._digests[version] = hashlib.file_digest(file, "sha256").hexdigest()
        return self._digests[version]


def _is_path(text: str) -> bool:
    return os.path.exists(Path(text).expanduser())  # noqa: PTH110  `Path.exists` raises on text too long for a name.
