"""TorchMetrics for populations. Each works alone, accumulates over batches and processes, and computes in float64."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from lit_qd.errors import InputError, require_positive, require_range
from lit_qd.functional.diversity import kernel_log_determinant
from lit_qd.functional.entropy import knn_entropy

__all__ = ["ActionDistance", "ActionDiversity", "KNNEntropy", "StateDiversity"]


class _AgentMeans(Metric):
    """The running mean of a vector for each agent, whose number is taken from the first update unless it is given."""

    full_state_update = False
    total: Tensor
    count: Tensor

    def __init__(self, num_agents: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_agents = num_agents
        # Scalars at first; the first update broadcasts them to [M, D] and [M, 1].
        self.add_state("total", torch.zeros((), dtype=torch.float64), dist_reduce_fx="sum")
        self.add_state("count", torch.zeros((), dtype=torch.float64), dist_reduce_fx="sum")

    def _add(self, values: Tensor, agent: int | None = None) -> None:
        values = torch.as_tensor(values).detach().double()
        if agent is None and values.ndim == 3:
            share = values.new_ones(len(values), 1)
        elif agent is not None and values.ndim == 2 and 0 <= agent < (self.num_agents or 0):
            share = torch.eye(self.num_agents or 0).to(values)[agent, :, None]
        else:
            raise InputError(
                f"Expected [agents, batch, size], or [batch, size] with an `agent` below the constructor's "
                f"`num_agents`; got {list(values.shape)} with agent={agent} and num_agents={self.num_agents}."
            )
        added = share * values.sum(-2)
        if self.total.ndim and added.shape != self.total.shape:
            raise InputError(
                f"Expected (agents, size) = {tuple(self.total.shape)} as before, not {tuple(added.shape)}."
            )
        self.total = self.total + added
        self.count = self.count + share * values.shape[-2]

    @property
    def means(self) -> Tensor:
        """[M, D], from this process's updates."""
        return torch.atleast_2d(self.total / self.count)


class _KernelDiversity(_AgentMeans):
    higher_is_better = True

    def __init__(
        self, num_agents: int | None = None, bandwidth: float = 1.0, scale: Tensor | float = 1.0, **kwargs: Any
    ) -> None:
        """
        Args:
            num_agents: Needed only to update one agent at a time.
            bandwidth: The kernel's h. Compare populations under one h, never one derived from them.
            scale: Divides each dimension, usually by the dataset's standard deviation + 1e-3.
        """
        super().__init__(num_agents, **kwargs)
        require_positive(bandwidth=bandwidth)
        self.bandwidth, self.scale = bandwidth, torch.as_tensor(scale, dtype=torch.float64)

    def update(self, values: Tensor, agent: int | None = None) -> None:
        """Add [M, B, D] values of all agents, or [B, D] values of one."""
        values = torch.as_tensor(values)
        self._add(values / self.scale.to(values.device), agent)

    def compute(self) -> Tensor:
        return kernel_log_determinant(self.means, self.bandwidth).exp()


class StateDiversity(_KernelDiversity):
    """The kernel determinant of the agents' mean states: 0 if two coincide, near 1 if all are far apart.

    It is NaN for one agent. Agents that fail in different ways score high, so show it beside their returns.

    >>> round(StateDiversity()(torch.tensor([[[0.0]], [[1.0]], [[2.0]]])).item(), 4)
    0.3455
    """


class ActionDiversity(_KernelDiversity):
    """The kernel determinant of the agents' mean actions; see `StateDiversity`."""


class ActionDistance(_AgentMeans):
    """Each agent's mean squared distance from the logged actions, summed over action dimensions."""

    def update(self, actions: Tensor, logged: Tensor) -> None:
        """Add the agents' actions [M, B, A] (or one agent's, [B, A]) and the logged ones [B, A] at the same states."""
        squared = (torch.as_tensor(actions).double() - torch.as_tensor(logged)).square().sum(-1, keepdim=True)
        self._add(squared if squared.ndim == 3 else squared[None])

    def compute(self) -> Tensor:
        return self.means[:, 0]


class KNNEntropy(Metric):
    """Shannon entropy in nats, estimated from each sample's distance to its k-th neighbour (Kozachenko–Leonenko).

    Samples should be independent: consecutive steps are each other's neighbours, so subsample trajectories.
    """

    full_state_update = False
    higher_is_better = True
    samples: list[Tensor]

    def __init__(self, k: int = 12, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_range(1, k=k)
        self.k = k
        self.add_state("samples", [], dist_reduce_fx="cat")

    def update(self, samples: Tensor) -> None:
        """Add [B, D] samples, or [B] scalars."""
        samples = torch.as_tensor(samples).detach()
        self.samples.append(samples.reshape(len(samples), -1).clone())

    def compute(self) -> Tensor:
        samples = dim_zero_cat(self.samples) if len(self.samples) else torch.empty(0)
        if len(samples) <= self.k:
            raise InputError(f"Entropy with k = {self.k} needs more than {self.k} samples, but has {len(samples)}.")
        return knn_entropy(samples, self.k)
