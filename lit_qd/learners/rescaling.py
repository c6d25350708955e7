"""Bringing data into the range that a paper's settings suit. Data that is already there stays as it is."""

import torch

from lit_qd.datasets.profile import Statistics
from lit_qd.networks.scaling import Scaling

LOCOMOTION_REWARD, CONTROL_REWARD = 4.0, 0.4  # The usual size of a reward in D4RL, and in dm_control.


def rescale_as_asked(
    statistics: Statistics | None, scaling: Scaling, rescale: bool, standardize: bool, usual_reward: float
) -> None:
    """Apply a learner's settings of those names. An online run has no statistics, and is left alone."""
    if rescale and statistics:
        rescale_unusual(statistics, scaling, usual_reward)
    if standardize and statistics:
        scaling.standardize(statistics.obs_mean, statistics.obs_std)


def rescale_unusual(statistics: Statistics, scaling: Scaling, usual_reward: float = LOCOMOTION_REWARD) -> None:
    """Standardise observations that are very large, very small or far from zero, and scale unusual rewards."""
    mean, std = torch.tensor(statistics.obs_mean), torch.tensor(statistics.obs_std)
    if ((mean.abs() + std > 30) | ((std > 0) & (std < 1e-2 * mean.abs().clamp_min(1)))).any():
        scaling.standardize(statistics.obs_mean, statistics.obs_std)
    rescale_unusual_rewards(statistics, scaling, usual_reward)


def rescale_unusual_rewards(statistics: Statistics, scaling: Scaling, usual: float = LOCOMOTION_REWARD) -> None:
    if statistics.reward_magnitude > 0 and not usual / 40 <= statistics.reward_magnitude <= 7.5 * usual:
        scaling.reward_scale.fill_(statistics.reward_magnitude / usual)


def standardize(statistics: Statistics | None, scaling: Scaling) -> None:
    """For the learners whose papers standardise every observation."""
    assert statistics is not None
    scaling.standardize(statistics.obs_mean, statistics.obs_std)
    if not scaling.pixels:  # Those rewards are clipped to their sign instead.
        rescale_unusual_rewards(statistics, scaling)
