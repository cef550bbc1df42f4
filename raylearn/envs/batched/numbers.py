"""Reading the numbers of one copy from a batched simulator's infos."""

from typing import Any

import numpy as np

from raylearn.envs.batched.autoreset import FINAL_KEYS, Infos
from raylearn.envs.infos import info_of
from raylearn.records.info_numbers import numbers_in
from raylearn.spaces.leaves import MASK_KEY


def copied_numbers(infos: Infos, ended: np.ndarray) -> tuple[Infos, Any, np.ndarray]:
    """The simulator may reuse its arrays before they are read. Only those with one value for each copy are kept."""

    def copied(values: Infos) -> Infos:
        columns: Infos = {}
        for key, value in values.items():
            if isinstance(value, dict):
                columns[key] = copied(value)
            elif isinstance(value, int | float | np.generic):
                columns[key] = np.full(len(ended), value)
            elif isinstance(value, list) and len(value) == len(ended):
                columns[key] = np.fromiter(value, object, len(value))
            elif isinstance(value, np.ndarray) and value.size == len(ended):
                columns[key] = value.flatten()
        return columns

    columns = copied({key: value for key, value in infos.items() if key not in (*FINAL_KEYS, MASK_KEY)})
    return columns, columns.pop("final_info", None), ended


def numbers_of(copied: tuple[Infos, Any, np.ndarray], row: int) -> dict[str, float]:
    infos, final_infos, ended = copied
    if final_infos is None or not ended[row]:
        return numbers_in(info_of(infos, row))
    if isinstance(final_infos, dict):
        return numbers_in(info_of(final_infos, row))
    return numbers_in(final_infos[row])
