"""What the way in which observations move says about rows: which of them follow one another."""

import numpy as np

from lit_qd.datasets.readers.rows import ENDINGS, Rows
from lit_qd.errors import InputError

SAMPLE = 2000
MOST_LANES = 4096


def distances(these: np.ndarray, those: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """Between observations [..., O], in standard deviations of the `usual` ones. Missing readings count for nothing."""
    usual = np.nan_to_num(usual[:: len(usual) // SAMPLE + 1].astype(float), posinf=0, neginf=0)
    scale = usual.reshape(-1, usual.shape[-1]).std(0) + 1e-12
    with np.errstate(invalid="ignore"):
        return np.linalg.norm(np.nan_to_num((these.astype(float) - those) / scale, posinf=0, neginf=0), axis=-1)


def _some(flags: np.ndarray) -> np.ndarray:
    """Up to a sample of the flagged rows, never the last."""
    index = np.flatnonzero(flags[:-1])
    return index[:: len(index) // SAMPLE + 1]


def _moves(obs: np.ndarray, index: np.ndarray, ahead: int = 1) -> np.ndarray:
    return distances(obs[index], obs[index + ahead], obs)


def drop_unfilled(rows: Rows) -> None:
    """A buffer that was saved before it was full ends in rows of zeros, as a padded episode does."""
    roles = rows.fields.keys() & {"obs", "next_obs", "action", "reward", "time", "step", *ENDINGS}
    ends = rows.changes("part")

    def empty(index: np.ndarray | slice) -> np.ndarray:
        parts = (rows.fields[role][index] for role in roles)
        return ~np.logical_or.reduce([part.reshape(len(part), -1).any(1) for part in parts])

    if not empty(np.flatnonzero(ends)).any():
        return
    zero = empty(slice(None))
    if 1 < zero.sum() < len(zero) and not (zero[:-1] & ~zero[1:] & ~ends[:-1]).any():
        rows.notes.append(f"Dropped {zero.sum():,} rows of zeros that were never filled.")
        rows.take(np.flatnonzero(~zero))


def untangle(rows: Rows) -> bool:
    """For rows that nothing numbers: separate environments that take turns. Returns whether rows are in any order."""
    obs, following, ordinary = rows.fields["obs"], rows.fields.get("next_obs"), ~rows.flag(*ENDINGS)
    index = np.flatnonzero(ordinary[: min(SAMPLE, len(rows) - 1)])
    if len(index) < 20:
        return True
    if following is None:
        _require_one_lane(rows, index)
        return True
    if following.shape != obs.shape or (following[index] == obs[index + 1]).all(1).mean() > 0.5:
        return True
    for lanes in range(2, min(MOST_LANES, len(rows) // 2) + 1):
        if (following[early := index[:20]] == obs[np.minimum(early + lanes, len(obs) - 1)]).all(1).mean() > 0.5:
            rows.fields["part"] = rows.fields.get("part", 0) * lanes + np.arange(len(rows)) % lanes
            rows.take(np.argsort(rows.fields["part"], kind="stable"))
            rows.notes.append(f"The rows are read as those of {lanes} environments that take turns.")
            return True
    strangers = obs[np.random.default_rng(0).choice(len(obs), len(index))]
    apart, by_chance = (np.median(distances(following[index], x, obs)) for x in (obs[index + 1], strangers))
    return bool(apart <= by_chance / 2)


def _require_one_lane(rows: Rows, index: np.ndarray) -> None:
    obs, episode = rows.fields["obs"], np.cumsum(np.append(0, rows.flag(*ENDINGS)[: SAMPLE + 64]))
    adjacent = np.median(_moves(obs, index))
    for lanes in range(2, 65):
        inside = index[index + lanes < min(len(obs), len(episode))]
        inside = inside[episode[inside] == episode[inside + lanes]][:300]
        if len(inside) >= 100 and np.median(_moves(obs, inside, lanes)) < adjacent / 4:
            raise InputError(
                f"In {rows.name}, each row is nearer to the one {lanes} further on than to the next, as when {lanes} "
                f"environments take turns. Shape the arrays as [steps, {lanes}, …], or add episode and step columns. "
                "If the rows are in order, set {episode: null} in the columns setting."
            )


def release_held_flags(rows: Rows) -> None:
    """A flag after which the episode plainly goes on, such as success that is held for a while, ends nothing."""
    if "last" in rows.fields:  # It alone says where episodes end.
        return
    flagged, obs = rows.flag(*ENDINGS), rows.fields["obs"]
    last = rows.flag("marked", "broken") | rows.changes()
    following = np.append(flagged[1:], False)
    if "marked" in rows.fields and "episode" in rows.fields:
        early = flagged & ~last & (following | ~np.roll(last, -1))
    else:
        early = flagged & ~last & following
    ordinary = _some(~flagged & ~last)
    if not (early.any() and len(ordinary)):
        return
    if "episode" not in rows.fields:  # Episodes of one step look the same, so more is asked.
        runs, long_runs = (np.count_nonzero(x & ~np.roll(x, 1)) for x in (flagged, early))
        resets = _some(flagged & ~early)
        if long_runs < max(3, runs / 2) or np.median(_moves(obs, _some(early))) > np.median(_moves(obs, resets)) / 2:
            return
    if np.median(_moves(obs, _some(early))) <= 2 * np.quantile(_moves(obs, ordinary), 0.95):
        for role in rows.fields.keys() & ENDINGS:
            rows.fields[role] = rows.fields[role] & ~early
        rows.notes.append(f"{early.sum():,} end flags fall inside episodes that go on, so they end nothing.")


def drop_resets(rows: Rows) -> None:
    """Gymnasium's vector environments spend the step after an end on a reset, with no reward."""
    fields, flagged = rows.fields, rows.flag(*ENDINGS)
    ends = np.flatnonzero((flagged & ~rows.changes("part"))[:-2])
    if len(ends) < 2 or flagged[ends + 1].any() or ("reward" in fields and fields["reward"][ends + 1].any()):
        return
    obs, following, some = fields["obs"], fields.get("next_obs"), ends[:SAMPLE]
    if following is not None and not np.array_equal(following[some], obs[some + 1]):
        return
    leaps = np.median(_moves(obs, some + 1)) > 3 * np.median(_moves(obs, some)) and (
        following is not None or len(ends) > 4
    )
    only_there = (
        following is not None and "reward" in fields and np.mean(fields["reward"] == 0) < 1.5 * len(ends) / len(obs)
    )
    if leaps or only_there:
        resets = np.roll(flagged & ~rows.changes("part"), 1)
        rows.notes.append(f"Dropped {resets.sum():,} rows that only reset the environment after an end.")
        if "marked" in fields:
            fields["marked"] = fields["marked"] | flagged
        rows.take(np.flatnonzero(~resets))
