"""One vector environment over any kind of host."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from raylearn.core import nest
from raylearn.core.errors import EnvError, InputError
from raylearn.envs.infos import batch_infos
from raylearn.envs.vector.group import EnvGroup, InfosByEnv, NextSeed, make_buffers
from raylearn.envs.vector.hosts import InlineHost
from raylearn.envs.vector.pool import Hosting, HostPool, Ids
from raylearn.envs.watch import NO_WATCH, Watch
from raylearn.process.machine import nameless_file
from raylearn.spaces.observations import ObservationSpec

Step = tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]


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
        watch: Watch = NO_WATCH,
        next_seed: NextSeed | None = None,
    ) -> None:
        hosting = Hosting(backend, processes, timeout_seconds, resources_per_env, wait_seconds)
        if info_keys is not None:
            info_keys = tuple(info_keys)
        self.num_envs = len(factories)
        self._stepping: set[int] = set()
        with nameless_file() as file:
            descriptor = None
            if backend == "shared_memory":
                descriptor = file.fileno()
            make_group = partial(EnvGroup, info_keys=info_keys, watch=watch, next_seed=next_seed)
            self._pool = HostPool(make_group, factories, hosting, descriptor)
            try:
                self._attach(descriptor, shares_process=backend == "inline")
            except BaseException:
                self.close()
                raise
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._has_nested_actions = isinstance(self.single_action_space, gymnasium.spaces.Dict | gymnasium.spaces.Tuple)

    def _attach(self, descriptor: int | None, shares_process: bool) -> None:
        """Makes the buffers for the envs' results, and tells the hosts where they are."""
        described = self._pool.descriptions
        self.single_observation_space, self.single_action_space, metadata = described[0]
        self.metadata = {**metadata, "autoreset_mode": AutoresetMode.SAME_STEP}
        self._spec = ObservationSpec(self.single_observation_space)
        for env, spaces in enumerate(described):
            if spaces[:2] != described[0][:2]:
                raise InputError(f"env {env} has the spaces {spaces[:2]}, but env 0 {described[0][:2]}")
        self._buffers = make_buffers(self._spec, self.num_envs, descriptor)
        shared: list[np.ndarray] | int | None = descriptor
        if shares_process:
            shared = self._buffers
        for host in self._pool.hosts:
            self._pool.send(host, (), "attach", self.single_observation_space, self.num_envs, shared)
        self._pool.gather(())

    @property
    def closed(self) -> bool:
        """The pool also closes itself, when it loses a host."""
        return self._pool.closed

    @closed.setter
    def closed(self, is_closed: bool) -> None:
        self._pool.closed = is_closed

    def close_extras(self, **kwargs: Any) -> None:
        self._pool.close()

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
        self._pool.require_idle()
        for host, positions, hosted, rows in self._pool.shares(ids):
            self._pool.send(host, hosted, "reset", rows, seeds[positions].tolist(), options or None)
        observations, _, _, _, infos = self._results(returned, self._take(len(envs), None)[1])
        return observations, infos

    def step(self, actions: Any, ids: Ids = None) -> Step:
        """Where an episode ended, the observation is the next one's first, and the last is in
        `infos["final_obs"]`."""
        if self._stepping:
            raise RuntimeError("some envs are still stepping; receive them first")
        hosts = self._pool.hosts
        if hosts and isinstance(hosts[0], InlineHost):
            envs = self._idle(ids)
            return self._results(ids, self._step_here(hosts[0], envs, self._checked(actions, len(envs))))
        self.send(actions, ids)
        return self._results(ids, self._take(self.num_envs, None)[1])

    def _step_here(self, host: InlineHost, envs: Sequence[int], actions: Any) -> InfosByEnv:
        """Nothing has to be queued or waited for."""
        try:
            return host.step(envs, actions)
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
        for host, positions, hosted, rows in self._pool.shares(ids):
            self._pool.send(host, hosted, "step", rows, nest.take(actions, positions))

    def receive(self, min_ready: int = 1, timeout_seconds: float | None = None) -> tuple[np.ndarray, *Step]:
        """The ids of the envs that have finished their step, then what `step` returns for them. Waits
        until `min_ready` have, or all that are stepping, or the timeout has passed."""
        finished, infos = self._take(min_ready, timeout_seconds)
        ids = np.array(sorted(finished), np.int64)
        return (ids, *self._results(ids, infos))

    def get_attr(self, name: str, ids: Ids = None) -> tuple[Any, ...]:
        return self._pool.ask(self._idle(ids), "call", name, None, None)

    def set_attr(self, name: str, values: Any, ids: Ids = None) -> None:
        """A list or tuple holds a value for each env; anything else is set on all of them."""
        count = len(self._idle(ids))
        if not isinstance(values, list | tuple):
            values = [values] * count
        if len(values) != count:
            raise ValueError(f"got {len(values)} values for {count} envs")
        self._pool.ask(ids, "set_attribute", name, each=values)

    def call(self, name: str, *arguments: Any, ids: Ids = None, **kwargs: Any) -> tuple[Any, ...]:
        return self._pool.ask(self._idle(ids), "call", name, arguments, kwargs)

    def render(self) -> tuple[Any, ...]:
        return self.call("render")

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

    def _take(self, min_ready: int, timeout_seconds: float | None) -> tuple[list[int], InfosByEnv]:
        deadline = np.inf
        if timeout_seconds is not None:
            deadline = time.monotonic() + timeout_seconds
        finished: list[int] = []
        infos: InfosByEnv = []
        try:
            while self._pool.is_busy:
                seconds_left = 0.0
                if len(finished) < min_ready:
                    seconds_left = max(0.0, deadline - time.monotonic())
                ready = self._pool.ready(seconds_left)
                if not ready and not seconds_left:
                    break
                for host in ready:
                    envs, (new_infos, arrays) = self._pool.receive(host)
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
            if infos:
                row_of = {env: row for row, env in enumerate(rows.tolist())}
                infos = [(row_of[env], info) for env, info in infos]
        observations = self._spec.unflatten({leaf.name: array for leaf, array in zip(self._spec.leaves, leaves)})
        if not infos:
            return observations, rewards, terminations, truncations, {}
        return observations, rewards, terminations, truncations, batch_infos(infos, len(rewards))
