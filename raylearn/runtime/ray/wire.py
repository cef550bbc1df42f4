"""How calls and results travel through Ray.

Ray passes a value under 100 kB through the caller even when it goes by reference, and each reference
adds about half a call's cost. So a call is one string of bytes each way, and only large payloads are
objects of their own. Which those are is predicted from the same method's previous call.
"""

import pickle
from collections.abc import Sequence
from typing import Any

import cloudpickle
import ray

_LARGE_BYTES = 80_000


class Packed:
    """A small payload. The driver passes it on unopened, and it unpickles as the value itself."""

    def __init__(self, pickled: bytes) -> None:
        self.pickled = pickled

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self.pickled,)


def write_request(method: str, by_reference: Sequence[bool], arguments: Sequence[Any]) -> list[Any]:
    """The request, then the references among its arguments, which Ray resolves."""
    positions = [index for index, value in enumerate(arguments) if isinstance(value, ray.ObjectRef)]
    values = [None if index in positions else value for index, value in enumerate(arguments)]
    return [cloudpickle.dumps((method, by_reference, values, positions)), *(arguments[i] for i in positions)]


def read_request(request: bytes, resolved: Sequence[Any]) -> tuple[str, Sequence[bool], list[Any]]:
    method, by_reference, arguments, positions = pickle.loads(request)
    for position, value in zip(positions, resolved):
        arguments[position] = value
    return method, by_reference, arguments


def write_reply(timed: Any, payloads: Sequence[Any], by_reference: Sequence[bool]) -> Any:
    """The reply; or a tuple of it and the payloads that go by reference."""
    inline = [None if apart else cloudpickle.dumps(value) for value, apart in zip(payloads, by_reference)]
    sizes = [_size(value) if pickled is None else len(pickled) for value, pickled in zip(payloads, inline)]
    reply = cloudpickle.dumps((timed, inline, [size > _LARGE_BYTES for size in sizes]))
    apart = [value for value, flag in zip(payloads, by_reference) if flag]
    return (reply, *apart) if apart else reply


def read_reply(reply: bytes, references: Sequence[Any]) -> tuple[Any, list[Any], list[bool]]:
    """The timed result, the payloads, and which of them were large."""
    timed, inline, large = pickle.loads(reply)
    remaining = iter(references)
    return timed, [next(remaining) if pickled is None else Packed(pickled) for pickled in inline], large


def _size(value: Any) -> int:
    arrays: list[pickle.PickleBuffer] = []  # counted, not copied
    return len(cloudpickle.dumps(value, 5, arrays.append)) + sum(array.raw().nbytes for array in arrays)
