"""Talking to a group of envs in another process."""

import pickle
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from raylearn.core.errors import EnvError, current_traceback, describe
from raylearn.core.seeding import seed_global_generators
from raylearn.envs.vector.copies import CopyGroup, error_class


class _Failure(NamedTuple):
    kind: type[EnvError]
    summary: str
    details: str


class RemoteGroup:
    """A group in another process: requests and replies are bytes, and errors become replies."""

    def __init__(self) -> None:
        self.group: CopyGroup[Any] | None = None

    def serve(self, request: bytes) -> bytes:
        try:
            method, arguments = pickle.loads(request)
            if method == "open":
                make_group, makers, first_id = arguments
                self.group = make_group(makers, first_id)
                method, arguments = "descriptions", ()
            if method in ("reset", "begin"):
                _seed_process(*arguments)
            result = getattr(self.group, method)(*arguments)
            try:
                return pickle.dumps((result, None), pickle.HIGHEST_PROTOCOL)
            except Exception:
                if method not in ("reset", "step", "step_from_bytes"):
                    raise
                infos, arrays = result
                sendable_infos = [(env, _sendable(info)) for env, info in infos]
                return pickle.dumps(((sendable_infos, arrays), None))
        except Exception as error:
            return pickle.dumps((None, _Failure(error_class(error), describe(error), current_traceback())))


def _seed_process(rows: object, seeds: list[int | None], options: object) -> None:
    if seeds and seeds[0] is not None:
        seed_global_generators(seeds[0])


def write_request(method: str, arguments: tuple[Any, ...]) -> bytes:
    # Only cloudpickle carries lambdas. A step is sent as plain values, which pickle many times faster.
    if method not in ("step", "play"):
        return cloudpickle.dumps((method, arguments))
    rows, actions = arguments
    if isinstance(actions, np.ndarray) and not actions.dtype.hasobject:
        return pickle.dumps(("step_from_bytes", (list(rows), actions.tobytes(), actions.dtype.str, actions.shape)))
    return pickle.dumps((method, arguments))


def read_reply(reply: bytes) -> Any:
    result, failure = pickle.loads(reply)
    if failure is not None:
        error = failure.kind(failure.summary)
        error.add_note(f"In the env's process:\n{failure.details}")
        raise error
    return result


def _sendable(value: Any) -> Any:
    """An info in which whatever cannot be pickled is its repr."""
    if isinstance(value, dict):
        return {key: _sendable(child) for key, child in value.items()}
    try:
        pickle.dumps(value)
    except Exception:
        return repr(value)
    return value
