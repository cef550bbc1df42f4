"""Learners that each take a part of every minibatch, joined through torch.distributed."""

import os
import socket
from collections.abc import Callable
from datetime import timedelta
from typing import NamedTuple

import psutil
import torch
from torch import distributed


class Part(NamedTuple):
    sequences: torch.Tensor
    share: float


class Replicas:
    def __init__(self, rank: int, count: int, device: torch.device, timeout_seconds: float) -> None:
        self.rank, self.count = rank, count
        self._backend = "nccl" if device.type == "cuda" else "gloo"
        self._timeout = timedelta(seconds=timeout_seconds)
        self._store: distributed.Store | None = None

    def open(self, host: str) -> int:
        """Makes the first replica listen for the others, on this address alone. Returns the port."""
        family = socket.AF_INET
        if ":" in host:
            family = socket.AF_INET6
        listener = socket.create_server((host, 0), family=family)
        port: int = listener.getsockname()[1]
        self._store = distributed.TCPStore(
            host, port, self.count, True, self._timeout, wait_for_workers=False, master_listen_fd=listener.detach()
        )
        return port

    def join(self, own_host: str, first_host: str, port: int) -> None:
        # Left alone, the backends pick the interface that the host name resolves to, not Ray's.
        for interface, addresses in psutil.net_if_addrs().items():
            if any(address.address == own_host for address in addresses):
                os.environ.setdefault(f"{self._backend.upper()}_SOCKET_IFNAME", interface)
        store = self._store or distributed.TCPStore(first_host, port, self.count, False, self._timeout)
        distributed.init_process_group(
            self._backend, store=store, rank=self.rank, world_size=self.count, timeout=self._timeout
        )

    def own_part(self, minibatch: torch.Tensor, steps_in: Callable[[torch.Tensor], int]) -> Part:
        """The first replicas take one more of an uneven minibatch. One for which none is left still has to
        join in the sums, so it takes any, with no weight. A loss is a mean over steps, so shares count those."""
        if self.count == 1:
            return Part(minibatch, 1.0)
        own = minibatch[self.rank :: self.count]
        if not len(own):
            return Part(minibatch[:1], 0.0)
        return Part(own, steps_in(own) / steps_in(minibatch))

    def weighted_sum(self, tensor: torch.Tensor, share: float) -> torch.Tensor:
        if self.count == 1:
            return tensor
        total = tensor * share
        distributed.all_reduce(total)
        return total
