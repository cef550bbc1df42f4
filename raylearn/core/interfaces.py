"""What components hand each other, and the runtime that hosts them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypedDict

import numpy as np

from raylearn.core import nest
from raylearn.core.moments import Moments
from raylearn.core.observations import Observations

State = dict[str, Any]
"""A component's `state_dict`: dicts and lists of arrays and JSON values."""


class Weights(TypedDict):
    """All that acting needs from the learner."""

    version: int
    """The number of updates behind these weights."""
    parameters: np.ndarray
    buffers: dict[str, np.ndarray]
    normalizer: Moments | None
    shared: State
    """What the learner shares with workers and a finished policy does not need."""


@dataclass
class Rollout:
    """Steps of a worker's environments, one row a step. Each env's rows are in the order it played them;
    with synchronous stepping the rows are [time, env], flattened."""

    env_ids: np.ndarray
    observations: Observations
    outputs: np.ndarray
    """The model's outputs for `observations`."""
    behaviour_outputs: np.ndarray
    """The outputs that actions were chosen from: the same, unless the strategy perturbs the weights."""
    actions: nest.Nest
    log_probs: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    """Nothing after this step counts towards its return. A time limit does not set it."""
    ended: np.ndarray
    """The env was reset after this step."""
    next_observations: Observations
    """What the step led to: at an episode's end its final observation, never the next one's first."""
    next_outputs: np.ndarray

    def __len__(self) -> int:
        return len(self.rewards)


@dataclass
class Report:
    """The small part of a call's result, which the driver reads."""

    steps: int = 0
    samples: int = 0
    """Transitions made, or learned from."""
    version: int = 0
    """Of the weights that were used, or that result."""
    episodes: list[tuple[float, int]] = field(default_factory=list)
    """Raw score and length of each episode that ended."""
    metrics: dict[str, float] = field(default_factory=dict)
    has_notes: bool = False
    """A worker's second payload has something for the learner."""


@dataclass(frozen=True)
class Placement:
    resources: Mapping[str, float] = field(default_factory=dict)
    """By Ray's names: CPU, GPU, memory and custom ones."""
    threads: int = 1
    spread: bool = False
    near: Any = None
    """An actor whose node is preferred."""
    same_node: bool = False
    """Makes `near` a requirement."""


@dataclass(eq=False)
class Call:
    """A call in flight. After `get`, the references in `payloads` may be passed to other calls."""

    result: Any
    payloads: Sequence[Any]


class CallError(Exception):
    """A call raised, or its actor is gone."""

    def __init__(self, summary: str, details: str = "", fatal: bool = False, died: bool = False) -> None:
        super().__init__(summary, details, fatal, died)
        self.summary = summary
        self.details = details or summary
        self.fatal, self.died = fatal, died


class PayloadLostError(Exception):
    """A payload vanished with its node. The actor that was called is well."""


class Runtime(Protocol):
    """Hosts components. Calls to one actor run one at a time, in the order they were made.
    Every actor also answers `ping`, `host_address` and `close`."""

    def spawn(self, name: str, build: Callable[[], Any], placement: Placement) -> tuple[Any, Call, Call]:
        """An actor, a call that finishes once it has a process, and one once it holds `build()`."""

    def call(self, actor: Any, method: str, *arguments: Any, payloads: int = 0) -> Call:
        """With `payloads`, the method returns a tuple: its result, then that many payloads."""

    def wait(self, calls: Sequence[Call], timeout_seconds: float) -> Call | None:
        """The earliest in the list that has finished, or None after the timeout."""

    def get(self, call: Call) -> tuple[Any, float]:
        """A finished call's result and the seconds it ran. Raises CallError or PayloadLostError."""

    def fetch(self, payload: Any) -> Any: ...

    def kill(self, actor: Any) -> None: ...

    def cores(self) -> int: ...

    def gpus(self) -> int: ...

    def shortfall(self, placements: Sequence[Placement]) -> str | None:
        """What the cluster lacks to host these too, in words and numbers."""

    def export_metrics(self, metrics: Mapping[str, float]) -> None: ...

    def close(self) -> None: ...
