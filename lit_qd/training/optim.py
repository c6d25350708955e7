"""The optimiser that learners step, and the one that Lightning sees."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from torch import Tensor, nn

from lit_qd.errors import InputError
from lit_qd.networks import optim
from lit_qd.training.processes import mean_over_processes


class Adam(optim.Adam):
    """Averages gradients over the processes of a run, which is all that keeps their weights identical."""

    def gradients(self, loss: Tensor) -> tuple[Tensor, ...]:
        return mean_over_processes(*super().gradients(loss))


class Optimizers:
    """All of a learner's optimisers as one of Lightning's, with a parameter group for each.

    Its step is one whole update, so Lightning's step counter and intervals count updates. It has no state of its own:
    the moments are among the learner's buffers.
    """

    def __init__(self, learner: nn.Module) -> None:
        modules = learner.named_modules()
        self.param_groups = [_Group(name, module) for name, module in modules if isinstance(module, optim.Adam)]
        self.defaults = {"betas": optim.BETAS}
        self.state: dict[Any, Any] = {}

    def step(self, closure: Callable[[], Any]) -> Any:
        return closure()

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        pass


class _Group(Mapping[str, Any]):
    """An optimiser's settings at its next step, for reading."""

    def __init__(self, name: str, optimizer: optim.Adam) -> None:
        self.optimizer = optimizer
        self.fixed = {
            "name": name,
            "params": list(optimizer.targets()),
            "betas": optim.BETAS,
            "weight_decay": optimizer.weight_decay,
        }

    def __getitem__(self, key: str) -> Any:
        return self.optimizer.next_rate() if key == "lr" else self.fixed[key]

    def __setitem__(self, key: str, value: Any) -> None:
        raise InputError(
            f"An optimiser's {key} cannot be set during a run, since its schedule is part of the compiled update. "
            "Give the learner another learning_rate instead."
        )

    def __iter__(self) -> Iterator[str]:
        return iter([*self.fixed, "lr"])

    def __len__(self) -> int:
        return len(self.fixed) + 1
