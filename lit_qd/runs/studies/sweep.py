"""Running what is unfinished of a study, each cell in a process of its own."""

import json
import queue
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from lit_qd.errors import InputError, require_range
from lit_qd.folder import ENDED, RunFolder
from lit_qd.runs.studies.grid import Cell, expand
from lit_qd.runs.studies.processes import Processes, shares
from lit_qd.runs.studies.record import Records


def sweep(
    study: str | Path,
    root: str | Path = "runs",
    files: str | Path | None = None,
    jobs: int | None = None,
    index: int | None = None,
    list_only: bool = False,
    overrides: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Run a study's unfinished cells, and return its `folder`, each of its `cells` with a status, and its `report`.

    Args:
        study: A study file, or the name of one that ships in the package.
        root: The study's folder goes in here.
        files: A folder of D4RL's or DiveOff's files, to use instead of the built-in data.
        jobs: Cells run at once. By default one for each GPU, or with none for each core.
        index: Run only this cell, and first the one it takes its data from. No report is written.
        list_only: Run nothing.
        overrides: Settings for every cell, such as {"trainer.max_steps": 1000}.
    """
    require_range(1, jobs=1 if jobs is None else jobs)
    cells = expand(study, Path(files).expanduser() if files else None, overrides)
    name = f"{Path(study).stem}-files" if files else Path(study).stem
    runner = _Runner(Path(root).expanduser().absolute() / name)
    if index is not None:
        require_range(0, len(cells) - 1, index=index)
    chosen = dict(enumerate(cells)) if index is None else {index: cells[index]}
    for cell in chosen.values():
        runner.require_same_settings(cell)
    results: dict[str, Any] = {"folder": str(runner.folder)}
    if not list_only:
        if all(cell.missing for cell in chosen.values()):
            raise InputError(f"This needs files such as {cells[index or 0].missing}; name their folder with --files.")
        runner.run(list(chosen.values()), jobs, spread=index is None)
    results["cells"] = [
        {"index": i, "name": cell.name, "status": runner.status(cell), "labels": cell.labels}
        for i, cell in chosen.items()
    ]
    if not list_only and index is None and any(cell["status"] in ENDED for cell in results["cells"]):
        from lit_qd.runs.report.comparison import compare

        results["report"] = str(compare([runner.folder]))
    return results


class _Runner:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.records, self.processes = Records(folder), Processes()
        self.attempted: set[str] = set()

    def latest_run(self, cell: Cell) -> RunFolder | None:
        runs = sorted(path.parent for path in (self.folder / cell.name).glob("*/config.yaml"))
        return RunFolder(runs[-1]) if runs else None

    def status(self, cell: Cell) -> str:
        run = self.latest_run(cell)
        if cell.missing:
            return f"needs {cell.missing}"
        if run and (status := run.status()) in ENDED:
            return str(status)
        if run and _held(run.lock):
            return "running"
        return "failed" if _is_marker(self.folder / cell.name / "failed") else "unfinished" if run else "waiting"

    def require_same_settings(self, cell: Cell) -> None:
        if cell.parent:
            self.require_same_settings(cell.parent)
        self.records.require_same(cell, self.latest_run(cell))

    def run(self, cells: list[Cell], jobs: int | None, spread: bool) -> None:
        for cell in cells:
            if self.latest_run(cell) and not self.records.path(cell).exists():
                self.records.write(cell)
        slots: queue.Queue[dict[str, str]] = queue.Queue()
        pending = [cell for cell in cells if not cell.missing and self.status(cell) not in ENDED]
        for slot in shares(jobs, len(pending)) if spread else [{}]:
            slots.put(slot)

        def work(cell: Cell) -> None:
            slot = slots.get()
            try:
                self.complete(cell, slot, blocking=False)
            finally:
                slots.put(slot)

        with self.processes.stopped_by_signals(), ThreadPoolExecutor(slots.qsize()) as pool:
            try:
                for future in [pool.submit(work, cell) for cell in pending]:
                    while wait([future], 0.2).not_done:  # On Windows, an unbounded wait hears no signal.
                        pass
                    future.result()
            except BaseException:
                self.processes.stop()
                raise

    def complete(self, cell: Cell, slot: dict[str, str], blocking: bool) -> None:
        """Run or resume a cell, unless it is done or, without `blocking`, another process has it."""
        if self.processes.stopping:
            return
        folder = self.folder / cell.name
        folder.mkdir(parents=True, exist_ok=True)
        if cell.parent:
            self.complete(cell.parent, slot, blocking=True)
        with suppress(Timeout), FileLock(folder / ".lock", blocking=blocking):
            if self.status(cell) not in (*ENDED, "running") and cell.name not in self.attempted:
                self.attempted.add(cell.name)
                self.launch(cell, folder, slot)

    def launch(self, cell: Cell, folder: Path, slot: dict[str, str]) -> None:
        settings = cell.settings | {"trainer.default_root_dir": str(folder)}
        if cell.parent:
            if self.status(cell.parent) not in ("finished", "stopped") or not (source := self.latest_run(cell.parent)):
                _say(f"{cell.name}: not started, as {cell.parent.name} has not finished")
                return
            settings["data.sources"] = [str(source.path)]
        if (run := self.latest_run(cell)) and run.checkpoint.exists():
            settings["ckpt_path"] = str(run.path)
        self.records.write(cell)
        if _is_marker(failed := folder / "failed"):
            failed.unlink()
        with (folder / "log.txt").open("ab") as log:
            if self.processes.fails([sys.executable, "-m", "lit_qd", "fit", *arguments(settings)], log, slot):
                failed.touch()
        status = self.status(cell)
        _say(f"{cell.name}: {status}" if status == "finished" else f"{cell.name}: {status}; see {log.name}")


def arguments(settings: dict[str, Any]) -> list[str]:
    """As options of `lit-qd fit`. The config and the learner come first, so that the rest override them."""
    ordered = sorted(settings.items(), key=lambda item: {"config": 0, "model": 1}.get(item[0], 2))
    return [f"--{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in ordered]


def _say(text: str) -> None:
    with suppress(OSError):  # The terminal may have been closed.
        print(text, file=sys.stderr)


def _is_marker(path: Path) -> bool:
    """A sweep's own markers are empty."""
    return path.is_file() and not path.stat().st_size


def _held(path: Path) -> bool:
    try:
        with FileLock(path, blocking=False):
            return False
    except Timeout:
        return True
