"""TorchMetrics for populations. Each works alone, accumulates over batches and processes, and computes in float64."""

from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, distributed
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from lit_qd.errors import InputError, require_choice, require_positive, require_range
from lit_qd.functional.diversity import identifiability, kernel_log_determinant, pair_distances
from lit_qd.functional.entropy import Neighbourhoods

__all__ = ["ActionDistance", "ActionDiversity", "Identifiability", "KNNEntropy", "Spacing", "StateDiversity"]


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


class _ScaledMeans(_AgentMeans):
    higher_is_better = True

    def __init__(self, num_agents: int | None, scale: Tensor | float, **kwargs: Any) -> None:
        super().__init__(num_agents, **kwargs)
        self.scale = torch.as_tensor(scale, dtype=torch.float64)

    def update(self, values: Tensor, agent: int | None = None) -> None:
        """Add [M, B, D] values of all agents, or [B, D] values of one."""
        values = torch.as_tensor(values)
        self._add(values / self.scale.to(values.device), agent)


class _KernelDiversity(_ScaledMeans):
    def __init__(
        self,
        num_agents: int | None = None,
        bandwidth: float = 1.0,
        scale: Tensor | float = 1.0,
        log: bool = False,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            num_agents: Needed only to update one agent at a time.
            bandwidth: The kernel's h. Compare populations under one h, never one derived from them.
            scale: Divides each dimension, usually by the dataset's standard deviation + 1e-3.
            log: Return the log of the determinant, which itself underflows for many close agents.
        """
        super().__init__(num_agents, scale, **kwargs)
        require_positive(bandwidth=bandwidth)
        self.bandwidth, self.log = bandwidth, log

    def compute(self) -> Tensor:
        value = kernel_log_determinant(self.means, self.bandwidth)
        return value if self.log else value.exp()


class StateDiversity(_KernelDiversity):
    """The kernel determinant of the agents' mean states: 0 if two coincide, near 1 if all are far apart.

    It is NaN for one agent. Agents that fail in different ways score high, so show it beside their returns.

    >>> round(StateDiversity()(torch.tensor([[[0.0]], [[1.0]], [[2.0]]])).item(), 4)
    0.3455
    """


class ActionDiversity(_KernelDiversity):
    """The kernel determinant of the agents' mean actions; see `StateDiversity`."""


class Spacing(_ScaledMeans):
    """The distance between two agents' mean states, or mean actions. It is NaN for one agent.

    >>> Spacing()(torch.tensor([[[0.0]], [[1.0]], [[3.0]]])).item()
    2.0
    """

    def __init__(
        self,
        num_agents: int | None = None,
        scale: Tensor | float = 1.0,
        reduction: Literal["mean", "min"] = "mean",
        **kwargs: Any,
    ) -> None:
        """
        Args:
            num_agents: Needed only to update one agent at a time.
            scale: Divides each dimension, usually by the dataset's standard deviation + 1e-3.
            reduction: Over the pairs of agents.
        """
        super().__init__(num_agents, scale, **kwargs)
        require_choice(("mean", "min"), reduction=reduction)
        self.reduction = reduction

    def compute(self) -> Tensor:
        gaps = pair_distances(self.means)
        return gaps.min() if self.reduction == "min" and len(gaps) else gaps.mean()


class Identifiability(Metric):
    """The share of unknown states whose nearest known state is the same agent's. Chance is 1/M.

    Every state is kept and compared with every other, so give it a draw of some hundreds for each agent.

    >>> Identifiability()(torch.tensor([[[0.0]], [[1.0]]]), torch.tensor([[[0.2], [0.9]], [[0.8], [1.1]]])).item()
    0.75
    """

    full_state_update = False
    higher_is_better = True
    known: list[Tensor]  # Each [B, M, D], so that batches and processes join along the first axis.
    unknown: list[Tensor]

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.add_state("known", [], dist_reduce_fx="cat")
        self.add_state("unknown", [], dist_reduce_fx="cat")

    def update(self, known: Tensor, unknown: Tensor) -> None:
        """Add each agent's scaled states [M, K, D], and states [M, U, D] from other episodes than those."""
        known, unknown = torch.as_tensor(known).detach(), torch.as_tensor(unknown).detach()
        sizes = self.known[0].shape[1:] if self.known else known.shape[::2]
        if any(states.ndim != 3 or states.shape[::2] != sizes for states in (known, unknown)):
            raise InputError(
                "Expected two of [agents, batch, size], with the same agents and size in every update; "
                f"got {list(known.shape)} and {list(unknown.shape)}."
            )
        self.known.append(known.transpose(0, 1).clone(memory_format=torch.contiguous_format))
        self.unknown.append(unknown.transpose(0, 1).clone(memory_format=torch.contiguous_format))

    def compute(self) -> Tensor:
        return identifiability(*(dim_zero_cat(states).transpose(0, 1) for states in (self.known, self.unknown)))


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
