"""TorchMetrics for populations. Each works alone, accumulates over batches and processes, and computes in float64."""

from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, distributed
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from lit_qd.errors import InputError, require_choice, require_positive, require_range
from lit_qd.functional.diversity import kernel_log_determinant
from lit_qd.functional.entropy import Neighbourhoods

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
    """Entropy in nats, estimated from each sample's distance to its k-th neighbour.

    Samples should be independent: consecutive steps are each other's neighbours, so subsample trajectories.
    After `compute`, `floored` is the share of samples with k exact twins; above zero, the estimate is far too low.

    >>> round(KNNEntropy(1, "behavioral", alpha=0.5)(torch.tensor([0.0, 1.0, 3.0, 7.0])).item(), 4)
    4.9385
    """

    full_state_update = True  # Otherwise a call would merge its batch in without thinning.
    higher_is_better = True
    samples: list[Tensor]
    tickets: list[Tensor]  # The samples with the lowest tickets are a uniform draw, over processes too.

    def __init__(
        self,
        k: int = 12,
        kind: Literal["shannon", "renyi", "behavioral"] = "shannon",
        q: float = 0.5,
        alpha: float = 0.7,
        beta: float = 1.0,
        log: bool = False,
        max_samples: int = 100_000,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            k: Which neighbour.
            kind: Which entropy.
            q: Rényi's order, below k + 1.
            alpha: Prelec's exponent, for Behavioral entropy.
            beta: Prelec's factor, for Behavioral entropy.
            log: Return the log of Behavioral entropy, which itself can leave float range in high dimension.
            max_samples: Of more than this, a uniform draw is used. At most twice as many are held.
        """
        super().__init__(**kwargs)
        require_range(1, k=k)
        require_range(k + 1, max_samples=max_samples)
        require_positive(q=q, alpha=alpha, beta=beta)
        require_choice(("shannon", "renyi", "behavioral"), kind=kind)
        if q >= k + 1:
            raise InputError(f"q is {q}, but Rényi's estimate needs q < k + 1 = {k + 1}; raise k or lower q.")
        if log and kind != "behavioral":
            raise InputError(f"log=True is for Behavioral entropy; leave it out for {kind}.")
        self.k, self.kind, self.q, self.alpha, self.beta, self.log = k, kind, q, alpha, beta, log
        self.max_samples, self.floored = max_samples, 0.0
        self._generator: np.random.Generator | None = None
        self.add_state("samples", [], dist_reduce_fx="cat")
        self.add_state("tickets", [], dist_reduce_fx="cat")

    def update(self, samples: Tensor) -> None:
        """Add [B, D] samples, or [B] scalars."""
        samples = torch.as_tensor(samples).detach()
        samples = samples[:, None] if samples.ndim == 1 else samples.flatten(1)
        if not samples.isfinite().all():
            raise InputError("The samples hold NaN or infinity; remove those rows.")
        if self.samples and samples.shape[1] != self.samples[0].shape[1]:
            raise InputError(f"Expected samples of size {self.samples[0].shape[1]} as before, not {samples.shape[1]}.")
        if self._generator is None:
            self._generator = np.random.default_rng(distributed.get_rank() if distributed.is_initialized() else 0)
        self.samples.append(samples.clone())
        self.tickets.append(torch.from_numpy(self._generator.random(len(samples))).to(samples.device))
        # Joining small batches also keeps this count quick.
        if len(self.tickets) > 256 or sum(map(len, self.tickets)) > 2 * self.max_samples:
            self.samples, self.tickets = ([kept] for kept in self._drawn())

    def _drawn(self) -> tuple[Tensor, Tensor]:
        samples, tickets = dim_zero_cat(self.samples), dim_zero_cat(self.tickets)
        if len(tickets) <= self.max_samples:
            return samples, tickets
        rows = tickets.argsort()[: self.max_samples].sort().values
        return samples[rows], tickets[rows]

    def compute(self) -> Tensor:
        samples = self._drawn()[0] if len(self.samples) else torch.empty(0)
        if len(samples) <= self.k:
            raise InputError(f"Entropy with k = {self.k} needs more than {self.k} samples, but has {len(samples)}.")
        balls = Neighbourhoods.of(samples, self.k)
        self.floored = balls.floored
        if self.kind != "behavioral":
            return balls.renyi(self.q if self.kind == "renyi" else 1)
        if balls.too_dense():
            dimensions = max(1, int((samples != samples[0]).any(0).sum()))
            factor = (-balls.surprise().quantile(0.01) / dimensions).exp().item()
            remedy = f"Multiply the samples by at least {1.05 * factor:.3g}, and any you compare them with too."
            raise InputError(
                "Behavioral entropy is undefined where the density exceeds 1, as it does at over 5 % of these samples. "
                + ("Remove the repeated samples." if balls.floored > 0.05 else remedy)
            )
        value = balls.log_behavioral(self.alpha, self.beta)
        if not self.log and value.abs() > 700:
            raise InputError(f"This Behavioral entropy is exp({value:.5g}), beyond float range; pass log=True.")
        return value if self.log else value.exp()
