"""What an explorer's reward offers."""

from torch import Tensor, nn

from lit_qd.types import Logs, Window


class IntrinsicReward(nn.Module):
    """A model of what has been visited. Rewards are computed afresh for every batch, and never stored."""

    skills = 1  # With more, the policy is that many agents, and one of them plays each episode.

    def forward(self, batch: Window) -> tuple[Tensor, Logs]:
        """Take one learning step, and return the reward [B] for being in `batch.obs`, without a gradient."""
        raise NotImplementedError
