"""Each agent's episode return with an interval, from logs alone.

Fitted Q evaluation says what an agent earns while it stays among the logged states, and a model of the logs says for
how much of an episode it does. The rest of the episode is counted as the worst outcome.
"""

import math
import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lit_qd import hardware
from lit_qd.datasets.dataset import Dataset
from lit_qd.errors import InputError, require_range
from lit_qd.evaluation.off_policy.drift import Drift
from lit_qd.evaluation.off_policy.fitted_q import MEMBERS, Choices, FittedQ
from lit_qd.evaluation.off_policy.support import Support
from lit_qd.networks.population import Population
from lit_qd.networks.scaling import Scaling
from lit_qd.types import Transition

GAMMA, UPDATES = 0.99, 6000
MOST_ROWS, MEASURED_ROWS, LONGEST_EPISODE = 1_000_000, 100_000, 1000
T_QUANTILE = 2.92  # Student's, for 90 % of three estimates.
SHARED_ERROR = 0.02  # Of a return above the worst: what all critics may get wrong alike.
UNSEEN_LOSS = 0.05  # Sixty model rollouts without a loss leave room for a rate of 3 in 60.


def obstacle(dataset: Dataset) -> str | None:
    """What kind of logs these are, if returns cannot be estimated from them."""
    if dataset.spaces.pixels:
        return "images"
    if not dataset.objectives.rewarded:
        return "logs without rewards"
    return "steps that form no episodes" if dataset.mean_return is None else None


def estimate_returns(
    populations: Sequence[Population],
    dataset: Dataset,
    gamma: float = GAMMA,
    updates: int = UPDATES,
    seed: int = 0,
    accelerator: hardware.Accelerator = "auto",
) -> dict[str, Any]:
    """Estimate all agents of `populations` at once. The global random state is left as it was."""
    require_range(0, 0.9999, gamma=gamma)
    require_range(1, updates=updates)
    if reason := obstacle(dataset):
        raise InputError(f"Returns cannot be estimated from {reason}; give an environment with --env.")
    cuda = hardware.uses_cuda(accelerator)
    print("Estimating returns from the logs.", file=sys.stderr)
    hardware.keep_freed_memory()
    with torch.random.fork_rng(None if cuda else []), hardware.fast_float32():
        (torch.manual_seed if cuda else torch.default_generator.manual_seed)(seed)
        return _Estimator(populations, dataset, cuda).estimate(gamma, updates)


class _Estimator:
    """Holds shuffled rows in the networks' units: standardised, with centred rewards and one-hot choices."""

    def __init__(self, populations: Sequence[Population], dataset: Dataset, cuda: bool) -> None:
        self.populations, self.dataset = populations, dataset
        self.counts = [population.num_agents for population in populations]
        self.device = torch.device("cuda" if cuda else "cpu")
        self.dtype = torch.bfloat16 if hardware.fastest_precision(cuda) == "bf16-mixed" else None
        statistics, self.scaling = dataset.profile().statistics, Scaling(dataset.spaces)
        assert statistics is not None
        self.scaling.standardize(statistics.obs_mean, statistics.obs_std)
        self.unit, self.centre = statistics.reward_std or statistics.reward_magnitude or 1, dataset.reward.mean().item()
        self.least, self.best = statistics.reward_min, statistics.reward_max
        # The worst outcome: where episodes can end and living pays, it is to end; otherwise the least reward for ever.
        self.worst = 0.0 if dataset.terminated.any() and self.centre > 0 else self.least
        real = dataset.episode_lengths > 0
        self.first_rows, self.lengths = dataset.episode_starts[real], dataset.episode_lengths[real]
        self.index = torch.randperm(len(dataset))[:MOST_ROWS]
        obs, action, reward, next_obs, terminated = dataset.rows(self.index)
        scaled = (
            self.scaling.obs(obs),
            self.encoded(action, obs),
            (reward - self.centre) / self.unit,
            self.scaling.obs(next_obs),
        )
        self.logged = Transition(*(field.to(self.device) for field in (*scaled, terminated)))

    def encoded(self, action: Tensor, inputs: Tensor) -> Tensor:
        choices = self.dataset.spaces.action_choices
        return torch.nn.functional.one_hot(action, choices).float() if choices else self.scaling.action(action, inputs)

    def act(self, obs: Tensor) -> Tensor:
        """[M, B, A] for `obs` [M, B, O], as each agent acts when it is evaluated."""
        raw = self.scaling.native_obs(obs.cpu())
        shares = zip(self.populations, raw.split(self.counts))
        actions = torch.cat([each.decide(own, each.policy.evaluated_by_sampling) for each, own in shares])
        return self.encoded(actions, raw).to(self.device)

    def follow(
        self, obs: Tensor, readings: Tensor, action: Tensor, episodes: Tensor, step: int
    ) -> tuple[Tensor, Tensor]:
        """The inputs after `step` steps of logged `episodes`, given predicted `readings`, and which are known.

        Exogenous readings are replayed from those episodes, and so are known only for as long as they last.
        """
        dataset, scaling, spaces = self.dataset, self.scaling, self.dataset.spaces
        known = torch.tensor(True, device=self.device)
        if spaces.input_size == spaces.obs_size and not spaces.exogenous:
            return readings, known
        mean, scale = map(scaling.history.readings, (scaling.obs_mean, scaling.obs_scale))
        inputs, readings = scaling.native_obs(obs.cpu()), readings.cpu() * scale + mean
        if spaces.exogenous:
            columns, lengths = slice(spaces.affected, spaces.affected + spaces.exogenous), self.lengths[episodes]
            readings[..., columns] = dataset.next_obs[self.first_rows[episodes] + lengths.clamp_max(step) - 1, columns]
            known = (lengths >= step).to(self.device)
        inputs = scaling.history.advance(inputs, readings, scaling.native_action(action.cpu(), inputs))
        return scaling.obs(inputs).to(self.device), known

    def choices(self, obs: Tensor, support: Support) -> Choices:
        actions = torch.cat([self.act(part.expand(sum(self.counts), -1, -1)) for part in obs.split(4096)], 1)
        return Choices(actions, support.ood_score(obs, actions))

    def resampled(self) -> Tensor:
        """Weights [MEMBERS, T]. Long episodes are resampled in stretches, so that one episode gives an interval too."""
        lengths = self.dataset.episode_lengths
        stretch = torch.arange(len(lengths)).repeat_interleave(lengths)[self.index] + self.index // LONGEST_EPISODE
        return torch.empty(MEMBERS, int(stretch.max()) + 1).exponential_()[:, stretch].to(self.device)

    def estimate(self, gamma: float, updates: int) -> dict[str, Any]:
        dataset, logged, agents = self.dataset, self.logged, sum(self.counts)
        support = Support(logged.obs, logged.action, dataset.spaces.action_choices > 0, self.dtype)
        own, following = self.choices(logged.obs[:MEASURED_ROWS], support), self.choices(logged.next_obs, support)
        bounds = [(reward - self.centre) / self.unit / (1 - gamma) for reward in (0, self.worst, self.least, self.best)]
        critics = FittedQ(agents, logged.obs.shape[1] + logged.action.shape[1], gamma, *bounds).to(self.device)
        critics.net.compute_dtype = critics.net.trunk.compute_dtype = self.dtype
        gains = critics.fitted(logged, following, self.resampled(), updates).gain(logged, own, following)

        lengths, returns = dataset.episode_lengths, dataset.episode_returns
        starts = self.scaling.obs(dataset.obs[self.first_rows]).to(self.device)
        staying = Drift(logged, dataset.spaces.obs_size, updates, self.dtype).staying(
            self.act, self.follow, agents, starts, min(int(lengths.max()), LONGEST_EPISODE)
        )

        steps, mean = len(dataset) / len(lengths), returns.mean().item()
        values = mean + gains.double().cpu() * self.unit * steps
        totals = [reward * length for reward in (self.least, self.best) for length in (1, lengths.max().item())]
        if not dataset.terminated.any():
            totals = [self.least * steps, self.best * steps]
        error = 1.645 * returns.std(correction=0).item() / math.sqrt(len(returns))
        return _intervals(values, staying.double().cpu(), self.worst * steps, (min(totals), max(totals))) | {
            "data_return": mean,
            "data_return_interval": [mean - error, mean + error],
            "unsupported": (own.ood_score > 1).double().mean(1).tolist(),
            "gamma": gamma,
        }


def _intervals(values: Tensor, staying: Tensor, worst: float, possible: tuple[float, float]) -> dict[str, Any]:
    """From the critics' returns [M, MEMBERS, 2] and the models' shares [M, ·]. The ends take the extremes of both."""
    spread, means = torch.std_mean(values, 1)  # [M, 2]: optimistic, pessimistic.
    margin = T_QUANTILE * spread + SHARED_ERROR * (means - worst).abs()
    spread, share = torch.std_mean(staying, 1)
    doubt = T_QUANTILE * spread + UNSEEN_LOSS
    ends = (share - doubt, (means - margin).amin(1)), (share, means[:, 1]), (share + doubt, (means + margin).amax(1))
    low, estimate, high = (
        value - (1 - part.clamp(0, 1)) * (value - worst).clamp_min(0)
        for part, value in ((part, value.clamp(*possible)) for part, value in ends)
    )
    order = estimate.argsort(descending=True, stable=True)
    return {
        "estimates": estimate.tolist(),
        "estimate_intervals": torch.stack([low, high], 1).tolist(),
        "contenders": order[high[order] >= low[order[0]]].tolist(),  # The best, and all that cannot be told from it.
        "staying": share.tolist(),
    }
