"""Which settings a sweep tries."""

import itertools
import json
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from raylearn.config import yaml_reader
from raylearn.config.layers import Layers
from raylearn.core.errors import InputError
from raylearn.core.privacy import without_credentials
from raylearn.settings.serialization import decode

Point = dict[str, Any]
"""Values by dotted key, as YAML gives them."""
MOST_RUNS = 10_000
_DEFAULT_SAMPLES = 10
_RANGE = re.compile(r"(uniform|loguniform)\((.*),(.*)\)")


def identity(values: Any) -> str:
    """The same for 5e3 and 5000, and for keys in any order, but not for 0 and false."""
    return json.dumps(_map_plain(_int_if_whole, values), sort_keys=True)


def public(values: Any) -> Any:
    """The values without their credentials."""
    return _map_plain(_public_value, values)


def _int_if_whole(value: object) -> object:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def _public_value(value: object) -> object:
    if isinstance(value, str):
        return without_credentials(value)
    return value


def _map_plain(function: Callable[[Any], Any], values: Any) -> Any:
    if isinstance(values, dict):
        return {str(key): _map_plain(function, child) for key, child in values.items()}
    if isinstance(values, list):
        return [_map_plain(function, child) for child in values]
    return function(values)


class _Range(NamedTuple):
    """A range to draw from. It is of whole numbers if both ends are written as such."""

    low: float
    high: float
    is_logarithmic: bool
    is_whole: bool

    def draw(self, generator: np.random.Generator) -> float:
        high = self.high
        if self.is_whole:
            high += 1  # the draw is rounded down
        if self.is_logarithmic:
            value = math.exp(generator.uniform(math.log(self.low), math.log(high)))
        else:
            value = generator.uniform(self.low, high)
        if self.is_whole:
            return math.floor(value)
        return min(max(float(f"{value:.4g}"), self.low), self.high)


@dataclass(frozen=True)
class Search:
    base: Layers
    points: list[Point]

    @staticmethod
    def parse(base: Layers, words: Sequence[str], samples: int | None) -> "Search":
        """Words with one value go into `base`. The same words always give the same points."""
        choices: dict[str, list[Any] | _Range] = {}
        for word in words:
            key, _, text = word.partition("=")
            options = _options(key, text)
            choices.pop(key, None)
            if isinstance(options, list) and len(options) < 2:
                base.add_overrides([word])
            elif key == "seed":
                raise InputError("command line: seed: give one, and how many should follow it as --seeds N")
            else:
                choices[key] = options
        grids = [options for options in choices.values() if isinstance(options, list)]
        is_random = samples is not None or len(grids) < len(choices)
        if is_random:
            count = samples or _DEFAULT_SAMPLES
        else:
            count = math.prod(map(len, grids))
        if count > MOST_RUNS:
            raise InputError(f"that makes {count:,} combinations, and the limit is {MOST_RUNS:,}; use --samples")
        if is_random:
            drawn = _sampled(list(choices.values()), count)
        else:
            drawn = list(itertools.product(*grids))
        unique = {identity(list(values)): dict(zip(choices, values)) for values in drawn}
        if len({identity(public(point)) for point in unique.values()}) < len(unique):
            raise InputError("command line: some values differ only in their credentials, which a sweep does not store")
        return Search(base, list(unique.values()))

    def layers(self, point: Point) -> Layers:
        return Layers().add_layers(self.base).add({key: decode(value) for key, value in point.items()}, "command line")


def _options(key: str, text: str) -> list[Any] | _Range:
    if key == "output":
        return [text]
    origin = f"command line: {key}"
    if not (found := _RANGE.fullmatch(text.strip())):
        if "," in text:
            return yaml_reader.parse(f"[{text}]", origin, key)
        return [text]
    kind, *ends = (part.strip() for part in found.groups())
    try:
        low, high = map(float, ends)
    except ValueError:
        low = high = math.nan
    is_logarithmic = kind == "loguniform"
    if is_logarithmic and not 0 < low < high < math.inf:
        raise InputError(f"{origin}: {kind} takes two rising numbers, above 0")
    if not -math.inf < low < high < math.inf:
        raise InputError(f"{origin}: {kind} takes two rising numbers")
    return _Range(low, high, is_logarithmic, is_whole=all(end.lstrip("-").isdigit() for end in ends))


def _draw(options: list[Any] | _Range, generator: np.random.Generator) -> Any:
    if isinstance(options, _Range):
        return options.draw(generator)
    return options[generator.integers(len(options))]


def _sampled(choices: list[list[Any] | _Range], count: int) -> list[tuple[Any, ...]]:
    """Draws `count` different combinations, as far as there are that many."""
    generator = np.random.default_rng(0)
    found: dict[str, tuple[Any, ...]] = {}
    for _ in range(20 * count):
        values = tuple(_draw(options, generator) for options in choices)
        found[repr(values)] = values
        if len(found) == count:
            break
    return list(found.values())
