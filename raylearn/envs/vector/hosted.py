"""One vector environment over any kind of host."""

import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from raylearn.core import nest
from raylearn.core.errors import EnvError, EnvLostError, InputError, suggest
from raylearn.envs.infos import batch_infos
from raylearn.envs.vector.group import InfosByEnv, make_buffers
from raylearn.envs.vector.hosts import CLOSE_SECONDS, Host, HostOptions, InlineHost, ProcessHost
from raylearn.process import heartbeat
from raylearn.process.machine import nameless_file, usable_cores
from raylearn.runtime.ray.releases import import_ray
from raylearn.runtime.settings import RaySettings
from raylearn.spaces.observations import ObservationSpec

_BACKENDS = ("inline", "subprocess", "shared_memory", "ray")
_LOOK_SECONDS = 0.5
Ids = Sequence[int] | np.ndarray | None
Step = tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]


def _host_class(backend: str) -> type[Host]:
    if backend == "ray":
        import_ray(RaySettings())
        from raylearn.envs.vector.ray_host import RayHost  # Ray is slow to import

        return RayHost
    if backend == "inline":
        return InlineHost
    return ProcessHost


def _host_count(backend: str, num_envs: int, processes: int | None) -> int:
    if backend == "inline":
        return 1
    if backend == "ray":
        return min(num_envs, processes or num_envs)
    return min(num_envs, processes or usable_cores())


def _seeds_for(envs: Sequence[int], seed: Any) -> np.ndarray:
    """An array with an int or None for each env."""
    if seed is None:
        return np.full(len(envs), None)
    if not np.ndim(seed):
        return np.array([int(seed + env) for env in envs], object)
    if len(seed) != len(envs):
        raise ValueError(f"got {len(seed)} seeds for {len(envs)} envs")
    return np.array([None if each is None else int(each) for each in seed], object)


class VectorEnv(gymnasium.vector.VectorEnv[Any, Any, Any]):
    """Steps the envs that `factories` make, spread over `processes` (by default one per core; for `ray`
    one actor per env). Methods that take `ids` work on those envs, and return rows in that order.

    An env that raises, dies or takes over `timeout_seconds` gives an EnvError, and closes them all. Ray's actors
    may wait `wait_seconds` for a node that has their resources.
    """

    def __init__(
        self,
        factories: Sequence[Callable[[], Any]],
        backend: str = "inline",
        *,
        processes: int | None = None,
        timeout_seconds: float = 300.0,
        resources_per_env: Mapping[str, float] | None = None,
        info_keys: Sequence[str] | None = None,
        wait_seconds: float = 0.0,
    ) -> None:
        self._hosts: list[Host] = []
        if backend not in _BACKENDS:
            raise InputError(f"unknown vector backend {backend!r}{suggest(backend, _BACKENDS)}")
        if not factories or (processes is not None and processes < 1):
            raise InputError("a vector env needs at least one env and one process")
        if resources_per_env and backend != "ray":
            raise InputError("resources_per_env needs the ray backend")
        self.num_envs = len(factories)
        self._timeout_seconds = timeout_seconds
        self._host_class = _host_class(backend)
        count = _host_count(backend, self.num_envs, processes)
        self._outstanding: dict[Host, deque[tuple[Sequence[int], float]]] = {}
        self._stepping: set[int] = set()
        self._wait_seconds = wait_seconds
        self._progress: dict[Host, heartbeat.Progress] = {}
        try:
            self._open(factories, backend, count, resources_per_env or {}, info_keys)
        except BaseException:
            self.close()
            raise

    def _open(
        self,
        factories: Sequence[Callable[[], Any]],
        backend: str,
        count: int,
        resources_per_env: Mapping[str, float],
        info_keys: Sequence[str] | None,
    ) -> None:
        has_core = count <= usable_cores()
        with nameless_file() as file:
            descriptor = None
            if backend == "shared_memory":
                descriptor = file.fileno()
            for start, end in pairwise(self.num_envs * part // count for part in range(count + 1)):
                resources = {name: amount * (end - start) for name, amount in resources_per_env.items()}
                options = HostOptions(descriptor, resources, has_core, self._timeout_seconds)
                self._hosts.append(self._host_class(range(start, end), options))
            self._await_places()
            self._host_of = [host for host in self._hosts for _ in host.ids]
            if info_keys is not None:
                info_keys = tuple(info_keys)
            for host in self._hosts:
                self._send(host, host.ids, "open", [factories[env] for env in host.ids], host.ids[0], info_keys)
            described = self._gather(range(self.num_envs))
            self.single_observation_space, self.single_action_space, metadata = described[0]
            self._spec = ObservationSpec(self.single_observation_space)
            for env, spaces in enumerate(described):
                if spaces[:2] != described[0][:2]:
                    raise InputError(f"env {env} has the spaces {spaces[:2]}, but env 0 {described[0][:2]}")
            self._buffers = make_buffers(self._spec, self.num_envs, descriptor)
            shared = self._buffers if backend == "inline" else descriptor
            for host in self._hosts:
                self._send(host, (), "attach", self.single_observation_space, self.num_envs, shared)
            self._gather(())
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._has_nested_actions = isinstance(self.single_action_space, gymnasium.spaces.Dict | gymnasium.spaces.Tuple)
        self.metadata = {**metadata, "autoreset_mode": AutoresetMode.SAME_STEP}
        self._everything = [
            (host, slice(host.ids[0], host.ids[-1] + 1), host.ids, range(len(host.ids))) for host in self._hosts
        ]

    def _await_places(self) -> None:
        deadline = time.monotonic() + self._wait_seconds
        while shortfall := next(filter(None, (host.shortfall() for host in self._hosts)), None):
            if time.monotonic() >= deadline:
                raise InputError(shortfall)
            time.sleep(_LOOK_SECONDS)
            heartbeat.beat()

    def reset(self, *, seed: Any = None, options: Any = None, ids: Ids = None) -> tuple[Any, dict[str, Any]]:
        """An integer `seed` gives env i the seed `seed + i`; a list gives one for each env in `ids`.
        Gymnasium's `options={"reset_mask": mask}` resets some envs and returns rows for all."""
        returned = ids
        if options is not None and "reset_mask" in options:
            options = dict(options)
            ids = np.flatnonzero(options.pop("reset_mask"))
            if np.ndim(seed):
                seed = [seed[env] for env in ids]
        envs = self._idle(ids)
        seeds = _seeds_for(envs, seed)
        for host, positions, hosted, rows in self._split(ids):
            self._send(host, hosted, "reset", rows, seeds[positions].tolist(), options or None)
        observations, _, _, _, infos = self._results(returned, self._take(len(envs), None)[1])
        return observations, infos

    def step(self, actions: Any, ids: Ids = None) -> Step:
        """Where an episode ended, the observation is the next one's first, and the last is in
        `infos["final_obs"]`."""
        if self._stepping:
            raise RuntimeError("some envs are still stepping; receive them first")
        if ids is None and self._hosts and isinstance(self._hosts[0], InlineHost):
            return self._results(None, self._step_here(self._hosts[0], self._checked(actions, self.num_envs)))
        self.send(actions, ids)
        return self._results(ids, self._take(self.num_envs, None)[1])

    def _step_here(self, host: InlineHost, actions: Any) -> InfosByEnv:
        """Nothing has to be queued or waited for."""
        try:
            return host.step(actions)
        except EnvError:
            self.close()
            raise

    def _checked(self, actions: Any, count: int) -> Any:
        if self._has_nested_actions:
            lengths = {len(leaf) for _, leaf in nest.leaves(actions)}
        else:
            actions = np.asarray(actions)
            lengths = {len(actions)}
        if lengths - {count}:
            raise ValueError(f"expected actions for {count} envs")
        return actions

    def send(self, actions: Any, ids: Ids = None) -> None:
        """Start a step of these envs, for `receive` to collect."""
        envs = self._idle(ids)
        actions = self._checked(actions, len(envs))
        self._stepping.update(envs)
        for host, positions, hosted, rows in self._split(ids):
            self._send(host, hosted, "step", rows, nest.take(actions, positions))

    def receive(self, min_ready: int = 1, timeout_seconds: float | None = None) -> tuple[np.ndarray, *Step]:
        """The ids of the envs that have finished their step, then what `step` returns for them. Waits
        until `min_ready` have, or all that are stepping, or the timeout has passed."""
        finished, infos = self._take(min_ready, timeout_seconds)
        ids = np.array(sorted(finished), np.int64)
        return (ids, *self._results(ids, infos))

    def get_attr(self, name: str, ids: Ids = None) -> tuple[Any, ...]:
        return self._ask(ids, "call", lambda positions: (name, None, None))

    def set_attr(self, name: str, values: Any, ids: Ids = None) -> None:
        """A list or tuple holds a value for each env; anything else is set on all of them."""
        count = len(self._idle(ids))
        if not isinstance(values, list | tuple):
            values = [values] * count
        if len(values) != count:
            raise ValueError(f"got {len(values)} values for {count} envs")
        self._ask(ids, "set_attr", lambda positions: (name, [values[i] for i in np.arange(count)[positions]]))

    def call(self, name: str, *arguments: Any, ids: Ids = None, **kwargs: Any) -> tuple[Any, ...]:
        return self._ask(ids, "call", lambda positions: (name, arguments, kwargs))

    def _run_method(self, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        """Calls it on every env with a copy of the arguments. Its result is dropped, and need not be fit to send."""
        self._ask(None, "run_method", lambda positions: (name, arguments, keywords))

    def _latest_numbers(self, ids: Ids) -> tuple[dict[str, float], ...]:
        """The numbers in the `info` of each env's latest step."""
        return self._ask(ids, "latest_numbers", lambda positions: ())

    def render(self) -> tuple[Any, ...]:
        return self.call("render")

    def close_extras(self, **kwargs: Any) -> None:
        hosts, self._hosts = self._hosts, []
        deadline = time.monotonic() + CLOSE_SECONDS
        for host in hosts:
            host.begin_closing()
        for host in hosts:
            host.close(max(0.0, deadline - time.monotonic()))

    def _idle(self, ids: Ids) -> Sequence[int]:
        if self.closed:
            raise RuntimeError("this vector env is closed")
        envs: Sequence[int] = range(self.num_envs)
        if ids is not None:
            envs = np.asarray(ids).tolist()
            if len(set(envs)) < len(envs) or not all(0 <= env < self.num_envs for env in envs):
                raise ValueError(f"ids should be distinct and below {self.num_envs}, got {envs}")
        if self._stepping and (busy := self._stepping.intersection(envs)):
            raise RuntimeError(f"envs {sorted(busy)} are still stepping; receive them first")
        return envs

    def _split(self, ids: Ids) -> list[tuple[Host, Any, Any, Any]]:
        """Per host: its envs' positions in `ids`, their ids, and their rows within the host."""
        if ids is None:
            return self._everything
        parts: dict[Host, tuple[Host, list[int], list[int], list[int]]] = {}
        for position, env in enumerate(np.asarray(ids).tolist()):
            host, positions, hosted, rows = parts.setdefault(self._host_of[env], (self._host_of[env], [], [], []))
            positions.append(position)
            hosted.append(env)
            rows.append(env - host.ids[0])
        return list(parts.values())

    def _send(self, host: Host, envs: Sequence[int], method: str, *arguments: Any) -> None:
        if method != "step" and self._stepping:
            raise RuntimeError("some envs are still stepping; receive them first")
        try:
            host.send(method, *arguments)
        except EnvLostError:
            self.close()
            raise
        self._outstanding.setdefault(host, deque()).append((envs, time.monotonic()))

    def _ready(self, timeout_seconds: float) -> list[Host]:
        ready = self._host_class.ready(
            list(self._outstanding), min(timeout_seconds, self._timeout_seconds, _LOOK_SECONDS)
        )
        heartbeat.beat()  # waiting is no hang, since it has a limit of its own
        now = time.monotonic()
        for host, requests in self._outstanding.items():
            _, sent_at = requests[0]
            is_late = now - sent_at > min(self._timeout_seconds, _LOOK_SECONDS) and host not in ready
            if is_late and now - max(sent_at, self._last_progress(host, now)) > self._timeout_seconds:
                self.close()
                raise EnvLostError(f"{host.name} did not answer within {self._timeout_seconds:g} s")
        return ready

    def _last_progress(self, host: Host, now: float) -> float:
        progress = self._progress.setdefault(host, heartbeat.Progress())
        if now - progress.looked_at > _LOOK_SECONDS / 2:
            progress.note(host.beats(), now)
        return progress.changed_at

    def _pop(self, host: Host) -> Sequence[int]:
        envs, _ = self._outstanding[host].popleft()
        if not self._outstanding[host]:
            del self._outstanding[host]
        return envs

    def _take(self, min_ready: int, timeout_seconds: float | None) -> tuple[list[int], InfosByEnv]:
        deadline = np.inf
        if timeout_seconds is not None:
            deadline = time.monotonic() + timeout_seconds
        finished: list[int] = []
        infos: InfosByEnv = []
        try:
            while self._outstanding:
                seconds_left = 0.0
                if len(finished) < min_ready:
                    seconds_left = max(0.0, deadline - time.monotonic())
                ready = self._ready(seconds_left)
                if not ready and not seconds_left:
                    break
                for host in ready:
                    envs = self._pop(host)
                    new_infos, arrays = host.receive()
                    for index, array in arrays.items():
                        self._buffers[index][list(envs)] = array
                    finished += envs
                    infos += new_infos
        except EnvError:
            self.close()
            raise
        self._stepping.difference_update(finished)
        return finished, infos

    def _results(self, ids: Ids, infos: InfosByEnv) -> Step:
        if ids is None:
            *leaves, rewards, terminations, truncations = [buffer.copy() for buffer in self._buffers]
        else:
            rows = np.asarray(ids, np.int64)
            *leaves, rewards, terminations, truncations = [buffer[rows] for buffer in self._buffers]
            row_of = {env: row for row, env in enumerate(rows.tolist())}
            infos = [(row_of[env], info) for env, info in infos]
        observations = self._spec.unflatten({leaf.name: array for leaf, array in zip(self._spec.leaves, leaves)})
        if not infos:
            return observations, rewards, terminations, truncations, {}
        return observations, rewards, terminations, truncations, batch_infos(infos, len(rewards))

    def _ask(self, ids: Ids, method: str, arguments: Callable[[Any], tuple[Any, ...]]) -> tuple[Any, ...]:
        envs = self._idle(ids)
        for host, positions, hosted, rows in self._split(ids):
            self._send(host, hosted, method, rows, *arguments(positions))
        return self._gather(envs)

    def _gather(self, envs: Sequence[int]) -> tuple[Any, ...]:
        """Every host's answer is read before an error is raised, so the envs stay usable."""
        answers: dict[int, Any] = {}
        errors = []
        while self._outstanding:
            for host in self._ready(np.inf):
                hosted = self._pop(host)
                try:
                    answers.update(zip(hosted, host.receive() or ()))
                except EnvLostError:
                    self.close()
                    raise
                except EnvError as error:
                    errors.append(error)
        if errors:
            raise errors[0]
        return tuple(answers[env] for env in envs)
