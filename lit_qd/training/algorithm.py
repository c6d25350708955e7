"""What an algorithm provides, and the helpers that it is written with. `Learner` adds Lightning to it."""

from typing import Any, ClassVar

from torch import Tensor, nn

from lit_qd.datasets.profile import Profile
from lit_qd.errors import InputError
from lit_qd.folder import RunFolder
from lit_qd.networks.optim import Adam
from lit_qd.networks.policies import Policy
from lit_qd.networks.population import Population
from lit_qd.networks.scaling import Scaling
from lit_qd.training.data.offline import OfflineData
from lit_qd.training.data.samplers import Sampler, UniformSampler
from lit_qd.training.execution import Update
from lit_qd.training.growth import resized
from lit_qd.types import Episode, Logs

SHORTEST_PLAN = 1000


class Algorithm:
    """The methods of a learner that concern its algorithm, in the order in which a run calls them."""

    online: ClassVar[bool] = False  # Whether it trains on `OnlineData`.
    actions: ClassVar[tuple[str, ...]] = ("continuous",)  # The kinds it learns: continuous, discrete or both.
    needs_reward: ClassVar[bool] = True  # Whether it refuses logs that have none.
    default_updates = 1_000_000
    default_batch_size = 256
    eager_phases: tuple[str, ...] = ()  # Phases that are never compiled.
    quicker = ""  # What to try instead, which a run of many hours says at its start.
    first_stage = 0  # Updates that only prepare for the rest. A run that stops within them has not finished.

    # Set by the base.
    population: Population
    profile: Profile
    sampler: Sampler
    total_updates: int  # In the whole run.
    updates_made = 0

    def build(self, profile: Profile, scaling: Scaling) -> Policy:
        """Create all networks, optimisers and saved buffers, fill in `scaling` if need be, and return the policy."""
        raise NotImplementedError

    def resize(self, num_agents: int) -> None:
        """Called before stored weights are loaded, for a learner whose number of agents is a result of training."""

    def inherit(self, weights: dict[str, Tensor]) -> None:
        """Begin from another run's `state_dict`, which may be for another number of agents. Optimisers start afresh.

        By default each tensor is copied as far as it goes. The parameters of added agents are near copies of the old
        ones' in turn, and their buffers stay as `build` made them.
        """
        assert isinstance(self, nn.Module)
        learned = dict(self.named_parameters())
        self.load_state_dict(
            {name: resized(weights[name], x, name in learned) for name, x in self.state_dict().items()}
        )

    def setup_data(self, data: Any) -> Sampler:
        """Look at the whole of the data, on the CPU, and return the sampler to train with. It may set the defaults."""
        return UniformSampler(data.dataset, self.batch_size_for(data))

    def setup_schedule(self) -> None:
        """Fit stages and learning rates to `total_updates`. A checkpoint has been loaded by now."""

    def phase(self, updates: int) -> str:
        """Which kind of update follows the first `updates`. Each kind is traced separately."""
        return "main"

    def begin(self, phase: str) -> None:
        """Called before an update whose phase differs from the last one's. Unlike an update, it may read values."""

    def update(self, batch: Any, phase: str) -> Logs:
        """Learn from one scaled batch, in place. Each logged tensor is averaged over its elements and over updates.

        This may be traced once and replayed, so it keeps shapes fixed and never reads a tensor's value.
        """
        raise NotImplementedError

    def conclude(self) -> None:
        """Called after the last planned update, before the final evaluation and checkpoint. It may change weights."""

    def work(self, updates: int) -> float:
        """The cost of the first `updates`, in any unit, for estimating the time left."""
        return updates

    def value_range(self, logs: dict[str, float]) -> tuple[float, float] | None:
        """The range that rewards and bonuses allow for the logged `q/mean`, if the algorithm knows one."""
        return None

    def after_evaluation(self, population: Population, results: dict[str, Any], played: list[list[Episode]]) -> None:
        """Called with the population just measured and the episodes it played. It may add to `results`."""

    def local_state(self) -> dict[str, Tensor]:
        """The buffers that rightly differ between the processes of one run, which each saves for itself."""
        return {}

    def finish(self, folder: RunFolder) -> dict[str, Any]:
        """Write whatever else a finished run leaves in its folder, and return entries for `results.json`."""
        return {}

    # Helpers.

    def bind(self, profile: Profile) -> None:
        """Size the learner for its data. Later data must have the same spaces, and keeps the first's scaling."""
        name, spaces = type(self).__name__, profile.spaces
        if self.needs_reward and not profile.objectives.rewarded:
            raise InputError(
                f"{name} needs rewards, and these logs have none. Give a column or a formula as reward in columns, "
                "or use --model=AnchoredUB, which finds different ways of doing what the logs do."
            )
        if hasattr(self, "profile"):
            if spaces != self.profile.spaces:
                raise InputError(
                    f"These weights are for {self.profile.spaces}, but the data has {spaces}. "
                    "Use the data that they were trained on, or a new learner."
                )
            self.profile = profile
            return
        if spaces.action_choices and "discrete" not in self.actions:
            remedy = (
                "Name an environment whose actions are a vector." if self.online else "Use --model=DiscreteUB or SORL."
            )
            raise InputError(f"{name} needs continuous actions, but the data has {spaces}. {remedy}")
        if not spaces.action_choices and "continuous" not in self.actions:
            raise InputError(
                f"{name} needs discrete actions, but the data has {spaces}. Use --model=UB, or the quicker AnchoredUB."
            )
        self.profile, scaling = profile, Scaling(spaces)
        self.population = Population(self.build(profile, scaling), scaling, spaces)

    def batch_size_for(self, data: OfflineData) -> int:
        return data.batch_size or self.default_batch_size

    @property
    def planned_updates(self) -> int:
        """The length that learning rates are scheduled over. A very short run stops part of the way."""
        return max(self.total_updates, SHORTEST_PLAN)

    def stage_length(self, optimizer: Adam, setting: str, default: int) -> int:
        """The `first_stage`, in which `optimizer` alone steps: the named setting's value, or else `default`.

        On a resume the optimiser's count shows how much of the stage was really made, and that stays so.
        """
        given, made = getattr(self, setting), int(optimizer.steps)
        over = made < self.updates_made
        if given is not None and (given != made if over else given < made):
            raise InputError(
                f"{setting} is {given}, but the checkpoint has made {made} updates of that stage"
                f"{' and left it' if over else ''}. Resume with {setting}={made}, or start a new run."
            )
        return made if over else max(made, default if given is None else given)

    def discounted_range(self, gamma: float, below: float = 0, above: float = 0) -> tuple[float, float] | None:
        """The values that the scaled rewards allow, if bonuses take up to `below` from a step or add up to `above`."""
        if not (self.profile.statistics and gamma < 1):
            return None
        statistics, scale = self.profile.statistics, self.population.scaling.reward_scale.item()
        low, high = statistics.reward_min / scale - below, statistics.reward_max / scale + above
        return min(low, 0) / (1 - gamma), max(high, 0) / (1 - gamma)

    def as_update(self, phase: str) -> Update:
        """One phase's update, on batches in the data's own units."""
        assert isinstance(self, nn.Module)
        return Update(self, lambda batch: self.update(self.population.scaling(batch), phase))
