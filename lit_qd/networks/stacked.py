"""Many independent networks of one shape, run as one."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from lit_qd.functional.values import relu_layers


class StackedMLP(nn.Module):
    """`count` ReLU networks, from [count, B, inputs] to [count, B, outputs], initialised as in EDAC.

    Hidden layers compute in `compute_dtype`, if one is set. Weights and the output head keep full precision.
    """

    compute_dtype: torch.dtype | None = None

    def __init__(self, count: int, inputs: int, outputs: int, hidden_size: int, depth: int, head_scale: float) -> None:
        super().__init__()
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for fan_in, fan_out in pairwise([inputs, *[hidden_size] * depth]):
            self.weights.append(_uniform(fan_in**-0.5, count, fan_in, fan_out))
            self.biases.append(torch.full((count, 1, fan_out), 0.1))
        self.weights.append(_uniform(head_scale, count, hidden_size, outputs))
        self.biases.append(_uniform(head_scale, count, 1, outputs))

    def layers(self) -> tuple[list[Tensor], list[Tensor]]:
        """The weights and the biases, heads last. This skips `ParameterList`'s slow indexing."""
        return list(self.weights._parameters.values()), list(self.biases._parameters.values())  # type: ignore[arg-type]

    def features(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The last hidden layer's output, with the head's weight and bias."""
        (*weights, head), (*biases, head_bias) = self.layers()
        return relu_layers(x.to(self.compute_dtype or x.dtype), weights, biases)[-1], head, head_bias

    def forward(self, x: Tensor) -> Tensor:
        hidden, head, head_bias = self.features(x)
        return torch.baddbmm(head_bias, hidden.to(head.dtype), head)


def _uniform(bound: float, *shape: int) -> Tensor:
    return torch.empty(shape).uniform_(-bound, bound)
