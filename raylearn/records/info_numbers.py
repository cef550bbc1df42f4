"""The numbers and flags in an episode's last `info`."""

import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

import numpy as np

MOST_NAMES = 50
_LONGEST_NAME = 80
_DEEPEST = 3
_LARGEST = 1e300  # so that a sum stays finite


def plain_text(name: object) -> str:
    """Shortens the name, and puts "?" for each character that a terminal or a file format would act on."""
    text = str(name)[:_LONGEST_NAME]
    if not text:
        return "?"
    return "".join(character if character.isprintable() else "?" for character in text)


def as_number(value: object) -> float | None:
    """Returns None for anything but one finite number or flag."""
    if isinstance(value, np.ndarray | np.generic) and value.size == 1 and value.dtype.kind in "biuf":
        value = float(value.item())
    if isinstance(value, int | float) and abs(value) < _LARGEST:
        return float(value)
    return None


def numbers_in(info: object) -> dict[str, float]:
    """A number in a nested dict is named `outer/inner`. Flags stay booleans."""
    return dict(islice(_walk(info, "", _DEEPEST), MOST_NAMES))


def _walk(info: object, prefix: str, depth: int) -> Iterator[tuple[str, float]]:
    if not isinstance(info, Mapping) or depth == 0:
        return
    for key, value in info.items():
        number = as_number(value)
        if number is None:
            yield from _walk(value, f"{prefix}{key}/", depth - 1)
        elif np.asarray(value).dtype == bool:
            yield plain_text(f"{prefix}{key}"), bool(number)
        else:
            yield plain_text(f"{prefix}{key}"), number


def mean_numbers(each: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """A number's mean is over the episodes that have it. A flag's is over all, since one that is missing is not set."""
    episodes = list(each)
    by_name: dict[str, list[float]] = {}
    for numbers in episodes:
        for name, value in numbers.items():
            if name in by_name or len(by_name) < MOST_NAMES:
                by_name.setdefault(name, []).append(value)
    return {name: math.fsum(values) / _divisor(name, values, len(episodes)) for name, values in by_name.items()}


def episodes_behind(name: str, each: list[dict[str, float]]) -> int:
    """How many of the episodes the mean of this number is over."""
    values = [numbers[name] for numbers in each if name in numbers]
    return _divisor(name, values, len(each))


def _divisor(name: str, values: list[float], episode_count: int) -> int:
    if _is_flag(name, values):
        return episode_count
    return len(values)


def is_success_flag(name: str, values: Iterable[float]) -> bool:
    """Many envs give their success as 0.0 and 1.0."""
    return "success" in name.lower() and set(values) <= {0, 1}


def _is_flag(name: str, values: list[float]) -> bool:
    return all(isinstance(value, bool) for value in values) or is_success_flag(name, values)
