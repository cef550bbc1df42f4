"""Batching infos as Gymnasium's vector envs do: an array per key, and under `_key` who has it."""

from contextlib import suppress
from typing import Any

import numpy as np


def batch_infos(infos: list[tuple[int, dict[str, Any]]], length: int) -> dict[str, Any]:
    """From rows and their infos. Values that do not stack as numbers become an array of objects."""
    by_key: dict[str, list[tuple[int, Any]]] = {}
    for row, info in infos:
        for key, value in info.items():
            by_key.setdefault(key, []).append((row, value))
    batched: dict[str, Any] = {}
    for key, entries in by_key.items():
        rows = [row for row, _ in entries]
        batched[f"_{key}"] = present = np.zeros(length, np.bool_)
        present[rows] = True
        if key != "final_obs" and all(isinstance(value, dict) for _, value in entries):
            batched[key] = batch_infos(entries, length)
        elif key != "final_obs" and (numbers := _as_numbers([value for _, value in entries])) is not None:
            batched[key] = np.zeros((length, *numbers.shape[1:]), numbers.dtype)
            batched[key][rows] = numbers
        else:
            batched[key] = np.empty(length, object)
            for row, value in entries:
                batched[key][row] = value
    return batched


def _as_numbers(values: list[Any]) -> np.ndarray | None:
    if all(isinstance(value, int | float | np.generic | np.ndarray) for value in values):
        with suppress(ValueError):  # shapes that differ
            if (numbers := np.array(values)).dtype.kind in "biuf":
                return numbers
    return None
