"""What the logs cover: which rows to fit most, where model rollouts begin, and what a good episode is like."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from lit_qd.datasets.dataset import Dataset
from lit_qd.datasets.weighting import episode_weights
from lit_qd.types import Transition

LONGEST = 1000  # Steps of a model episode. Longer logged episodes count as several.
POOL = 20_000  # Logged rows that stand for the data once the model is fitted.


class Typical(NamedTuple):
    """The better logged episodes, in the learner's scaled units."""

    length: float  # Of a model episode.
    limit: int  # Where one is cut off.
    reward: float  # For each step.
    reward_size: float  # What shares of the reward are shares of. It is not zero even if the mean is.
    termination_rate: float = 0.0  # For each step.


class Coverage(NamedTuple):
    typical: Typical
    episode_length: float  # Of the better logged episodes.
    weights: Tensor  # [T], how much each row counts, for its episode's return and its age.
    rows: Tensor  # [POOL], rows of the better episodes.
    ages: Tensor  # [POOL], how far into its episode each of those lies.
    first_rows: Tensor  # [POOL], rows in which the better episodes begin.

    @classmethod
    def of(cls, dataset: Dataset, logged: Transition) -> "Coverage":
        """`logged` is the whole of `dataset`, scaled. The global random stream is left alone."""
        generator, lengths = torch.Generator().manual_seed(0), dataset.episode_lengths
        quality = torch.ones(len(lengths)) if dataset.mean_return is None else episode_weights(dataset)
        cut = lengths.clamp_max(LONGEST)
        if dataset.episode_returns.isnan().any():  # Shuffled steps, whose terminations say how long episodes were.
            cut = (1 / logged.terminated.mean()).clamp_max(LONGEST).round().expand(len(lengths))
        length = ((quality * cut).sum() / quality.sum()).item()
        quality = quality.repeat_interleave(lengths)
        reward, rate = (((quality * x).sum() / quality.sum()).item() for x in (logged.reward, logged.terminated))
        size = max(abs(reward), 0.05 * logged.reward.std(correction=0).item()) or 1.0
        typical = Typical(length, min(int(cut.max()), round(2 * length)), reward, size, rate)
        later = dataset.episode_starts[1:]
        if 2 * (logged.obs[later] == logged.next_obs[later - 1]).all(1).sum() > len(later) and not rate:
            # These episodes were cut from an unbroken log. Its agents will never be reset, and may drift for long.
            typical = typical._replace(length=LONGEST, limit=LONGEST)

        age = (torch.arange(len(dataset)) - dataset.episode_starts.repeat_interleave(lengths)) % LONGEST
        weights = quality * (1 + 0.3 / (age / length + 0.05))  # Every episode must get through its first steps.
        going = (1 - logged.terminated).clamp_min(1e-9)  # No model is fitted to the state after a terminal step.
        rows, first_rows = _draw(weights * going, generator), _draw(quality * (age == 0), generator)
        ages = age[rows].clamp_max(typical.limit - 1)
        return cls(typical, length, weights, rows, ages, first_rows)


def with_progress(dataset: Dataset) -> Dataset:
    """For logs with no reward: each step earns the share of its episode that has passed.

    A model's reward head then learns how far along a state is, so an agent that stalls or strays earns less than the
    demonstrations. If most of those terminate, that is their goal, and each step pays for the share that is left.
    """
    lengths = dataset.episode_lengths
    age = torch.arange(len(dataset)) - dataset.episode_starts.repeat_interleave(lengths)
    ends_at_goal = dataset.episode_terminated.float().mean().round()
    return replace(dataset, reward=(age + 0.5) / lengths.repeat_interleave(lengths) - ends_at_goal)


def rarity(obs: Tensor, landmarks: Tensor) -> Tensor:
    """[T] from 1/4 to 16: the squared distance to the nearest landmark, over its median.

    Episodes are lost in rare states, where an evenly fitted clone does not recover as the logged controller did.
    """
    distance = obs.new_empty(len(obs))  # Filled in place: a list of small results would fragment gigabytes of heap.
    for part, nearest in zip(obs.split(512), distance.split(512)):
        torch.amin(torch.cdist(part, landmarks), 1, out=nearest)
    return (distance / distance.median().clamp_min(0.01)).clamp(0.5, 4).square()  # Repeated states are at distance 0.


def _draw(weights: Tensor, generator: torch.Generator) -> Tensor:
    cumulative = weights.double().cumsum(0)
    shares = torch.rand(POOL, generator=generator, dtype=torch.float64)
    return torch.searchsorted(cumulative[:-1], shares * cumulative[-1], right=True)
