"""How calls and results travel through Ray.

Ray passes a value under 100 kB through the caller even when it goes by reference, and each reference
adds about half a call's cost. So a call is one string of bytes each way, and only large payloads are
objects of their own. Which those are is predicted from the same method's previous call.
"""

import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple

import cloudpickle
import ray

from raylearn.runtime.calls import CallResult, map_payloads
from raylearn.runtime.component_host import Invocation

_LARGE_BYTES = 80_000


class InlinePayload:
    """A small payload. The driver passes it on unopened, and it unpickles as the value itself."""

    def __init__(self, pickled: bytes) -> None:
        self.pickled = pickled

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self.pickled,)


class Request(NamedTuple):
    method: str
    by_reference: Sequence[bool]
    """For each payload of the result, whether it is to be an object of its own."""
    arguments: list[Any]


class Reply(NamedTuple):
    answer: CallResult
    references: list[Any]
    """For each payload, an object reference or an InlinePayload."""
    are_large: list[bool]


class _ArgumentIndex(NamedTuple):
    """Stands for a reference. Ray resolves those only where they are arguments themselves."""

    position: int


def write_request(request: Request) -> list[Any]:
    """The request as bytes, then the references in its payloads."""
    references = []

    def set_aside(content: object) -> object:
        if not isinstance(content, ray.ObjectRef):
            return content
        references.append(content)
        return _ArgumentIndex(len(references) - 1)

    arguments = map_payloads(set_aside, request.arguments)
    return [cloudpickle.dumps((request.method, request.by_reference, arguments)), *references]


def read_request(pickled: bytes, resolved: Sequence[Any]) -> Request:
    def put_back(content: object) -> object:
        if isinstance(content, _ArgumentIndex):
            return resolved[content.position]
        return content

    method, by_reference, arguments = pickle.loads(pickled)
    return Request(method, by_reference, map_payloads(put_back, arguments))


def write_reply(invocation: Invocation, by_reference: Sequence[bool]) -> Any:
    """The reply as bytes; or a tuple of it and the payloads that go by reference."""
    inline: list[bytes | None] = []
    apart = []
    are_large = []
    for content, is_apart in zip(invocation.contents, by_reference):
        if is_apart:
            apart.append(content)
            inline.append(None)
            size = _size(content)
        else:
            pickled = cloudpickle.dumps(content)
            inline.append(pickled)
            size = len(pickled)
        are_large.append(size > _LARGE_BYTES)
    reply = cloudpickle.dumps((invocation.answer, inline, are_large))
    if not apart:
        return reply
    return (reply, *apart)


def read_reply(pickled: bytes, objects: Sequence[Any]) -> Reply:
    answer, inline, are_large = pickle.loads(pickled)
    remaining = iter(objects)
    references = [next(remaining) if content is None else InlinePayload(content) for content in inline]
    return Reply(answer, references, are_large)


def _size(value: Any) -> int:
    arrays: list[pickle.PickleBuffer] = []  # counted, not copied
    return len(cloudpickle.dumps(value, 5, arrays.append)) + sum(array.raw().nbytes for array in arrays)
