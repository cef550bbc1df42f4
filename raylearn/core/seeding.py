"""Independent random streams, all derived from the run's seed."""

import hashlib


def derive_seed(seed: int, *names: str | int) -> int:
    """A seed for the stream that `names` identify. It stays below 2^30, since simulators take 32-bit
    seeds and vector environments add each env's index."""
    digest = hashlib.sha256(repr((int(seed), *map(str, names))).encode()).digest()
    return int.from_bytes(digest[:4], "little") >> 2
