"""Policies over K discrete actions: `forward` gives log-probabilities [M, B, K]."""

import torch
from torch import Tensor, nn

from lit_qd.networks.encoders import FRAME_FEATURES, Encoder
from lit_qd.networks.policies.base import Policy
from lit_qd.networks.stacked import MixedPrecision, StackedMLP


def drawn(log_probs: Tensor, generator: torch.Generator | None) -> Tensor:
    """Choices [M, B] from their log-probabilities [M, B, K]."""
    return torch.multinomial(log_probs.exp().flatten(0, 1), 1, generator=generator).view(log_probs.shape[:2])


class DiscretePolicy(Policy):
    """The agents share an encoder, and differ in `logits`."""

    evaluated_by_sampling = True  # The likeliest action, taken every time, gets stuck.
    encoder: Encoder

    def logits(self, features: Tensor) -> Tensor:
        raise NotImplementedError

    def given(self, features: Tensor) -> Tensor:
        """The log-probabilities for observations that are already encoded."""
        return self.logits(features).log_softmax(-1)

    def forward(self, obs: Tensor) -> Tensor:
        return self.given(self.encoder(obs))

    def act(self, obs: Tensor) -> Tensor:
        return self(obs).argmax(-1)

    def sample(self, obs: Tensor, generator: torch.Generator | None = None) -> Tensor:
        return drawn(self(obs), generator)


class CategoricalPolicy(DiscretePolicy):
    """An independent network for each agent. Only pixels are encoded first."""

    per_agent = ("net.",)

    def __init__(
        self, num_agents: int, obs_size: int, choices: int, hidden_size: int, depth: int, pixels: bool
    ) -> None:
        super().__init__(
            num_agents=num_agents,
            obs_size=obs_size,
            choices=choices,
            hidden_size=hidden_size,
            depth=depth,
            pixels=pixels,
        )
        self.encoder = Encoder(obs_size, pixels, FRAME_FEATURES * pixels)
        self.net = StackedMLP(num_agents, self.encoder.size, choices, hidden_size, depth, 1e-3)

    def logits(self, features: Tensor) -> Tensor:
        return self.net(features.expand(self.num_agents, -1, -1))


class OffsetCategoricalPolicy(DiscretePolicy):
    """One shared clone, whose logits each agent shifts by a fixed amount."""

    per_agent = ("offsets",)
    offsets: Tensor

    def __init__(self, num_agents: int, obs_size: int, choices: int, hidden_size: int, pixels: bool) -> None:
        super().__init__(
            num_agents=num_agents, obs_size=obs_size, choices=choices, hidden_size=hidden_size, pixels=pixels
        )
        self.clone = CategoricalPolicy(1, obs_size, choices, hidden_size, 1 if pixels else 2, pixels)
        self.register_buffer("offsets", torch.zeros(num_agents, 1, choices))

    def forward(self, obs: Tensor) -> Tensor:
        features = self.clone.encoder(obs)
        logits = self.clone.logits(features.flatten(0, -2))[0].unflatten(0, features.shape[:-1])
        return (logits + self.offsets).log_softmax(-1)


class _Bypassed(MixedPrecision):
    """A linear layer that all agents share, plus a low-rank one for each."""

    def __init__(self, num_agents: int, inputs: int, outputs: int, rank: int) -> None:
        super().__init__()
        self.shared = nn.Linear(inputs, outputs)
        self.down = nn.Parameter(torch.empty(num_agents, inputs, rank).uniform_(-1, 1) / inputs**0.5)
        self.up = nn.Parameter(torch.empty(num_agents, rank, outputs).uniform_(-1, 1) / rank**0.5)

    def forward(self, x: Tensor) -> Tensor:
        low, dtype = x.to(self.compute_dtype or x.dtype), self.compute_dtype or x.dtype
        own = torch.bmm(torch.bmm(low.expand(len(self.up), -1, -1), self.down.to(dtype)), self.up.to(dtype))
        return (nn.functional.linear(low, self.shared.weight.to(dtype)) + own).to(x.dtype) + self.shared.bias


class BypassPolicy(DiscretePolicy):
    """SORL's network: one for all agents, each of which adds a rank-9 bypass to the two last layers."""

    per_agent = ("hidden.down", "hidden.up", "head.down", "head.up")

    def __init__(self, num_agents: int, obs_size: int, choices: int, hidden_size: int, pixels: bool) -> None:
        super().__init__(
            num_agents=num_agents, obs_size=obs_size, choices=choices, hidden_size=hidden_size, pixels=pixels
        )
        self.encoder = Encoder(obs_size, pixels, 0 if pixels else hidden_size)
        width = FRAME_FEATURES if pixels else hidden_size
        self.hidden = _Bypassed(num_agents, self.encoder.size, width, 9)
        self.head = _Bypassed(num_agents, width, choices, 9)

    def logits(self, features: Tensor) -> Tensor:
        return self.head(self.hidden(features).relu())
