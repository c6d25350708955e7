"""DiveOff (Osa and Harada 2024): one policy and twin critics, conditioned on a latent that a VAE reads from the data.

The actor clones by advantage-weighted regression at each step's own latent. Diversity comes from asking that the
encoder recover a random latent from the action which the actor takes for it. A population is M fixed latents.

The authors' code weights one batch's VAE loss with another batch's advantages; we use the same batch.
"""

import copy
import math

import torch
from torch import Tensor, nn

from lit_qd.datasets.profile import Profile
from lit_qd.errors import require_positive, require_range
from lit_qd.functional.distributions import Gaussian
from lit_qd.functional.values import advantage_weight, value_logs
from lit_qd.learners.rescaling import standardize
from lit_qd.networks.critics import Critics
from lit_qd.networks.optim import polyak
from lit_qd.networks.policies import LatentPolicy
from lit_qd.networks.policies.direct import embedding_size
from lit_qd.networks.scaling import Scaling
from lit_qd.networks.stacked import StackedMLP
from lit_qd.training.growth import extended
from lit_qd.training.learner import Learner
from lit_qd.training.optim import Adam
from lit_qd.types import Logs, Transition


def fixed_latents(count: int) -> Tensor:
    """[count, 2]: the 3 × 3 grid for nine agents; otherwise the origin, and a circle through (1, 1)."""
    if count == 9:
        return torch.cartesian_prod(*[torch.arange(-1.0, 2.0)] * 2)
    angles = math.pi / 4 + 2 * math.pi * torch.arange(count - 1) / max(1, count - 1)
    return torch.cat([torch.zeros(1, 2), math.sqrt(2) * torch.stack([angles.cos(), angles.sin()], 1)])


class LatentCritics(nn.Module):
    """Twin critics, each with its own embedding of the latent."""

    def __init__(self, obs_size: int, action_size: int, hidden_size: int) -> None:
        super().__init__()
        self.embeddings = nn.Linear(2, 2 * embedding_size(obs_size))
        self.critics = Critics.plain(2, 1, obs_size + embedding_size(obs_size), action_size, hidden_size, 2)
        self.critics.net.like_torch()

    def forward(self, obs: Tensor, action: Tensor, latent: Tensor) -> Tensor:
        """[2, B]."""
        embedded = torch.stack(self.embeddings(latent).relu().chunk(2, -1))
        return self.critics(torch.cat([obs.expand(2, -1, -1), embedded], -1), action)[:, 0]


class DiveOff(Learner):
    """A continuum of behaviours, of which the population is a sample."""

    def __init__(
        self,
        num_agents: int = 5,
        hidden_size: int = 256,
        information_weight: float = 2.0,
        divergence_weight: float = 50.0,
        inverse_temperature: float = 3.0,
        sampling_noise: float = 1.0,
        log_std: float = -2.5,
        gamma: float = 0.99,
        tau: float = 0.005,
        learning_rate: float = 3e-4,
        latent_learning_rate: float = 9e-5,
        vae_updates: int | None = None,
    ) -> None:
        """
        Args:
            num_agents: M, the latents that make up the population. Training does not depend on it.
            hidden_size: Width of both hidden layers in every network.
            information_weight: On recovering a random latent from the actor's action, which creates the diversity.
            divergence_weight: On the VAE's KL divergence.
            inverse_temperature: Multiplies the advantages that weight cloning.
            sampling_noise: Standard deviation of the unclipped noise on actions in value targets and advantages.
            log_std: Of the likelihood that the actor is cloned with.
            gamma: Discount.
            tau: Rate at which the target actor and critics follow.
            learning_rate: Of the critics, of cloning, and of the VAE's pre-training.
            latent_learning_rate: Of the joint step of the actor and the VAE. The paper uses 6e-5 for Ant.
            vae_updates: Updates that pre-train the VAE. By default 10 000, or a tenth of a shorter run.
        """
        super().__init__()
        require_range(1, num_agents=num_agents, hidden_size=hidden_size)
        require_range(0, information_weight=information_weight, divergence_weight=divergence_weight)
        require_range(0, inverse_temperature=inverse_temperature, sampling_noise=sampling_noise)
        require_range(0, vae_updates=vae_updates or 0)
        require_range(-10, 2, log_std=log_std)
        require_range(0, 1, gamma=gamma, tau=tau)
        require_positive(learning_rate=learning_rate, latent_learning_rate=latent_learning_rate)
        self.num_agents, self.hidden_size, self.vae_updates = num_agents, hidden_size, vae_updates
        self.information_weight, self.divergence_weight = information_weight, divergence_weight
        self.inverse_temperature, self.sampling_noise, self.log_std = inverse_temperature, sampling_noise, log_std
        self.gamma, self.tau = gamma, tau
        self.learning_rate, self.latent_learning_rate = learning_rate, latent_learning_rate

    @property
    def actor(self) -> LatentPolicy:
        return self.population.policy  # type: ignore[return-value]

    def build(self, profile: Profile, scaling: Scaling) -> LatentPolicy:
        standardize(profile.statistics, scaling)
        obs, actions, width = profile.spaces.input_size, profile.spaces.action_size, self.hidden_size
        actor = LatentPolicy(self.num_agents, obs, actions, width, self.log_std)
        actor.latents.copy_(fixed_latents(self.num_agents))
        self.critics = LatentCritics(obs, actions, width)
        self.target_actor = copy.deepcopy(actor).requires_grad_(False)
        self.targets = copy.deepcopy(self.critics).requires_grad_(False)
        self.encoder = StackedMLP(1, obs + actions, 4, width, 2).like_torch()
        self.decoder = StackedMLP(1, 2, obs + actions, width, 2).like_torch()
        self.vae_optimizer = Adam(nn.ModuleList([self.encoder, self.decoder]), self.learning_rate, cosine=True)
        self.critic_optimizer = Adam(self.critics, self.learning_rate)
        self.actor_optimizer = Adam(actor, self.learning_rate, cosine=True)
        joint = nn.ModuleList([actor, self.encoder, self.decoder])
        self.latent_optimizer = Adam(joint, self.latent_learning_rate, cosine=True)
        return actor

    def inherit(self, weights: dict[str, Tensor]) -> None:
        name = "population.policy.latents"
        super().inherit(weights | {name: extended(weights[name], self.actor.latents)})

    def setup_schedule(self) -> None:
        self.first_stage = self.stage_length(self.vae_optimizer, "vae_updates", min(10_000, self.total_updates // 10))
        self.actor_steps = max(1, (self.planned_updates - self.first_stage) // 2)
        self.vae_optimizer.planned_steps = self.first_stage
        self.actor_optimizer.planned_steps = self.latent_optimizer.planned_steps = self.actor_steps

    def phase(self, updates: int) -> str:
        return "vae" if updates < self.first_stage else ("critics", "all")[(updates - self.first_stage) % 2]

    def update(self, batch: Transition, phase: str) -> Logs:
        if phase == "vae":
            loss = self.vae_loss(batch, self.posterior(batch.obs, batch.action)).mean()
            self.vae_optimizer.descend(loss)
            return {"loss/vae": loss}
        with torch.no_grad():
            latent = self.posterior(batch.obs, batch.action).sample()
            target = batch.reward + self.gamma * (1 - batch.terminated) * self.state_value(batch.next_obs, latent)
        value = self.critics(batch.obs, batch.action, latent)
        critic_loss = (value - target).square().mean(-1).sum()
        self.critic_optimizer.descend(critic_loss)
        logs = {"loss/critic": critic_loss, **value_logs(value)}
        if phase == "critics":
            return logs

        with torch.no_grad():
            advantage = self.targets(batch.obs, batch.action, latent).amin(0) - self.state_value(batch.obs, latent)
            weight = advantage_weight(advantage, self.inverse_temperature)
        actor_loss = -(weight * self.actor.at(batch.obs, latent).log_prob(batch.action)).mean()
        self.actor_optimizer.descend(actor_loss)
        latent_loss, information = self.latent_loss(batch, advantage, weight)
        self.latent_optimizer.descend(latent_loss)
        polyak(self.targets, self.critics, self.tau)
        polyak(self.target_actor, self.actor, self.tau)
        return logs | {"loss/actor": actor_loss, "loss/latent": latent_loss, "loss/information": information}

    def posterior(self, obs: Tensor, action: Tensor) -> Gaussian:
        mean, log_std = self.encoder(torch.cat([obs, action], -1)[None])[0].chunk(2, -1)
        return Gaussian(mean, log_std.clamp(-10, 4))

    def vae_loss(self, batch: Transition, posterior: Gaussian) -> Tensor:
        """[B]."""
        error = self.decoder(posterior.sample()[None])[0] - torch.cat([batch.obs, batch.action], -1)
        return error.square().mean(-1) + self.divergence_weight * posterior.divergence_from_standard()

    def state_value(self, obs: Tensor, latent: Tensor) -> Tensor:
        """[B]: the lesser target critic, at the target actor's noisy action."""
        mean = self.target_actor.at(obs, latent).mean
        return self.targets(obs, mean + self.sampling_noise * torch.randn_like(mean), latent).amin(0)

    def latent_loss(self, batch: Transition, advantage: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        """The joint loss of the actor and the VAE, and its information term."""
        posterior = self.posterior(batch.obs, batch.action)
        # The weight on the posterior's own likelihood comes in over the first half of the run.
        progress = (2 * self.latent_optimizer.steps / self.actor_steps).clamp_max(1)
        own_weight = advantage_weight(advantage, (1 - (math.pi * progress).cos()) / 2)
        bounded = Gaussian(posterior.mean, 2.5 * (posterior.log_std.tanh() - 1))
        fit = weight * self.vae_loss(batch, posterior) - own_weight * bounded.log_prob(posterior.sample())
        wanted = 4 * torch.rand_like(posterior.mean) - 2
        information = (self.posterior(batch.obs, self.actor.at(batch.obs, wanted).mean).mean - wanted).square().mean()
        return fit.mean() + self.information_weight * information, information

    def value_range(self, logs: dict[str, float]) -> tuple[float, float] | None:
        return self.discounted_range(self.gamma)
