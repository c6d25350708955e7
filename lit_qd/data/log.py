"""A source's rows as it stored them: what every reader returns."""

from dataclasses import dataclass, field

import numpy as np
import psutil

from lit_qd.envs.references import References
from lit_qd.envs.task import Task
from lit_qd.errors import InputError
from lit_qd.types import Spaces


@dataclass
class Log:
    """Row t holds an observation, the action taken in it, and the reward for that action.

    Attributes:
        terminated: Rows flagged as true endings.
        truncated: Rows flagged as cut off.
        ended: Each episode's last row. By default, the rows with either flag.
        spaces: The spaces that the source declares, if it does.
        from_d4rl: Whether this is one of D4RL's own locomotion files, rather than other data in their layout.
    """

    name: str
    obs: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    next_obs: np.ndarray | None = None
    ended: np.ndarray | None = None
    spaces: Spaces | None = None
    task: Task | None = None
    references: References | None = None
    from_d4rl: bool = False
    notes: list[str] = field(default_factory=list)


def require_memory(name: str, values: int) -> None:
    """Refuse, before reading it, a source that declares more float32 values than memory can hold twice."""
    needed, total = 8 * values, psutil.virtual_memory().total
    if needed > total:
        raise InputError(
            f"{name} needs about {needed / 1e9:,.0f} GB to load, and this machine has {total / 1e9:,.0f} GB. "
            "Use a part of it, or a larger machine."
        )
