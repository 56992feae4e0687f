"""Find the device, and get the most out of it."""

import ctypes
import platform
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch
from torch import Tensor


def find_device(name: str | None = None) -> torch.device:
    """The named device; else this process's GPU if it has one; else the CPU."""
    if name is None:
        name = f"cuda:{torch.cuda.current_device()}" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        _keep_freed_memory()
    return torch.device(name)


@cache
def fastest_dtype(device: torch.device) -> torch.dtype:
    """bf16 where the hardware has instructions for it; emulated, it is slower than fp32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def prefetched[T](items: Iterable[T], device: torch.device) -> Iterator[T]:
    """For a GPU, make each item in a thread while the last is in use. A CPU is already busy."""
    stream = iter(items)
    if device.type != "cuda":
        yield from stream
        return
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, stream, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, stream, None)
            yield item


def replayable(compute: Callable[[], Tensor], device: torch.device) -> Callable[[], Tensor]:
    """On a GPU, `compute` captured as one CUDA graph. Its inputs may change only in place."""
    if device.type != "cuda":
        return compute
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.backends.cudnn.flags(enabled=False):  # its GRU copies lengths from the host
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            compute()
        torch.cuda.current_stream().wait_stream(side)
        with torch.cuda.graph(graph):
            result = compute()

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay


def _keep_freed_memory() -> None:
    """By default glibc hands large blocks back, and each new tensor then faults its pages in."""
    if platform.system() == "Linux" and platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 2**31 - 1)
        mallopt(mmap_threshold, 2**30)
