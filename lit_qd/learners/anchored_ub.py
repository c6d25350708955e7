"""Anchored UB: Unique Behavior in minutes, by starting from the data's own behaviour instead of from nothing.

A clone N(μ(s), σ(s)) of the data's better episodes is the anchor, and agent m acts tanh(μ + σ·z_m(s)). Beside the
clone, a model learns where actions lead, which states the data has seen, and how they turned out. Each agent plays
inside that model, and its offsets z_m follow the gradient, through the model, of

    λ·U_m − (shortfall in reward and value) − (distance from the anchor) − (distance from the data's states)

U is the paper's uniqueness, log p_m − log mean_k p_k. Here p_m is a Gaussian around the agent's mean *state*, where
the paper uses its action distribution: different actions are cheap, and often lead to the same gait. An agent that
fails or earns too little in the model has its Gaussian narrowed, so that it settles for less distance. No simulator
is stepped.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, mse_loss, smooth_l1_loss

from lit_qd.datasets.profile import Profile
from lit_qd.datasets.weighting import episode_weights
from lit_qd.errors import InputError, require_positive, require_range
from lit_qd.functional.distributions import Gaussian, cloning_loss
from lit_qd.functional.diversity import uniqueness
from lit_qd.learners.offset_clones import supervised_updates
from lit_qd.networks.optim import clip_each
from lit_qd.networks.policies import LearnedOffsetPolicy
from lit_qd.networks.scaling import Scaling
from lit_qd.networks.stacked import frozen
from lit_qd.training.data.offline import OfflineData
from lit_qd.training.data.samplers import Sampler, WeightedSampler
from lit_qd.training.learner import Learner
from lit_qd.training.optim import Adam
from lit_qd.training.processes import mean_over_processes
from lit_qd.types import Logs, Transition
from lit_qd.world.model import MEMBERS, WorldModel
from lit_qd.world.rollouts import Ground, Imagination

# States and rewards are in standard deviations of the data, which is why one set of numbers serves any task.
BANDWIDTH = 0.53  # Of the Gaussian around an agent's mean state. Uniqueness saturates a few bandwidths apart.
BLUR = 0.3  # The noise that the denoiser learns to find.
LOST = 40.0  # A model rollout fails when its state has this many times a logged one's out-of-distribution score.
GAMMA = 0.99
OPENING = 0.3  # The share of an episode that is its opening.
OPENING_WEIGHT = 0.25  # What uniqueness counts for at an episode's start.
# At λ = 1, the share of its trials that an agent may fail, and of the reward that it may give up. The model fails
# more often than the world does.
FAILURE_RATE, SHORTFALL = 0.18, 0.06
AGENT_UPDATES = 1600
STARTS = 20_000  # Logged states from which imagined episodes begin.


class AnchoredUB(Learner):
    """The quick learner: agents grow apart from a clone of the data, inside a model of it."""

    default_batch_size = 1024
    eager_phases = ("agents",)  # Unrolled over the horizon, its graph would take minutes to compile.
    mean_states: Tensor  # [M, O]
    trial_record: Tensor  # [2, M], running means of failures per trial and of the share of reward given up.
    caution: Tensor  # [M]; an agent's bandwidth is divided by its exponential.

    def __init__(
        self,
        num_agents: int = 5,
        uniqueness_weight: float = 1.0,
        hidden_size: int = 256,
        reward_weight: float = 0.35,
        value_weight: float = 0.013,
        anchor_weight: float = 0.045,
        support_weight: float = 0.09,
        horizon: int = 32,
        imagined_episodes: int = 48,
        learning_rate: float = 3e-3,
        model_updates: int | None = None,
    ) -> None:
        """
        Args:
            num_agents: M, the size of the population.
            uniqueness_weight: λ, which trades return for diversity. With 0 the agents stay together.
            hidden_size: Width of the clone and the model. Each agent's own network is a quarter as wide.
            reward_weight: On imagined rewards below the data's best fifth.
            value_weight: On imagined states from which the data's episodes did worse than usual.
            anchor_weight: On the KL divergence of an agent from the clone.
            support_weight: On leaving the states that the data has seen.
            horizon: Imagined steps in each update. Gradients pass through all of them, or fewer if steps are coarse.
            imagined_episodes: How many each agent plays at once.
            learning_rate: At its peak.
            model_updates: Updates of the clone and the model; the rest of the run trains the agents. By default this
                follows the size of the data, up to 18 000, and 1600 updates of the agents come after.
        """
        super().__init__()
        require_range(1, num_agents=num_agents, horizon=horizon)
        require_range(1, model_updates=1 if model_updates is None else model_updates)
        require_range(4, hidden_size=hidden_size, imagined_episodes=imagined_episodes)
        require_range(0, uniqueness_weight=uniqueness_weight, reward_weight=reward_weight, value_weight=value_weight)
        require_range(0, anchor_weight=anchor_weight, support_weight=support_weight)
        if imagined_episodes % MEMBERS:
            raise InputError(f"imagined_episodes is {imagined_episodes}; set it to a multiple of {MEMBERS}.")
        require_positive(learning_rate=learning_rate)
        self.num_agents, self.uniqueness_weight, self.hidden_size = num_agents, uniqueness_weight, hidden_size
        self.reward_weight, self.value_weight = reward_weight, value_weight
        self.anchor_weight, self.support_weight = anchor_weight, support_weight
        self.horizon, self.imagined_episodes, self.learning_rate = horizon, imagined_episodes, learning_rate
        self.model_updates = model_updates

    @property
    def policy(self) -> LearnedOffsetPolicy:
        return self.population.policy  # type: ignore[return-value]

    def build(self, profile: Profile, scaling: Scaling) -> LearnedOffsetPolicy:
        statistics = profile.statistics
        assert statistics is not None
        scaling.standardize(statistics.obs_mean, statistics.obs_std)
        # Where every step earns about the same, as for staying alive, the reward's size stands in for its spread.
        scaling.reward_scale.fill_(
            statistics.reward_std if statistics.reward_std > 0 else statistics.reward_magnitude or 1
        )
        sizes = profile.spaces.obs_size, profile.spaces.action_size, self.hidden_size
        policy = LearnedOffsetPolicy(self.num_agents, *sizes)
        self.world = WorldModel(*sizes)
        self.model_optimizer = Adam(nn.ModuleList([policy.clone, self.world]), self.learning_rate)
        self.agent_optimizer = Adam(policy.offsets, self.learning_rate * 2 / 3)
        self.register_buffer("mean_states", 0.05 * torch.randn(self.num_agents, sizes[0]))
        self.register_buffer("trial_record", torch.zeros(2, self.num_agents))
        self.register_buffer("caution", torch.zeros(self.num_agents))
        self.imagination = Imagination(self.num_agents, self.imagined_episodes, self.horizon, sizes[0])
        return policy

    def setup_data(self, data: OfflineData) -> Sampler:
        """Favour the better episodes and their openings, and choose where model rollouts begin."""
        batch_size = self.batch_size_for(data)
        require_range(4, batch_size=batch_size)
        self.default_updates = (self.model_updates or supervised_updates(len(data.dataset), batch_size)) + AGENT_UPDATES
        dataset, scaling = data.dataset, self.population.scaling
        lengths, quality = dataset.episode_lengths, episode_weights(dataset)
        length, firsts = ((quality * lengths).sum() / quality.sum()).item(), dataset.episode_starts
        age = torch.arange(len(dataset)) - firsts.repeat_interleave(lengths)
        # The last quarter of each batch is drawn evenly, so that the model also learns from the data's failures.
        self.favoured = batch_size * 3 // 4
        weights = quality.repeat_interleave(lengths) * (1 + OPENING / (age / length + 0.05))
        sampler = WeightedSampler(dataset, batch_size, weights, self.favoured)

        generator = torch.Generator().manual_seed(0)
        evenly = torch.randint(len(dataset), (STARTS // 4,), generator=generator)
        rows = torch.cat([sampler.weighted_rows(STARTS - len(evenly), generator), evenly])
        logged = scaling(dataset.rows(rows))
        ground = Ground(
            first_obs=scaling.obs(dataset.obs[firsts[torch.multinomial(quality, STARTS, True, generator=generator)]]),
            any_obs=logged.obs,
            any_age=age[rows].float(),
            obs_low=scaling.obs(dataset.obs.amin(0)),
            obs_high=scaling.obs(dataset.obs.amax(0)),
            change_scale=(logged.next_obs - logged.obs).std(0).clamp_min(1e-3),
        )
        self.reward_mean = logged.reward.mean().item()
        usual = ((quality * dataset.episode_returns).sum() / quality.sum() / length / scaling.reward_scale).item()
        self.usual_reward, self.reward_size = usual - self.reward_mean, max(abs(usual), 0.25)
        self.imagination.setup(ground, length, int(lengths.max()))
        return sampler

    def setup_schedule(self) -> None:
        """A run of another length stretches both stages. A shorter one takes its cut from the model first."""
        total = self.total_updates
        agent_updates = max(total * AGENT_UPDATES // self.default_updates, min(total // 4, AGENT_UPDATES), 1)
        self.first_stage = self.stage_length(self.model_optimizer, "model_updates", max(1, total - agent_updates))
        self.model_optimizer.planned_steps = self.first_stage
        self.agent_optimizer.planned_steps = max(1, self.planned_updates - self.first_stage)

    def local_state(self) -> dict[str, Tensor]:
        return self.imagination.state_dict(prefix="imagination.")

    def phase(self, updates: int) -> str:
        return "model" if updates < self.first_stage else "agents"

    def work(self, updates: int) -> float:
        return updates + 8 * max(0, updates - self.first_stage)  # An update of the agents costs about nine others.

    def update(self, batch: Transition, phase: str) -> Logs:
        batch = batch._replace(reward=batch.reward - self.reward_mean)
        good = Transition(*(field[: self.favoured] for field in batch))
        return self.update_model(batch, good) if phase == "model" else self.update_agents(good)

    def update_model(self, batch: Transition, good: Transition) -> Logs:
        """Fit the dynamics to the whole batch, the clone and the denoiser to its `good` rows, the value to the rest."""
        outcome = self.world(batch.obs.expand(MEMBERS, -1, -1), batch.action.expand(MEMBERS, -1, -1))
        change = (batch.next_obs - batch.obs) / self.imagination.ground.change_scale
        # A terminal s′ may not be stored.
        errors = _robust(outcome.change - change).mean(-1)
        clean = good.obs[::2]  # The denoiser needs less data than the clone.
        noise = torch.randn_like(clean)
        losses = {
            "loss/cloning": cloning_loss(self.policy.clone(good.obs), good.action),
            "loss/dynamics": (errors * (1 - batch.terminated)).mean(),
            "loss/reward": _robust(outcome.reward - batch.reward).mean(),
            "loss/termination": binary_cross_entropy_with_logits(
                outcome.termination_logit, batch.terminated.expand(MEMBERS, -1)
            ),
            "loss/denoising": mse_loss(self.world.displacement(clean + BLUR * noise), noise),
            "loss/value": self.value_loss(Transition(*(field[self.favoured :] for field in batch))),
        }
        weights = {"loss/reward": 0.05, "loss/termination": 0.05}  # They share the dynamics' network.
        self.model_optimizer.descend(torch.stack([weights.get(key, 1) * loss for key, loss in losses.items()]).sum())
        return losses

    def value_loss(self, batch: Transition) -> Tensor:
        """The temporal-difference error of the logged behaviour's value."""
        value, following = self.world.value(torch.stack([batch.obs, batch.next_obs]))
        # Rewards are centred, so an ending is worth the loss of all average rewards to come.
        following = torch.where(batch.terminated > 0, -self.reward_mean / (1 - GAMMA), following.detach())
        return mse_loss(value, batch.reward + GAMMA * following)

    def update_agents(self, good: Transition) -> Logs:
        """Play on in the model, and move every agent's offsets up the gradient of its objective."""
        world = self.world
        with frozen(self.policy.clone, world):
            rollout = self.imagination.play(self.policy, world)
            value = world.value(rollout.obs[:, ::4]) - _quantile(world.value(good.obs), 0.4)
            away, usual = world.displacement(rollout.obs.detach()), world.displacement(good.obs).square().mean(-1)
        ood_score = away.square().mean(-1) / usual.mean()  # [M, H, P]; about 1 on the data.
        going = ((ood_score < LOST) & ~rollout.terminated).cumprod(1)

        # An episode's opening is thinly logged and a fall there costs the most, so agents are hardly pushed in it.
        maturity = (self.imagination.age[:, None] / (OPENING * self.imagination.length)).clamp_max(1) ** 4
        bonus = self.state_uniqueness(rollout.obs, going * (OPENING_WEIGHT + (1 - OPENING_WEIGHT) * maturity))
        # Only shortfalls count. An agent that chases more than the data shows finds the model's mistakes.
        reward_gap = (maturity * going * (_quantile(good.reward, 0.8) - rollout.reward).relu()).mean((1, 2))
        value_gap = (maturity * going[:, ::4] * (-value).relu()).mean((1, 2))
        divergence = 0.5 * rollout.offset.square().sum(-1).mean((1, 2))
        # Only its gradient matters: that of −log p(s), on states further out than the data's median.
        excess = (1 - _quantile(usual, 0.5) / usual.mean() / ood_score.clamp_min(1e-6)).relu()
        straying = (going * excess * (away * rollout.obs).sum(-1)).mean((1, 2))

        loss = -self.uniqueness_weight * (-self.caution).exp() * bonus  # So that a narrower U pushes no harder.
        loss = loss + self.reward_weight * reward_gap + self.value_weight * value_gap
        # A model of coarse steps is easier to exploit, so the anchor holds harder there.
        loss = loss + self.anchor_weight / self.imagination.fineness * divergence + self.support_weight * straying
        # Gradients through many steps of contact have heavy tails.
        self.agent_optimizer.step(clip_each(self.agent_optimizer.gradients(loss.sum()), 0.07))

        # An ending that the data values, such as reaching a goal, is no failure.
        succeeded = (rollout.terminated & (ood_score < LOST).cumprod(1).bool()).any(1) & (value[:, 0] > 0)
        self.adjust_caution((going[:, -1] == 0) & ~succeeded, rollout.reward.detach(), going)
        self.imagination.advance(rollout, going[:, -1] > 0)
        return {
            "policy/uniqueness": bonus,
            "policy/divergence": divergence,
            "policy/caution": self.caution,
            "imagined/reward_gap": reward_gap,
            "imagined/value_gap": value_gap,
            "imagined/ood_score": ood_score.clamp_max(LOST),
            "imagined/failures": self.trial_record[0],
            "imagined/shortfall": self.trial_record[1],
        }

    def state_uniqueness(self, obs: Tensor, weight: Tensor) -> Tensor:
        """[M]: the mean of U over a Gaussian around each agent's mean state, which weighs `obs` by `weight`."""
        weight = weight[..., None]
        total = weight.sum((1, 2))
        latest = torch.where(total > 0, (weight * obs).sum((1, 2)) / total.clamp_min(1e-6), self.mean_states)
        # One update's mean is noisy. So the value is a running mean, and only the gradient is this update's.
        self.mean_states.lerp_(mean_over_processes(latest.detach())[0], 0.05)
        own = self.mean_states + latest - latest.detach()
        # U is sampled at every agent's bandwidth, and each agent keeps the value at its own.
        bandwidth = BANDWIDTH * (-self.caution).exp()
        means = (own[:, None] / bandwidth[:, None]).repeat_interleave(128, 1)  # [M, M·128, O]
        visits = Gaussian(means, torch.zeros_like(means))
        return uniqueness(visits, visits.sample()).unflatten(1, (self.num_agents, -1)).mean(-1).diagonal()

    def adjust_caution(self, failed: Tensor, reward: Tensor, going: Tensor) -> None:
        """Raise the caution of agents whose trials fail too often or earn too little, and lower the others'.

        Args:
            failed: [M, P], the episodes that have just failed.
            reward: [M, H, P], centred.
            going: [M, H, P], the steps that count.
        """
        trials, length = self.imagination.trials, self.imagination.length
        failures = failed[:, :trials].float().mean(-1) * max(1, length / self.horizon)
        shortfall = (going * (self.usual_reward - reward))[..., :trials].mean((1, 2)) / self.reward_size
        self.trial_record.lerp_(mean_over_processes(torch.stack([failures, shortfall]))[0], 0.03)
        strain = torch.maximum(self.trial_record[0] / FAILURE_RATE, self.trial_record[1] / SHORTFALL)
        self.caution.add_(0.002 * (strain - self.uniqueness_weight).clamp_max(4)).clamp_(0, 2)


def _quantile(values: Tensor, share: float) -> Tensor:
    return values.sort().values[int(share * len(values))]


def _robust(error: Tensor) -> Tensor:
    """Nearly the absolute error, so that rare impacts do not drown the rest."""
    return smooth_l1_loss(error, torch.zeros_like(error), reduction="none", beta=0.1)
