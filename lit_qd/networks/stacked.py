"""Many independent networks of one shape, run as one."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

import torch
from torch import Tensor, nn

from lit_qd.functional.values import hidden_layers


class StackedMLP(nn.Module):
    """`count` networks, from [count, B, inputs] to [count, B, outputs].

    They have ReLUs and EDAC's initialisation, or with `smooth` SiLUs and the wider initialisation that those need.
    Hidden layers compute in `compute_dtype`, if one is set. Weights and the output head keep full precision.
    """

    compute_dtype: torch.dtype | None = None

    def __init__(
        self,
        count: int,
        inputs: int,
        outputs: int,
        hidden_size: int,
        depth: int,
        head_scale: float,
        smooth: bool = False,
    ) -> None:
        super().__init__()
        self.activation = nn.functional.silu if smooth else torch.relu_
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for fan_in, fan_out in pairwise([inputs, *[hidden_size] * depth]):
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
        return torch.baddbmm(head_bias, hidden.to(head.dtype), head)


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
