"""Episodes played inside a world model."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from lit_qd.networks.policies.squashed import OffsetPolicy
from lit_qd.world.model import MEMBERS, WorldModel

MODEL_NOISE = 0.2  # On each change of state in a drill, in standard deviations of the logged changes.
DRILL_NOISE, TRIAL_NOISE = 1.2, 0.4  # On actions, in standard deviations of the clone.
FIRST_SHARE = 0.4  # Of the drills, those that begin in a first state.
FINE_PACE = 0.45  # The most that a state moves in a fine step: the root mean square of `change_scale`.


class Ground(NamedTuple):
    """What imagination takes from the data, in scaled units."""

    first_obs: Tensor  # [K, O], states in which episodes began.
    any_obs: Tensor  # [K, O], states from anywhere.
    any_age: Tensor  # [K], how many steps into its episode each of those lies.
    obs_low: Tensor  # [O]
    obs_high: Tensor  # [O]
    change_scale: Tensor  # [O], the standard deviation of s′ − s.


class ModelRollout(NamedTuple):
    """The next H steps of P episodes for each agent."""

    obs: Tensor  # [M, H, P, O], the states arrived in.
    offset: Tensor  # [M, H, P, A]
    reward: Tensor  # [M, H, P]
    terminated: Tensor  # [M, H, P]


class Imagination(nn.Module):
    """P episodes for each agent that go on from one update to the next, so that it meets the states its habits lead to.

    The first third are *trials*: whole episodes from a first state with little noise, which show how the agent would
    fare. The rest are *drills*: they begin anywhere and are jostled, which teaches it to recover.
    """

    obs: Tensor  # [M, P, O]
    age: Tensor  # [M, P], or −1 once an episode has ended.

    def __init__(self, num_agents: int, episodes: int, horizon: int, obs_size: int) -> None:
        super().__init__()
        self.horizon, self.trials = horizon, episodes // 3
        self.register_buffer("obs", torch.zeros(num_agents, episodes, obs_size))
        self.register_buffer("age", torch.full((num_agents, episodes), -1.0))

    def setup(self, ground: Ground, length: float, longest: int) -> None:
        """Take the logged states, and the usual and the greatest length of an episode."""
        self.length, self.longest = length, longest
        # Where each step moves the state far, the usual noise would wreck an episode and long gradients are chaotic.
        self.fineness = min(1.0, FINE_PACE**2 / ground.change_scale.square().mean().item())
        self.state_noise, self.reach = MODEL_NOISE * self.fineness, max(1, round(self.horizon * self.fineness))
        for name, value in ground._asdict().items():
            self.register_buffer(name, value, persistent=False)  # Logged rows stay out of checkpoints.

    @property
    def ground(self) -> Ground:
        return Ground(*(getattr(self, name) for name in Ground._fields))

    def play(self, policy: OffsetPolicy, world: WorldModel) -> ModelRollout:
        """Take the next steps of every episode, differentiably."""
        ground = self.ground
        drill = torch.arange(self.obs.shape[1], device=self.obs.device) >= self.trials  # [P]
        self._restart(ground, drill)
        obs, steps = self.obs, []
        noise = TRIAL_NOISE + (DRILL_NOISE - TRIAL_NOISE) * drill[:, None]
        disturbances = (
            self.state_noise
            * drill[:, None]
            * ground.change_scale
            * torch.randn_like(obs.expand(self.horizon, -1, -1, -1))
        )
        for step, disturbance in enumerate(disturbances):
            if step % self.reach == 0:
                obs = obs.detach()
            clone, offset = policy.parts(obs)
            shift = torch.addcmul(offset, noise, torch.randn_like(offset))
            action = torch.addcmul(clone.mean, clone.log_std.detach().exp(), shift).tanh()
            # Episode p is always played in member p mod MEMBERS.
            outcome = world(*(x.view(-1, MEMBERS, x.shape[-1]).transpose(0, 1) for x in (obs, action)))
            obs = torch.addcmul(
                obs + disturbance, outcome.change.transpose(0, 1).reshape(obs.shape), ground.change_scale
            ).clamp(ground.obs_low, ground.obs_high)
            steps.append((obs, offset, outcome.reward, outcome.termination_logit.detach()))
        states, offsets, rewards, logits = (torch.stack(column, 1) for column in zip(*steps))
        rewards, logits = (
            x.permute(1, 2, 0).reshape(self.horizon, *self.age.shape).transpose(0, 1) for x in (rewards, logits)
        )
        return ModelRollout(states, offsets, rewards, torch.rand_like(logits) < logits.sigmoid())

    def advance(self, rollout: ModelRollout, going: Tensor) -> None:
        """Move to the end of `rollout`, where `going` [M, P] says which episodes go on."""
        self.obs.copy_(rollout.obs[:, -1].detach())
        self.age.copy_(torch.where(going, self.age + self.horizon, -1))

    def _restart(self, ground: Ground, drill: Tensor) -> None:
        """Replace the episodes that are over. A drill lasts half an episode on average."""
        expired = drill & (torch.rand_like(self.age) < 2 * self.horizon / self.length)
        over = expired | (self.age < 0) | (self.age >= self.longest)
        rows = torch.randint(len(ground.any_age), over.shape, device=over.device)
        midway = drill & (torch.rand_like(self.age) >= FIRST_SHARE)
        start = torch.where(midway[..., None], ground.any_obs[rows], ground.first_obs[rows])
        self.obs.copy_(torch.where(over[..., None], start, self.obs))
        self.age.copy_(torch.where(over, midway * ground.any_age[rows], self.age))
