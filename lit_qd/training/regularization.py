"""Weight decay that rises while a network fits its training rows better than rows that it never sees."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from lit_qd.networks.stacked import StackedMLP
from lit_qd.training.processes import mean_over_processes
from lit_qd.types import Transition

VALIDATION_SHARE, MOST_VALIDATION_ROWS = 0.05, 10_000
COMPARED_ROWS = 128  # Of each kind, in one update.
ALLOWED_GAP = 0.08  # Nats for each predicted number. A close fit to noiseless data leaves nearly this much.
ADAPTATION = 0.4  # The change in decay, for each update and nat of gap.
MOST_DECAY = 8.0  # A smooth network is close to linear by then.


class AdaptiveDecay(nn.Module):
    """One decay for each of `networks`. Noisy logs need a strong one, and noiseless logs are fitted best with none."""

    decay: Tensor  # [networks], in units of the learning rate.

    def __init__(self, networks: Sequence[StackedMLP]) -> None:
        super().__init__()
        self.networks = tuple(networks)  # Their owners save them.
        self.register_buffer("decay", torch.zeros(len(networks)))

    def set_logs(self, logged: Transition) -> Tensor:
        """Choose validation rows, and as many to compare them with. Returns the rows that training may use."""
        order = torch.randperm(len(logged.obs), generator=torch.Generator().manual_seed(0))
        count = min(MOST_VALIDATION_ROWS, int(VALIDATION_SHARE * len(order)))
        rows = order[: 2 * count].view(2, count) if count else order[:1].expand(2, 1)
        for name, field in logged._asdict().items():
            self.register_buffer(name, field[rows], persistent=False)
        return order[count:].sort().values

    @torch.no_grad()
    def step(self, log_losses: Callable[[Transition], Tensor], learning_rate: Tensor) -> None:
        """`log_losses` gives each network's loss on each row of a batch, [networks, B], in nats."""
        fields = [self.get_buffer(name) for name in Transition._fields]
        index = torch.randint(fields[0].shape[1], (COMPARED_ROWS,), device=self.decay.device)
        unseen, seen = log_losses(Transition(*(field[:, index].flatten(0, 1) for field in fields))).chunk(2, 1)
        (gaps,) = mean_over_processes((unseen - seen).clamp(-3, 3).mean(1))  # Outliers must not decide it.
        self.decay.add_(ADAPTATION * (gaps - ALLOWED_GAP)).clamp_(0, MOST_DECAY)
        for network, decay in zip(self.networks, self.decay):
            for weight in network.layers()[0]:
                weight.mul_((1 - decay * learning_rate).clamp_min(0))
