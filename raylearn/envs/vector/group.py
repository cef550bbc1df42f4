"""The envs of one process, stepped one by one into preallocated arrays."""

import math
import mmap
import pickle
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import cloudpickle
import numpy as np

from raylearn.core import nest
from raylearn.core.errors import EnvError, describe
from raylearn.core.observations import ObservationSpec
from raylearn.envs.factory import adapt

Infos = list[tuple[int, dict[str, Any]]]
"""Env id and info, for the envs whose info is not empty."""


def make_buffers(spec: ObservationSpec, envs: int, descriptor: int | None = None) -> list[np.ndarray]:
    """One array per observation leaf, then rewards, terminations and truncations: in the file with this
    descriptor, if there is one."""
    layout = [((envs, *leaf.space.shape), np.dtype(leaf.space.dtype)) for leaf in spec.leaves]
    layout += [((envs,), np.dtype(kind)) for kind in (np.float64, np.bool_, np.bool_)]
    if descriptor is None:
        return [np.zeros(shape, dtype) for shape, dtype in layout]
    ends = np.cumsum([0, *(-(-math.prod(shape) * dtype.itemsize // 64) * 64 for shape, dtype in layout)])
    with open(descriptor, "r+b", closefd=False) as file:
        file.truncate(ends[-1])
    memory = mmap.mmap(descriptor, int(ends[-1]))
    return [np.ndarray(shape, dtype, memory, start) for (shape, dtype), start in zip(layout, ends)]


class EnvGroup:
    """Hosts envs `first_id` onwards. Only the `info_keys` of infos are kept (None: all)."""

    def __init__(self, factories: Sequence[Callable[[], Any]], first_id: int, info_keys: Sequence[str] | None) -> None:
        self._first_id, self._info_keys = first_id, info_keys
        self._envs: list[Any] = []
        self._episode_steps = [0] * len(factories)
        for row, factory in enumerate(factories):
            try:
                self._envs.append(adapt(factory()))
            except Exception as error:
                self.close()
                raise EnvError(f"env {first_id + row} could not be made: {describe(error)}") from error

    def spaces(self) -> list[tuple[Any, Any, dict[str, Any]]]:
        return [(env.observation_space, env.action_space, dict(env.metadata)) for env in self._envs]

    def attach(self, space: Any, total: int, shared: list[np.ndarray] | int | None) -> None:
        """Write into the vector env's buffers, or into the file that holds them, or else into own ones."""
        self._spec = ObservationSpec(space)
        self._sends_arrays = shared is None
        if shared is None:
            self._buffers = make_buffers(self._spec, len(self._envs))
        else:
            whole = shared if isinstance(shared, list) else make_buffers(self._spec, total, shared)
            self._buffers = [array[self._first_id :] for array in whole]
        self._targets = [(leaf.path, array, array.shape[1:]) for leaf, array in zip(self._spec.leaves, self._buffers)]

    def reset(self, rows: Sequence[int], seeds: Sequence[int | None], options: Any) -> Any:
        infos: Infos = []
        for row, seed in zip(rows, seeds):
            try:
                self._episode_steps[row] = 0
                observation, info = self._envs[row].reset(seed=seed, options=options)
                self._write(row, observation)
            except Exception as error:
                raise self._failure(row, "in reset", error) from error
            if info := self._filter(info):
                infos.append((self._first_id + row, info))
        return self._reply(rows, infos)

    def step(self, rows: Sequence[int], actions: nest.Nest) -> Any:
        rewards, terminations, truncations = self._buffers[-3:]
        envs, episode_steps, keeps_info = self._envs, self._episode_steps, self._info_keys != ()
        if not isinstance(actions, np.ndarray):
            actions = [nest.take(actions, index) for index in range(len(rows))]
        infos: Infos = []
        for row, action in zip(rows, actions):
            try:
                episode_steps[row] += 1
                observation, reward, terminated, truncated, info = envs[row].step(action)
                try:
                    rewards[row], terminations[row], truncations[row] = reward, terminated, truncated
                except (ValueError, TypeError):  # arrays of one element, in any shape
                    outcome = (np.asarray(value).item() for value in (reward, terminated, truncated))
                    rewards[row], terminations[row], truncations[row] = outcome
                info = self._filter(info) if keeps_info else None
                if terminated or truncated:
                    final = self._spec.unflatten(self._conform(observation))
                    episode_steps[row] = 0
                    observation, first_info = envs[row].reset()
                    info = {**self._filter(first_info), "final_obs": final, **({"final_info": info} if info else {})}
                self._write(row, observation)
            except Exception as error:
                raise self._failure(row, f"at step {episode_steps[row]} of its episode", error) from error
            if info:
                infos.append((self._first_id + row, info))
        return self._reply(rows, infos)

    def step_from_bytes(self, rows: Sequence[int], actions: bytes, dtype: str, shape: tuple[int, ...]) -> Any:
        return self.step(rows, np.ndarray(shape, dtype, bytearray(actions)))

    def call(self, rows: Sequence[int], name: str, arguments: tuple[Any, ...] | None, kwargs: Any) -> list[Any]:
        """Each env's attribute, or with `arguments` what calling it returns."""
        results = []
        for row in rows:
            try:
                attribute = self._envs[row].get_wrapper_attr(name)
                results.append(attribute if arguments is None else attribute(*arguments, **kwargs))
            except Exception as error:
                raise self._failure(row, f"in {name}", error) from error
        return results

    def set_attr(self, rows: Sequence[int], name: str, values: Sequence[Any]) -> list[Any]:
        return [self._envs[row].set_wrapper_attr(name, value) for row, value in zip(rows, values)]

    def close(self) -> None:
        while self._envs:
            with suppress(Exception):  # the others still deserve closing
                self._envs.pop().close()

    def _write(self, row: int, observation: Any) -> None:
        try:
            for path, array, shape in self._targets:
                value = nest.at(observation, path) if path else observation
                if value.shape != shape:
                    raise ValueError
                array[row] = value
        except (AttributeError, LookupError, TypeError, ValueError):  # the slow way forgives, or explains
            for (_, array, _), value in zip(self._targets, self._conform(observation).values()):
                array[row] = value

    def _conform(self, observation: Any) -> dict[str, np.ndarray]:
        try:
            return self._spec.conform(observation)
        except ValueError as error:
            raise EnvError(str(error)) from None

    def _filter(self, info: Any) -> dict[str, Any]:
        if not info:
            return {}
        return dict(info) if self._info_keys is None else {key: info[key] for key in self._info_keys if key in info}

    def _reply(self, rows: Sequence[int], infos: Infos) -> tuple[Infos, list[np.ndarray] | None]:
        return infos, [array[list(rows)] for array in self._buffers] if self._sends_arrays else None

    def _failure(self, row: int, when: str, error: Exception) -> EnvError:
        name = type(self._envs[row].unwrapped).__name__
        return EnvError(f"env {self._first_id + row} ({name}) failed {when}: {describe(error)}")


class RemoteGroup:
    """An EnvGroup in another process: requests and replies are bytes, and errors become replies."""

    def __init__(self) -> None:
        self.group: EnvGroup | None = None

    def serve(self, request: bytes) -> bytes:
        try:
            method, arguments = pickle.loads(request)
            if method == "open":
                self.group, method, arguments = EnvGroup(*arguments), "spaces", ()
            result = getattr(self.group, method)(*arguments)
            try:
                return pickle.dumps((result, None), pickle.HIGHEST_PROTOCOL)
            except Exception:
                if method not in ("reset", "step", "step_from_bytes"):
                    raise
                return pickle.dumps((([(env, _sendable(info)) for env, info in result[0]], result[1]), None))
        except Exception as error:
            return pickle.dumps((None, (describe(error), traceback.format_exc())))


def write_request(method: str, arguments: tuple[Any, ...]) -> bytes:
    # Only cloudpickle carries lambdas. A step is sent as plain values, which pickle many times faster.
    if method != "step":
        return cloudpickle.dumps((method, arguments))
    rows, actions = arguments
    if isinstance(actions, np.ndarray) and not actions.dtype.hasobject:
        return pickle.dumps(("step_from_bytes", (list(rows), actions.tobytes(), actions.dtype.str, actions.shape)))
    return pickle.dumps((method, arguments))


def read_reply(reply: bytes) -> Any:
    result, failure = pickle.loads(reply)
    if failure is not None:
        error = EnvError(failure[0])
        error.add_note(f"In the env's process:\n{failure[1]}")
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
