"""ExORL's and URLB's folders, with one archive for each episode."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lit_qd.datasets.log import Log, log_of_episodes, require_memory
from lit_qd.datasets.readers.npz import members
from lit_qd.datasets.readers.selection import Selection
from lit_qd.envs.domains import DOMAINS, Domain
from lit_qd.errors import InputError
from lit_qd.types import Episode, Spaces

_FILE = re.compile(r"(\d{8}T\d{6}|episode)_(\d+)_\d+\.npz")  # URLB begins with the time. Then episode and length.
_KEYS = ("observation", "action", "reward", "discount")


def is_exorl(path: Path) -> bool:
    """Whether an archive has ExORL's arrays, and either its name or its first row without an action."""
    stored = members(path)
    if not stored.keys() >= set(_KEYS):
        return False
    require_memory(str(path), math.prod(stored["action"].shape))
    return bool(_FILE.fullmatch(path.name)) or not np.asarray(stored["action"])[:1].any()


def read_exorl(files: Sequence[Path], name: str, selection: Selection) -> Log:
    notes: list[str] = []
    played = sorted(files, key=lambda path: int(match[2]) if (match := _FILE.fullmatch(path.name)) else math.inf)
    files = selection.of(played, notes)
    log = log_of_episodes(name, (_episode(path, len(files)) for path in files))
    log.notes += notes
    sizes = log.obs.shape[1:], log.action.shape[1:], () if log.physics is None else log.physics.shape[1:]
    for domain in DOMAINS:
        if sizes == ((sum(domain.obs_parts.values()),), (len(domain.action_low),), (domain.physics_size,)):
            _adopt(log, domain)
    return log


def _episode(path: Path, count: int) -> Episode:
    """Row t holds the action that led to it, and what that earned. Row 0 has neither."""
    stored = members(path)
    if missing := [key for key in _KEYS if key not in stored]:
        raise InputError(f"{path} has no {missing[0]!r}; it holds {', '.join(map(repr, stored))}. Remove it.")
    require_memory(str(path.parent), 2 * count * sum(math.prod(member.shape) for member in stored.values()))
    obs, action, reward, discount = (np.asarray(stored[key]) for key in _KEYS)
    physics = np.asarray(stored["physics"]).astype(np.float64) if "physics" in stored else None
    if {len(action), reward.size, discount.size, len(obs if physics is None else physics)} != {
        len(obs)
    } or obs.ndim != 2:
        raise InputError(f"{path} needs a vector of observations, an action, a reward and a discount in every row.")
    return Episode(obs, action[1:], reward.ravel()[1:], bool(discount.ravel()[-1] == 0), physics)


def _adopt(log: Log, domain: Domain) -> None:
    """From dm_control's order of parts to the sorted one, and from actions in ±1 to the environment's own."""
    spans = dict(zip(domain.obs_parts, np.split(np.arange(log.obs.shape[1]), np.cumsum([*domain.obs_parts.values()]))))
    order = np.concatenate([spans[part] for part in sorted(spans)])
    assert log.next_obs is not None
    log.obs = log.obs.take(order, 1)
    log.next_obs = log.next_obs.take(order, 1)
    low, high = np.array([domain.action_low, domain.action_high], np.float32)
    log.action = log.action * ((high - low) / 2) + (high + low) / 2
    log.spaces = Spaces(len(order), low.tolist(), high.tolist(), dict(sorted(domain.obs_parts.items())))
    log.domain = domain
    log.notes.append(
        f"This is {domain.name} data. Its rewards follow the environment you name: {', '.join(domain.ids)}."
    )
