import torch

from lit_qd.networks.stacked import SkipMLP
from lit_qd.training.optim import Muon
from lit_qd.training.regularization import AdaptiveDecay
from lit_qd.types import Transition


def fit(noise, adaptive):
    """The error of a wide network on a linear function, fitted to few rows, and the decay that it ends with."""
    torch.manual_seed(0)
    obs, network = torch.randn(1500, 8), SkipMLP(1, 8, 1, 64, 3)
    target = obs[:, :1] + noise * torch.randn(1500, 1)
    logged = Transition(obs, target, obs[:, 0], obs, obs[:, 0])
    optimizer, regularizer = Muon(network, 5e-3), AdaptiveDecay([network])
    optimizer.planned_steps, allowed = 400, regularizer.set_logs(logged)
    assert len(allowed) == 1425 and not torch.isin(regularizer.obs[0, :, 0], obs[allowed, 0]).any()

    def squares(batch):
        return (network(batch.obs[None]) - batch.action).square()[..., 0]

    for _ in range(400):
        rows = allowed[torch.randint(len(allowed), (256,))]
        optimizer.descend(squares(Transition(*(field[rows] for field in logged))).mean())
        if adaptive:
            regularizer.step(lambda batch: (squares(batch) + 0.01).log() / 2, optimizer.next_rate())
    unseen = torch.randn(1, 2000, 8)
    return (network(unseen) - unseen[..., :1]).square().mean().item(), regularizer.decay.item()


def test_decay_rises_on_noisy_rows_only_and_halves_the_error_there():
    (error, decay), (undecayed_error, _), (_, noiseless_decay) = fit(1, True), fit(1, False), fit(0, True)
    assert error < undecayed_error / 2 and decay > 1 > 0.1 > noiseless_decay
