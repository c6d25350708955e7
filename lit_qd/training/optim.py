"""The optimiser that learners step, and the one that Lightning sees."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from lit_qd.errors import InputError
from lit_qd.networks import optim
from lit_qd.networks.stacked import MixedPrecision, StackedMLP
from lit_qd.training.processes import mean_over_processes


class Adam(optim.Adam):
    """Averages gradients over the processes of a run, which is all that keeps their weights identical."""

    def gradients(self, loss: Tensor) -> tuple[Tensor, ...]:
        return mean_over_processes(*super().gradients(loss))


class Muon(Adam, MixedPrecision):
    """Muon (Jordan et al., 2024) for the hidden weights of a module's `StackedMLP`s, and Adam for the rest.

    It steps along the momentum with its singular values evened out, which fits a small regression network in a
    fraction of Adam's updates. Those steps take ten times `learning_rate`, with a weight decay of 0.01.
    """

    def __init__(self, module: nn.Module, learning_rate: float) -> None:
        super().__init__(module, learning_rate)
        networks = [part for part in module.modules() if isinstance(part, StackedMLP)]
        hidden = {id(weight) for network in networks for weight in network.layers()[0][:-1]}
        self.hidden = [id(parameter) in hidden for parameter in module.parameters()]

    @torch.no_grad()
    def step(self, gradients: tuple[Tensor, ...]) -> None:
        (first, second), steps = optim.BETAS, self.steps.add_(1).double()
        rate = self._scheduled(torch.full_like(steps, self.learning_rate), steps)
        rates = torch.stack([10 * rate, rate * (1 - second**steps).sqrt() / (1 - first**steps)])
        matrix_rate, adam_rate = rates.to(gradients[0].dtype)
        for index, (parameter, gradient) in enumerate(zip(self.targets(), gradients, strict=True)):
            mean = getattr(self, f"mean_{index}").lerp_(gradient, 1 - first)
            if self.hidden[index]:
                direction = orthogonalized(gradient.lerp(mean, first), self.compute_dtype or gradient.dtype)
                gain = max(1, parameter.shape[2] / parameter.shape[1]) ** 0.5
                parameter.mul_(1 - 0.01 * matrix_rate).addcmul_(direction, matrix_rate, value=-gain)
            else:
                square = getattr(self, f"square_{index}").mul_(second).addcmul_(gradient, gradient, value=1 - second)
                parameter.addcmul_(mean / (square.sqrt() + optim.EPSILON), adam_rate, value=-1)


def orthogonalized(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Bring the singular values of [S, ·, ·] near 1, by four of Muon's Newton–Schulz steps in `dtype`."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalized(matrices.mT, dtype).mT
    x = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(dtype)
    for _ in range(4):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.to(matrices.dtype)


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
        return self.optimizer.next_rate().item() if key == "lr" else self.fixed[key]

    def __setitem__(self, key: str, value: Any) -> None:
        raise InputError(
            f"An optimiser's {key} cannot be set during a run, since its schedule is part of the compiled update. "
            "Give the learner another learning_rate instead."
        )

    def __iter__(self) -> Iterator[str]:
        return iter([*self.fixed, "lr"])

    def __len__(self) -> int:
        return len(self.fixed) + 1
