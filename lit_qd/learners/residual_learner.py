"""Training residuals on a clone of the logs, inside a model of them. `AnchoredUB` and `Repertoire` begin with this.

A clone N(μ(s), σ(s)) of the logs' better episodes is the anchor, and candidate m acts μ + σ·z_m(s). Each climbs

    w_m·(its features along its force) + return − KL from the clone − out-of-distribution score

The multiplier w_m falls while that candidate gives up too much return or strays too far from the clone. Candidate 0 has
w = 0, and so seeks return alone. A subclass sets the forces, and makes its agents from the candidates.
"""

import math
import sys
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from lit_qd.datasets.dataset import Dataset
from lit_qd.datasets.profile import Profile
from lit_qd.errors import InputError, require_positive, require_range
from lit_qd.evaluation.differences import predicted_differences
from lit_qd.folder import RunFolder
from lit_qd.functional.diversity import pair_distances
from lit_qd.functional.values import advantages
from lit_qd.learners.model_learner import ModelLearner
from lit_qd.networks.policies.residual import ResidualPolicy, Residuals, bounded
from lit_qd.networks.population import Population
from lit_qd.networks.scaling import Scaling
from lit_qd.networks.stacked import StackedMLP, frozen
from lit_qd.training.algorithm import SHORTEST_PLAN
from lit_qd.training.constraints import AdaptiveClipping, Multipliers
from lit_qd.training.data.offline import OfflineData
from lit_qd.training.data.samplers import Sampler
from lit_qd.training.optim import Adam
from lit_qd.training.processes import mean_over_processes
from lit_qd.types import Episode, Logs, Transition
from lit_qd.world.check import EPISODES, HALVINGS, RARE, TOLERANCE, Check, check, least_gain, noise_effect
from lit_qd.world.coverage import LONGEST, POOL, Coverage, with_progress
from lit_qd.world.model import MEMBERS, WorldModel
from lit_qd.world.rollouts import EpisodeAverages, Position, Rollout, until_first
from lit_qd.world.running import RunningEpisodes

# The length of the agents' stage.
AGENT_UPDATES = 600  # Spacing has levelled off by two thirds of these, and the rest settle it.
BASELINE_UPDATES = 24  # The first of those measure the clone and fit the critics, and move no agent.
HORIZON, LONGEST_HORIZON = 24, 48  # Gradients through contacts turn to noise beyond the first.
LAGS = 4  # The horizon grows by this many times the history, since an action that is cut off shows only its cost.

# The objective.
FORESIGHT = 200  # Steps that the discount looks ahead, which must span a slow gait's cycle.
TRACE_DECAY = 0.93  # The λ of generalised advantage estimation.
SEEKING = 8  # How much more candidate 0 weighs return. Its gradient is noisy, and the clone's pull is not.
SATURATION = 2  # Standard deviations. Otherwise the cheapest way to move a mean is a rare and dangerous excursion.
OUTLIER = 3  # Times a typical size, beyond which a critic's error or an action's gradient counts no more.
# The share of the longest episodes in which agents are hardly pushed: it is thinly logged, and a fall there costs most.
# In shorter episodes the share is smaller in proportion.
OPENING = 0.25
OPENING_PULL = 4  # How much harder the clone pulls as an episode begins.

# The constraints.
MEMORY = 0.96  # Of the running estimates, for each update. That spans most of a long episode.
MARGIN = 0.7  # Training uses this share of what is allowed, so that most candidates pass the check as they are.
MOST_DIVERGENCE = 2.5  # Nats a step from the clone, in a model that generalises well.
HALVING_SCORE = 0.2  # That is halved if the clone's own rollouts have this out-of-distribution score.


class ResidualLearner(ModelLearner):
    """Candidates move away from a clone of the data in a model of it, and agents are checked in another."""

    default_batch_size = 2048
    world_tags: ClassVar[dict[str, str]] = {"world": "loss", "held_out_world": "held_out_loss"}
    models_share_rows = True
    eager_phases = ("baseline", "agents")  # Unrolled over the horizon, their graphs would take minutes to compile.

    uniqueness_weight, reward_weight, anchor_weight, support_weight = 1.0, 0.5, 0.02, 0.15

    held_out_world: WorldModel
    forces: Tensor  # [C, F], for C candidates.
    violations: Tensor  # [C], a running share of the steps that break a limit.
    clone_return: Tensor
    clone_ood_score: Tensor
    checked: Tensor  # Whether the four below describe the present weights.
    checked_gains: Tensor  # [M]
    checked_features: Tensor  # [M, F]
    checked_violations: Tensor  # [M, L]
    model_error: Tensor

    def __init__(
        self,
        max_return_loss: float,
        hidden_size: int,
        horizon: int | None,
        imagined_episodes: int | None,
        learning_rate: float,
        model_updates: int | None,
    ) -> None:
        super().__init__(hidden_size, learning_rate, model_updates)
        require_range(1, horizon=1 if horizon is None else horizon)
        if imagined_episodes is not None and (imagined_episodes < 2 * MEMBERS or imagined_episodes % MEMBERS):
            raise InputError(f"imagined_episodes is {imagined_episodes}; set it to a multiple of {MEMBERS}, from 4 up.")
        require_positive(max_return_loss=max_return_loss)
        self.max_return_loss, self.horizon, self.imagined_episodes = max_return_loss, horizon, imagined_episodes

    def candidate_count(self) -> int:
        raise NotImplementedError

    def wanted_forces(self, features: Tensor, share: Tensor) -> Tensor:
        """[C, F], each at most 1 long, for candidates with these mean features to reach a `share` of the spread."""
        raise NotImplementedError

    def build(self, profile: Profile, scaling: Scaling) -> ResidualPolicy:
        policy, spaces, width = super().build(profile, scaling), profile.spaces, self.hidden_size
        obs_size, action_size, features = spaces.input_size, spaces.action_width, self.known.feature_size
        agents, count = policy.num_agents, self.candidate_count()
        self.candidates = Residuals(count, obs_size, action_size, width)
        self.critics = StackedMLP(count, obs_size, 2, width * 2 // 5, 2, 1e-3, smooth=True)  # Return and spacing.
        self.steps = self.horizon or min(HORIZON + LAGS * spaces.history, LONGEST_HORIZON)
        self.agent_optimizer = Adam(self.candidates, 0.75 * self.learning_rate)
        self.clipping = AdaptiveClipping(count)
        # The first scales the push towards spacing, and starts low. The second divides the cost of nearing a limit.
        self.multipliers, self.limit_multipliers = Multipliers(count, -2.0), Multipliers(count)
        self.critic_optimizer = Adam(self.critics, self.learning_rate / 2)
        # With a long horizon, fewer episodes keep an update's cost about the same.
        self.episodes = RunningEpisodes(count, self.imagined_episodes or (32 if self.steps <= 32 else 16), obs_size)
        self.averages = EpisodeAverages(count, features)
        buffers = {
            "forces": torch.randn(count, features) / features**0.5,  # The candidates begin alike, and this parts them.
            "violations": torch.zeros(count),
            "clone_return": torch.zeros(()),
            "clone_ood_score": torch.zeros(()),
            "checked": torch.zeros((), dtype=torch.bool),
            "checked_gains": torch.zeros(agents),
            "checked_features": torch.zeros(agents, features),
            "checked_violations": torch.zeros(agents, len(self.known.limits)),
            "model_error": torch.zeros(()),
        }
        for name, value in buffers.items():
            self.register_buffer(name, value)
        return policy

    def setup_data(self, data: OfflineData) -> Sampler:
        dataset = data.dataset if data.dataset.objectives.rewarded else with_progress(data.dataset)
        model_updates = self.first_stage_for(dataset)
        self.agent_updates = max(AGENT_UPDATES, SHORTEST_PLAN - model_updates)
        self.default_updates = model_updates + self.agent_updates
        return self.set_logs_to_fit(dataset, self.batch_size_for(data))

    def set_logs(self, dataset: Dataset) -> tuple[Transition, Coverage]:
        logged, coverage = super().set_logs(dataset)
        self.gamma = 1 - 1 / min(self.typical.length, FORESIGHT)
        self.opening = OPENING * self.episode_length**2 / LONGEST
        self.ending = 1 - math.exp(-FORESIGHT * self.typical.termination_rate)
        self.episodes.set_logs(coverage, logged.obs)
        return logged, coverage

    def setup_schedule(self) -> None:
        """A run of another length stretches both stages. A shorter one takes its cut from the model first."""
        total, usual = self.total_updates, self.agent_updates
        agent_updates = max(total * usual // self.default_updates, min(total // 4, usual), 1)
        self.first_stage = self.stage_length(self.model_optimizer, "model_updates", max(1, total - agent_updates))
        self.model_optimizer.planned_steps = self.first_stage
        self.agent_optimizer.planned_steps = max(1, self.planned_updates - self.first_stage - BASELINE_UPDATES)

    def finish(self, folder: RunFolder) -> dict[str, Any]:
        if not self.checked:
            print(f"The agents are unchecked, as the run has fewer than {SHORTEST_PLAN} updates.", file=sys.stderr)
        return {}

    def local_state(self) -> dict[str, Tensor]:
        return {"obs": self.episodes.obs, "age": self.episodes.age, "row": self.episodes.row}

    def phase(self, updates: int) -> str:
        if updates < self.first_stage:
            return "model"
        return "baseline" if updates < self.first_stage + BASELINE_UPDATES else "agents"

    def work(self, updates: int) -> float:
        return updates + 2 * max(0, updates - self.first_stage)  # An update of the agents costs about three others.

    def begin(self, phase: str) -> None:
        self.episodes.restart()
        if phase == "baseline":
            self.calibrate()
            # These may be left from an earlier fit.
            for tally in (self.averages.totals, self.clone_ood_score, self.violations, self.clipping.usual):
                tally.zero_()
        elif phase == "agents":
            pooled = self.averages.totals.sum(0, keepdim=True)
            self.clone_return.copy_(self.averages.estimate(pooled, self.typical.limit)[0][0])

    def update(self, batch: Transition, phase: str) -> Logs:
        self.checked.zero_()
        self.population.measures = None
        self.policy.scales.fill_(1)
        return super().update(batch, phase) if phase == "model" else self.update_agents(learning=phase == "agents")

    def update_agents(self, learning: bool) -> Logs:
        """Play on in the model, fit the critics, and move every candidate up the gradient of its objective."""
        policy, episodes, steps = self.policy, self.episodes, self.steps
        noise = policy.noise(steps, episodes.age.shape[1])
        # The logs' return is that with their noise.
        level = episodes.action_noise() if learning else noise.new_ones(())
        # Zeros that are added to every step's residual, whose gradient is then that of each action alone.
        nudges = noise.new_zeros(len(self.forces), *noise.shape).requires_grad_()
        nudge, draws = nudges.unbind(1), (level * noise).unbind(0)

        def act(obs: Tensor, step: int) -> Tensor:
            residual = bounded(self.candidates(obs)) + nudge[step] if learning else nudge[step]
            return policy.noisy_action(obs, residual, draws[step])

        with frozen(policy.clone, self.candidates, self.world):
            rollout, over = episodes.play_on(self.world, self.known, act, steps, alike=learning)
        counted, obs = until_first(over), rollout.obs.detach()
        maturity = ((rollout.age + 1) / self.opening).clamp_max(1) ** 3  # Rises from 0 to 1 over an episode's opening.
        spacing_reward = self.spacing_reward(rollout, counted, maturity)
        advantage = self.fit_critics(rollout, spacing_reward.detach(), over, counted)

        unbounded = self.candidates(obs.flatten(1, 2)).view_as(nudges)
        residual = bounded(unbounded)
        with frozen(policy.clone):
            # Before the bound, so that the clone still pulls on a residual that has reached it.
            divergence, score = policy.divergence(obs, unbounded), policy.score(obs, residual, noise, level)
        if learning:
            objective = (
                self.return_term(advantage[..., 0], score)
                + self.spacing_term(advantage[..., 1], score)
                + self.pathwise_term(counted * spacing_reward, counted * self.cost(rollout), nudges, residual)
                - self.anchor_term(divergence, maturity)
            )
            gradients = self.agent_optimizer.gradients(-(counted * objective).mean((1, 2)).sum())
            self.agent_optimizer.step(self.clipping(gradients))
            policy.adopt(self.candidates, slice(len(policy.residuals.weights[0])))

        divergence = (counted * divergence.detach()).sum((1, 2)) / counted.sum((1, 2))
        logs = self.steer(rollout, counted, divergence, learning)
        return logs | {"policy/divergence": divergence, "model/ood_score": counted * rollout.ood_score.detach()}

    def spacing_reward(self, rollout: Rollout, counted: Tensor, maturity: Tensor) -> Tensor:
        """[C, T, P]: how far each step's features lie along its candidate's force."""
        along = (SATURATION * (rollout.features / SATURATION).tanh() * self.forces[:, None, None]).sum(-1)
        usual = (counted * along.detach()).sum((1, 2), keepdim=True) / counted.sum((1, 2), keepdim=True)
        return maturity * (along - usual)

    def cost(self, rollout: Rollout) -> Tensor:
        """[C, T, P], in typical rewards.

        The gradient of a few steps' learned rewards is greedy, and topples bodies. So only candidate 0 follows it, and
        only by the share of an episode that those steps span.
        """
        weights, reward = 2 * self.return_weights(), rollout.reward / self.typical.reward_size
        if not self.known.reward:
            reward = reward * ~self.differs() * min(1, self.steps / self.typical.length)
        limits = weights.clamp_min(1) / self.limit_multipliers()[:, None, None] * rollout.limit_cost
        return self.support_weight * rollout.ood_score + limits - weights * reward

    def fit_critics(self, rollout: Rollout, spacing_reward: Tensor, over: Tensor, counted: Tensor) -> Tensor:
        """Take one step, and return the normalised advantages [C, T, P, 2] in return and in spacing."""
        typical, gamma = self.typical, self.gamma
        # Rewards are centred, so terminating forgoes the typical ones to come. Getting lost costs their whole size.
        forgone = (rollout.terminated * typical.reward + rollout.lost * typical.reward_size) * gamma / (1 - gamma)
        reward = (rollout.reward - typical.reward - forgone) / typical.reward_size - rollout.limit_cost
        rewards = torch.stack([reward.detach(), spacing_reward], -1)
        states = torch.cat([rollout.obs, rollout.end.obs[:, None]], 1).detach()
        unit = 0.1 / (1 - gamma)  # Values sum many rewards.
        outputs = self.critics(states.flatten(1, 2)).view(*states.shape[:3], 2)
        cut = over & ~rollout.terminated & ~rollout.lost
        advantage = advantages(rewards, unit * outputs.detach(), over[..., None], cut[..., None], gamma, TRACE_DECAY)
        errors = smooth_l1_loss(
            outputs[:, :-1], outputs[:, :-1].detach() + advantage / unit, reduction="none", beta=OUTLIER
        )
        self.critic_optimizer.descend((counted[..., None] * errors).mean((1, 2, 3)).sum())
        advantage = counted[..., None] * advantage
        return (advantage / (advantage.std((1, 2), keepdim=True) + 1e-8)).clamp(-5, 5)

    def return_term(self, advantage: Tensor, score: Tensor) -> Tensor:
        """A likelihood-ratio gradient, which sees beyond the horizon."""
        return self.return_weights() * advantage * score

    def spacing_term(self, advantage: Tensor, score: Tensor) -> Tensor:
        """A likelihood-ratio gradient, for the spacing that lies beyond the horizon.

        A gradient through the model cannot see that an action hastens an episode's end. So the more episodes end within
        `FORESIGHT` steps, the more this term takes its place.
        """
        strength = self.forces.norm(dim=-1)[:, None, None]  # Normalising took it out of the advantage.
        return self.spacing_weights() * strength * (0.5 + 1.5 * self.ending) * advantage * score

    def pathwise_term(self, spacing_reward: Tensor, cost: Tensor, nudges: Tensor, residual: Tensor) -> Tensor:
        """The gradient through the model, of spacing and of `cost`.

        Through contacts it has heavy tails, so that a few actions would decide each update. Each is therefore clipped.
        """
        total = ((1 - self.ending) * self.spacing_weights() * spacing_reward - cost).sum()
        (gradients,) = torch.autograd.grad(total, nudges)
        lengths = gradients.norm(dim=-1)
        limit = OUTLIER * lengths.sqrt().mean((1, 2), keepdim=True).square() + 1e-12
        return (residual * gradients).sum(-1) * limit / lengths.clamp_min(limit)

    def anchor_term(self, divergence: Tensor, maturity: Tensor) -> Tensor:
        return self.anchor_weight * (maturity + OPENING_PULL * (1 - maturity)) * divergence

    def return_weights(self) -> Tensor:
        """[C, 1, 1]. Where the logs have no reward, candidate 0 seeks nothing and so remains their clone."""
        return self.reward_weight * torch.where(self.differs(), 1, SEEKING if self.profile.objectives.rewarded else 0)

    def spacing_weights(self) -> Tensor:
        """[C, 1, 1]"""
        return self.uniqueness_weight * self.differs() * self.multipliers()[:, None, None]

    def differs(self) -> Tensor:
        """[C, 1, 1]: true for all but candidate 0."""
        return torch.arange(len(self.forces), device=self.forces.device)[:, None, None] > 0

    @torch.no_grad()
    def steer(self, rollout: Rollout, counted: Tensor, divergence: Tensor, learning: bool) -> Logs:
        """Estimate each candidate's pessimistic return and mean state, and from those move its force and multiplier."""
        typical, averages, calm = self.typical, self.averages, counted & self.episodes.calm()
        pessimistic = rollout.reward - self.support_weight * typical.reward_size * rollout.ood_score
        tally = averages.tally(rollout._replace(reward=pessimistic), calm, typical.limit)
        # An episode may begin beyond a limit, through no fault of the agent's.
        broken = (calm & (rollout.excess > 0).any(-1) & (rollout.age > self.opening)).sum((1, 2)) / calm.sum((1, 2))
        score = (calm * rollout.ood_score).sum() / calm.sum()
        tally, divergence, broken, score = mean_over_processes(tally, divergence, broken, score)
        self.violations.lerp_(broken, 1 - MEMORY)
        averages.totals.mul_(MEMORY if learning else 1).add_(tally)
        if not learning:
            self.clone_ood_score.add_(score / BASELINE_UPDATES)
            return {}
        returns, mean_states = averages.estimate(averages.totals, typical.limit)
        # The spacing asked for grows over the first part of the stage, since a slow state would overshoot it.
        progress = self.agent_optimizer.steps / (self.agent_optimizer.planned_steps or 1)
        self.forces.lerp_(self.wanted_forces(mean_states, (0.2 + 2 * progress).clamp_max(1)), 0.1)
        # If agent 0 earns less than the clone did, it is the clone's short measurement that was too kind.
        gains = (returns - torch.minimum(self.clone_return, returns[0])) / (typical.reward_size * typical.length)
        loss = least_gain(gains[0], self.max_return_loss, typical) + self.max_return_loss - gains
        trusted = MOST_DIVERGENCE / (1 + (self.clone_ood_score / HALVING_SCORE) ** 2)
        self.multipliers.step(torch.maximum(loss / (MARGIN * self.max_return_loss), divergence / trusted))
        self.limit_multipliers.step(self.violations / (MARGIN * RARE))
        distances = (mean_states[:, None] - mean_states).norm(dim=-1)
        spacing = distances.sum() / max(1, len(returns) * (len(returns) - 1))
        return {"policy/multiplier": self.spacing_weights(), "model/return_loss": loss, "model/spacing": spacing}

    def conclude(self) -> None:
        if self.phase(self.updates_made - 1) != "model":
            self.make_agents()

    def make_agents(self) -> None:
        """Make checked agents from the trained candidates, and end with `keep_check`."""
        raise NotImplementedError

    def first_states(self) -> Position:
        """[EPISODES], for the check."""
        return self.episodes.starts(torch.arange(EPISODES, device=self.forces.device))

    def check(self, residuals: Residuals, most: Tensor | float = 1.0, halvings: int = HALVINGS) -> tuple[Check, Tensor]:
        """Their check with at most these shares of their residuals, and the held-out model's error."""
        policy, world, known = self.policy, self.held_out_world, self.known
        with frozen(policy, residuals, world):
            logged = self.episodes.starts(POOL + torch.arange(2048, device=self.forces.device))
            starts, effect = self.first_states(), noise_effect(policy, world, known, logged)
            return check(policy, residuals, world, known, starts, effect, self.max_return_loss, most, halvings)

    def keep_check(self, outcome: Check, error: Tensor) -> None:
        """Note the agents' check, and the held-out model's error."""
        self.policy.scales.copy_(outcome.scales[:, None, None])
        self.checked_gains.copy_(outcome.gains)
        self.checked_features.copy_(outcome.features)
        self.checked_violations.copy_(outcome.violations)
        self.model_error.copy_(error)
        self.checked.fill_(True)
        if (known := self.known).measures:
            self.population.measures = (known.measure_mean + known.measure_scale * self.checked_features).cpu()

    def wanted_spacing(self) -> float:
        return 0.0

    def after_evaluation(self, population: Population, results: dict[str, Any], played: list[list[Episode]]) -> None:
        if not self.checked:
            return
        typical, distances = self.typical, pair_distances(self.checked_features.cpu())
        unit = self.episode_length * population.scaling.reward_scale.item()
        objectives = self.profile.objectives
        if objectives.rewarded:
            results["checked_returns"] = (unit * (typical.reward + typical.reward_size * self.checked_gains)).tolist()
        if not played:
            results["differences"] = predicted_differences(self.checked_features, self.known, self.profile)
        if objectives.limits:
            results["violations"] = dict(zip(objectives.limits, self.checked_violations.T.tolist()))
        results |= {
            "residual_scales": self.policy.scales.flatten().tolist(),
            "check": {
                "logged_return": unit * typical.reward if objectives.rewarded else None,
                "model_error": self.model_error.item(),
                "model_trusted": self.model_error.item() <= TOLERANCE,
                "spacing": distances.mean().item() if len(distances) else None,
                "wanted_spacing": self.wanted_spacing(),
            },
        }
