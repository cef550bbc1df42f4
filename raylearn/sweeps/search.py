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
    return json.dumps(_map_plain(lambda value: int(value) if _is_whole(value) else value, values), sort_keys=True)


def public(values: Any) -> Any:
    return _map_plain(lambda value: without_credentials(value) if isinstance(value, str) else value, values)


def _is_whole(value: object) -> bool:
    return isinstance(value, float) and value.is_integer()


def _map_plain(function: Callable[[Any], Any], values: Any) -> Any:
    if isinstance(values, dict):
        return {str(key): _map_plain(function, child) for key, child in values.items()}
    return [_map_plain(function, child) for child in values] if isinstance(values, list) else function(values)


class _Range(NamedTuple):
    """A range to draw from. It is of whole numbers if both ends are written as such."""

    low: float
    high: float
    is_logarithmic: bool
    is_whole: bool

    def draw(self, generator: np.random.Generator) -> float:
        high = self.high + self.is_whole
        if self.is_logarithmic:
            value = math.exp(generator.uniform(math.log(self.low), math.log(high)))
        else:
            value = generator.uniform(self.low, high)
        return math.floor(value) if self.is_whole else min(max(float(f"{value:.4g}"), self.low), self.high)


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
            options = [text] if key == "output" else _options(key, text)
            choices.pop(key, None)
            if isinstance(options, list) and len(options) < 2:
                base.add_overrides([word])
            elif key == "seed":
                raise InputError("command line: seed: give one, and how many should follow it as --seeds N")
            else:
                choices[key] = options
        grids = [options for options in choices.values() if isinstance(options, list)]
        is_random = samples is not None or len(grids) < len(choices)
        count = (samples or _DEFAULT_SAMPLES) if is_random else math.prod(map(len, grids))
        if count > MOST_RUNS:
            raise InputError(f"that makes {count:,} combinations, and the limit is {MOST_RUNS:,}; use --samples")
        drawn = _sampled(list(choices.values()), count) if is_random else itertools.product(*grids)
        unique = {identity(list(values)): dict(zip(choices, values)) for values in drawn}
        if len({identity(public(point)) for point in unique.values()}) < len(unique):
            raise InputError("command line: some values differ only in their credentials, which a sweep does not store")
        return Search(base, list(unique.values()))

    def layers(self, point: Point) -> Layers:
        return Layers().add_layers(self.base).add({key: decode(value) for key, value in point.items()}, "command line")


def _options(key: str, text: str) -> list[Any] | _Range:
    origin = f"command line: {key}"
    if not (found := _RANGE.fullmatch(text.strip())):
        return yaml_reader.parse(f"[{text}]", origin, key) if "," in text else [text]
    kind, *ends = (part.strip() for part in found.groups())
    try:
        low, high = map(float, ends)
    except ValueError:
        low = high = math.nan
    if not (0 if kind == "loguniform" else -math.inf) < low < high < math.inf:
        raise InputError(f"{origin}: {kind} takes two rising numbers" + ", above 0" * (kind == "loguniform"))
    return _Range(low, high, kind == "loguniform", all(end.lstrip("-").isdigit() for end in ends))


def _sampled(choices: list[list[Any] | _Range], count: int) -> list[tuple[Any, ...]]:
    """Without repeats, as far as there are that many."""
    generator = np.random.default_rng(0)
    found: dict[str, tuple[Any, ...]] = {}
    for _ in range(20 * count):
        values = tuple(
            each.draw(generator) if isinstance(each, _Range) else each[generator.integers(len(each))]
            for each in choices
        )
        found[repr(values)] = values
        if len(found) == count:
            break
    return list(found.values())
