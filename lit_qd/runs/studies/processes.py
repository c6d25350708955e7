"""The processes that run a sweep's cells: each one's share of the machine, and stopping them so that they save."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from joblib import cpu_count

# SIGHUP comes from a closed terminal, and SIGBREAK stands for that and for Ctrl-Break on Windows.
_STOPS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]
# A run that one of these stopped has not failed, whether or not it had come far enough to save.
_STOPPED = [code for number in (signal.SIGINT, *_STOPS) for code in (128 + number, -number)]


class Processes:
    def __init__(self) -> None:
        self.stopping = False
        self._running: set[subprocess.Popen[bytes]] = set()
        self._guard = threading.RLock()  # A signal's handler may interrupt `stop` itself.

    def fails(self, command: list[str], log: IO[bytes], environment: dict[str, str]) -> bool:
        """Run `command` unless the sweep is stopping, and say whether it failed."""
        flags = 0
        if sys.platform == "win32":
            flags = subprocess.CREATE_NEW_PROCESS_GROUP  # Only a group can be sent Ctrl-Break.
        with self._guard:
            if self.stopping:
                return False
            # Each cell is a single process, however many tasks the job around it has.
            env = {name: x for name, x in (os.environ | environment).items() if not name.startswith("SLURM_NTASKS")}
            child = subprocess.Popen(command, stdout=log, stderr=log, env=env, creationflags=flags)
            self._running.add(child)
        code = child.wait()
        with self._guard:
            self._running.remove(child)
        return code not in (0, *_STOPPED) and not self.stopping

    def stop(self) -> None:
        """Start no more, and ask those that run to save and end. The next sweep resumes them."""
        with self._guard:
            if self.stopping:
                return
            self.stopping = True
            for child in self._running:
                _ask_to_stop(child)

    @contextmanager
    def stopped_by_signals(self) -> Iterator[None]:
        """Treat the signals that end a program like Ctrl-C, except those that are ignored, as under `nohup`."""
        main = threading.current_thread() is threading.main_thread()
        heeded = [number for number in _STOPS if main and signal.getsignal(number) not in (signal.SIG_IGN, None)]
        previous = {number: signal.signal(number, lambda *_: self.stop()) for number in heeded}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
        if self.stopping:
            raise KeyboardInterrupt


def _ask_to_stop(child: "subprocess.Popen[bytes]") -> None:
    if sys.platform == "win32":  # There `terminate` kills at once.
        with suppress(OSError):  # With no console, nothing gentler is left.
            child.send_signal(signal.CTRL_BREAK_EVENT)
            return
    child.terminate()


def shares(jobs: int | None, pending: int) -> list[dict[str, str]]:
    """For each process that runs at once, the environment variables that give it its share of the machine."""
    import torch

    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = (visible.split(",") if visible else [*map(str, range(64))])[: torch.cuda.device_count()]
    count = max(1, min(jobs or len(gpus) or cpu_count(), pending))
    threads = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", str(max(1, cpu_count() // count)))}
    return [threads | ({"CUDA_VISIBLE_DEVICES": gpus[slot % len(gpus)]} if gpus else {}) for slot in range(count)]
