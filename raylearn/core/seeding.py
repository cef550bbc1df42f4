"""Independent random streams, all derived from the run's seed."""

import hashlib
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np


def derive_seed(seed: int, *names: str | int) -> int:
    """A seed for the stream that `names` identify. It stays below 2^30, since simulators take 32-bit
    seeds and vector environments add each env's index."""
    digest = hashlib.sha256(repr((int(seed), *map(str, names))).encode()).digest()
    return int.from_bytes(digest[:4], "little") >> 2


def seed_global_generators(seed: int) -> None:
    """Seeds Python's, NumPy's and PyTorch's CPU generator, for users' code that draws on them."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)


class _GlobalStates(NamedTuple):
    python: Any
    numpy: Any
    torch: Any

    @staticmethod
    def read() -> "_GlobalStates":
        torch_state = None
        if torch := sys.modules.get("torch"):
            torch_state = torch.get_rng_state()
        return _GlobalStates(python=random.getstate(), numpy=np.random.get_state(legacy=False), torch=torch_state)

    def write(self) -> None:
        random.setstate(self.python)
        np.random.set_state(self.numpy)
        if self.torch is not None:
            sys.modules["torch"].set_rng_state(self.torch)


class OwnGenerators:
    """Global generators as if in a process of their own: what is seeded or drawn within leaves the caller's alone."""

    def __init__(self) -> None:
        self._states: _GlobalStates | None = None

    @contextmanager
    def in_use(self) -> Iterator[None]:
        callers = _GlobalStates.read()
        if self._states is not None:
            self._states.write()
        try:
            yield
        finally:
            self._states = _GlobalStates.read()
            callers.write()


@contextmanager
def seeded_globally(seed: int) -> Iterator[None]:
    """Seeds the global generators within the block, and gives the caller's states back after it."""
    with OwnGenerators().in_use():
        seed_global_generators(seed)
        yield
