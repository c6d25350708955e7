"""Fitting a clone and models of the logs. It is AnchoredUB's first stage, and all that estimates of returns need."""

from typing import ClassVar, Self

import torch
from torch import Tensor, nn

from lit_qd import hardware
from lit_qd.datasets.dataset import Dataset
from lit_qd.datasets.profile import Profile
from lit_qd.errors import InputError, require_positive, require_range
from lit_qd.networks.policies import CategoricalResidualPolicy, GaussianResidualPolicy
from lit_qd.networks.policies.residual import ResidualPolicy
from lit_qd.networks.scaling import Scaling
from lit_qd.networks.stacked import set_precision
from lit_qd.training.data.samplers import Sampler, WeightedSampler
from lit_qd.training.learner import Learner
from lit_qd.training.optim import Muon
from lit_qd.training.regularization import AdaptiveDecay
from lit_qd.types import Logs, Transition
from lit_qd.world.coverage import Coverage, rarity
from lit_qd.world.known import Known
from lit_qd.world.model import MEMBERS, Units, WorldModel

MODEL_UPDATES, MOST_MODEL_UPDATES = 8, 3500  # The first is for each √step of the logs. Larger logs gain little more.


class ModelLearner(Learner):
    """A clone of the logs' better episodes, and a model of their dynamics for each of `world_tags`."""

    actions = ("continuous", "discrete")
    needs_reward = False
    default_batch_size = 1024
    num_agents = 1
    blended = 0  # See `ResidualPolicy`.
    world_tags: ClassVar[dict[str, str]] = {"world": "loss"}  # Each model's attribute, and where its losses are logged.
    # Models that also see the clone's rows fit the better episodes closer, but take their luck for the rule.
    models_share_rows: ClassVar[bool] = False

    world: WorldModel
    logged_obs: Tensor  # [POOL, I] and [POOL, A], from the logs and so not saved.
    logged_action: Tensor

    def __init__(self, hidden_size: int = 160, learning_rate: float = 5e-3, model_updates: int | None = None) -> None:
        super().__init__()
        require_range(1, model_updates=1 if model_updates is None else model_updates)
        require_range(4, hidden_size=hidden_size)
        require_positive(learning_rate=learning_rate)
        self.hidden_size, self.learning_rate, self.model_updates = hidden_size, learning_rate, model_updates

    @classmethod
    def fitted(cls, dataset: Dataset, updates: int, device: torch.device) -> Self:
        """Fit without a Trainer, so that nothing is logged or written. The result is on the CPU."""
        learner = cls()
        learner.bind(dataset.profile())
        sampler = learner.set_logs_to_fit(dataset, learner.default_batch_size)
        learner.model_optimizer.planned_steps = updates
        set_precision(learner.to(device), hardware.fastest_precision(device.type == "cuda"))
        sampler.move_to(device)
        for _ in range(updates):
            learner.update(learner.population.scaling(sampler.draw()), "model")
        learner.calibrate()
        return learner.cpu()

    @property
    def policy(self) -> ResidualPolicy:
        return self.population.policy  # type: ignore[return-value]

    @property
    def worlds(self) -> list[WorldModel]:
        """No agent is ever trained in the last."""
        return [getattr(self, name) for name in self.world_tags]

    def build(self, profile: Profile, scaling: Scaling) -> ResidualPolicy:
        statistics, spaces = profile.statistics, profile.spaces
        assert statistics is not None
        if spaces.pixels:
            raise InputError(f"{type(self).__name__} cannot model pixels. Use --model=DiscreteUB or SORL.")
        scaling.standardize(statistics.obs_mean, statistics.obs_std)
        scaling.reward_scale.fill_(statistics.reward_magnitude or 1)
        kind = CategoricalResidualPolicy if spaces.action_choices else GaussianResidualPolicy
        policy = kind(self.num_agents, spaces.input_size, spaces.action_width, self.hidden_size, self.blended)
        if isinstance(policy, CategoricalResidualPolicy):
            policy.restricted = scaling.restricted
        for name in self.world_tags:
            self.add_module(name, WorldModel(spaces, self.hidden_size))
        self.known = Known(scaling, profile.objectives)
        self.model_optimizer = Muon(nn.ModuleList([policy.clone, *self.worlds]), self.learning_rate)
        self.regularizer = AdaptiveDecay([policy.clone, *(world.net for world in self.worlds)])
        return policy

    def first_stage_for(self, dataset: Dataset) -> int:
        return self.model_updates or min(MOST_MODEL_UPDATES, round(MODEL_UPDATES * len(dataset) ** 0.5))

    def set_logs(self, dataset: Dataset) -> tuple[Transition, Coverage]:
        """Take what the models need of the logs without learning it. Returns those, scaled, and what they cover."""
        logged = self.population.scaling(dataset.transitions)
        coverage, units = Coverage.of(dataset, logged), Units.of(logged, dataset.spaces)
        self.typical, self.episode_length = coverage.typical, coverage.episode_length
        for world in self.worlds:
            world.set_units(units)
        self.known.set_logs(logged, coverage)
        self.register_buffer("logged_obs", logged.obs[coverage.rows], persistent=False)
        self.register_buffer("logged_action", self.policy.as_vector(logged.action[coverage.rows]), persistent=False)
        return logged, coverage

    def set_logs_to_fit(self, dataset: Dataset, batch_size: int) -> Sampler:
        """The sampler favours the better episodes and their rare states."""
        require_range(len(self.worlds) * MEMBERS, batch_size=batch_size)
        logged, coverage = self.set_logs(dataset)
        weights = coverage.weights * rarity(logged.obs, self.logged_obs[:1024])
        # The rest of each batch is drawn evenly, so that the models also learn from the data's failures.
        favoured = batch_size * 3 // 4 if self.models_share_rows else batch_size // 2
        return WeightedSampler(dataset, batch_size, weights, favoured, self.regularizer.set_logs(logged))

    def update(self, batch: Transition, phase: str) -> Logs:
        """Fit the clone to favoured rows, and each model to rows that the others do not get."""
        half, models = len(batch.obs) // 2, len(self.worlds)
        start = 0 if self.models_share_rows else half
        end = len(batch.obs) - (len(batch.obs) - start) % (models * MEMBERS)
        losses = {"loss/cloning": self.cloning_loss(batch.obs[:half], batch.action[:half]).mean()}
        batch = batch._replace(action=self.policy.as_vector(batch.action))
        for first, (tag, world) in enumerate(zip(self.world_tags.values(), self.worlds), start):
            terms = world.losses(Transition(*(field[first:end:models] for field in batch)))
            losses |= {f"{tag}/{term}": value for term, value in terms.items()}
        self.model_optimizer.descend(torch.stack(list(losses.values())).sum())
        self.regularizer.step(self.log_losses, self.model_optimizer.next_rate())
        decay = self.regularizer.decay
        return losses | {"policy/weight_decay": decay[0], "model/weight_decay": decay[1:]}

    def cloning_loss(self, obs: Tensor, action: Tensor) -> Tensor:
        return self.policy.cloning_loss(obs, action, self.known.at_bound(obs, action))

    def log_losses(self, batch: Transition) -> Tensor:
        """[networks, B], in nats: of the clone and each model."""
        cloning = self.cloning_loss(batch.obs, batch.action)
        batch = batch._replace(action=self.policy.as_vector(batch.action))
        return torch.stack([cloning, *(world.log_error(batch) for world in self.worlds)])

    def calibrate(self) -> None:
        for world in self.worlds:
            world.calibrate(self.logged_obs, self.logged_action)
