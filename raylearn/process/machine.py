"""The cores and memory that this process may use, and its variables and working directory."""

import ctypes
import math
import os
import platform
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

import psutil
from threadpoolctl import ThreadpoolController

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def _own_groups(controller: str) -> list[Path]:
    """The folders of this process's control group and those above it, in version 2 and in version 1."""
    groups = [_CGROUPS, _CGROUPS / controller]
    if not _MEMBERSHIP.exists():
        return groups
    for line in _MEMBERSHIP.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root = _CGROUPS
            if controllers:  # version 1 has a tree for each controller
                root = _CGROUPS / controller
            own = Path(path.lstrip("/"))
            groups += [root / group for group in (own, *own.parents)]
    return groups


def _limits(group: Path, *names: str) -> list[int]:
    """Empty where there is no such limit: no file, the word "max", or −1."""
    try:
        numbers = [int(word) for name in names for word in (group / name).read_text().split()]
    except (OSError, ValueError):
        return []
    if any(number <= 0 for number in numbers):
        return []
    return numbers


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    for group in _own_groups("cpu"):
        if limits := _limits(group, "cpu.max") or _limits(group, "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            quota, period = limits
            cores = min(cores, math.ceil(quota / period))
    return cores


def usable_memory_bytes() -> int:
    limits = [psutil.virtual_memory().total]
    for group in _own_groups("memory"):
        limits += _limits(group, "memory.max") + _limits(group, "memory.limit_in_bytes")
    return min(limits)


def allowed_threads() -> int:
    """The most that one process may use: the cores, unless the user's OMP_NUM_THREADS says fewer."""
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if "OMP_NUM_THREADS" not in os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "OMP_NUM_THREADS"):
        limit = ""  # Ray has set it, for the actor that starts a job's driver
    if not limit.isdigit():
        return usable_cores()
    return min(usable_cores(), max(1, int(limit)))


def thread_variables(threads: int) -> dict[str, str]:
    """The environment that limits numerical libraries which have not loaded yet."""
    return dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))


@lru_cache(1)
def _thread_pools(modules: int) -> ThreadpoolController:
    """Finding them takes milliseconds, and only an import brings new ones."""
    return ThreadpoolController()


@contextmanager
def limited_threads(threads: int) -> Iterator[None]:
    """Limit the numerical libraries that have loaded."""
    torch = sys.modules.get("torch")
    torch_threads = torch.get_num_threads() if torch else 0
    try:
        with _thread_pools(len(sys.modules)).limit(limits=threads):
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
    """A file for shared memory, which the system frees with its last user, however that one ends."""
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("raylearn"), "r+b")
    return tempfile.TemporaryFile()


@contextmanager
def keeping_directory() -> Iterator[None]:
    """Many simulators change the working directory, and the user's relative paths must keep their meaning."""
    directory = os.getcwd()
    try:
        yield
    finally:
        with suppress(OSError):  # it may have been removed
            os.chdir(directory)


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Sets these environment variables for the block."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            set_variable(name, before.get(name))


def set_variable(name: str, value: str | None) -> None:
    """An empty value removes the variable."""
    if value:
        os.environ[name] = value
    else:
        os.environ.pop(name, None)
