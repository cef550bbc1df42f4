"""Between NumPy and a simulator that takes and gives PyTorch's tensors."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from raylearn.core import nest


def device_of(observations: nest.Nest) -> Any:
    """None unless they are tensors, which they cannot be in a process that has not loaded PyTorch."""
    torch = sys.modules.get("torch")
    while isinstance(observations, Mapping | tuple) and observations:
        observations = next(iter(observations.values())) if isinstance(observations, Mapping) else observations[0]
    if torch is not None and isinstance(observations, torch.Tensor):
        return observations.device
    return None


def as_tensors(actions: nest.Nest, device: Any) -> nest.Nest:
    return nest.map_leaves(lambda leaf: sys.modules["torch"].tensor(np.asarray(leaf), device=device), actions)


def as_arrays(values: Any) -> Any:
    if isinstance(values, sys.modules["torch"].Tensor):
        return values.numpy(force=True)[()]
    if isinstance(values, Mapping):
        return {key: as_arrays(child) for key, child in values.items()}
    if type(values) in (tuple, list):
        return type(values)(map(as_arrays, values))
    return values
