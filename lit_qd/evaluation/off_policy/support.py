"""Whether the logs say anything about an action: how unlikely it is under a clone of the logged behaviour."""

import torch
from torch import Tensor

from lit_qd.networks.optim import Adam
from lit_qd.networks.stacked import StackedMLP

WIDTH, BATCH, MOST_UPDATES = 128, 512, 3000
LEAST_SPREAD = 0.03  # In units of half the action range. Logs of a deterministic controller have none.
RARE_CHOICE = 0.01
USUAL = 0.99  # The share of logged actions that count as supported.


class Support:
    """Fitted to scaled observations [T, O] and actions [T, A], which are one-hot if `discrete`."""

    def __init__(self, obs: Tensor, action: Tensor, discrete: bool, dtype: torch.dtype | None) -> None:
        self.discrete = discrete
        self.net = StackedMLP(1, obs.shape[1], 2 * action.shape[1], WIDTH, 2).to(obs.device)
        self.net.compute_dtype = dtype
        updates = min(MOST_UPDATES, max(200, 30 * len(obs) // BATCH))  # More passes would learn the noise by heart.
        optimizer = Adam(self.net, 3e-3, updates).to(obs.device)
        for _ in range(updates):
            rows = torch.randint(len(obs), (BATCH,), device=obs.device)
            optimizer.descend(self._measure(obs[rows], action[rows])[1].mean())
        rows = torch.randint(len(obs), (20_000,), device=obs.device)
        with torch.no_grad():
            self.limit = 1.0 if discrete else max(1.0, self._measure(obs[rows], action[rows])[0].quantile(USUAL).item())

    def _measure(self, obs: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The out-of-distribution score of `action` [..., B, A], and its negative log-likelihood, both [..., B]."""
        mean, spread = self.net(obs[None])[0].chunk(2, -1)
        if self.discrete:
            surprise = -(mean.log_softmax(-1) * action).sum(-1)
            return RARE_CHOICE * surprise.exp(), surprise
        spread = LEAST_SPREAD + (spread.clamp_max(2) - 1).exp()
        squared = ((action - mean) / spread).square().mean(-1)
        return squared, squared / 2 + spread.log().mean(-1)

    @torch.no_grad()
    def ood_score(self, obs: Tensor, actions: Tensor) -> Tensor:
        """[M, T] for `actions` [M, T, A]. It exceeds 1 for those further out than nearly all logged ones."""
        parts = zip(obs.split(8192), actions.split(8192, 1))
        return torch.cat([self._measure(*part)[0] for part in parts], 1) / self.limit
