"""Running one update function eagerly, compiled, or replayed as a CUDA graph."""

import gc
import os
import shlex
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from lit_qd.types import Batch, Logs

Step = Callable[[Batch], Tensor]

_INDUCTOR_OPTIONS: dict[str, Any] = {
    "fallback_random": True,  # Draw the same numbers as an eager update.
    "reorder_for_locality": torch.__version__ >= "2.13",  # Earlier releases reorder those draws too.
    "size_asserts": False,
    "alignment_asserts": False,
}


class Update(nn.Module):
    """A function that changes `owner`'s tensors in place. Calling this returns its logs as one vector."""

    def __init__(self, owner: nn.Module, function: Callable[[Batch], Logs]) -> None:
        super().__init__()
        self.owner, self.function = owner, function
        self.names: list[str] = []  # Of the logs; known after the first call.

    def forward(self, batch: Batch) -> Tensor:
        logs = self.function(batch)
        self.names = list(logs)
        return torch.stack([value.detach().float().mean() for value in logs.values()])

    def tensors(self) -> dict[str, Tensor]:
        return dict(self.named_parameters()) | dict(self.named_buffers())


def trace(update: Update, example: Batch) -> torch.fx.GraphModule:
    """Record a whole update, backward passes and optimiser steps included, as one graph of tensor operations.

    The graph takes `update.tensors()` followed by a batch's fields. It is traced on tensors without values, so
    nothing changes, and an update that reads a value on the host is refused.
    """
    from torch.fx.experimental.proxy_tensor import make_fx

    state = update.tensors()

    def flat(*tensors: Tensor) -> tuple[Tensor]:
        return (functional_call(update, dict(zip(state, tensors)), (type(example)(*tensors[len(state) :]),)),)

    return make_fx(flat, tracing_mode="fake")(*state.values(), *example)


def _quoted_library_folders() -> AbstractContextManager[Any]:
    """Before torch 2.14, Inductor does not quote them for the linker, so a space in the environment's path fails."""
    if torch.__version__ >= "2.14" or os.name == "nt":
        return nullcontext()
    from unittest.mock import patch

    from torch._inductor.cpp_builder import BuildOptionsBase

    folders = BuildOptionsBase.get_libraries_dirs
    return patch.object(BuildOptionsBase, "get_libraries_dirs", lambda self: [*map(shlex.quote, folders(self))])


def compiled(update: Update, example: Batch) -> Step:
    """Fuse the traced update into native kernels."""
    from torch._inductor import standalone_compile

    graph = trace(update, example)
    state = [tensor.detach() for tensor in update.tensors().values()]
    with torch.no_grad(), warnings.catch_warnings(action="ignore"), _quoted_library_folders():
        kernel = standalone_compile(
            graph,
            [*state, *example],
            dynamic_shapes="from_example_inputs",
            options={"config_patches": _INDUCTOR_OPTIONS},
        )
    return lambda batch: kernel(*state, *batch)[0]


@contextmanager
def undone(update: Update, device: torch.device) -> Iterator[None]:
    """Whatever updates on a CUDA `device` do to the weights and the random streams in here is taken back."""
    state = [tensor.detach() for tensor in update.tensors().values()]
    saved = [tensor.clone() for tensor in state]
    try:
        with torch.random.fork_rng([device]):
            yield
    finally:
        for tensor, before in zip(state, saved):
            tensor.copy_(before)


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """An earlier graph that is destroyed during a capture invalidates it (pytorch#161037)."""
    enabled = gc.isenabled()
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def captured(step: Step, update: Update, example: Batch) -> Step:
    """Record `step` as a CUDA graph, so that an update is one launch and the host never waits for it."""
    inputs = type(example)(*(field.clone() for field in example))
    device = example.obs.device
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream(device)
    with undone(update, device):
        stream.wait_stream(torch.cuda.current_stream(device))
        try:
            with torch.cuda.stream(stream):  # Also puts the usual stream back, which a failed capture does not.
                for _ in range(3):  # Capture needs these warm-up runs.
                    step(inputs)
                with _without_garbage_collection(), torch.cuda.graph(graph):
                    logs = step(inputs)
        finally:
            torch.cuda.current_stream(device).wait_stream(stream)

    def replay(batch: Batch) -> Tensor:
        for static, field in zip(inputs, batch):
            static.copy_(field, non_blocking=True)
        graph.replay()
        return logs

    return replay
