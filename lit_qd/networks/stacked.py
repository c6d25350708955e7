"""Many independent networks of one shape, run as one."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, pairwise, repeat
from typing import Self

import torch
from torch import Tensor, nn

from lit_qd.functional.values import hidden_layers


class MixedPrecision(nn.Module):
    """A network whose hidden layers compute in `compute_dtype`, if one is set. Its weights keep full precision."""

    compute_dtype: torch.dtype | None = None


def set_precision(module: nn.Module, precision: str) -> None:
    """Give all of `module`'s networks one of Lightning's precisions."""
    for part in module.modules():
        if isinstance(part, MixedPrecision):
            part.compute_dtype = torch.bfloat16 if precision == "bf16-mixed" else None


class StackedMLP(MixedPrecision):
    """`count` networks, from [count, B, inputs] to [count, B, outputs].

    They have ReLUs and EDAC's initialisation, or with `smooth` SiLUs and the wider initialisation that those need.
    The output head computes in full precision, unless it is as wide as a hidden layer and as costly.
    """

    def __init__(
        self,
        count: int,
        inputs: int,
        outputs: int,
        hidden_size: int,
        depth: int,
        head_scale: float = 3e-3,
        smooth: bool = False,
        wide_head: bool = False,
    ) -> None:
        super().__init__()
        self.activation, self.wide_head = nn.functional.silu if smooth else torch.relu_, wide_head
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for fan_in, fan_out in pairwise(chain([inputs], repeat(hidden_size, depth))):
            self.weights.append(_uniform((2 if smooth else 1) * fan_in**-0.5, count, fan_in, fan_out))
            self.biases.append(torch.full((count, 1, fan_out), 0.1))
        self.weights.append(_uniform(head_scale, count, hidden_size, outputs))
        self.biases.append(_uniform(head_scale, count, 1, outputs))
        self._held: tuple[list[Tensor], list[Tensor]] | None = None

    def layers(self) -> tuple[list[Tensor], list[Tensor]]:
        """The weights and the biases, heads last. This skips `ParameterList`'s slow indexing."""
        return self._held or (list(self.weights._parameters.values()), list(self.biases._parameters.values()))  # type: ignore[arg-type]

    def features(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The last hidden layer's output, with the head's weight and bias."""
        (*weights, head), (*biases, head_bias) = self.layers()
        return hidden_layers(x.to(self.compute_dtype or x.dtype), weights, biases, self.activation)[-1], head, head_bias

    def forward(self, x: Tensor) -> Tensor:
        hidden, head, head_bias = self.features(x)
        if self.wide_head:
            return torch.bmm(hidden, head.to(hidden.dtype)) + head_bias
        return torch.baddbmm(head_bias, hidden.to(head.dtype), head)

    @torch.no_grad()
    def orthogonal(self, gain: float = 1.0, head_gain: float = 1.0) -> Self:
        """Start from orthogonal weights and zero biases instead."""
        weights, biases = self.layers()
        for weight, bias in zip(weights, biases):
            _orthogonal(weight, head_gain if weight is weights[-1] else gain)
            bias.zero_()
        return self

    @torch.no_grad()
    def like_torch(self) -> Self:
        """Start as `nn.Linear` does instead."""
        for weight, bias in zip(*self.layers()):
            for tensor in (weight, bias):
                tensor.uniform_(-1, 1).div_(math.sqrt(weight.shape[1]))
        return self


class SkipMLP(StackedMLP):
    """Smooth networks whose later hidden layers add to their input, which fits a regression closer in the same time."""

    def __init__(self, count: int, inputs: int, outputs: int, hidden_size: int, depth: int) -> None:
        super().__init__(count, inputs, outputs, hidden_size, depth, 1e-3, smooth=True)

    def features(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (*weights, head), (*biases, head_bias) = self.layers()
        x = x.to(self.compute_dtype or x.dtype)
        for index, (weight, bias) in enumerate(zip(weights, biases)):
            layer = hidden_layers(x, [weight], [bias], self.activation)[-1]
            x = x + layer if index else layer
        return x, head, head_bias


class Trunk(MixedPrecision):
    """`count` times tanh(LayerNorm(Linear)), from [count, B, inputs] to [count, B, outputs] in the compute type."""

    def __init__(self, count: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(_orthogonal(torch.empty(count, inputs, outputs), 1.0))
        self.bias, self.shift = (nn.Parameter(torch.zeros(count, 1, outputs)) for _ in range(2))
        self.gain = nn.Parameter(torch.ones(count, 1, outputs))

    def forward(self, x: Tensor) -> Tensor:
        dtype = self.compute_dtype or x.dtype
        linear = torch.bmm(x.to(dtype), self.weight.to(dtype)) + self.bias
        normed = torch.addcmul(self.shift, nn.functional.layer_norm(linear, linear.shape[-1:]), self.gain)
        return (2 * (2 * normed).sigmoid() - 1).to(dtype)  # This is tanh, and several times as fast on a CPU.


class NormedMLP(StackedMLP):
    """URLB's networks: a `Trunk`, one ReLU layer and a head. With `shared` there is one trunk, fed the first input."""

    def __init__(self, count: int, inputs: int, outputs: int, hidden_size: int, shared: bool = False) -> None:
        super().__init__(count, hidden_size, outputs, hidden_size, 1)
        self.trunk = Trunk(1 if shared else count, inputs, hidden_size)

    def features(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return super().features(self.trunk(x[: len(self.trunk.weight)]).expand(len(x), -1, -1))


@contextmanager
def frozen(*modules: nn.Module) -> Iterator[None]:
    """Treat these modules' weights as constants, converted to the compute type once for however many calls."""
    networks = [part for module in modules for part in module.modules() if isinstance(part, StackedMLP)]
    for network in networks:
        weights, biases = (
            [tensor.detach().to(network.compute_dtype or head.dtype) for tensor in hidden] + [head.detach()]
            for *hidden, head in network.layers()
        )
        network._held = weights, biases
    try:
        yield
    finally:
        for network in networks:
            network._held = None


def _uniform(bound: float, *shape: int) -> Tensor:
    return torch.empty(shape).uniform_(-bound, bound)


def _orthogonal(weights: Tensor, gain: float) -> Tensor:
    for weight in weights:
        nn.init.orthogonal_(weight, gain)
    return weights
