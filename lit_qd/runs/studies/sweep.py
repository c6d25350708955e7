"""Running what is unfinished of a study, each cell in a process of its own."""

import json
import os
import queue
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from joblib import cpu_count

from lit_qd.errors import InputError, require_range
from lit_qd.files import to_json, write_text
from lit_qd.folder import CELL_FILE, RunFolder
from lit_qd.runs.studies.grid import Cell, expand

DONE = ("finished", "diverged")  # A run that diverged would do so again; it stays in the table as what it is.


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
    runner = _Runner(Path(root).expanduser().absolute() / (Path(study).stem + "-files" * bool(files)))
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
    if not list_only and index is None and any(cell["status"] in DONE for cell in results["cells"]):
        from lit_qd.runs.report.comparison import compare

        results["report"] = str(compare([runner.folder]))
    return results


class _Runner:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.children: set[subprocess.Popen[bytes]] = set()
        self.stopping, self.guard = False, threading.Lock()
        self.attempted: set[str] = set()

    def latest_run(self, cell: Cell) -> RunFolder | None:
        runs = sorted(path.parent for path in (self.folder / cell.name).glob("*/config.yaml"))
        return RunFolder(runs[-1]) if runs else None

    def status(self, cell: Cell) -> str:
        run = self.latest_run(cell)
        if cell.missing:
            return f"needs {cell.missing}"
        if run and (status := run.status()) in DONE:
            return str(status)
        if run and _held(run.lock):
            return "running"
        return "failed" if (self.folder / cell.name / "failed").exists() else "unfinished" if run else "waiting"

    def require_same_settings(self, cell: Cell) -> None:
        stored = self.folder / cell.name / CELL_FILE
        if self.latest_run(cell) and stored.exists():
            before, now = json.loads(stored.read_bytes())["settings"], json.loads(to_json(cell.settings))
            if changed := [key for key in before | now if before.get(key) != now.get(key)]:
                raise InputError(
                    f"{stored.parent} was run with {changed[0]}={before.get(changed[0])}, not {now.get(changed[0])}. "
                    "Use the same settings, or another --root."
                )

    def run(self, cells: list[Cell], jobs: int | None, spread: bool) -> None:
        slots: queue.Queue[dict[str, str]] = queue.Queue()
        pending = [cell for cell in cells if not cell.missing and self.status(cell) not in DONE]
        for slot in _slots(jobs, len(pending)) if spread else [{}]:
            slots.put(slot)

        def work(cell: Cell) -> None:
            slot = slots.get()
            try:
                self.complete(cell, slot, wait=False)
            finally:
                slots.put(slot)

        main = threading.current_thread() is threading.main_thread()
        previous = signal.signal(signal.SIGTERM, signal.default_int_handler) if main else None
        with ThreadPoolExecutor(slots.qsize()) as pool:
            try:
                list(pool.map(work, pending))
            except BaseException:
                with self.guard:
                    self.stopping = True
                    for child in self.children:
                        child.terminate()  # It saves, and the next sweep resumes it.
                raise
            finally:
                if main:
                    signal.signal(signal.SIGTERM, previous)

    def complete(self, cell: Cell, slot: dict[str, str], wait: bool) -> None:
        """Run or resume a cell, unless it is done or, without `wait`, another process has it."""
        if self.stopping:
            return
        folder = self.folder / cell.name
        folder.mkdir(parents=True, exist_ok=True)
        if cell.parent:
            self.complete(cell.parent, slot, wait=True)
        try:
            with FileLock(folder / ".lock", blocking=wait):
                if self.status(cell) not in (*DONE, "running") and cell.name not in self.attempted:
                    self.attempted.add(cell.name)
                    self.launch(cell, folder, slot)
        except Timeout:
            return

    def launch(self, cell: Cell, folder: Path, slot: dict[str, str]) -> None:
        settings = cell.settings | {"trainer.default_root_dir": str(folder)}
        if cell.parent:
            if self.status(cell.parent) != "finished" or not (source := self.latest_run(cell.parent)):
                print(f"{cell.name}: not started, as {cell.parent.name} has not finished", file=sys.stderr)
                return
            settings["data.sources"] = [str(source.path)]
        if (run := self.latest_run(cell)) and run.checkpoint.exists():
            settings["ckpt_path"] = str(run.path)
        write_text(folder / CELL_FILE, to_json({"grid": cell.grid, "labels": cell.labels, "settings": cell.settings}))
        (folder / "failed").unlink(missing_ok=True)
        with (folder / "log.txt").open("ab") as log:
            with self.guard:
                if self.stopping:
                    return
                command = [sys.executable, "-m", "lit_qd", "fit", *arguments(settings)]
                child = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | slot)
                self.children.add(child)
            code = child.wait()
        if code not in (0, 128 + signal.SIGINT, 128 + signal.SIGTERM) and not self.stopping:
            (folder / "failed").touch()
        status = self.status(cell)
        print(f"{cell.name}: {status}" + f"; see {log.name}" * (status != "finished"), file=sys.stderr)


def arguments(settings: dict[str, Any]) -> list[str]:
    """As options of `lit-qd fit`. The config and the learner come first, so that the rest override them."""
    ordered = sorted(settings.items(), key=lambda item: {"config": 0, "model": 1}.get(item[0], 2))
    return [f"--{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in ordered]


def _slots(jobs: int | None, pending: int) -> list[dict[str, str]]:
    """For each process that runs at once, the environment variables that give it its share of the machine."""
    import torch

    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = (visible.split(",") if visible else [*map(str, range(64))])[: torch.cuda.device_count()]
    count = max(1, min(jobs or len(gpus) or cpu_count(), pending))
    threads = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", str(max(1, cpu_count() // count)))}
    return [threads | ({"CUDA_VISIBLE_DEVICES": gpus[slot % len(gpus)]} if gpus else {}) for slot in range(count)]


def _held(path: Path) -> bool:
    try:
        with FileLock(path, blocking=False):
            return False
    except Timeout:
        return True
