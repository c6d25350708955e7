"""What a learner cannot do under Lightning, refused with the reason before anything is trained."""

import multiprocessing

from lightning.pytorch import Callback, Trainer, callbacks
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy

from lit_qd.errors import InputError

_INSIDE = "gradients are computed and applied inside each update"
_CALLBACKS: dict[type[Callback] | tuple[type[Callback], ...], str] = {
    (callbacks.WeightAveraging, callbacks.StochasticWeightAveraging): (
        "it would average the optimisers' moments, the target networks and the scaling along with the policies"
    ),
    (callbacks.BaseFinetuning, callbacks.ModelPruning): "which weights learn is fixed inside each update",
    callbacks.GradientAccumulationScheduler: _INSIDE,
    callbacks.LearningRateFinder: "learning rates follow each learner's own schedule, and there is no single loss",
    callbacks.BatchSizeFinder: "the batch size is part of each learner's recipe",
}
_GRADIENT_HOOKS = "on_before_backward", "on_after_backward", "on_before_optimizer_step", "on_before_zero_grad"


def require_supported(trainer: Trainer, learner: str, online: bool) -> None:
    def refuse(what: str, reason: str, remedy: str = "Leave it out.") -> None:
        raise InputError(f"{learner} cannot train with {what}: {reason}. {remedy}")

    if trainer.gradient_clip_val or trainer.gradient_clip_algorithm:
        refuse("gradient_clip_val or gradient_clip_algorithm", _INSIDE)
    if trainer.accumulate_grad_batches != 1:
        refuse("accumulate_grad_batches", _INSIDE, "Raise the data's batch_size instead.")
    if trainer.overfit_batches:  # type: ignore[attr-defined]
        refuse("overfit_batches", "every batch is drawn afresh", "Give it a small dataset instead.")
    if trainer.precision not in ("32-true", "bf16-mixed"):
        refuse(f"precision={trainer.precision}", "weights and values need float32", "Set it to 32-true or bf16-mixed.")
    if (device := trainer.strategy.root_device.type) not in ("cpu", "cuda"):
        refuse(f"the accelerator {device}", "it runs on CPUs and CUDA devices only", "Set accelerator to cpu.")

    processes = trainer.num_devices * trainer.num_nodes
    if online and processes > 1:
        refuse(f"{processes} devices", "it collects on one device", "Set --trainer.devices=1.")
    if type(trainer.strategy) is not SingleDeviceStrategy:
        if not isinstance(trainer.strategy, DDPStrategy) or "DeepSpeed" in type(trainer.strategy).__name__:
            refuse(type(trainer.strategy).__name__, _INSIDE, "Set strategy to ddp.")
        if processes > 1 and multiprocessing.parent_process():
            refuse("spawned or forked processes", "their networks never reach this one", "Set strategy to ddp.")

    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        name = type(callback).__name__
        for kinds, reason in _CALLBACKS.items():
            if isinstance(callback, kinds):
                refuse(name, reason)
        for hook in _GRADIENT_HOOKS:
            method = getattr(callback, hook)
            if method and getattr(method, "__func__", None) is not getattr(Callback, hook):
                refuse(f"{name}.{hook}", f"{_INSIDE}, where no hook sees them")
        if isinstance(callback, callbacks.ModelCheckpoint) and "datetime.timedelta" in callback.state_key:
            remedy = "Use every_n_train_steps, or lit_qd.Trainer's checkpoint_minutes."
            refuse("train_time_interval", "Lightning ignores it under manual optimisation", remedy)
