"""A source's rows as it stored them: what every reader returns."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from lit_qd.envs.domains import Domain
from lit_qd.envs.references import References
from lit_qd.envs.task import Task
from lit_qd.errors import InputError
from lit_qd.hardware import memory_limit
from lit_qd.types import Episode, Objectives, Spaces

LABELS = {"obs": "observations", "action": "actions", "reward": "rewards", "next_obs": "next observations"}


@dataclass
class Log:
    """Row t holds an observation, the action taken in it, and the reward for that action.

    Attributes:
        reward: None if the source has no rewards.
        terminated: Rows flagged as true endings.
        truncated: Rows flagged as cut off.
        ended: Each episode's last row. By default, the rows with either flag.
        spaces: What the source declares, if anything. With choices, `action` counts them from 0. With neither bounds
            nor choices, actions are undeclared, and any choices are still in the source's own codes.
        from_d4rl: Whether this is one of D4RL's own locomotion files, rather than other data in their layout.
        done_name: If `terminated` comes from a flag that may also mean a time limit, that flag's name.
        discrete: Whether the actions are choices, if the type in which they are stored says so.
        physics: The simulator's states, [T + E, P]: each episode has one more than it has steps.
        frames: For pixels, [T + E, 84, 84] in the same layout. `obs` and `next_obs` are then placeholders.
        domain: The dm_control domain, for a source that does not say which of its tasks it was recorded on.
        columns: For a source of named columns or arrays, those of each role, and the `unused` ones.
        words: For each part of the action, the words that its numbers stand for, if any.
        mask_names: If the last observations are a mask, a name for each, which may be empty.
        extras: Other columns that the reward's formula reads, [T] each.
        times: [T] seconds on the source's own clock.
        broken: The ends that only mean that rows are missing.
        unmarked: Whether nothing says where episodes end, so that it is unknown whether this is just one.
        ordered: Whether rows follow one another. If not, each is an episode whose return is unknown.
        objectives: Those that a converted dataset was stored with, as are `history` and `returns` [E].
    """

    name: str
    obs: np.ndarray
    action: np.ndarray
    reward: np.ndarray | None
    terminated: np.ndarray
    truncated: np.ndarray
    next_obs: np.ndarray | None = None
    ended: np.ndarray | None = None
    spaces: Spaces | None = None
    task: Task | None = None
    references: References | None = None
    from_d4rl: bool = False
    done_name: str | None = None
    discrete: bool | None = None
    physics: np.ndarray | None = None
    frames: np.ndarray | None = None
    domain: Domain | None = None
    notes: list[str] = field(default_factory=list)
    columns: dict[str, list[str]] = field(default_factory=dict)
    words: list[list[str]] = field(default_factory=list)
    mask_names: list[str] = field(default_factory=list)
    extras: dict[str, np.ndarray] = field(default_factory=dict)
    times: np.ndarray | None = None
    broken: np.ndarray | None = None
    unmarked: bool = False
    ordered: bool = True
    objectives: Objectives | None = None
    history: int | None = 0
    returns: np.ndarray | None = None


def log_of_episodes(name: str, episodes: Iterable[Episode]) -> Log:
    """Whole episodes as one log. Any that have no step are left out."""
    kept = [episode for episode in episodes if len(episode.reward)]
    if not kept:
        raise InputError(f"{name} has no episodes; record some first.")
    ended = np.zeros(sum(len(episode.reward) for episode in kept), bool)
    ended[np.cumsum([len(episode.reward) for episode in kept]) - 1] = True
    terminated = np.zeros_like(ended)
    terminated[ended] = [episode.terminated for episode in kept]
    physics = [episode.physics for episode in kept if episode.physics is not None]
    return Log(
        name,
        obs=np.concatenate([episode.obs[:-1] for episode in kept]),
        action=np.concatenate([episode.action for episode in kept]),
        reward=np.concatenate([episode.reward for episode in kept]),
        terminated=terminated,
        truncated=ended & ~terminated,
        next_obs=np.concatenate([episode.obs[1:] for episode in kept]),
        ended=ended,
        physics=np.concatenate(physics) if len(physics) == len(kept) else None,
    )


def require_memory(name: str, values: int) -> None:
    """Refuse, before reading it, a source that declares more float32 values than memory can hold twice."""
    needed, total = 8 * values, memory_limit()
    if needed > total:
        raise InputError(
            f"{name} needs about {needed / 1e9:,.1f} GB to load, and this process may use {total / 1e9:,.1f} GB. "
            "Use a part of it, or a machine, container or job with more memory."
        )


def require_finite(
    name: str, role: str, values: np.ndarray, place: Callable[[int, int], str] | None = None, remedy: str = ""
) -> None:
    """Refuse NaN and infinity in [T] or [T, K]. `place` says where a row and a column are in the source."""
    if np.isfinite([values.min(), values.max()]).all():
        return
    bad = np.argwhere(~np.isfinite(values.reshape(len(values), -1)))
    row, column = bad[0].tolist()
    first = place(row, column) if place else f"row {row} (column {column}, both counted from 0)"
    raise InputError(
        f"{name} has {len(bad):,} NaN or infinite values in its {LABELS.get(role, role)}, the first at {first}. "
        f"Repair those rows or remove their episodes. {remedy}".strip()
    )
