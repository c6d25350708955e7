"""Choosing the fastest path that this machine offers."""

import ctypes
import os
import platform
import shutil
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import torch


def fastest_precision(cuda: bool) -> str:
    """bf16 where the hardware has instructions for it. Emulated, it is far slower than float32."""
    if cuda:
        native = torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return "bf16-mixed" if native else "32-true"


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
    return f"cpu ({threads} thread{'s' * (threads > 1)})"
