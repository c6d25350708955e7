"""Whether an agent stays among the logged states, judged by playing it in a model of the logs.

Value estimates only ever visit logged states, so they miss an agent whose small, steady errors add up to a fall.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, smooth_l1_loss

from lit_qd.networks.optim import Adam
from lit_qd.networks.stacked import StackedMLP, frozen
from lit_qd.types import Transition

MEMBERS, WIDTH, DEPTH, BATCH = 3, 128, 4, 512
EPISODES = 20  # For each agent in each member.
LANDMARKS, CHECK_EVERY = 8000, 10
FAR = 1.5  # A state is lost when it is this many times as far from the landmarks as nearly any logged one.

# From inputs, predicted readings, actions, which start each episode had, and the step: the next inputs, and if known.
Follow = Callable[[Tensor, Tensor, Tensor, Tensor, int], tuple[Tensor, Tensor]]


class Drift:
    """Fitted to scaled `logged` steps, whose actions are vectors. It predicts the readings, which come first."""

    def __init__(self, logged: Transition, readings: int, updates: int, dtype: torch.dtype | None) -> None:
        obs, device = logged.obs, logged.obs.device
        self.readings = readings
        self.scale = self._change(logged).std(0, correction=0).clamp_min(1e-3)
        inputs, outputs = obs.shape[1] + logged.action.shape[1], readings + 1
        self.net = StackedMLP(MEMBERS, inputs, outputs, WIDTH, DEPTH, smooth=True).to(device)
        self.net.compute_dtype = dtype
        updates = min(updates, max(300, 60 * len(obs) // BATCH))  # More passes would learn the noise by heart.
        optimizer = Adam(self.net, 3e-3, updates).to(device)
        for _ in range(updates):
            rows = torch.randint(len(obs), (MEMBERS, BATCH), device=device)
            batch = Transition(*(field[rows] for field in logged))
            change, ending = self._predict(batch.obs, batch.action)
            errors = smooth_l1_loss(change, self._change(batch) / self.scale, reduction="none", beta=0.1)
            loss = (errors.mean(-1) * ~batch.terminated).mean()  # A terminal next state may not be stored.
            optimizer.descend(loss + 0.05 * binary_cross_entropy_with_logits(ending, batch.terminated.to(loss.dtype)))
        # The rows come shuffled.
        self.landmarks = obs[: min(LANDMARKS, len(obs) // 2 + 1), :readings]
        arrivals = logged.next_obs[len(obs) // 2 :][:LANDMARKS]
        self.limit = FAR * self._distance(arrivals).quantile(0.999).clamp_min(0.1)

    def _change(self, steps: Transition) -> Tensor:
        return steps.next_obs[..., : self.readings] - steps.obs[..., : self.readings]

    def _predict(self, obs: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        output = self.net(torch.cat([obs, action], -1))
        return output[..., :-1], output[..., -1]

    def _distance(self, obs: Tensor) -> Tensor:
        return torch.cat([torch.cdist(part, self.landmarks).amin(1) for part in obs[:, : self.readings].split(512)])

    @torch.no_grad()
    def staying(
        self, act: Callable[[Tensor], Tensor], follow: Follow, agents: int, starts: Tensor, length: int
    ) -> Tensor:
        """[M, MEMBERS]: the share of an episode before each agent is lost. An ending that the logs show is no loss.

        `act` maps scaled observations [M, B, O] to actions [M, B, A].
        """
        episodes = torch.randint(len(starts), (MEMBERS, 1, EPISODES))
        obs = starts[episodes].expand(-1, agents, -1, -1)
        going, kept = obs.new_ones(obs.shape[:3], dtype=torch.bool), obs.new_ones(obs.shape[:3])
        with frozen(self.net):
            for step in range(1, length + 1):
                action = act(obs.transpose(0, 1).flatten(1, 2)).unflatten(1, (MEMBERS, -1)).transpose(0, 1)
                change, ending = self._predict(obs.flatten(1, 2), action.flatten(1, 2))
                readings = obs[..., : self.readings] + (change * self.scale).view(*going.shape, -1)
                following, known = follow(obs, readings, action, episodes, step)
                going &= (ending < 0).view_as(going) & known
                obs = torch.where(going[..., None], following, obs).clamp(-1e3, 1e3)
                if (step % CHECK_EVERY == 0 or step == length) and going.any():
                    lost = going.masked_scatter(going, self._distance(obs[going]) > self.limit)
                    kept[lost], going = max(0, step - CHECK_EVERY / 2) / length, going & ~lost
        return kept.mean(-1).T
