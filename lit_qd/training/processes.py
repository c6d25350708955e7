"""What the processes of one run say to each other. With a single process, all of it does nothing."""

import atexit
import os
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from lightning.pytorch.strategies import DDPStrategy, Strategy
from torch import Tensor, distributed

from lit_qd.errors import InputError


def process_count() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def mean_over_processes(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Average tensors of one type in a single exchange. It can be traced, so it is part of a compiled update."""
    if (count := process_count()) == 1:
        return tensors
    from torch.distributed._functional_collectives import all_reduce, wait_tensor

    flat = torch.cat([tensor.flatten() for tensor in tensors])
    total = wait_tensor(all_reduce(flat, "sum", distributed.group.WORLD)) / count  # type: ignore[arg-type]
    parts = total.split([tensor.numel() for tensor in tensors])
    return tuple(part.view(tensor.shape) for part, tensor in zip(parts, tensors))


def gathered(value: Any) -> list[Any]:
    """Every process's `value`, in order of rank."""
    values = [value] * process_count()
    if len(values) > 1:
        distributed.all_gather_object(values, value)
    return values


class Synchronised(DDPStrategy):
    """Lightning's DDP without its wrapper. Updates step their own optimisers, which average the gradients."""

    def setup_distributed(self) -> None:
        super().setup_distributed()
        atexit.register(_disconnect)

    def configure_ddp(self) -> None:
        assert self.model is not None
        for tensor in self.model.state_dict().values():
            distributed.broadcast(tensor, 0)


def choose_strategy(name: str, devices: list[int] | str | int, num_nodes: int, cuda: bool) -> Strategy | str:
    if name not in ("auto", "ddp"):
        raise InputError(f"strategy is {name!r}; set it to ddp, or leave it out.")
    if devices in ("auto", "-1", -1):
        devices = torch.cuda.device_count() if cuda else 1
    listed = devices.rstrip(",").split(",") if isinstance(devices, str) and "," in devices else devices
    several = len(listed) > 1 if isinstance(listed, list) else str(listed) != "1"
    if not several and num_nodes == 1:
        return "auto"
    # Slurm's single task is like a shell: the other processes are ours to start.
    alone = os.environ.get("SLURM_NTASKS") == "1" and num_nodes == 1 and not TorchElasticEnvironment.detect()
    return Synchronised(cluster_environment=LightningEnvironment() if alone else None)


def require_launched(trainer: Trainer) -> None:
    """Refuse a scheduler's job that has another number of processes than the trainer is to use."""
    cluster = getattr(trainer.strategy, "cluster_environment", None)
    if cluster and cluster.creates_processes_externally:
        cluster.validate_settings(trainer.num_devices, trainer.num_nodes)
        if (
            not isinstance(cluster, LightningEnvironment)
            and trainer.world_size != trainer.num_devices * trainer.num_nodes
        ):
            raise InputError(
                f"The job has {trainer.world_size} processes, not devices × num_nodes = "
                f"{trainer.num_devices * trainer.num_nodes}. Ask the scheduler for one task for each device."
            )


def _disconnect() -> None:
    """Lightning does this for NCCL alone. A thread of Gloo's that outlives the interpreter aborts the process."""
    if distributed.is_initialized():
        distributed.destroy_process_group()
