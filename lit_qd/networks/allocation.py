"""Building networks from the sizes that a file declares, without believing them."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_FACTORIES = torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn
LEAST_CHARGE = 256  # For a tensor, so that countless tiny layers count too.
SPARE = 1_000_000  # Elements, for what is made on the way and never stored.


class NoLargerThan(TorchFunctionMode):
    """Inside this, making several times more elements than the `stored` tensors really hold raises a MemoryError.

    `growth` allows for networks that the user asks to be so many times as large.
    """

    def __init__(self, stored: Iterable[Tensor], growth: int = 1) -> None:
        super().__init__()
        storages = {storage.data_ptr(): storage.nbytes() for storage in (tensor.untyped_storage() for tensor in stored)}
        self.left = growth * (sum(storages.values()) + SPARE)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func in _FACTORIES and args:
            self.left -= max(LEAST_CHARGE, math.prod(map(int, args[0] if isinstance(args[0], Sequence) else args)))
            if self.left < 0:
                raise MemoryError("it declares larger networks than it holds")
        return func(*args, **(kwargs or {}))
