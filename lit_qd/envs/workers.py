"""Spreading simulation over the machine's cores, in forked copies of this process.

A fork starts in milliseconds, where a new interpreter needs seconds to import torch: as long as a whole evaluation.
"""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import gymnasium as gym
import torch
from joblib import cpu_count

from lit_qd.envs import catalog
from lit_qd.envs.task import Task

MOST_WORKERS, GRACE_SECONDS = 16, 30
# Other environments may hold threads, a GPU or a connection, none of which survive a fork.
_FORKABLE = tuple(f"gymnasium.envs.{family}" for family in ("mujoco", "classic_control", "box2d"))
_work: Callable[[Any], Any]  # In a worker, what it does with each job.


def core_count() -> int:
    """The cores to use. Like torch, this follows OMP_NUM_THREADS, by which a sweep shares out the machine."""
    return min(torch.get_num_threads(), cpu_count(), MOST_WORKERS)


def can_fork(task: Task) -> bool:
    if sys.platform != "linux" or multiprocessing.current_process().daemon:
        return False
    entry_point = getattr(gym.registry.get(task.name), "entry_point", None)
    return catalog.is_known(task.name) or (isinstance(entry_point, str) and entry_point.startswith(_FORKABLE))


def forked_map[Job, Result](
    work: Callable[[Job], Result], jobs: Sequence[Job], workers: int
) -> Generator[Result, None, None]:
    """`map(work, jobs)`, in order. The workers inherit `work`; only jobs and results are pickled."""
    if (workers := min(workers, len(jobs))) < 2:
        yield from map(work, jobs)
        return
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start, (work,))
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # Of forking beside threads.
            results = pool.map(_do, jobs)
        yield from results
    finally:
        pool.shutdown(cancel_futures=True)


def _start(work: Callable[[Any], Any]) -> None:
    global _work
    _work = work
    gc.freeze()  # The parent's garbage, such as CUDA tensors, is not ours to free.
    torch.set_num_threads(1)  # Its thread pool did not come along.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    # A scheduler's SIGTERM reaches us too, while the run wants to finish this evaluation and save. But the pool also
    # sends it when another worker has died, and then waits for us.
    signal.signal(signal.SIGTERM, lambda *_: signal.alarm(GRACE_SECONDS))
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """A worker left behind by `kill -9` would keep the locks on its run and its dataset."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _do(job: Any) -> Any:
    return _work(job)
