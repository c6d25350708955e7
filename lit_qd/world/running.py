"""Model episodes that go on from one update to the next, so that agents meet the states that their habits cause."""

import torch
from torch import Tensor, nn

from lit_qd.world.coverage import POOL, Coverage
from lit_qd.world.known import Known
from lit_qd.world.model import WorldModel
from lit_qd.world.rollouts import Actor, Position, Rollout, unroll

CALM_NOISE = 0.4  # Of the logs' action noise. Agents will be run with none, but the gradient of return needs some.
DISTURBANCE = 0.5  # Of the model's own error, which is added to the noise of a disturbed episode.
DISTURBED_STEPS = 400  # The mean length of a disturbed episode that nothing else ends.
MIDWAY = 0.75  # The share of disturbed episodes that begin in a logged state of any age.
OVER, UNBEGUN = -1.0, -2.0  # In place of an age.


class RunningEpisodes(nn.Module):
    """P episodes for each of M policies.

    The first half are *calm*: whole episodes from a first state, with little noise, which show how a policy will fare.
    The rest are disturbed, and mostly begin in logged states of any age, which teaches it to recover.
    """

    obs: Tensor  # [M, P, I]
    age: Tensor  # [M, P]
    row: Tensor  # [M, P]
    start_obs: Tensor  # [2·POOL, I]: first states, then states of any age. They are from the logs and so not saved.
    start_age: Tensor
    start_row: Tensor

    def __init__(self, policies: int, episodes: int, input_size: int) -> None:
        super().__init__()
        self.register_buffer("obs", torch.zeros(policies, episodes, input_size))
        self.register_buffer("age", torch.full((policies, episodes), UNBEGUN))
        self.register_buffer("row", torch.zeros(policies, episodes, dtype=torch.int64))

    def set_logs(self, coverage: Coverage, obs: Tensor) -> None:
        rows, ages = torch.cat([coverage.first_rows, coverage.rows]), torch.cat([torch.zeros(POOL), coverage.ages])
        for name, table in zip(Position._fields, (obs[rows], ages, rows)):
            self.register_buffer(f"start_{name}", table, persistent=False)

    def starts(self, index: Tensor) -> Position:
        """An `index` below `POOL` gives a first state."""
        return Position(self.start_obs[index], self.start_age[index], self.start_row[index])

    def calm(self) -> Tensor:
        """[P]"""
        return torch.arange(self.age.shape[1], device=self.age.device) < self.age.shape[1] // 2

    def action_noise(self) -> Tensor:
        """[P, 1]: the share of the logs' action noise that each episode has."""
        return 1 - (1 - CALM_NOISE) * self.calm()[:, None].to(self.obs.dtype)

    def restart(self) -> None:
        """End all episodes. Calm ones too will then begin midway, so that all ages are present from the first."""
        self.age.fill_(UNBEGUN)

    def play_on(self, world: WorldModel, known: Known, act: Actor, steps: int, alike: bool) -> tuple[Rollout, Tensor]:
        """Replace the episodes that are over, and return the next steps of all, and which steps end one, [M, T, P].

        With `alike`, all policies get the same starts, which is best for comparing them.
        """
        index = torch.randint(POOL, self.age.shape[1:] if alike else self.age.shape, device=self.age.device)
        calm, new = self.calm(), self.age < 0
        midway = (index < MIDWAY * POOL) & ((self.age == UNBEGUN) | ~calm)
        fresh = self.starts(index + POOL * midway)
        start = Position(
            fresh.obs.where(new[..., None], self.obs),
            fresh.age.where(new, self.age),
            fresh.row.where(new, self.row),
        )
        rollout = unroll(world, known, act, start, steps, world.noise_level + DISTURBANCE * ~calm[:, None])
        over = rollout.terminated | rollout.lost | (rollout.age >= known.typical.limit - 1)
        going = ~over.any(1) & (calm | (torch.rand_like(self.age[0]) > steps / DISTURBED_STEPS))
        self.obs.copy_(rollout.end.obs.detach())
        self.age.copy_(rollout.end.age.where(going, OVER))
        self.row.copy_(rollout.end.row)
        return rollout, over
