"""Finding where a log's episodes end, and how."""

from collections.abc import Sequence

import numpy as np

from lit_qd.datasets.log import Log
from lit_qd.datasets.readers.columns import Columns, plain
from lit_qd.datasets.readers.names import USUAL, quoted
from lit_qd.errors import InputError


def settle_ends(logs: Sequence[Log], env_limits: Sequence[int | None], columns: Columns) -> None:
    """Set each log's `ended`, and leave only true endings in `terminated`. Doubts are judged over all together."""
    doubtful = []
    for log, env_limit in zip(logs, env_limits):
        if log.unmarked:
            _require_several(log, len(logs))
        log.ended = (log.terminated | _real_truncations(log)) if log.ended is None else log.ended.copy()
        log.ended[-1] = True
        last = np.flatnonzero(log.ended)
        lengths, only_terminated = np.diff(last, prepend=-1), log.terminated[last] & ~log.truncated[last]
        if (limit := columns.time_limit) and lengths.max() > limit:
            raise InputError(
                f"{log.name} has an episode of {lengths.max():,} steps, more than time_limit={limit}. Raise that, or "
                "to cut long episodes set episode_steps in columns."
            )
        if limit or (env_limit and not log.truncated.any()):
            _read_as_truncated(log, last[only_terminated & (lengths == (limit or env_limit))], limit or env_limit)
        elif env_limit is None and "time_limit" not in columns.setting and log.ordered:
            doubtful.append((log, lengths, only_terminated))
    if doubtful:
        _ask_about_limit(*zip(*doubtful))


def _require_several(log: Log, count: int) -> None:
    if count == 1:
        names = [name for names in log.columns.values() for name in names]
        raise InputError(
            f"{log.name} has no 'terminals' or 'timeouts', and no 'episode' or 'time'; it holds {quoted(names)}. Add "
            "one, or name it in the columns setting. For one unbroken episode, set {episode: null} there."
        )
    log.notes.append("Nothing marks episodes, so each source is read as one.")


def _read_as_truncated(log: Log, rows: np.ndarray, limit: int | None) -> None:
    if len(rows):
        log.terminated = log.terminated.copy()
        log.terminated[rows] = False
        log.notes.append(
            f"{len(rows):,} episodes are flagged as terminated at exactly the time limit of {limit} steps; "
            "they are read as truncated."
        )


def _ask_about_limit(logs: Sequence[Log], lengths: Sequence[np.ndarray], terminated: Sequence[np.ndarray]) -> None:
    """With no known time limit, several "true" endings at the greatest length suggest one."""
    longest = max(each.max() for each in lengths)
    counts = [np.count_nonzero(flags & (each == longest)) for each, flags in zip(lengths, terminated)]
    unclear = [(log, count) for log, count in zip(logs, counts) if log.done_name and count]
    if sum(count for _, count in unclear) > 1 and longest > 1:
        log, name = unclear[0][0], unclear[0][0].done_name
        remedy = f"{{terminated: {name}}} for true endings, {{truncated: {name}}} for time limits"
        if log.columns.get("first") == [name] and plain(name) not in USUAL["done"]:
            remedy = "{time_limit: null} for true endings, {terminated: null} for time limits"
        raise InputError(
            f"{log.name} ends episodes with {name!r}, and several after exactly {longest} steps, which may be a time "
            f"limit. Name the environment, or say what it means in the columns setting: {remedy}, or "
            f"{{time_limit: {longest}}} if only those of that length were cut off."
        )
    if longest > 1 and sum(counts) == sum(map(len, lengths)) > 1:
        for log in logs:
            log.notes.append(
                f"Every episode is flagged as terminated after exactly {longest} steps. If that is a time limit, "
                "name the environment, or set time_limit in columns."
            )


def keep_final_rewards(log: Log) -> None:
    """An episode that closes with a payout, such as a batch's yield, has truly ended, so its last row is a step.

    A last row whose outcome is unknown is otherwise dropped, which loses no more than one sample of an ordinary reward.
    """
    assert log.ended is not None and log.reward is not None
    cut = log.ended & ~log.terminated & ~np.roll(log.ended, 1)
    last = np.flatnonzero(cut if log.broken is None else cut & ~log.broken)
    if log.next_obs is not None or not len(last):
        return
    ordinary = abs(np.diff(log.reward))[~(log.ended[1:] | log.ended[:-1])]
    if len(ordinary) < 2 * len(last):
        return
    leaps = abs(log.reward[last] - log.reward[last - 1])
    rare = np.count_nonzero(leaps > 1.01 * np.quantile(ordinary[:: len(ordinary) // 100_000 + 1], 0.99))
    if rare >= max(3, len(last) / 10) or (len(ordinary) >= 20 and leaps.max() > 2 * ordinary.max()):
        log.terminated = log.terminated.copy()
        log.terminated[last] = True
        log.notes.append(
            f"The last rewards of episodes are unlike the others, so {len(last):,} episodes are read as truly ending "
            "there, and those rewards are kept."
        )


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
