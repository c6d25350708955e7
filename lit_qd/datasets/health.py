"""What about a dataset will hurt the policies learned from it."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from lit_qd.networks.choices import Choices

if TYPE_CHECKING:
    from lit_qd.datasets.dataset import Dataset

FEW_STEPS, FEW_EPISODES = 10_000, 10
STUCK = 0.2  # The share of rows at a bound from which an action counts as stuck.
JUMP = 8  # A change this many times the 99th percentile is taken for a break.
FROZEN_STEPS = 30  # The fewest without a change for which a reading counts as frozen.


def warnings(dataset: "Dataset") -> list[str]:
    """One sentence for each fault, with its consequence."""
    found, steps, episodes = [], len(dataset), len(dataset.episode_lengths)
    if steps < FEW_STEPS:
        found.append(f"Too little data: with {steps:,} steps, under {FEW_STEPS:,}, policies will fit its noise.")
    if episodes < FEW_EPISODES:
        found.append(f"With under {FEW_EPISODES} episodes, little is known about how episodes start.")
    if not dataset.objectives.rewarded:
        found.append("With no rewards, agents can only imitate the logs. To give one, set reward in columns.")
    elif dataset.reward.min() == dataset.reward.max() and not dataset.terminated.any():
        found.append("The reward is constant and nothing terminates, so no policy is better than another.")
    return found + _actions(dataset) + ([] if dataset.spaces.pixels else _observations(dataset))


def _actions(dataset: "Dataset") -> list[str]:
    spaces, action = dataset.spaces, dataset.action
    if spaces.action_choices:
        unseen = (torch.bincount(action, minlength=spaces.action_choices) == 0).nonzero()[:, 0].tolist()
        values = Choices(spaces).values
        return _warning("Actions never taken, whose effect is unknown", ["/".join(map(str, values[i])) for i in unseen])
    names = spaces.action_names or [f"action {index}" for index in range(spaces.action_size)]
    low, high = torch.tensor(spaces.action_low), torch.tensor(spaces.action_high)
    margin, constant = 1e-4 * (high - low), _constant(action)
    shares = ((action <= low + margin) | (action >= high - margin)).sum(0) / len(action)
    stuck = [
        f"{names[i]} ({share:.0%})" for i, share in enumerate(shares.tolist()) if share > STUCK and i not in constant
    ]
    return [
        *_warning("Actions stuck at their bounds, where agents have little room to differ", stuck),
        *_warning("Constant actions, whose effect is unknown", [names[i] for i in constant]),
        *_warning("Logged moves beyond action_rate, which no agent can copy", _too_fast(dataset, names)),
    ]


def _too_fast(dataset: "Dataset", names: list[str]) -> list[str]:
    if not dataset.spaces.action_rate:
        return []
    fast = dataset.action.diff(dim=0).abs() > 1.01 * torch.tensor(dataset.spaces.action_rate)
    starts = dataset.episode_starts
    fast[starts[(starts > 0) & (starts < len(dataset))] - 1] = False
    shares = (fast.sum(0) / len(dataset)).tolist()
    return [f"{name} ({share:.0%})" for name, share in zip(names, shares) if share > 0.01]


def _observations(dataset: "Dataset") -> list[str]:
    names = dataset.spaces.obs_names or [f"observation {index}" for index in range(dataset.spaces.obs_size)]
    constant = [
        names[index] for index in _constant(dataset.obs[:, : dataset.spaces.affected + dataset.spaces.exogenous])
    ]
    found = _warning("Constant columns, whose changes no policy has learned to handle", constant)
    frozen = _warning(
        "Readings that freeze, as a failed sensor's do; leave those rows out with where", _frozen(dataset, names)
    )
    return found + frozen + _breaks(dataset, names)


def _frozen(dataset: "Dataset", names: list[str]) -> list[str]:
    """Readings that change in most steps, and once stand still far longer than they otherwise do.

    A reading at an end of its range is saturated, and one that stands still time and again is at rest.
    """
    found, readings = [], dataset.spaces.affected + dataset.spaces.exogenous
    for name, before, after in zip(names[:readings], dataset.obs.T, dataset.next_obs.T):
        still = (before == after) & ~dataset.terminated & (before > before.min()) & (before < before.max())
        if not FROZEN_STEPS <= still.sum() < len(still) / 2:
            continue
        starts, ends = torch.nn.functional.pad(still, (1, 1)).diff().nonzero().view(-1, 2).T
        lengths, order = torch.nn.functional.pad(ends - starts, (0, 10)).topk(10)
        if lengths[0] >= (10 * lengths[-1]).clamp_min(FROZEN_STEPS):
            found.append(f"{name} ({lengths[0]:,} steps from step {starts[order[0]]})")
    return found


def _breaks(dataset: "Dataset", names: list[str]) -> list[str]:
    obs, next_obs = (each[:, : dataset.spaces.affected] for each in (dataset.obs, dataset.next_obs))
    scale = obs.std(0, correction=0).clamp_min(1e-30)  # Set-points and masks jump by nature, so they are left out.
    parts = zip(obs.split(1 << 16), next_obs.split(1 << 16))
    changes = torch.cat([((after - before) / scale).norm(dim=1) for before, after in parts]) * ~dataset.terminated
    usual = changes.kthvalue(max(1, int(0.99 * len(changes)))).values
    jumps = (changes > (JUMP * usual).clamp_min(1)).nonzero()[:, 0]
    # A body that hits a stop jumps in speed, while its position moves on as usual to the end of its range.
    moves = (next_obs[jumps] - obs[jumps]).abs() / scale
    at_end = (next_obs[jumps] == next_obs.amin(0)) | (next_obs[jumps] == next_obs.amax(0))
    jumps = jumps[~(at_end & (moves > 0) & (moves <= usual)).any(1)]
    if not len(breaks := torch.cat([dataset.breaks(), jumps]).unique()):
        return []
    step = int(breaks[0])
    leaps = (obs[step : step + 2].diff(dim=0).abs().sum(0) + (next_obs[step] - obs[step]).abs()) / scale
    return [
        f"{len(breaks):,} breaks inside episodes, the first after step {step} (counted from 0), where "
        f"{names[int(leaps.argmax())]} jumps. That happens when rows are missing, an episode's end is not marked "
        "or a sensor fails. Mark the ends, or leave bad readings out with missing or where in columns."
    ]


def _constant(values: Tensor) -> list[int]:
    return (values.amin(0) == values.amax(0)).nonzero()[:, 0].tolist()


def _warning(fault: str, items: list[str]) -> list[str]:
    """A sentence that lists `items`, if there are any."""
    more = f" and {len(items) - 8} more" if len(items) > 8 else ""
    return [f"{fault}: {', '.join(items[:8])}{more}."] if items else []
