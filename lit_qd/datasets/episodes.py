"""Finding where a log's episodes end, and how."""

import numpy as np

from lit_qd.datasets.log import Log
from lit_qd.errors import InputError


def episode_ends(log: Log, time_limit: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Flags [T] for each episode's last row, and for true terminations. What is inferred goes into `log.notes`."""
    terminated = log.terminated.copy()
    ended = (terminated | _real_truncations(log)) if log.ended is None else log.ended.copy()
    ended[-1] = True

    last = np.flatnonzero(ended)
    lengths = np.diff(last, prepend=-1)
    only_terminated = terminated[last] & ~log.truncated[last]
    if (at_limit := last[only_terminated & (lengths == time_limit)]).size and not log.truncated.any():
        terminated[at_limit] = False
        log.notes.append(
            f"{len(at_limit):,} episodes are flagged as terminated at exactly the time limit of {time_limit} steps; "
            "they are read as truncated."
        )
    elif time_limit is None and log.done_name and (only_terminated & (lengths == lengths.max())).sum() > 1:
        raise InputError(
            f"{log.name} ends episodes with {log.done_name!r}, and several after exactly {lengths.max()} steps, which "
            f"may be a time limit. Name the environment, or say what it means in the columns setting: "
            f"{{terminated: {log.done_name}}} for true endings, {{truncated: {log.done_name}}} for time limits."
        )
    elif time_limit is None and len(last) > 1 and only_terminated.all() and lengths.min() == lengths.max() > 1:
        log.notes.append(
            f"Every episode is flagged as terminated after exactly {lengths[0]} steps. If that is a time limit, "
            "name the environment, or flag those rows as timeouts."
        )
    return ended, terminated


def _real_truncations(log: Log) -> np.ndarray:
    """The truncation flags, unless they mark a clock running out in episodes that plainly went on.

    That is so when the state jumps after terminations, but moves as at any other step after every truncation.
    """
    cut, terminal = np.flatnonzero((log.truncated & ~log.terminated)[:-1]), np.flatnonzero(log.terminated[:-1])
    ordinary = np.flatnonzero(~(log.truncated | log.terminated)[:-1])
    if min(len(cut), len(terminal)) < 5 or len(ordinary) < 100:
        return log.truncated
    ordinary = ordinary[:: len(ordinary) // 10_000 + 1]
    scale = log.obs[ordinary].std(0) + 1e-6

    def jumps(rows: np.ndarray) -> np.ndarray:
        return np.linalg.norm((log.obs[rows + 1] - log.obs[rows]) / scale, axis=1)

    largest_step = np.quantile(jumps(ordinary), 0.999)
    if not jumps(cut).max() <= largest_step < np.median(jumps(terminal)) / 2:
        return log.truncated
    log.notes.append(f"{len(cut):,} timeouts fall inside episodes that go on, so they end nothing.")
    return np.zeros_like(log.truncated)
