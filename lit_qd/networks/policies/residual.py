"""Policies that add each agent's residual to one shared clone of the logs."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from lit_qd.functional.distributions import Gaussian
from lit_qd.networks.policies.base import Policy
from lit_qd.networks.stacked import SkipMLP, StackedMLP

LARGEST_RESIDUAL = 3.0  # In standard deviations or logits. The logs show next to nothing of actions beyond that.
LOG_STD_RANGE = -5.0, 0.5  # Of the clone, whose actions lie in ±1.


class Residuals(StackedMLP):
    """`count` small networks z(s). Calling it gives their outputs before `bounded`."""

    def __init__(self, count: int, obs_size: int, action_size: int, hidden_size: int) -> None:
        super().__init__(count, obs_size, action_size, hidden_size * 2 // 5, 2, 1e-3, smooth=True)

    @property
    def count(self) -> int:
        return len(self.weights[0])


class Blends(Residuals):
    """`count` weighted sums of a few such networks. Each sum begins as one network alone."""

    blend: Tensor  # [count, networks]

    def __init__(self, count: int, networks: int, obs_size: int, action_size: int, hidden_size: int) -> None:
        super().__init__(networks, obs_size, action_size, hidden_size)
        self.register_buffer("blend", torch.zeros(count, networks).fill_diagonal_(1))

    @property
    def count(self) -> int:
        return len(self.blend)

    def forward(self, x: Tensor) -> Tensor:
        outputs = super().forward(x.flatten(0, 1).expand(self.blend.shape[1], -1, -1)).unflatten(1, x.shape[:2])
        return (self.blend.T[:, :, None, None] * outputs).sum(0)


def bounded(residual: Tensor) -> Tensor:
    return LARGEST_RESIDUAL * (residual / LARGEST_RESIDUAL).tanh()


class ResidualPolicy(Policy):
    """One clone, and for agent m a small network z_m(s), of which it applies the share `scales[m]`.

    Observations are [M, B, O]. A model of the logs takes actions as vectors of `action_size`, which for discrete
    actions are one-hot.
    """

    per_agent: tuple[str, ...] = ("residuals.", "scales")
    outputs_per_action = 1
    scales: Tensor  # [M, 1, 1]

    def __init__(self, num_agents: int, obs_size: int, action_size: int, hidden_size: int, blended: int = 0) -> None:
        """With `blended` networks, all agents share those, and each has only its own weights on them."""
        sizes = {"obs_size": obs_size, "action_size": action_size, "hidden_size": hidden_size}
        super().__init__(num_agents=num_agents, **sizes, **{"blended": blended} if blended else {})
        self.action_size = action_size
        self.clone = SkipMLP(1, obs_size, self.outputs_per_action * action_size, hidden_size, 3)
        if blended:
            self.residuals: Residuals = Blends(num_agents, blended, **sizes)
            self.per_agent = ("residuals.blend", "scales")
        else:
            self.residuals = Residuals(num_agents, **sizes)
        self.register_buffer("scales", torch.ones(num_agents, 1, 1))

    def residual(self, obs: Tensor) -> Tensor:
        """[M, B, A]"""
        return self.scales * bounded(self.residuals(obs.expand(self.num_agents, -1, -1)))

    @torch.no_grad()
    def adopt(self, candidates: Residuals, chosen: Tensor | slice) -> None:
        """Copy the M `chosen` of `candidates`."""
        for own, given in zip(self.residuals.parameters(), candidates.parameters(), strict=True):
            own.copy_(given[chosen])

    def clone_outputs(self, obs: Tensor) -> Tensor:
        return self.clone(obs.reshape(1, -1, obs.shape[-1])).view(*obs.shape[:-1], -1)

    def as_vector(self, action: Tensor) -> Tensor:
        """Logged actions as a model takes them."""
        raise NotImplementedError

    def cloning_loss(self, obs: Tensor, action: Tensor, at_bound: Tensor) -> Tensor:
        """[B]: the clone's negative log-likelihood of logged actions, up to a constant. `at_bound` is −1, 0 or 1."""
        raise NotImplementedError

    def noise(self, *shape: int) -> Tensor:
        """[*shape, A]: the noise with which `noisy_action` samples. Zeros give the likeliest action."""
        raise NotImplementedError

    def noisy_action(self, obs: Tensor, residual: Tensor, noise: Tensor) -> Tensor:
        """An action as a vector, differentiable in the observation and the residual."""
        raise NotImplementedError

    def divergence(self, obs: Tensor, residual: Tensor) -> Tensor:
        """[...]: the KL divergence from the clone."""
        raise NotImplementedError

    def score(self, obs: Tensor, residual: Tensor, noise: Tensor, level: Tensor) -> Tensor:
        """[...]: a value whose gradient is level² times that of log π(the action that `level`·`noise` gave)."""
        raise NotImplementedError


class GaussianResidualPolicy(ResidualPolicy):
    """The clone is N(μ, σ) clipped to the action bounds, and agent m shifts it to N(μ + σ·z_m, σ)."""

    outputs_per_action = 2

    def __init__(self, num_agents: int, obs_size: int, action_size: int, hidden_size: int, blended: int = 0) -> None:
        super().__init__(num_agents, obs_size, action_size, hidden_size, blended)
        # μ saturates at the bounds, as controllers do. It may learn to pass them, for those that clip a larger command.
        self.clone.register_parameter("overshoot", nn.Parameter(torch.zeros(action_size)))

    def cloned(self, obs: Tensor) -> Gaussian:
        mean, log_std = self._unclamped(obs)
        return Gaussian(mean, log_std.clamp(*LOG_STD_RANGE))

    def _unclamped(self, obs: Tensor) -> Gaussian:
        mean, log_std = self.clone_outputs(obs).chunk(2, -1)
        reach = 1 + self.clone.get_parameter("overshoot")
        return Gaussian(reach * mean.tanh(), log_std - 1.5)  # σ starts near a tenth of the range.

    def forward(self, obs: Tensor) -> Gaussian:
        clone, residual = self.cloned(obs), self.residual(obs)
        return Gaussian(clone.mean + clone.log_std.exp() * residual, clone.log_std.expand_as(residual))

    def act(self, obs: Tensor) -> Tensor:
        return self(obs).mean.clamp(-1, 1)

    def sample(self, obs: Tensor, generator: torch.Generator | None = None) -> Tensor:
        return self(obs).sample(generator).clamp(-1, 1)

    def as_vector(self, action: Tensor) -> Tensor:
        return action

    def cloning_loss(self, obs: Tensor, action: Tensor, at_bound: Tensor) -> Tensor:
        """The likelihood is censored: an action on a bound counts for all the mass beyond it.

        A σ above its range is charged. It would otherwise get no gradient and stay there, and leave μ next to none.
        """
        mean, unclamped = self._unclamped(obs)
        log_std = unclamped.clamp(*LOG_STD_RANGE)
        deviation = (action - mean) * (-log_std).exp()
        beyond = torch.special.log_ndtr((-deviation * at_bound).clamp_min(-100))  # Its gradient overflows later.
        likelihood = torch.where(at_bound != 0, beyond, -deviation.square() / 2 - log_std)
        return ((unclamped - LOG_STD_RANGE[1]).relu() - likelihood).mean(-1)

    def noise(self, *shape: int) -> Tensor:
        return torch.randn(*shape, self.action_size, dtype=self.scales.dtype, device=self.scales.device)

    def noisy_action(self, obs: Tensor, residual: Tensor, noise: Tensor) -> Tensor:
        clone = self.cloned(obs)
        return torch.addcmul(clone.mean, clone.log_std.detach().exp(), residual + noise).clamp(-1, 1)

    def divergence(self, obs: Tensor, residual: Tensor) -> Tensor:
        return residual.square().sum(-1) / 2

    def score(self, obs: Tensor, residual: Tensor, noise: Tensor, level: Tensor) -> Tensor:
        return (residual * level * noise).sum(-1)


class CategoricalResidualPolicy(ResidualPolicy):
    """Agent m adds z_m to the clone's logits. `forward` gives log-probabilities [M, B, K]."""

    restricted: Callable[[Tensor, Tensor], Tensor] | None = None  # In training, `Scaling.restricted`.

    def clone_outputs(self, obs: Tensor) -> Tensor:
        logits = super().clone_outputs(obs)
        return self.restricted(logits, obs) if self.restricted else logits

    def forward(self, obs: Tensor) -> Tensor:
        return (self.clone_outputs(obs) + self.residual(obs)).log_softmax(-1)

    def act(self, obs: Tensor) -> Tensor:
        return self(obs).argmax(-1)

    def sample(self, obs: Tensor, generator: torch.Generator | None = None) -> Tensor:
        probabilities = self(obs).exp()
        return torch.multinomial(probabilities.flatten(0, 1), 1, generator=generator).view(probabilities.shape[:2])

    def as_vector(self, action: Tensor) -> Tensor:
        return one_hot(action, self.action_size).to(self.scales.dtype)

    def cloning_loss(self, obs: Tensor, action: Tensor, at_bound: Tensor) -> Tensor:
        return -(self.clone_outputs(obs).log_softmax(-1) * self.as_vector(action)).sum(-1)

    def noise(self, *shape: int) -> Tensor:
        """Gumbel noise."""
        uniform = torch.rand(*shape, self.action_size, dtype=self.scales.dtype, device=self.scales.device)
        return -(-uniform.clamp_min(1e-20).log()).log()

    def noisy_action(self, obs: Tensor, residual: Tensor, noise: Tensor) -> Tensor:
        """Gradients pass straight through the choice to its probabilities."""
        logits = self.clone_outputs(obs) + residual
        probabilities = logits.softmax(-1)
        return self.as_vector((logits + noise).argmax(-1)) + (probabilities - probabilities.detach())

    def divergence(self, obs: Tensor, residual: Tensor) -> Tensor:
        clone = self.clone_outputs(obs).log_softmax(-1)
        own = (clone + residual).log_softmax(-1)
        return (own.exp() * (own - clone)).sum(-1)

    def score(self, obs: Tensor, residual: Tensor, noise: Tensor, level: Tensor) -> Tensor:
        own = ((self.clone_outputs(obs) + residual) / level).log_softmax(-1)  # Scaled noise is a temperature.
        return (level**2 * own * self.as_vector((own + noise).argmax(-1))).sum(-1)
