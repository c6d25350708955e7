"""Return and diversity, measured by playing episodes."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics import MetricCollection

from lit_qd.datasets.profile import Profile
from lit_qd.metrics import ActionDiversity, Identifiability, KNNEntropy, Spacing, StateDiversity
from lit_qd.types import FRAME_SIDE, Episode, Spaces

STATES_PER_AGENT = 500  # Drawn for identifiability from each half of the episodes, and for entropy from all.
ENTROPY_NEIGHBOURS = 12
# Only the first process evaluates, so a metric that waited for the others would never return.
_ALONE: dict[str, Any] = {"sync_on_compute": False}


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
        spreads = profile.statistics.obs_std[: profile.spaces.obs_size], profile.statistics.action_std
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
        results["state_entropy"] = KNNEntropy(ENTROPY_NEIGHBOURS, **_ALONE)(visited).item()
    if len(episodes) == 1:
        return results

    agents = len(episodes)
    state = StateDiversity(agents, bandwidth, obs_scale, log=True, **_ALONE)
    of_states: dict[str, Any] = {
        "log_state_diversity": state,
        "spacing": Spacing(agents, obs_scale, **_ALONE),
        "min_spacing": Spacing(agents, obs_scale, "min", **_ALONE),
    }
    of_actions: dict[str, Any] = {
        "log_action_diversity": ActionDiversity(agents, bandwidth, action_scale, log=True, **_ALONE),
        "action_spacing": Spacing(agents, action_scale, **_ALONE),
        "min_action_spacing": Spacing(agents, action_scale, "min", **_ALONE),
    }
    for kind, named, values in (("state", of_states, _states), ("action", of_actions, _actions)):
        metrics = MetricCollection(named, compute_groups=False)
        for index, agent in enumerate(episodes):
            metrics.update(values(agent), index)
        results |= {name: value.item() for name, value in metrics.compute().items()}
        results[f"{kind}_diversity"] = math.exp(results[f"log_{kind}_diversity"])
    results |= {"bandwidth": bandwidth, "mean_states": state.means.tolist()}
    if half := len(episodes[0]) // 2:
        known, unknown = (
            torch.stack([_repeated(draw(agent[part])) for agent in episodes])
            for part in (slice(half), slice(half, None))
        )
        results["identifiability"] = Identifiability(**_ALONE)(known, unknown).item()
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
