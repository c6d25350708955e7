"""Model episodes that go on from one update to the next, so that agents meet the states that their habits cause."""

import torch
from torch import Tensor, nn

from lit_qd.world.coverage import POOL, Coverage, Typical
from lit_qd.world.model import WorldModel
from lit_qd.world.rollouts import MODEL_NOISE, Actor, Rollout, unroll

CALM_NOISE = 0.4  # Of the logs' action noise. Agents will be run with none, but the gradient of return needs some.
DISTURBED_STEPS = 400  # The mean length of a disturbed episode that nothing else ends.


class RunningEpisodes(nn.Module):
    """P episodes for each of M policies.

    The first half are *calm*: whole episodes from a first state, with little noise, which show how a policy will fare.
    The rest are disturbed, and mostly begin in logged states of any age, which teaches it to recover.
    """

    obs: Tensor  # [M, P, O]
    age: Tensor  # [M, P], or −1 once an episode is over.
    first_obs: Tensor  # [POOL, O], like the two below from the logs and so not saved.
    logged_obs: Tensor
    logged_age: Tensor
    typical: Typical

    def __init__(self, policies: int, episodes: int, obs_size: int) -> None:
        super().__init__()
        self.register_buffer("obs", torch.zeros(policies, episodes, obs_size))
        self.register_buffer("age", torch.full((policies, episodes), -1.0))

    def set_logs(self, coverage: Coverage, obs: Tensor) -> None:
        self.typical = coverage.typical
        self.register_buffer("first_obs", obs[coverage.first_rows], persistent=False)
        self.register_buffer("logged_obs", obs[coverage.rows], persistent=False)
        self.register_buffer("logged_age", coverage.ages.float(), persistent=False)

    def calm(self) -> Tensor:
        """[P]"""
        return torch.arange(self.age.shape[1], device=self.age.device) < self.age.shape[1] // 2

    def action_noise(self) -> Tensor:
        """[P, 1]: the share of the logs' action noise that each episode has."""
        return 1 - (1 - CALM_NOISE) * self.calm()[:, None].to(self.obs.dtype)

    def play_on(self, world: WorldModel, act: Actor, steps: int, first: Tensor) -> tuple[Rollout, Tensor]:
        """Replace the episodes that are over, and return the next steps of all, and which steps end one, [M, T, P].

        The `first` time, calm episodes also begin midway, so that all ages are present from then on.
        """
        rows, calm = torch.randint(POOL, self.age.shape, device=self.age.device), self.calm()
        new, midway = self.age < 0, (rows % 4 > 0) & (first | ~calm)
        start = torch.where(midway[..., None], self.logged_obs[rows], self.first_obs[rows])
        obs, age = (
            torch.where(new[..., None], start, self.obs),
            torch.where(new, midway * self.logged_age[rows], self.age),
        )
        rollout = unroll(world, self.typical, act, obs, age, steps, MODEL_NOISE * (3 - 2 * calm[:, None]))
        over = rollout.terminated | rollout.lost | (rollout.age >= self.typical.limit - 1)
        going = ~over.any(1) & (calm | (torch.rand_like(age) > steps / DISTURBED_STEPS))
        self.obs.copy_(rollout.last_obs.detach())
        self.age.copy_(torch.where(going, age + steps, -1))
        return rollout, over
