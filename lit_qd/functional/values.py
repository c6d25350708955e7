"""Value targets and the ensemble critic's gradient."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def gradient_alignment(action_gradients: Tensor) -> Tensor:
    """EDAC's penalty: how far an agent's critics agree on the direction in which actions improve.

    Args:
        action_gradients: [M, N, B, A], each critic's gradient with respect to the action.

    Returns:
        [M]: the cosine summed over ordered pairs of critics, over N − 1, averaged over the batch.
    """
    directions = action_gradients / (torch.linalg.vector_norm(action_gradients, dim=-1, keepdim=True) + 1e-10)
    # The square of the sum, less its diagonal, is the sum over pairs without an N × N matrix.
    pairs = directions.sum(1).square().sum(-1) - directions.square().sum((1, 3))  # [M, B]
    return pairs.mean(-1) / (action_gradients.shape[1] - 1)


def advantage_weight(advantage: Tensor, inverse_temperature: Tensor | float) -> Tensor:
    """The weight of a logged action in advantage-weighted regression."""
    return (inverse_temperature * advantage).exp().clamp_max(100)


def advantages(reward: Tensor, values: Tensor, over: Tensor, cut: Tensor, gamma: float, trace_decay: float) -> Tensor:
    """Generalised advantage estimates [M, T, ...], from `values` [M, T + 1, ...].

    Nothing follows a step that is `over`. One that is also `cut` by a time limit is taken to be as good as expected.
    """
    errors = (reward + gamma * ~over * values[:, 1:] - values[:, :-1]) * ~cut
    estimates = [errors[:, -1]]
    for error, decay in zip(errors.unbind(1)[-2::-1], (gamma * trace_decay * ~over).unbind(1)[-2::-1]):
        estimates.append(error + decay * estimates[-1])
    return torch.stack(estimates[::-1], 1)


def value_logs(value: Tensor) -> dict[str, Tensor]:
    """What every learner logs about its Q-values."""
    return {"q/min": value.amin(), "q/mean": value, "q/max": value.amax()}


def hidden_layers(
    x: Tensor, weights: list[Tensor], biases: list[Tensor], activation: Callable[[Tensor], Tensor] = torch.relu_
) -> list[Tensor]:
    """Run S stacked networks on `x` [S, B, I], in its dtype, and return it with every layer's output."""
    layers = [x]
    for weight, bias in zip(weights, biases):
        layers.append(activation(torch.bmm(layers[-1], weight.to(x.dtype)).add_(bias.to(x.dtype))))
    return layers


def scalar_head(hidden: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Apply heads [S, H, 1] and [S, 1, 1] to `hidden` [S, B, H], giving [S, B] in the heads' own precision."""
    return (hidden * weight.mT).sum(-1) + bias[:, 0]


def _gate(values: Tensor, activation: Tensor) -> Tensor:
    """`values` where the ReLU that gave `activation` was open, and zero elsewhere, in one pass."""
    return torch.ops.aten.threshold_backward(values, activation, 0)


class ValueAndActionGradient(torch.autograd.Function):
    """Q and ∇ₐQ of stacked ReLU critics, differentiable in the weights with four passes in all.

    Autograd needs about nine, since a loss on ∇ₐQ takes a double backward. But a ReLU network is
    locally linear, so ∂Q/∂W_l and ∂(v·∇ₐQ)/∂W_l share their right factor g_l = ∂Q/∂z_l, and one
    product per layer gives the gradient of any loss on both.

    `apply(x, action_size, *weights, *biases)` takes inputs [S, B, O + A] and returns [S, B] and [S, B, A].
    No gradient flows to `x`.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, action_size: int, *parameters: Tensor) -> tuple[Tensor, Tensor]:
        depth = len(parameters) // 2 - 1
        head, head_bias = parameters[depth], parameters[-1]
        weights = [weight.to(x.dtype) for weight in parameters[:depth]]
        hidden = hidden_layers(x, weights, list(parameters[depth + 1 : -1]))

        pulls = [_gate(head.mT.to(x.dtype).expand_as(hidden[-1]), hidden[-1])]  # g_l, [S, B, H]
        for layer in range(depth - 1, 0, -1):
            pulls.insert(0, _gate(torch.bmm(pulls[0], weights[layer].mT), hidden[layer]))
        action_gradient = torch.bmm(pulls[0], weights[0][:, -action_size:].mT)

        ctx.passes = weights, hidden, pulls
        return scalar_head(hidden[-1], head, head_bias), action_gradient.to(head.dtype)

    @staticmethod
    def backward(ctx: Any, value_grad: Tensor, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        weights, hidden, pulls = ctx.passes
        x, precise = hidden[0], value_grad.dtype
        error = value_grad.unsqueeze(-1).to(x.dtype)  # [S, B, 1]
        tangent = torch.nn.functional.pad(cotangent, (x.shape[-1] - cotangent.shape[-1], 0)).to(x.dtype)

        weight_grads, bias_grads = [], []
        for layer, (weight, pull) in enumerate(zip(weights, pulls)):
            weight_grads.append(torch.bmm(torch.addcmul(tangent, error, hidden[layer]).mT, pull).to(precise))
            bias_grads.append(torch.bmm(error.mT, pull).to(precise))
            tangent = _gate(torch.bmm(tangent, weight), hidden[layer + 1])
        weight_grads.append(torch.addcmul(tangent, error, hidden[-1]).sum(1, dtype=precise).unsqueeze(-1))
        bias_grads.append(value_grad.sum(1)[:, None, None])
        return None, None, *weight_grads, *bias_grads
