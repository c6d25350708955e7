"""Choosing the fastest path that this machine offers."""

import ctypes
import functools
import os
import platform
import re
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, get_args

import psutil
import torch

from lit_qd.errors import InputError, require_choice

Accelerator = Literal["auto", "cpu", "cuda", "gpu"]


def uses_cuda(accelerator: str) -> bool:
    """Whether to compute on a CUDA device. `auto` does if the first one can run this build of torch."""
    require_choice(get_args(Accelerator), accelerator=accelerator)
    if accelerator == "cpu":
        return False
    if not torch.cuda.is_available():
        if accelerator == "auto":
            return False
        raise InputError(f"accelerator is {accelerator}, but torch finds no CUDA device; set it to cpu or auto.")
    if any(map(_has_kernels, range(1 if accelerator == "auto" else torch.cuda.device_count()))):
        return True
    major, minor = torch.cuda.get_device_capability(0)
    cause = f"torch {torch.__version__} has no kernels for this GPU (compute capability {major}.{minor})"
    if accelerator != "auto":
        raise InputError(f"accelerator is {accelerator}, but {cause}. Install a build that has, or set it to cpu.")
    print(f"Using the CPU, as {cause}.", file=sys.stderr)
    return False


def _has_kernels(device: int) -> bool:
    """Machine code (`sm_80`) runs on later devices of its major version, and PTX (`compute_80`) on all later ones.

    With a suffix, PTX too is for its own major version (`f`), or either is for that very device (`a`).
    """
    builds = re.findall(r"(sm|compute)_(\d+)(\d)([af]?)", " ".join(torch.cuda.get_arch_list()))
    if not builds:  # ROCm names its targets otherwise.
        return True
    capability = torch.cuda.get_device_capability(device)

    def runs(kind: str, major: str, minor: str, suffix: str) -> bool:
        target = int(major), int(minor)
        if suffix == "a":
            return capability == target
        return capability >= target and (capability[0] == target[0] or (kind == "compute" and not suffix))

    return any(runs(*build) for build in builds)


def memory_limit(root: Path = Path("/")) -> int:
    """The bytes that this process may use: the machine's, or less in a container or a scheduler's job."""
    limits, groups = [psutil.virtual_memory().total], root / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        # Version 1 mounts each controller apart. A container may see its own group at the top of the mount.
        mount, name = root / "sys/fs/cgroup" / controllers, "memory.limit_in_bytes" if controllers else "memory.max"
        own = Path(group.lstrip("/"))
        for level in (own, *own.parents):
            with suppress(OSError, ValueError):  # No such file, or "max".
                limits.append(int((mount / level / name).read_text()))
    return min(limits)


def fastest_precision(cuda: bool) -> str:
    """bf16 where the hardware has instructions for it. Emulated, it is far slower than float32."""
    if cuda:
        native = torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return "bf16-mixed" if native else "32-true"


@contextmanager
def fast_float32() -> Iterator[None]:
    """On AMD's CPUs with AVX-512, multiply float32 matrices with oneDNN, which is twice as fast there as MKL."""
    with _matmul_precision("bf16" if _onednn_keeps_float32() else None):
        yield


@contextmanager
def _matmul_precision(precision: str | None) -> Iterator[None]:
    matmul = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before = matmul.fp32_precision
    matmul.fp32_precision = precision or before
    try:
        yield
    finally:
        matmul.fp32_precision = before


@functools.cache
def _onednn_keeps_float32() -> bool:
    """Permitting bf16 is torch's only switch from MKL to oneDNN, which uses that permission only on CPUs with AMX."""
    if not torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported():
        return False
    fine = torch.full((256, 256), 1 + 2**-20)
    with _matmul_precision("bf16"):
        return torch.equal(fine @ torch.eye(256), fine)


def compiler_obstacle(device: torch.device) -> str | None:
    """What keeps torch from compiling here, if anything does."""
    compiler = os.environ.get("CXX", {"Darwin": "clang++", "Windows": "cl"}.get(platform.system(), "g++"))
    if not shutil.which(compiler):
        return f"the C++ compiler {compiler} is not installed"
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return "Python's header files are not installed"
    if device.type == "cuda" and not find_spec("triton"):
        return "triton is not installed"
    return None


def repays_compiling(weights: list[torch.Tensor], updates: float, kinds: int, device: torch.device) -> bool:
    """Whether `updates` of these `kinds` save more than compiling them costs with an empty cache.

    The CPU's figures are about the least saving, and the most cost, in `tools/benchmark.py`. CUDA's are a guess. A
    measurement made here would be closer, but then the same seed would not always take the same path.
    """
    cuda = device.type == "cuda"
    per_tensor, per_weight = (1e-5, 1e-11) if cuda else (5e-5, 2e-9 / max(2, torch.get_num_threads()))
    saved = per_tensor * len(weights) + per_weight * sum(weight.numel() for weight in weights)
    return updates * saved >= 10 + 20 * kinds


def keep_freed_memory() -> None:
    """Make glibc reuse large blocks. By default it returns them to the kernel, and every update faults them back in."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_threshold, 1 << 27)
        mallopt(trim_threshold, (1 << 31) - 1)


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    threads = torch.get_num_threads()
    return "cpu (1 thread)" if threads == 1 else f"cpu ({threads} threads)"
