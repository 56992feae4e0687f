"""Find the device, and the number format that is fastest on it."""

import ctypes
import platform
from functools import cache

import torch


def find_device() -> torch.device:
    """This process's GPU if it has one, else the CPU."""
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    _keep_freed_memory()
    return torch.device("cpu")


@cache
def fastest_dtype(device: torch.device) -> torch.dtype:
    """bf16 where the hardware has instructions for it; emulated, it is slower than fp32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def _keep_freed_memory() -> None:
    """By default glibc hands large blocks back, and each new tensor then faults its pages in."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 2**31 - 1)
        mallopt(mmap_threshold, 2**30)
