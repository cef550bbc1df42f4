"""The columns of a table as the spaces of an env, and the way between their values and those of the spaces."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from raylearn.core import nest
from raylearn.core.errors import InputError, suggest
from raylearn.records.messages import State
from raylearn.spaces.leaves import Fault
from raylearn.spaces.packer import FaultyObservationError
from raylearn.spaces.structure import leaf_spaces, mirror


@dataclass(frozen=True)
class Column:
    name: str
    low: float
    high: float
    is_category: bool = False
    """Its values are the whole numbers from `low` to `high`."""
    labels: Sequence[str | float] = ()
    """What each of those stands for, unless it stands for itself."""
    needs_float64: bool = False
    """Its changes are tiny beside its size, as those of a meter's reading are."""

    @property
    def category_space(self) -> spaces.Discrete:
        return spaces.Discrete(int(self.high - self.low) + 1, start=int(self.low))

    def number_of(self, value: Any) -> Any:
        """A reading that is missing or unknown is an accident, at which a fallback may act."""
        if not self.labels:
            try:
                return float(value.replace(",", ".") if isinstance(value, str) else value)
            except (TypeError, ValueError):
                raise FaultyObservationError(Fault(0, f"{self.name} is {value!r:.60}, which is no number")) from None
        for number, label in enumerate(self.labels):
            if label == value or str(label).lower() == str(value).strip().lower():
                return number
        hint = suggest(str(value), map(str, self.labels))
        raise FaultyObservationError(Fault(0, f"the log has no {value!r:.60} in {self.name}{hint}"))

    def value_of(self, number: int) -> str | float:
        return self.labels[number] if self.labels else number


@dataclass(frozen=True)
class Columns:
    observation: Sequence[Column]
    action: Sequence[Column]

    @property
    def observation_space(self) -> spaces.Space[Any]:
        """Numbers alone are one vector. Beside a category, each column is a leaf."""
        dtype: Any = np.float64 if any(column.needs_float64 for column in self.observation) else np.float32
        if not any(column.is_category for column in self.observation):
            return spaces.Box(-np.inf, np.inf, (len(self.observation),), dtype)
        number = spaces.Box(-np.inf, np.inf, (), dtype)
        return spaces.Dict([(own.name, own.category_space if own.is_category else number) for own in self.observation])

    @property
    def action_space(self) -> spaces.Space[Any]:
        lows, highs = np.array([(column.low, column.high) for column in self.action]).T
        if not self.action[0].is_category:
            return spaces.Box(lows.astype(np.float32), highs.astype(np.float32))
        if len(self.action) == 1:
            return self.action[0].category_space
        return spaces.MultiDiscrete((highs - lows + 1).astype(np.int64), start=lows.astype(np.int64))

    def read_observation(self, given: Any) -> Any:
        """Takes a row by its columns' names, or its values in their order."""
        names = [column.name for column in self.observation]
        is_vector = not any(column.is_category for column in self.observation)
        if hasattr(given, "keys"):
            given = _by_name(given, names)
        values = np.array(given, object).ravel()
        if len(values) != len(names):
            raise InputError(f"this policy takes {len(names)} values, {', '.join(names)}, and got {len(values)}")
        numbers = [column.number_of(value) for column, value in zip(self.observation, values)]
        return numbers if is_vector else dict(zip(names, numbers))

    def written_action(self, action: Any) -> Any:
        """The action with the log's labels."""
        if not any(column.labels for column in self.action):
            return action
        values = [column.value_of(int(number)) for column, number in zip(self.action, np.ravel(action))]
        return values[0] if len(values) == 1 else values

    def to_json(self) -> State:
        return {
            "observation": [asdict(column) for column in self.observation],
            "action": [asdict(column) for column in self.action],
        }

    @staticmethod
    def from_json(source: State) -> "Columns":
        return Columns([Column(**own) for own in source["observation"]], [Column(**own) for own in source["action"]])


def folded(name: object) -> str:
    return str(name).strip().lower()


def _by_name(row: Mapping[str, Any], names: Sequence[str]) -> list[Any]:
    values = {folded(name): value for name, value in row.items()}
    for name in names:
        if folded(name) not in values:
            raise InputError(f"this policy needs {name!r}, and the observation has only {', '.join(map(str, row))}")
    return [np.asarray(values[folded(name)]).item() for name in names]


def in_space(values: np.ndarray, columns: Sequence[Column], space: spaces.Space[Any], role: str) -> nest.Nest:
    """Turns [rows, columns] into a batch of the space. Leaves that are all named as the columns are found by their
    names, and any others take the columns in order."""
    leaves = list(leaf_spaces(space, role))
    places = {folded(column.name): place for place, column in enumerate(columns)}
    names = [folded(path[-1]) for path, _ in leaves if path]
    if sorted(names) == sorted(places):
        values = values[:, [places[name] for name in names]]
    if any(leaf.shape is None for _, leaf in leaves):
        raise InputError(f"the columns of a table cannot fill the {role} space {space}")
    sizes = [int(np.prod(leaf.shape or ())) for _, leaf in leaves]
    if sum(sizes) != len(columns):
        raise InputError(f"the log has {len(columns)} {role} columns, and the env's {space} has {sum(sizes)} entries")
    parts = np.split(values, np.cumsum(sizes)[:-1], axis=1)
    batches = [part.reshape(-1, *(leaf.shape or ())).astype(leaf.dtype) for part, (_, leaf) in zip(parts, leaves)]
    return mirror(space, iter(batches))
