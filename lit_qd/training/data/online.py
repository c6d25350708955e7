"""An environment for a learner to collect its own data in."""

from lit_qd.datasets.profile import Profile
from lit_qd.envs.given import environment_id
from lit_qd.envs.task import Task
from lit_qd.errors import require_range
from lit_qd.networks.population import Population
from lit_qd.training.data.collector import Collector
from lit_qd.training.data.module import DataModule


class OnlineData(DataModule):
    """Each learner that trains on this steps its own copies of the environment, and fills its own replay buffer."""

    def __init__(
        self,
        env: str,
        num_envs: int | None = None,
        random_steps: int | None = None,
        replay_size: int = 1_000_000,
        batch_size: int | None = None,
        eval_episodes: int = 10,
    ) -> None:
        """
        Args:
            env: A Gymnasium id with continuous actions. In Python also an environment, or a function that makes one.
            num_envs: Copies of the environment, and so steps taken for each update. By default 1 for SAC, and 12 for
                the Explorer.
            random_steps: Steps of uniformly random actions before the first update. By default 10 000 for SAC, and
                8000 for the Explorer.
            replay_size: Batches come from this many of the latest steps. All steps are kept.
            batch_size: Transitions in each update. By default, the learner's published number.
            eval_episodes: Episodes in each evaluation; 0 plays none.
        """
        super().__init__(batch_size, eval_episodes)
        require_range(1, num_envs=1 if num_envs is None else num_envs, replay_size=replay_size)
        require_range(0, random_steps=random_steps or 0)
        self.env, self.num_envs = str(environment_id(env)), num_envs
        self.random_steps, self.replay_size = random_steps, replay_size

    def setup(self, stage: str) -> None:
        if not hasattr(self, "profile"):
            self.task = Task(self.env)
            self.profile = Profile(self.task.inspect()[0], self.task)

    def collector(
        self,
        population: Population,
        batch_size: int,
        num_envs: int,
        random_steps: int,
        n_steps: int | None = None,
        keep_physics: bool = False,
    ) -> Collector:
        """A sampler for a learner with these defaults, which the user's settings replace."""
        random_steps = random_steps if self.random_steps is None else self.random_steps
        sizes = self.batch_size or batch_size, self.num_envs or num_envs, random_steps, self.replay_size
        return Collector(self.task, population, *sizes, n_steps, keep_physics)
