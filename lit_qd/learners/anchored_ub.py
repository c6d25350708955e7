"""Anchored UB: good and different agents in minutes, by starting from the data's own behaviour.

A clone N(μ(s), σ(s)) of the data's better episodes is the anchor, and agent m acts μ + σ·z_m(s). Two models of the logs
are fitted beside it. In the first, each agent's residual z_m climbs

    w_m·(spacing from the others) + return − KL from the clone − out-of-distribution score

The multiplier w_m falls while the agent gives up too much return or strays too far from the clone. Agent 0 has w = 0,
and so seeks return alone. In the second model each agent is then checked, and pulled back towards the clone until it
passes. No simulator is stepped.

Where the UB paper rewards unlike actions, this pushes mean *states* apart, with the force of DOMiNO (Zahavy et al.,
2023): different actions are cheap, and often lead to the same gait.
"""

import math
import sys
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import smooth_l1_loss

from lit_qd.datasets.profile import Profile
from lit_qd.errors import InputError, require_positive, require_range
from lit_qd.folder import RunFolder
from lit_qd.networks.optim import clip_each
from lit_qd.networks.policies import CategoricalResidualPolicy, GaussianResidualPolicy
from lit_qd.networks.policies.residual import ResidualPolicy
from lit_qd.networks.population import Population
from lit_qd.networks.scaling import Scaling
from lit_qd.networks.stacked import StackedMLP, frozen
from lit_qd.training.algorithm import SHORTEST_PLAN
from lit_qd.training.data.offline import OfflineData
from lit_qd.training.data.samplers import Sampler, WeightedSampler
from lit_qd.training.learner import Learner
from lit_qd.training.optim import Adam, Muon
from lit_qd.training.processes import mean_over_processes
from lit_qd.types import Episode, Logs, Transition
from lit_qd.world.check import MODEL_NOISE, TOLERANCE, check
from lit_qd.world.coverage import LONGEST, POOL, Coverage
from lit_qd.world.model import MEMBERS, Units, WorldModel
from lit_qd.world.rollouts import EpisodeAverages, Rollout, unroll, until_first

AGENT_UPDATES = 1000  # Spacing still grows beyond this, but slowly.
BASELINE_UPDATES = 24  # The first of those measure the clone and fit the critics, and move no agent.
FORESIGHT = 200  # Steps that the discount looks ahead, which must span a slow gait's cycle.
TRACE_DECAY = 0.93  # The λ of generalised advantage estimation.
MARGIN = 0.7  # Training uses this share of `max_return_loss`, so that most agents pass the check as they are.
# Failures that no model foresees add up over an episode. So both of these are for the longest episodes, and are
# loosened by the square root of how much shorter the logged ones are.
MOST_DIVERGENCE = 1.5  # Nats a step from the clone.
OPENING = 0.25  # The share of an episode in which agents are hardly pushed: it is thinly logged, and a fall costs most.


def spacing_force(mean_states: Tensor, spacing: Tensor) -> Tensor:
    """[M, O], at most 1 long: away from the agents that are nearer than `spacing`, and back towards the others."""
    apart = mean_states[:, None] - mean_states
    distance = apart.norm(dim=-1, keepdim=True)
    force = ((1 - (distance / spacing) ** 3).clamp_min(-1) * apart / distance.clamp_min(1e-6)).sum(1)
    return force / force.norm(dim=-1, keepdim=True).clamp_min(1)


def advantages(reward: Tensor, values: Tensor, over: Tensor, cut: Tensor, gamma: float) -> Tensor:
    """Generalised advantage estimates [M, T, ...], from `values` [M, T + 1, ...].

    Nothing follows a step that is `over`. One that is also `cut` by a time limit is taken to be as good as expected.
    """
    errors = (reward + gamma * ~over * values[:, 1:] - values[:, :-1]) * ~cut
    estimates = [errors[:, -1]]
    for error, decay in zip(errors.unbind(1)[-2::-1], (gamma * TRACE_DECAY * ~over).unbind(1)[-2::-1]):
        estimates.append(error + decay * estimates[-1])
    return torch.stack(estimates[::-1], 1)


class AnchoredUB(Learner):
    """The quick learner: agents grow apart from a clone of the data in a model of it, and are checked in another."""

    actions = ("continuous", "discrete")
    default_batch_size = 2048
    eager_phases = ("baseline", "agents")  # Unrolled over the horizon, their graphs would take minutes to compile.

    obs: Tensor  # [M, P, O]. Model episodes go on from one update to the next, so agents meet what their habits cause.
    age: Tensor  # [M, P], or −1 once an episode is over.
    forces: Tensor  # [M, O]
    log_multipliers: Tensor  # [M]
    clone_return: Tensor
    usual_gradient: Tensor  # [M, 1, 1], a running mean of each agent's gradient norm.
    checked: Tensor  # Whether the three below describe the present weights.
    checked_gains: Tensor  # [M]
    checked_states: Tensor  # [M, O]
    model_error: Tensor
    first_obs: Tensor  # [POOL, O], like the three below from the logs and so not saved.
    logged_obs: Tensor
    logged_action: Tensor
    logged_age: Tensor

    def __init__(
        self,
        num_agents: int = 5,
        max_return_loss: float = 0.1,
        spacing: float = 1.4,
        uniqueness_weight: float = 1.0,
        hidden_size: int = 192,
        reward_weight: float = 0.5,
        anchor_weight: float = 0.02,
        support_weight: float = 0.2,
        horizon: int = 24,
        imagined_episodes: int = 48,
        learning_rate: float = 5e-3,
        model_updates: int | None = None,
    ) -> None:
        """
        Args:
            num_agents: M, the size of the population. Agent 0 seeks return alone.
            max_return_loss: The share of the logs' return that an agent may give up for being different.
            spacing: The distance wanted between agents' mean states, in standard deviations of the data.
            uniqueness_weight: λ, which scales the push towards that spacing. With 0 every agent seeks return alone.
            hidden_size: Width of the clone. The models are five sixths as wide, and each agent's own networks a third.
            reward_weight: On the normalised advantage in return. It is doubled for agent 0.
            anchor_weight: On the KL divergence of an agent from the clone.
            support_weight: The share of a typical reward that a step loses for each unit of out-of-distribution score.
            horizon: Steps of the model in each update, through which gradients pass.
            imagined_episodes: How many model episodes each agent plays at once.
            learning_rate: At its peak, for the clone and the models. The agents' is half of it.
            model_updates: Updates of the clone and the models; the rest of the run trains the agents. By default this
                follows the size of the data, up to 3500, and 1000 updates of the agents come after.
        """
        super().__init__()
        require_range(1, num_agents=num_agents, horizon=horizon)
        require_range(1, model_updates=1 if model_updates is None else model_updates)
        require_range(4, hidden_size=hidden_size, imagined_episodes=imagined_episodes)
        require_range(0, uniqueness_weight=uniqueness_weight, reward_weight=reward_weight)
        require_range(0, anchor_weight=anchor_weight, support_weight=support_weight)
        if imagined_episodes % MEMBERS:
            raise InputError(f"imagined_episodes is {imagined_episodes}; set it to a multiple of {MEMBERS}.")
        require_positive(max_return_loss=max_return_loss, spacing=spacing, learning_rate=learning_rate)
        self.num_agents, self.max_return_loss, self.spacing = num_agents, max_return_loss, spacing
        self.uniqueness_weight, self.hidden_size, self.reward_weight = uniqueness_weight, hidden_size, reward_weight
        self.anchor_weight, self.support_weight = anchor_weight, support_weight
        self.horizon, self.imagined_episodes, self.learning_rate = horizon, imagined_episodes, learning_rate
        self.model_updates = model_updates

    @property
    def policy(self) -> ResidualPolicy:
        return self.population.policy  # type: ignore[return-value]

    def build(self, profile: Profile, scaling: Scaling) -> ResidualPolicy:
        statistics, spaces, agents = profile.statistics, profile.spaces, self.num_agents
        assert statistics is not None
        if spaces.pixels:
            raise InputError("AnchoredUB cannot model pixels. Use --model=DiscreteUB or SORL.")
        scaling.standardize(statistics.obs_mean, statistics.obs_std)
        scaling.reward_scale.fill_(statistics.reward_magnitude or 1)
        obs_size, action_size = spaces.obs_size, spaces.action_choices or spaces.action_size
        kind = CategoricalResidualPolicy if spaces.action_choices else GaussianResidualPolicy
        policy = kind(agents, obs_size, action_size, self.hidden_size)
        self.world = WorldModel(obs_size, action_size, self.hidden_size * 5 // 6)
        self.held_out_world = WorldModel(obs_size, action_size, self.hidden_size * 5 // 6)
        self.critics = StackedMLP(agents, obs_size, 2, self.hidden_size // 3, 2, 1e-3, smooth=True)  # Return, spacing.
        self.model_optimizer = Muon(nn.ModuleList([policy.clone, self.world, self.held_out_world]), self.learning_rate)
        self.agent_optimizer = Adam(policy.residuals, self.learning_rate / 2)
        self.critic_optimizer = Adam(self.critics, self.learning_rate / 2)
        self.averages = EpisodeAverages(agents, obs_size)
        buffers = {
            "obs": torch.zeros(agents, self.imagined_episodes, obs_size),
            "age": torch.full((agents, self.imagined_episodes), -1.0),
            "forces": torch.randn(agents, obs_size) / obs_size**0.5,  # The agents begin alike, and this parts them.
            "log_multipliers": torch.full((agents,), -2.0),
            "clone_return": torch.zeros(()),
            "usual_gradient": torch.zeros(agents, 1, 1),
            "checked": torch.zeros((), dtype=torch.bool),
            "checked_gains": torch.zeros(agents),
            "checked_states": torch.zeros(agents, obs_size),
            "model_error": torch.zeros(()),
        }
        for name, value in buffers.items():
            self.register_buffer(name, value)
        return policy

    def setup_data(self, data: OfflineData) -> Sampler:
        """Favour the better episodes and their rare states, and choose where model rollouts begin."""
        dataset, batch_size = data.dataset, self.batch_size_for(data)
        require_range(2 * MEMBERS, batch_size=batch_size)
        self.default_updates = (self.model_updates or min(3500, round(8 * len(dataset) ** 0.5))) + AGENT_UPDATES
        logged = self.population.scaling(dataset.transitions)
        coverage, units = Coverage.of(dataset, logged), Units.of(logged)
        self.typical = coverage.typical
        self.exposure, self.gamma = (self.typical.length / LONGEST) ** 0.5, 1 - 1 / min(self.typical.length, FORESIGHT)
        self.world.set_units(units)
        self.held_out_world.set_units(units)
        pools = {
            "first_obs": logged.obs[coverage.first_rows],
            "logged_obs": logged.obs[coverage.rows],
            "logged_action": self.policy.as_vector(logged.action[coverage.rows]),
            "logged_age": coverage.ages.float(),
        }
        for name, value in pools.items():
            self.register_buffer(name, value, persistent=False)
        # The last quarter of each batch is drawn evenly, so that the models also learn from the data's failures.
        return WeightedSampler(dataset, batch_size, coverage.weights, batch_size * 3 // 4)

    def setup_schedule(self) -> None:
        """A run of another length stretches both stages. A shorter one takes its cut from the model first."""
        total = self.total_updates
        agent_updates = max(total * AGENT_UPDATES // self.default_updates, min(total // 4, AGENT_UPDATES), 1)
        self.first_stage = self.stage_length(self.model_optimizer, "model_updates", max(1, total - agent_updates))
        self.model_optimizer.planned_steps = self.first_stage
        self.agent_optimizer.planned_steps = max(1, self.planned_updates - self.first_stage - BASELINE_UPDATES)

    def finish(self, folder: RunFolder) -> dict[str, Any]:
        if not self.checked:
            print(f"The agents are unchecked, as the run has fewer than {SHORTEST_PLAN} updates.", file=sys.stderr)
        return {}

    def local_state(self) -> dict[str, Tensor]:
        return {"obs": self.obs, "age": self.age}

    def phase(self, updates: int) -> str:
        if updates < self.first_stage:
            return "model"
        return "baseline" if updates < self.first_stage + BASELINE_UPDATES else "agents"

    def work(self, updates: int) -> float:
        return updates + 2 * max(0, updates - self.first_stage)  # An update of the agents costs about three others.

    def begin(self, phase: str) -> None:
        if phase == "baseline":
            self.world.calibrate(self.logged_obs, self.logged_action)
            self.held_out_world.calibrate(self.logged_obs, self.logged_action)
            self.averages.totals.zero_()
        elif phase == "agents":
            pooled = self.averages.totals.sum(0, keepdim=True)
            self.clone_return.copy_(self.averages.estimate(pooled, self.typical.limit)[0][0])

    def update(self, batch: Transition, phase: str) -> Logs:
        self.checked.zero_()
        self.policy.scales.fill_(1)
        return self.update_models(batch) if phase == "model" else self.update_agents(learning=phase == "agents")

    def update_models(self, batch: Transition) -> Logs:
        """Fit the clone to favoured rows, and the two models to different rows of the whole batch."""
        half, count = len(batch.obs) // 2, len(batch.obs) // (2 * MEMBERS) * 2 * MEMBERS
        losses = {"loss/cloning": self.policy.cloning_loss(batch.obs[:half], batch.action[:half])}
        batch = batch._replace(action=self.policy.as_vector(batch.action))
        for first, (name, world) in enumerate({"loss": self.world, "held_out_loss": self.held_out_world}.items()):
            terms = world.losses(Transition(*(field[first:count:2] for field in batch)))
            losses |= {f"{name}/{term}": value for term, value in terms.items()}
        self.model_optimizer.descend(torch.stack(list(losses.values())).sum())
        return losses

    def update_agents(self, learning: bool) -> Logs:
        """Play on in the model, fit the critics, and move every agent's residual up the gradient of its objective."""
        policy, noise = self.policy, self.policy.noise(self.horizon, self.imagined_episodes)
        with frozen(policy.clone, self.world):
            rollout = self.play_on(noise)
            divergence, score = policy.divergence_and_score(rollout.obs.detach().flatten(1, 2), noise.flatten(0, 1))
        divergence, score = divergence.view_as(rollout.reward), score.view_as(rollout.reward)
        over = rollout.terminated | rollout.lost | (rollout.age >= self.typical.limit - 1)
        counted = until_first(over)
        # Rises from 0 to 1 over an episode's opening.
        maturity = ((rollout.age + 1) / (OPENING * self.exposure * self.typical.length)).clamp_max(1) ** 3

        spacing_reward = self.spacing_reward(rollout, counted, maturity)
        advantage = self.fit_critics(rollout, spacing_reward.detach(), over, counted)
        objective = (
            self.return_term(advantage[..., 0], score)
            + self.spacing_term(spacing_reward, advantage[..., 1], score)
            - self.anchor_term(divergence, maturity)
            - self.support_weight * rollout.ood_score
        )
        if learning:
            self.climb((counted * objective).mean((1, 2)).sum())

        divergence = (counted * divergence.detach()).sum((1, 2)) / counted.sum((1, 2))
        logs = self.steer(rollout, counted, divergence, learning)
        # An episode also ends at random, so that many beginnings are seen.
        going = ~over.any(1) & (torch.rand_like(self.age) > self.horizon / (2 * FORESIGHT))
        self.obs.copy_(rollout.last_obs.detach())
        self.age.copy_(torch.where(going, self.age + self.horizon, -1))
        return logs | {"policy/divergence": divergence, "model/ood_score": counted * rollout.ood_score}

    def play_on(self, noise: Tensor) -> Rollout:
        """Replace the episodes that are over, a third of them from a first state, and take the next steps of all."""
        rows = torch.randint(POOL, self.age.shape, device=self.age.device)
        over, midway = self.age < 0, rows % 3 > 0
        start = torch.where(midway[..., None], self.logged_obs[rows], self.first_obs[rows])
        self.age.copy_(torch.where(over, midway * self.logged_age[rows], self.age))

        def act(obs: Tensor, step: int) -> Tensor:
            return self.policy.noisy_action(obs, self.policy.residual(obs), noise[step])

        model_noise = MODEL_NOISE * (3 - 2 * self.calm()[:, None])
        return unroll(
            self.world, act, torch.where(over[..., None], start, self.obs), self.age, self.horizon, model_noise
        )

    def calm(self) -> Tensor:
        """[P]: the half of the episodes that show how an agent fares. The rest are disturbed more, for recovery."""
        return torch.arange(self.imagined_episodes, device=self.age.device) < self.imagined_episodes // 2

    def spacing_reward(self, rollout: Rollout, counted: Tensor, maturity: Tensor) -> Tensor:
        """[M, T, P]: how far each state lies along its agent's force."""
        # Saturating, since otherwise the cheapest way to move a mean is a rare and dangerous excursion.
        along = (2 * (rollout.obs / 2).tanh() * self.forces[:, None, None]).sum(-1)
        usual = (counted * along.detach()).sum((1, 2), keepdim=True) / counted.sum((1, 2), keepdim=True)
        return maturity * (along - usual)

    def fit_critics(self, rollout: Rollout, spacing_reward: Tensor, over: Tensor, counted: Tensor) -> Tensor:
        """Take one step, and return the normalised advantages [M, T, P, 2] in return and in spacing."""
        typical, gamma = self.typical, self.gamma
        # Rewards are centred, so terminating forgoes the typical ones to come. Getting lost costs their whole size.
        forgone = (rollout.terminated * typical.reward + rollout.lost * typical.reward_size) * gamma / (1 - gamma)
        rewards = torch.stack([(rollout.reward - typical.reward - forgone) / typical.reward_size, spacing_reward], -1)
        states = torch.cat([rollout.obs, rollout.last_obs[:, None]], 1).detach()
        unit = 0.1 / (1 - gamma)  # Values sum many rewards.
        outputs = self.critics(states.flatten(1, 2)).view(*states.shape[:3], 2)
        cut = over & ~rollout.terminated & ~rollout.lost
        advantage = advantages(rewards, unit * outputs.detach(), over[..., None], cut[..., None], gamma)
        errors = smooth_l1_loss(outputs[:, :-1], outputs[:, :-1].detach() + advantage / unit, reduction="none", beta=3)
        self.critic_optimizer.descend((counted[..., None] * errors).mean((1, 2, 3)).sum())
        advantage = counted[..., None] * advantage
        return (advantage / (advantage.std((1, 2), keepdim=True) + 1e-8)).clamp(-5, 5)

    def return_term(self, advantage: Tensor, score: Tensor) -> Tensor:
        """A likelihood-ratio gradient. That of a few steps' rewards through the model is greedy, and topples bodies."""
        seeks = torch.arange(self.num_agents, device=score.device)[:, None, None] == 0
        return self.reward_weight * (1 + seeks) * advantage * score

    def spacing_term(self, reward: Tensor, advantage: Tensor, score: Tensor) -> Tensor:
        """The gradient through the model, which is precise, plus a likelihood-ratio one, which sees further."""
        strength = self.forces.norm(dim=-1)[:, None, None]  # Normalising took it out of the advantage.
        return self.multipliers()[:, None, None] * (reward + strength * advantage * score / 2)

    def anchor_term(self, divergence: Tensor, maturity: Tensor) -> Tensor:
        """The clone pulls four times as hard at the start of an episode."""
        return self.anchor_weight * (4 - 3 * maturity) * divergence

    def multipliers(self) -> Tensor:
        """[M]: each agent's weight on spacing."""
        others = torch.arange(self.num_agents, device=self.age.device) > 0
        return self.uniqueness_weight * others * self.log_multipliers.exp()

    def climb(self, objective: Tensor) -> None:
        """Gradients through many steps of contact have heavy tails, so each agent's is cut to its usual length."""
        gradients = self.agent_optimizer.gradients(-objective)
        norms = torch.stack([gradient.square().sum((1, 2), keepdim=True) for gradient in gradients]).sum(0).sqrt()
        usual = torch.where(self.usual_gradient > 0, self.usual_gradient, norms)
        self.usual_gradient.copy_(usual.lerp(torch.minimum(norms, 1.5 * usual), 0.05))
        self.agent_optimizer.step(clip_each(gradients, self.usual_gradient.clamp_min(1e-12)))

    @torch.no_grad()
    def steer(self, rollout: Rollout, counted: Tensor, divergence: Tensor, learning: bool) -> Logs:
        """Estimate each agent's pessimistic return and mean state, and from those move its force and its multiplier."""
        typical, averages = self.typical, self.averages
        pessimistic = rollout.reward - self.support_weight * typical.reward_size * rollout.ood_score
        tally = averages.tally(rollout._replace(reward=pessimistic), counted & self.calm(), typical.limit)
        tally, divergence = mean_over_processes(tally, divergence)
        averages.totals.mul_(0.96 if learning else 1).add_(tally)
        if not learning:
            return {}
        returns, mean_states = averages.estimate(averages.totals, typical.limit)
        # The spacing asked for grows over the first part of the stage, since a slow state would overshoot it.
        progress = self.agent_optimizer.steps / (self.agent_optimizer.planned_steps or 1)
        self.forces.lerp_(spacing_force(mean_states, self.spacing * (0.2 + 2 * progress).clamp_max(1)), 0.1)
        # If agent 0 earns less than the clone did, it is the clone's short measurement that was too kind.
        loss = (torch.minimum(self.clone_return, returns[0]) - returns) / (typical.reward_size * typical.length)
        strain = torch.maximum(loss / (MARGIN * self.max_return_loss), divergence * self.exposure / MOST_DIVERGENCE)
        self.log_multipliers.sub_(0.015 * (strain - 1).clamp(-1, 1.5)).clamp_(-5, 0)
        distances = (mean_states[:, None] - mean_states).norm(dim=-1)
        spacing = distances.sum() / max(1, self.num_agents * (self.num_agents - 1))
        return {"policy/multiplier": self.multipliers(), "model/return_loss": loss, "model/spacing": spacing}

    def conclude(self) -> None:
        """Check the agents in the held-out model, and pull back those that fall short."""
        if self.phase(self.updates_made - 1) == "model":
            return
        with frozen(self.policy, self.held_out_world):
            limits = self.max_return_loss, self.support_weight
            outcome = check(self.policy, self.held_out_world, self.first_obs, self.typical, *limits)
        buffers = self.policy.scales, self.checked_gains, self.checked_states, self.model_error
        for buffer, value in zip(buffers, mean_over_processes(*outcome)):
            buffer.copy_(value.view_as(buffer))
        self.checked.fill_(True)

    def after_evaluation(self, population: Population, results: dict[str, Any], played: list[list[Episode]]) -> None:
        if not self.checked:
            return
        typical, distances = self.typical, torch.pdist(self.checked_states.cpu()).tolist()
        unit = typical.length * population.scaling.reward_scale.item()
        results |= {
            "checked_returns": (unit * (typical.reward + typical.reward_size * self.checked_gains)).tolist(),
            "residual_scales": self.policy.scales.flatten().tolist(),
            "check": {
                "logged_return": unit * typical.reward,
                "model_error": self.model_error.item(),
                "model_trusted": self.model_error.item() <= TOLERANCE,
                "spacing": math.fsum(distances) / len(distances) if distances else None,
                "wanted_spacing": self.spacing if self.uniqueness_weight else 0.0,
            },
        }
