"""The cores and memory that this process may use."""

import ctypes
import math
import os
import platform
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import psutil
from threadpoolctl import threadpool_limits


def _cgroup_numbers(name: str) -> list[int]:
    try:
        return [int(word) for word in Path("/sys/fs/cgroup", name).read_text().split()]
    except (OSError, ValueError):  # no cgroup, or the word "max"
        return []


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _cgroup_numbers("cpu.max")
    return min(cores, math.ceil(quota[0] / quota[1])) if quota else cores


def usable_memory_bytes() -> int:
    return min([psutil.virtual_memory().total, *_cgroup_numbers("memory.max")])


def thread_variables(threads: int) -> dict[str, str]:
    """The environment that limits numerical libraries which have not loaded yet."""
    return dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))


@contextmanager
def limited_threads(threads: int) -> Iterator[None]:
    """Limit the numerical libraries that have loaded."""
    torch = sys.modules.get("torch")
    torch_threads = torch.get_num_threads() if torch else 0
    try:
        with threadpool_limits(threads):
            if torch:
                torch.set_num_threads(threads)
            yield
    finally:
        if torch:
            torch.set_num_threads(torch_threads)


def reuse_freed_memory() -> None:
    """glibc gives large blocks back to the system at once, so every batch of images would be faulted in
    page by page again. This makes it keep them, up to its own limit of 32 MB a block."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # mallopt's parameter numbers
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)
        ctypes.CDLL(None).mallopt(trim_threshold, 256 << 20)


def nameless_file() -> BinaryIO:
    """For shared memory that the system frees with its last user, however that one ends."""
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("raylearn"), "r+b")
    return tempfile.TemporaryFile()
