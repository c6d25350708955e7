"""CLUE's unsupervised variant (Liu et al. 2023). This is a reconstruction from its abstract and the UB paper's summary,
and has not been checked against CLUE's own text or code.

k-means splits segments of the data into M clusters. For each, a conditional VAE embeds state-action pairs and pulls
the cluster's own to one point. An IQL agent is then paid for nearness to that point, and by default not for the task.
"""

from typing import Any

import torch
from torch import Tensor, nn

from lit_qd.datasets.profile import Profile
from lit_qd.errors import Diverged, InputError, require_positive, require_range
from lit_qd.functional.distributions import Gaussian
from lit_qd.learners.iql import IQL
from lit_qd.learners.segments import cluster_segments, nearest
from lit_qd.networks.policies import Policy
from lit_qd.networks.scaling import Scaling
from lit_qd.networks.stacked import StackedMLP
from lit_qd.training.data.offline import OfflineData
from lit_qd.training.data.samplers import Sampler
from lit_qd.training.optim import Adam
from lit_qd.types import Logs, Transition

EXPERT_ROWS = 4096
EMBEDDING_WIDTH, EMBEDDING_BATCH = 128, 128
ACTION_NOISE, CALIBRATION = 0.1, 0.1


class CLUE(IQL):
    """One agent for each cluster of the data's segments. A reconstruction."""

    experts: Tensor  # [M, EXPERT_ROWS, O + A], pairs from each cluster.
    everyone: Tensor  # [EXPERT_ROWS, O + A], pairs from all the data.
    centres: Tensor  # [M, 1, Z]
    mean_distance: Tensor  # [M, 1]

    def __init__(
        self,
        num_agents: int = 5,
        sharpness: float = 1.0,
        task_weight: float = 0.0,
        embedding_updates: int | None = None,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            num_agents: M, the number of clusters.
            sharpness: c in the reward exp(−c·δ / mean δ), where δ is the squared latent distance from the cluster.
            task_weight: On the task's own reward, which is added to that.
            embedding_updates: Updates of the VAEs, which come first. By default 10 000, or a fifth of a shorter run.
        """
        super().__init__(**kwargs)
        require_range(1, num_agents=num_agents, embedding_updates=1 if embedding_updates is None else embedding_updates)
        require_range(0, task_weight=task_weight)
        require_positive(sharpness=sharpness)
        self.num_agents, self.sharpness, self.task_weight = num_agents, sharpness, task_weight
        self.embedding_updates = embedding_updates

    def build(self, profile: Profile, scaling: Scaling) -> Policy:
        agents, obs, actions = self.num_agents, profile.spaces.input_size, profile.spaces.action_size
        self.encoder = StackedMLP(agents, obs + actions, 4 * actions, EMBEDDING_WIDTH, 2).like_torch()
        self.decoder = StackedMLP(agents, obs + 2 * actions, actions, EMBEDDING_WIDTH, 2).like_torch()
        self.embedding_optimizer = Adam(nn.ModuleList([self.encoder, self.decoder]), self.learning_rate / 3)
        self.register_buffer("centres", torch.zeros(agents, 1, 2 * actions))
        self.register_buffer("mean_distance", torch.ones(agents, 1))
        return super().build(profile, scaling)

    def setup_data(self, data: OfflineData) -> Sampler:
        """Cluster the data, in the same way for every seed, and keep a sample of each cluster."""
        generator = torch.Generator().manual_seed(0)
        segments, spread, centres = cluster_segments(data.dataset, self.population.scaling, self.num_agents, generator)
        labels = nearest(segments.mean(1) / spread, centres)
        if len(labels.unique()) < self.num_agents:
            raise InputError(f"The data has only {len(labels.unique())} distinct kinds of segment; lower num_agents.")
        draws = [segments[labels == agent].flatten(0, 1) for agent in range(self.num_agents)] + [segments.flatten(0, 1)]
        *experts, everyone = (draw[torch.randint(len(draw), (EXPERT_ROWS,), generator=generator)] for draw in draws)
        self.register_buffer("experts", torch.stack(experts), persistent=False)
        self.register_buffer("everyone", everyone, persistent=False)
        return super().setup_data(data)

    def setup_schedule(self) -> None:
        default = min(10_000, max(1, self.total_updates // 5))
        self.first_stage = self.stage_length(self.embedding_optimizer, "embedding_updates", default)
        self.actor_optimizer.planned_steps = max(1, self.planned_updates - self.first_stage)

    def phase(self, updates: int) -> str:
        return "embedding" if updates < self.first_stage else "agents"

    def update(self, batch: Transition, phase: str) -> Logs:
        if phase == "embedding":
            return self.embed(batch.obs[:EMBEDDING_BATCH], batch.action[:EMBEDDING_BATCH])
        with torch.no_grad():
            distance = self.distance(torch.cat([batch.obs, batch.action], -1))
            reward = (-self.sharpness * distance / self.mean_distance).exp()  # [M, B]
        return self.improve(batch, reward + self.task_weight * batch.reward) | {"reward/intrinsic": reward}

    def posterior(self, pairs: Tensor) -> Gaussian:
        mean, log_std = self.encoder(pairs.expand(self.num_agents, -1, -1)).chunk(2, -1)
        return Gaussian(mean, log_std.clamp(-10, 4))

    def embed(self, obs: Tensor, action: Tensor) -> Logs:
        posterior = self.posterior(torch.cat([obs, action], -1))
        decoded = self.decoder(torch.cat([obs.expand(self.num_agents, -1, -1), posterior.sample()], -1))
        error = (decoded - action).square().sum(-1) / (2 * ACTION_NOISE**2)
        bound = (error + posterior.divergence_from_standard()).mean(-1)
        own = self.posterior(self.experts[:, torch.randint(EXPERT_ROWS, (len(obs),), device=obs.device)])
        calibration = (own.mean.square() + (2 * own.log_std).exp()).sum(-1).mean(-1)
        self.embedding_optimizer.descend((bound + CALIBRATION * calibration).sum())
        return {"loss/vae": bound, "loss/calibration": calibration}

    def distance(self, pairs: Tensor) -> Tensor:
        """δ [M, B]."""
        return (self.posterior(pairs).mean - self.centres).square().sum(-1)

    @torch.no_grad()
    def begin(self, phase: str) -> None:
        self.centres.copy_(self.posterior(self.experts).mean.mean(1, keepdim=True))
        self.mean_distance.copy_(self.distance(self.everyone).mean(-1, keepdim=True))
        if self.mean_distance.min() < 1e-6:
            raise Diverged("CLUE's embedding has collapsed, as the states alone predict the logged actions")

    def value_range(self, logs: dict[str, float]) -> tuple[float, float] | None:
        task = self.discounted_range(self.gamma)
        return task and (self.task_weight * task[0], self.task_weight * task[1] + 1 / (1 - self.gamma))
