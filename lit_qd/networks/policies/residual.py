"""Policies that add each agent's residual to one shared clone of the logs."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from lit_qd.functional.distributions import Gaussian
from lit_qd.networks.policies.base import Policy
from lit_qd.networks.stacked import StackedMLP

LARGEST_RESIDUAL = 3.0  # In standard deviations or logits. The logs show next to nothing of actions beyond that.


class ResidualPolicy(Policy):
    """One clone, and for agent m a small network z_m(s), of which it applies the share `scales[m]`.

    Observations are [M, B, O]. A model of the logs takes actions as vectors of `action_size`, which for discrete
    actions are one-hot.
    """

    per_agent = ("residuals.", "scales")
    outputs_per_action = 1
    scales: Tensor  # [M, 1, 1]

    def __init__(self, num_agents: int, obs_size: int, action_size: int, hidden_size: int) -> None:
        super().__init__(num_agents=num_agents, obs_size=obs_size, action_size=action_size, hidden_size=hidden_size)
        self.action_size = action_size
        self.clone = StackedMLP(1, obs_size, self.outputs_per_action * action_size, hidden_size, 2, 1e-3, smooth=True)
        self.residuals = StackedMLP(num_agents, obs_size, action_size, hidden_size // 3, 2, 1e-3, smooth=True)
        self.register_buffer("scales", torch.ones(num_agents, 1, 1))

    def residual(self, obs: Tensor) -> Tensor:
        """[M, B, A], before `scales`."""
        return LARGEST_RESIDUAL * (self.residuals(obs) / LARGEST_RESIDUAL).tanh()

    def clone_outputs(self, obs: Tensor) -> Tensor:
        return self.clone(obs.reshape(1, -1, obs.shape[-1])).view(*obs.shape[:-1], -1)

    def as_vector(self, action: Tensor) -> Tensor:
        """Logged actions as a model takes them."""
        raise NotImplementedError

    def cloning_loss(self, obs: Tensor, action: Tensor) -> Tensor:
        """The clone's mean negative log-likelihood of logged actions, up to a constant."""
        raise NotImplementedError

    def noise(self, *shape: int) -> Tensor:
        """[*shape, A]: the noise with which `noisy_action` samples. Zeros give the likeliest action."""
        raise NotImplementedError

    def noisy_action(self, obs: Tensor, residual: Tensor, noise: Tensor) -> Tensor:
        """An action as a vector, differentiable in the observation and the residual."""
        raise NotImplementedError

    def divergence_and_score(self, obs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """[M, B] each: the KL from the clone, and a value whose gradient is that of log π(the action `noise` gave)."""
        raise NotImplementedError


class GaussianResidualPolicy(ResidualPolicy):
    """The clone is N(μ, σ) clipped to the action bounds, and agent m shifts it to N(μ + σ·z_m, σ)."""

    outputs_per_action = 2

    def cloned(self, obs: Tensor) -> Gaussian:
        mean, log_std = self.clone_outputs(obs).chunk(2, -1)
        return Gaussian(mean, (log_std - 1.5).clamp(-5.0, 0.5))  # σ starts near a tenth of the actions' range.

    def forward(self, obs: Tensor) -> Gaussian:
        clone, residual = self.cloned(obs), self.scales * self.residual(obs.expand(self.num_agents, -1, -1))
        return Gaussian(clone.mean + clone.log_std.exp() * residual, clone.log_std.expand_as(residual))

    def act(self, obs: Tensor) -> Tensor:
        return self(obs).mean.clamp(-1, 1)

    def sample(self, obs: Tensor, generator: torch.Generator | None = None) -> Tensor:
        return self(obs).sample(generator).clamp(-1, 1)

    def as_vector(self, action: Tensor) -> Tensor:
        return action

    def cloning_loss(self, obs: Tensor, action: Tensor) -> Tensor:
        """The likelihood is censored: an action on a bound counts for all the mass beyond it."""
        clone = self.cloned(obs)
        deviation = (action - clone.mean) * (-clone.log_std).exp()
        beyond = torch.special.log_ndtr((-deviation * action.sign()).clamp_min(-100))  # Its gradient overflows later.
        on_bound = action.abs() >= 1 - 1e-5  # Rescaling rounds.
        return -torch.where(on_bound, beyond, -deviation.square() / 2 - clone.log_std).mean()

    def noise(self, *shape: int) -> Tensor:
        return torch.randn(*shape, self.action_size, dtype=self.scales.dtype, device=self.scales.device)

    def noisy_action(self, obs: Tensor, residual: Tensor, noise: Tensor) -> Tensor:
        clone = self.cloned(obs)
        return torch.addcmul(clone.mean, clone.log_std.detach().exp(), residual + noise).clamp(-1, 1)

    def divergence_and_score(self, obs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        residual = self.residual(obs)
        return residual.square().sum(-1) / 2, (residual * noise).sum(-1)


class CategoricalResidualPolicy(ResidualPolicy):
    """Agent m adds z_m to the clone's logits. `forward` gives log-probabilities [M, B, K]."""

    evaluated_by_sampling = True

    def forward(self, obs: Tensor) -> Tensor:
        residual = self.scales * self.residual(obs.expand(self.num_agents, -1, -1))
        return (self.clone_outputs(obs) + residual).log_softmax(-1)

    def act(self, obs: Tensor) -> Tensor:
        return self(obs).argmax(-1)

    def sample(self, obs: Tensor, generator: torch.Generator | None = None) -> Tensor:
        probabilities = self(obs).exp()
        return torch.multinomial(probabilities.flatten(0, 1), 1, generator=generator).view(probabilities.shape[:2])

    def as_vector(self, action: Tensor) -> Tensor:
        return one_hot(action, self.action_size).to(self.scales.dtype)

    def cloning_loss(self, obs: Tensor, action: Tensor) -> Tensor:
        return -(self.clone_outputs(obs).log_softmax(-1) * self.as_vector(action)).sum(-1).mean()

    def noise(self, *shape: int) -> Tensor:
        """Gumbel noise."""
        uniform = torch.rand(*shape, self.action_size, dtype=self.scales.dtype, device=self.scales.device)
        return -(-uniform.clamp_min(1e-20).log()).log()

    def noisy_action(self, obs: Tensor, residual: Tensor, noise: Tensor) -> Tensor:
        """Gradients pass straight through the choice to its probabilities."""
        logits = self.clone_outputs(obs) + residual
        probabilities = logits.softmax(-1)
        return self.as_vector((logits + noise).argmax(-1)) + (probabilities - probabilities.detach())

    def divergence_and_score(self, obs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        clone = self.clone_outputs(obs).log_softmax(-1)
        own = (clone + self.residual(obs)).log_softmax(-1)
        return (own.exp() * (own - clone)).sum(-1), (own * self.as_vector((own + noise).argmax(-1))).sum(-1)
