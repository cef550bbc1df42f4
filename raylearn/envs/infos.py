"""Batching infos as Gymnasium's vector envs do: an array per key, and under `_key` who has it."""

from contextlib import suppress
from typing import Any

import numpy as np

FINAL_NUMBERS = "final_numbers"
"""Among a vector env's `info_keys`, it asks for the numbers in each episode's last info, as pairs."""


def final_numbers(infos: dict[str, Any], row: int) -> dict[str, float]:
    if FINAL_NUMBERS in infos:
        return dict(infos[FINAL_NUMBERS][row] or ())
    return {}


def info_of(infos: dict[str, Any], row: int) -> dict[str, Any]:
    """One env's, from a batch."""
    present = [
        key for key in infos if not str(key).startswith("_") and (f"_{key}" not in infos or infos[f"_{key}"][row])
    ]
    return {key: _row_of(infos[key], row) for key in present}


def _row_of(values: Any, row: int) -> Any:
    """A value that has no rows is shared by all envs."""
    if isinstance(values, dict):
        return info_of(values, row)
    if isinstance(values, np.ndarray) and values.ndim and row < len(values):
        return values[row]
    return values


def row_with_every_key(infos: dict[str, Any]) -> dict[str, Any]:
    """The first row of each array, whether or not the first env has that key."""
    flags = {f"_{key}" for key in infos}
    row = {}
    for key, value in infos.items():
        if key in flags or key == "final_obs":
            continue
        if isinstance(value, dict):
            value = row_with_every_key(value)
        elif isinstance(value, np.ndarray) and value.ndim:
            value = value[0]
        row[key] = value
    return row


def batch_infos(infos: list[tuple[int, dict[str, Any]]], length: int) -> dict[str, Any]:
    """Batches the infos of some rows. Values that do not stack as numbers become an array of objects."""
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
