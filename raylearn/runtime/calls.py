"""Calling a component that may live in another process, and the runtime that makes such calls."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache
from typing import Any, Generic, NamedTuple, Protocol, TypeVar, get_args, get_origin, get_type_hints

from raylearn.process import heartbeat

Content = TypeVar("Content")


@dataclass(eq=False)
class Payload(Generic[Content]):
    """A field of a call's result that the driver hands on to other calls without opening it, alone or in a list.
    In the driver, `content` is the runtime's reference; in a component it is the value."""

    content: Content


def map_payloads(function: Callable[[Any], Any], argument: Any) -> Any:
    """`argument` with `function` applied to each payload's content."""
    if isinstance(argument, Payload):
        return Payload(function(argument.content))
    if isinstance(argument, list):
        return [map_payloads(function, each) for each in argument]
    return argument


def payload_contents(result: Any) -> list[Any]:
    if isinstance(result, list):
        return [content for each in result for content in payload_contents(each)]
    return [value.content for value in result if isinstance(value, Payload)]


def with_payload_contents(result: Any, contents: Iterable[Any]) -> Any:
    remaining = iter(contents)
    if isinstance(result, list):
        return [with_payload_contents(each, remaining) for each in result]
    return result._make(map_payloads(lambda _: next(remaining), list(result)))


def payload_count(method: Callable[..., object], arguments: Sequence[Any]) -> int:
    """Ray must know before a call how many objects it returns: the payloads of the method's named tuple. A method that
    returns a list of such tuples has one for each entry of its first argument."""
    count, is_list = _returned_payloads(method)
    if count and is_list:
        return count * len(arguments[0])
    return count


@cache
def _returned_payloads(method: Callable[..., object]) -> tuple[int, bool]:
    returned = get_type_hints(method)["return"]
    is_list = get_origin(returned) is list
    if is_list:
        (returned,) = get_args(returned)
    kind = get_origin(returned) or returned
    if not hasattr(kind, "_fields"):
        return 0, is_list
    return sum(get_origin(hint) is Payload for hint in get_type_hints(kind).values()), is_list


@dataclass(frozen=True)
class Placement:
    resources: Mapping[str, float] = field(default_factory=dict)
    """What it reserves, under Ray's names: CPU, GPU, memory and custom ones."""
    threads: int = 1
    spread: bool = False
    near: object = None
    """An actor whose node is preferred."""
    same_node: bool = False
    """Makes `near` a requirement."""
    beside_driver: bool = False
    """It needs the driver's disk."""
    heartbeat_seconds: float = heartbeat.WATCH_SECONDS
    """How often it reports progress from within a long call."""
    runs_envs: bool = False
    """It beats at every step, so a call without beats has hung."""
    sees_peer_gpus: bool = False
    """It exchanges tensors with other actors' GPUs, so those of its node must not be hidden from it."""


@dataclass(eq=False)
class Call:
    """A call in flight. Its fields mean something to the runtime alone."""

    reply: Any
    references: Sequence[Any]


class SpawnedActor(NamedTuple):
    actor: object
    placed: Call
    """Finishes once the actor has a process."""
    built: Call
    """Finishes once it holds its component."""


class CallResult(NamedTuple):
    result: Any
    seconds: float


class FailureCause(Enum):
    RAISED = auto()
    WILL_REPEAT = auto()
    """It raised, and a replacement would do the same."""
    FATAL = auto()
    """The run cannot go on."""
    DIVERGED = auto()
    """It cannot go on either, and is not worth saving."""
    DIED = auto()
    INTERRUPTED = auto()
    """The call ended early because the driver asked for that. The actor is well."""


class CallError(Exception):
    """A call raised, or its actor is gone."""

    def __init__(self, summary: str, details: str = "", cause: FailureCause = FailureCause.RAISED) -> None:
        super().__init__(summary, details, cause)
        self.summary = summary
        self.details = details or summary
        self.cause = cause


class PayloadLostError(Exception):
    """A payload vanished with its node. The actor that was called is well."""


class AnyActor(Protocol):
    """What every actor answers, whichever component it holds."""

    def ping(self) -> None: ...

    def host_address(self) -> str: ...

    def close(self) -> None: ...


class Runtime(Protocol):
    """Holds components in actors. Calls to one actor run one at a time, in the order they were made."""

    def spawn(self, name: str, build: Callable[[], object], placement: Placement) -> SpawnedActor: ...

    def call(self, actor: Any, method: Callable[..., object], *arguments: object) -> Call:
        """`method` is the component's, or one of `AnyActor`."""

    def wait(self, calls: Sequence[Call], timeout_seconds: float) -> Call | None:
        """The earliest in the list that has finished, or None after the timeout."""

    def get(self, call: Call) -> CallResult:
        """Returns the result of a finished call. Raises CallError or PayloadLostError."""

    def fetch(self, payload: Payload[Content], timeout_seconds: float) -> Content:
        """Raises PayloadLostError."""

    def beats(self, actor: Any) -> int:
        """Grows while a long call makes progress."""

    def interrupt(self, actor: Any) -> None:
        """From now on its long calls end at their next beat."""

    def find_cut_off(self) -> Sequence[object]:
        """The actors on nodes that cannot be reached. For a while, new ones are placed elsewhere."""

    def kill(self, actor: Any) -> None: ...

    def is_shutting_down(self) -> bool:
        """After SIGTERM: whether the signal has reached the runtime's own processes too. Then nothing more can be
        asked of it, but to close."""

    def can_grow(self) -> bool:
        """Whether resources that are lacking may yet come."""

    def cores(self) -> int: ...

    def driver_resources(self) -> Mapping[str, float]:
        """All that actors may reserve on the driver's node."""

    def joining_variables(self) -> dict[str, str]:
        """The environment in which an actor's child process joins this runtime as a driver."""

    def gpus(self) -> int: ...

    def shortfall(self, placements: Sequence[Placement]) -> str | None:
        """What the cluster lacks to host these too, in words and numbers."""

    def open_dashboard(self) -> None:
        """Begins to load it, if the runtime has one that is not yet there."""

    def export_metrics(self, metrics: Mapping[str, float]) -> None: ...

    def close(self) -> None: ...
