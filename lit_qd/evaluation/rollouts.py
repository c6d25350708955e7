"""Return and diversity, measured by playing episodes."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_qd.datasets.profile import Profile
from lit_qd.functional.diversity import identifiability, kernel_log_determinant, pair_distances
from lit_qd.metrics import ActionDiversity, KNNEntropy, StateDiversity
from lit_qd.types import FRAME_SIDE, Episode, Spaces

STATES_PER_AGENT = 500  # Drawn for identifiability from each half of the episodes, and for entropy from all.
ENTROPY_NEIGHBOURS = 12


def returns(episodes: list[list[Episode]], profile: Profile) -> dict[str, Any]:
    """Each agent's return, with the population's mean and worst, raw and on whatever scales are known."""
    totals = np.array([[episode.reward.sum() for episode in agent] for agent in episodes])  # [M, E]
    means = totals.mean(1)
    results = {
        "mean_return": means.mean().item(),
        "worst_return": means.min().item(),
        "returns": means.tolist(),
        "return_stds": totals.std(1).tolist(),
        "episode_returns": totals.tolist(),
        "episode_lengths": [np.mean([len(episode.reward) for episode in agent]).item() for agent in episodes],
    }
    if references := profile.references:
        results |= {
            "normalized_score": references.score(results["mean_return"]),
            "worst_normalized_score": references.score(results["worst_return"]),
            "normalized_scores": [references.score(mean) for mean in results["returns"]],
        }
    return results


def scales(episodes: list[list[Episode]], profile: Profile) -> tuple[Tensor, Tensor]:
    """What states and actions are divided by: the dataset's spread, or with no dataset the episodes' own.

    Images and the frequencies of discrete actions are left as they are.
    """
    if profile.statistics:
        spreads = profile.statistics.obs_std, profile.statistics.action_std
    else:
        played = [episode for agent in episodes for episode in agent]
        spreads = _states(played).std(0).tolist(), _actions(played).std(0).tolist()
    obs, action = (torch.tensor(spread).double() + 1e-3 for spread in spreads)
    return torch.ones(1) if profile.spaces.pixels else obs, torch.ones(1) if profile.spaces.action_choices else action


def diversity(episodes: list[list[Episode]], profile: Profile, bandwidth: float = 1.0) -> dict[str, Any]:
    """How far apart the agents are. Measures that need two agents, or two episodes, are left out without them."""
    episodes = [[_as_vectors(episode, profile.spaces) for episode in agent] for agent in episodes]
    obs_scale, action_scale = scales(episodes, profile)
    generator = torch.Generator().manual_seed(0)

    def draw(played: list[Episode]) -> Tensor:
        """Distinct states, as far as there are enough of them."""
        states = _states(played)
        return states[torch.randperm(len(states), generator=generator)[:STATES_PER_AGENT]] / obs_scale

    results: dict[str, Any] = {}
    # Agents that act alike visit the very same states, which would read as infinite density.
    visited = torch.cat([draw(agent) for agent in episodes]).unique(dim=0)
    if len(visited) > ENTROPY_NEIGHBOURS:
        results["state_entropy"] = KNNEntropy(ENTROPY_NEIGHBOURS, sync_on_compute=False)(visited).item()
    if len(episodes) == 1:
        return results

    state = StateDiversity(len(episodes), bandwidth, obs_scale)
    action = ActionDiversity(len(episodes), bandwidth, action_scale)
    for index, agent in enumerate(episodes):
        state.update(_states(agent), index)
        action.update(_actions(agent), index)
    for name, metric in (("state", state), ("action", action)):
        log_determinant = kernel_log_determinant(metric.means, bandwidth).item()
        results |= {f"{name}_diversity": math.exp(log_determinant), f"log_{name}_diversity": log_determinant}
    gaps, action_gaps = pair_distances(state.means), pair_distances(action.means)
    results |= {
        "bandwidth": bandwidth,
        "spacing": gaps.mean().item(),
        "min_spacing": gaps.min().item(),
        "action_spacing": action_gaps.mean().item(),
        "min_action_spacing": action_gaps.min().item(),
        "mean_states": state.means.tolist(),
    }
    if half := len(episodes[0]) // 2:
        known, unknown = (
            torch.stack([_repeated(draw(agent[part])) for agent in episodes])
            for part in (slice(half), slice(half, None))
        )
        results["identifiability"] = identifiability(known, unknown).item()
    return results


def _as_vectors(episode: Episode, spaces: Spaces) -> Episode:
    """Frames become 21 × 21 grey levels from 0 to 1, and discrete actions one-hot vectors."""
    if spaces.pixels:
        frames = torch.from_numpy(episode.obs).view(-1, FRAME_SIDE, FRAME_SIDE) / 255
        episode = episode._replace(obs=torch.nn.functional.avg_pool2d(frames, 4).flatten(1).numpy())
    if spaces.action_choices:
        episode = episode._replace(action=np.eye(spaces.action_choices, dtype=np.float32)[episode.action])
    return episode


def _states(episodes: list[Episode]) -> Tensor:
    return torch.from_numpy(np.concatenate([episode.obs[:-1] for episode in episodes]))


def _actions(episodes: list[Episode]) -> Tensor:
    return torch.from_numpy(np.concatenate([episode.action for episode in episodes]))


def _repeated(states: Tensor) -> Tensor:
    """Fill up to the full count, so that an agent with short episodes weighs as much as the others."""
    return states[torch.arange(STATES_PER_AGENT) % len(states)]
