import copy

import torch
from torch import nn

from lit_qd.training.optim import Adam


def test_adam_follows_torchs():
    ours = nn.Linear(3, 2).double()
    theirs = copy.deepcopy(ours)
    optimizer, reference = Adam(ours, 0.01), torch.optim.Adam(theirs.parameters(), 0.01)
    for step in range(50):
        x = torch.randn(4, 3).double() * (1e-8 if step < 10 else 1)  # Small enough for epsilon to matter.
        optimizer.descend(ours(x).sin().sum())
        reference.zero_grad()
        theirs(x).sin().sum().backward()
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-10, atol=1e-12)
