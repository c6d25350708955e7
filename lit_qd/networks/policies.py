"""Policies: scaled observations [M, B, O] to Gaussians over pre-tanh actions [M, B, A]."""

from torch import Tensor, nn

from lit_qd.functional.distributions import Gaussian
from lit_qd.networks.stacked import StackedMLP


class Policy(nn.Module):
    """M agents' policies. `sizes` are the constructor's arguments, from which a saved policy is rebuilt."""

    def __init__(self, **sizes: int) -> None:
        super().__init__()
        self.sizes = sizes
        self.num_agents = sizes["num_agents"]


class GaussianPolicy(Policy):
    """An independent network for each agent, with a state-dependent spread."""

    def __init__(self, num_agents: int, obs_size: int, action_size: int, hidden_size: int, depth: int) -> None:
        super().__init__(
            num_agents=num_agents, obs_size=obs_size, action_size=action_size, hidden_size=hidden_size, depth=depth
        )
        self.net = StackedMLP(num_agents, obs_size, 2 * action_size, hidden_size, depth, 1e-3)

    def forward(self, obs: Tensor) -> Gaussian:
        mean, log_std = self.net(obs.expand(self.num_agents, -1, -1)).chunk(2, -1)
        return Gaussian(mean, log_std.clamp(-5, 2))


POLICIES: dict[str, type[Policy]] = {kind.__name__: kind for kind in [GaussianPolicy]}
