"""The optimiser that learners step."""

from torch import Tensor

from lit_qd.networks import optim
from lit_qd.training.processes import mean_over_processes


class Adam(optim.Adam):
    """Averages gradients over the processes of a run, which is all that keeps their weights identical."""

    def gradients(self, loss: Tensor) -> tuple[Tensor, ...]:
        return mean_over_processes(*super().gradients(loss))
