"""Quality-diversity from logs alone: a grid over the mapping's measures, with a checked policy in each filled cell.

`ResidualLearner` trains one candidate for return, and one towards each edge or corner of the grid. MAP-Elites (Mouret
and Clune, 2015), as pyribs has it, then searches the weighted sums of their residuals in the same model. Its elites are
checked in a second model, and the best that passes in each cell becomes an agent. No simulator is stepped.
"""

from itertools import product
from typing import Any

import torch
from torch import Tensor

from lit_qd.datasets.profile import Profile
from lit_qd.errors import InputError, require_extra, require_positive, require_range
from lit_qd.functional.diversity import most_spread
from lit_qd.learners.residual_learner import MARGIN, ResidualLearner
from lit_qd.networks.policies.residual import Blends, ResidualPolicy, bounded
from lit_qd.networks.population import Population
from lit_qd.networks.scaling import Scaling
from lit_qd.networks.stacked import frozen
from lit_qd.training.processes import gathered
from lit_qd.types import Episode
from lit_qd.world.check import PESSIMISM, RARE, Check, least_gain
from lit_qd.world.rollouts import Position, play

MOST_MEASURES = 3  # Beyond that a hundred agents fill next to nothing of a grid.
EASING = 0.5  # Standard deviations short of its target within which a candidate's force fades.
BATCH = 96  # Blends that are played at once.
SEARCH_STEPS, MOST_SEARCH_EPISODES = 6000, 32  # For each blend. The check plays ten times as many steps.
# The share of return that the search gives up to move an elite from its cell's edge to its centre. Elites would
# otherwise crowd at the edges nearest to the best policy, where the least error puts them in a neighbour's cell.
CENTRING = 0.05
ISO_SIGMA, LINE_SIGMA = 0.15, 0.7  # Of the variation. The measures are nearly linear in a blend, so lines serve best.


class Repertoire(ResidualLearner):
    """Fills a grid over one to three measures with checked policies, from logs alone."""

    def __init__(
        self,
        cells: int = 21,
        cell_width: float = 0.1,
        max_agents: int = 100,
        max_return_loss: float = 0.1,
        generations: int = 8,
        hidden_size: int = 160,
        horizon: int | None = None,
        imagined_episodes: int | None = None,
        learning_rate: float = 5e-3,
        model_updates: int | None = None,
    ) -> None:
        """
        Args:
            cells: Along each measure. The grid is centred on the mean of the better logged episodes.
            cell_width: In standard deviations of each measure over the logged steps.
            max_agents: The most elites that are checked. If the search finds more, those furthest apart are taken.
            max_return_loss: The share of the logs' return that an agent may give up. Where agent 0 gains much, the
                others also stay within 2.5 times this share of it.
            generations: Of MAP-Elites, with 96 policies in each.
            hidden_size: As in AnchoredUB.
            horizon: As in AnchoredUB.
            imagined_episodes: As in AnchoredUB.
            learning_rate: As in AnchoredUB.
            model_updates: As in AnchoredUB.
        """
        super().__init__(max_return_loss, hidden_size, horizon, imagined_episodes, learning_rate, model_updates)
        require_range(2, cells=cells, max_agents=max_agents)
        require_range(1, generations=generations)
        require_positive(cell_width=cell_width)
        self.cells, self.cell_width, self.max_agents, self.generations = cells, cell_width, max_agents, generations

    directions: Tensor  # [C, K], of length 1. The first, of the candidate that seeks return alone, is zero.

    @property
    def reach(self) -> float:
        """From the grid's centre to its edge."""
        return self.cells * self.cell_width / 2

    @property
    def blends(self) -> Blends:
        return self.policy.residuals  # type: ignore[return-value]

    def build(self, profile: Profile, scaling: Scaling) -> ResidualPolicy:
        require_extra("repertoire", "Repertoire", "ribs")
        if not 1 <= (count := len(profile.objectives.measures)) <= MOST_MEASURES:
            raise InputError(
                f"Repertoire needs one to three measures, and the logs' mapping has {count}. Give them in "
                "--data.columns, as in '{measures: {height: obs_0, effort: abs(action_0)}}'."
            )
        ends = sorted(product((0.0, -1.0, 1.0), repeat=count), key=any)
        if count == MOST_MEASURES:  # Corners alone, since time grows with the number of candidates.
            ends = [end for end in ends if all(end) or not any(end)]
        self.register_buffer("directions", torch.nn.functional.normalize(torch.tensor(ends)), persistent=False)
        self.num_agents = self.blended = len(ends)
        return super().build(profile, scaling)

    def candidate_count(self) -> int:
        return self.blended

    def resize(self, num_agents: int) -> None:
        policy = self.policy
        policy.num_agents = policy.sizes["num_agents"] = num_agents
        policy.scales = policy.scales.new_ones(num_agents, 1, 1)
        self.blends.blend = policy.scales.new_zeros(num_agents, self.blended)
        for name in ("checked_gains", "checked_features", "checked_violations"):
            setattr(self, name, policy.scales.new_zeros(num_agents, *getattr(self, name).shape[1:]))

    def wanted_forces(self, features: Tensor, share: Tensor) -> Tensor:
        gaps = share * self.reach * self.directions - features
        return gaps / gaps.norm(dim=-1, keepdim=True).clamp_min(EASING)

    def make_agents(self) -> None:
        """Search, check the elites, and keep the best in each cell. The first process's result holds for all."""
        with frozen(self.policy, self.world):
            self.blends.blend = blend = self.search()
        outcome, error = self.check(self.blends, halvings=0)
        kept = self.best_in_each_cell(outcome)
        blend, error, *fields = gathered([each.cpu() for each in (blend[kept], error, *outcome.at(kept))])[0]
        self.resize(len(blend))
        self.blends.blend.copy_(blend)
        self.keep_check(Check(*fields), error)

    def archive(self, solution_size: int) -> Any:
        from ribs.archives import GridArchive

        count, seed = self.known.feature_size, int(torch.randint(2**31, ()))
        ranges = [(-self.reach, self.reach)] * count
        return GridArchive(solution_dim=solution_size, dims=[self.cells] * count, ranges=ranges, seed=seed)

    def search(self) -> Tensor:
        """[elites, C]: blends that do well in the training model, beginning with the candidate that seeks return."""
        from ribs.emitters import IsoLineEmitter

        count, archive = self.blended, self.archive(self.blended)
        emitter = IsoLineEmitter(
            archive,
            iso_sigma=ISO_SIGMA,
            line_sigma=LINE_SIGMA,
            x0=[0.0] * count,
            batch_size=BATCH,
            seed=int(torch.randint(2**31, ())),
        )
        alone, shares = torch.eye(count).to(self.forces), torch.linspace(0.25, 1.25, 5).to(self.forces)[:, None, None]
        proposed = torch.cat(
            [alone[:1], (shares * alone[1:]).flatten(0, 1), alone[0].lerp(alone[1:], shares).flatten(0, 1)]
        )
        for _ in range(self.generations):
            gains, features, passes = self.try_blends(proposed)
            off_centre = (2 * ((features + self.reach) / self.cell_width % 1) - 1).square().sum(1)
            if passes.any():
                entries = proposed, gains - CENTRING * off_centre, features
                archive.add(*(each[passes].cpu().numpy() for each in entries))
            proposed = torch.tensor(emitter.ask()).to(alone)
        elites = archive.data()
        order = torch.tensor(elites["objective"]).argsort(descending=True, stable=True)
        if len(order) >= self.max_agents:
            order = order[most_spread(torch.tensor(elites["measures"])[order], self.max_agents - 1, self.reach)]
        return torch.cat([alone[:1], torch.tensor(elites["solution"])[order].to(alone)])

    def try_blends(self, blend: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each one's pessimistic gain over the clone, its mean features, and whether it is likely to pass the check."""
        policy, typical, blends = self.policy, self.known.typical, self.blends
        episodes = min(SEARCH_STEPS // typical.limit, MOST_SEARCH_EPISODES) // 2 * 2
        blends.blend = torch.cat([torch.zeros_like(blend[:1]), torch.eye(1, self.blended).to(blend), blend])
        starts = Position(*(x[:episodes].expand(blends.count, episodes, *x.shape[1:]) for x in self.first_states()))

        def act(obs: Tensor, _: int) -> Tensor:
            return policy.noisy_action(obs, bounded(blends(obs)), obs.new_zeros(()))

        played = play(self.world, self.known, act, starts)
        shares = (played.returns / typical.reward_size - PESSIMISM * played.ood_scores).mean(1) / typical.length
        gains, (features, violations) = shares - shares[0], played.means()
        passes = gains >= least_gain(gains[1], MARGIN * self.max_return_loss, typical)
        passes &= (violations <= violations[:2].amin(0) + RARE).all(1) & (features.abs() < self.reach).all(1)
        return gains[2:], features[2:], passes[2:]

    def best_in_each_cell(self, outcome: Check) -> Tensor:
        """Indices, from the highest checked return down. Entry 0 is the clone if it failed, so it always counts."""
        archive, passed = self.archive(1), outcome.scales > 0
        passed[0] = True
        index = passed.nonzero()
        archive.add(*(each.cpu().numpy() for each in (index, outcome.gains[passed], outcome.features[passed])))
        kept = torch.tensor(archive.data("solution")[:, 0]).to(index)
        return kept[outcome.gains[kept].argsort(descending=True, stable=True)]

    def after_evaluation(self, population: Population, results: dict[str, Any], played: list[list[Episode]]) -> None:
        super().after_evaluation(population, results, played)
        if not self.checked:
            return
        known, shares = self.known, 1 + self.checked_gains
        ends = torch.stack([known.measure_mean + side * self.reach * known.measure_scale for side in (-1, 1)], 1)
        results["repertoire"] = {
            "cells": self.cells,
            "ranges": dict(zip(self.profile.objectives.measures, ends.tolist())),
            "shares": shares.tolist(),
            "coverage": len(shares) / self.cells ** len(ends),
            "qd_score": shares.sum().item(),
        }
