"""The Gymnasium envs of one process, stepped one by one into preallocated arrays."""

import math
import mmap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from raylearn.core import nest
from raylearn.core.errors import ContractError, describe
from raylearn.envs.constructing import Env, adapt, wrong_return
from raylearn.envs.goals import REWARD_METHOD, goal_rewards
from raylearn.envs.infos import FINAL_NUMBERS
from raylearn.envs.legacy import LegacyEnv
from raylearn.envs.vector.copies import CopyGroup
from raylearn.envs.watch import NO_WATCH, WATCHED, Watch
from raylearn.process import heartbeat
from raylearn.records.info_numbers import numbers_in
from raylearn.spaces.observations import ObservationSpec

InfosByEnv = list[tuple[int, dict[str, Any]]]
"""Env id and info, for the envs whose info is not empty."""
NextSeed = Callable[[int], int | None]
"""From an env whose episode has ended to the seed of its generator for the next one, or None to leave it as it is."""
_ALIGNMENT_BYTES = 64


def make_buffers(spec: ObservationSpec, envs: int, descriptor: int | None = None) -> list[np.ndarray]:
    """One array per observation leaf, then rewards, terminations and truncations: in the file with this
    descriptor, if there is one. Sets have no fixed size, so their arrays are never in it."""
    layout = [((envs, *leaf.shape), leaf.dtype) for leaf in spec.leaves]
    layout += [((envs,), np.dtype(kind)) for kind in (np.float64, np.bool_, np.bool_)]
    if descriptor is None:
        return [np.zeros(shape, dtype) for shape, dtype in layout]
    sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in layout]
    ends = np.cumsum([0, *(math.ceil(size / _ALIGNMENT_BYTES) * _ALIGNMENT_BYTES for size in sizes)])
    with open(descriptor, "r+b", closefd=False) as file:
        file.truncate(ends[-1])
    memory = mmap.mmap(descriptor, int(ends[-1]))
    buffers = []
    for (shape, dtype), start in zip(layout, ends):
        if dtype.hasobject:
            buffers.append(np.zeros(shape, dtype))
        else:
            buffers.append(np.ndarray(shape, dtype, memory, start))
    return buffers


class EnvGroup(CopyGroup[Env]):
    """Only the `info_keys` of infos are kept (None: all). The numbers of the `watch` are added to them."""

    def __init__(
        self,
        factories: Sequence[Callable[[], Any]],
        first_id: int,
        info_keys: Sequence[str] | None,
        watch: Watch = NO_WATCH,
        next_seed: NextSeed | None = None,
    ) -> None:
        super().__init__(factories, first_id)
        self._watch = watch
        self._next_seed = next_seed
        self._keeps_numbers = False
        self._info_keys: tuple[str, ...] | None = None
        if info_keys is not None:
            self._keeps_numbers = FINAL_NUMBERS in info_keys
            self._info_keys = tuple(key for key in info_keys if key != FINAL_NUMBERS)
        self._episode_steps = [0] * len(factories)
        self._latest_infos: list[Any] = [None] * len(factories)

    def descriptions(self) -> list[tuple[Any, Any, dict[str, Any]]]:
        return [(env.observation_space, env.action_space, dict(env.metadata)) for env in self._envs]

    def attach(self, space: Any, total: int, shared: list[np.ndarray] | int | None) -> None:
        """Write into the vector env's buffers, or into the file that holds them, or else into own ones."""
        self._spec = ObservationSpec(space)
        if shared is None:
            self._buffers = make_buffers(self._spec, len(self._envs))
            self._unshared = list(range(len(self._buffers)))
        elif isinstance(shared, list):
            self._buffers = [array[self._first_id :] for array in shared]
            self._unshared = []
        else:
            self._buffers = [array[self._first_id :] for array in make_buffers(self._spec, total, shared)]
            self._unshared = [index for index, array in enumerate(self._buffers) if array.dtype.hasobject]
        self._sets = [(leaf, array) for leaf, array in zip(self._spec.leaves, self._buffers) if leaf.kind == "set"]
        self._targets = [
            (leaf.path, array, array.shape[1:], _exact_dtype(array))
            for leaf, array in zip(self._spec.leaves, self._buffers)
            if leaf.kind != "set"
        ]

    def reset(self, rows: Sequence[int], seeds: Sequence[int | None], options: Any) -> Any:
        infos: InfosByEnv = []
        for row, seed in zip(rows, seeds):
            try:
                self._episode_steps[row] = 0
                observation, info = self._envs[row].reset(seed=seed, options=options)
                self._write(row, observation)
            except KeyboardInterrupt:
                raise
            except BaseException as error:
                raise self._failure(row, "in reset", wrong_return(error, "reset") or error) from error
            heartbeat.beat()
            if info := self._filter(info):
                infos.append((self._first_id + row, info))
        return self._reply(rows, infos)

    def step(self, rows: Sequence[int], actions: nest.Nest) -> Any:
        rewards, terminations, truncations = self._buffers[-3:]
        envs = self._envs
        episode_steps = self._episode_steps
        keeps_info = self._info_keys != ()
        watches = bool(self._watch.names)
        latest_infos = self._latest_infos
        if not isinstance(actions, np.ndarray):
            actions = [nest.take(actions, index) for index in range(len(rows))]
        infos: InfosByEnv = []
        for row, action in zip(rows, actions):
            try:
                episode_steps[row] += 1
                observation, reward, terminated, truncated, info = envs[row].step(action)
                if not isinstance(reward, float) or type(terminated) is not bool or type(truncated) is not bool:
                    reward, terminated, truncated = _plain_outcome(reward, terminated, truncated)
                rewards[row], terminations[row], truncations[row] = reward, terminated, truncated
                latest_infos[row] = info
                if terminated or truncated:
                    observation, info = self._begin_next_episode(row, observation, info)
                elif keeps_info:
                    info = self._filter(info)
                else:
                    info = {}
                if watches:
                    info[WATCHED] = self._watch.read(latest_infos[row])
                self._write(row, observation)
            except KeyboardInterrupt:
                raise
            except BaseException as error:
                when = f"at step {episode_steps[row]} of its episode"
                raise self._failure(row, when, wrong_return(error, "step") or error) from error
            heartbeat.beat()
            if info:
                infos.append((self._first_id + row, info))
        return self._reply(rows, infos)

    def _begin_next_episode(self, row: int, last_observation: Any, last_info: Any) -> tuple[Any, dict[str, Any]]:
        """Returns its first observation, and an info that also tells how the episode before it ended."""
        ending: dict[str, Any] = {"final_obs": self._spec.unflatten(self._conform(last_observation))}
        if final_info := self._filter(last_info):
            ending["final_info"] = final_info
        if self._keeps_numbers and (numbers := numbers_in(last_info)):
            ending[FINAL_NUMBERS] = tuple(numbers.items())
        self._episode_steps[row] = 0
        if self._next_seed is not None and (seed := self._next_seed(self._first_id + row)) is not None:
            # A reset with a seed would make some envs rebuild their world, or go back to the start of their data.
            self._envs[row].unwrapped.np_random = np.random.default_rng(seed)
        observation, first_info = self._envs[row].reset()
        return observation, {**self._filter(first_info), **ending}

    def step_from_bytes(self, rows: Sequence[int], actions: bytes, dtype: str, shape: tuple[int, ...]) -> Any:
        return self.step(rows, np.ndarray(shape, dtype, bytearray(actions)))

    def latest_numbers(self, rows: Sequence[int]) -> list[dict[str, float]]:
        return [numbers_in(self._latest_infos[row]) for row in rows]

    def goal_rewards(self, rows: Sequence[int], achieved: np.ndarray, desired: np.ndarray) -> list[np.ndarray]:
        try:
            return [goal_rewards(self._envs[row].get_wrapper_attr(REWARD_METHOD), achieved, desired) for row in rows]
        except Exception as error:
            cause = f"{REWARD_METHOD}(achieved, desired, {{}}) fails, and hindsight replay needs it: {describe(error)}"
            raise ContractError(f"{cause}. replay.hindsight_goals=0 turns that off") from error

    def _made(self, maker: Callable[[], Any]) -> Env:
        return adapt(maker())

    def _users_env(self, env: Env) -> object:
        inner = env.unwrapped
        if isinstance(inner, LegacyEnv):
            return getattr(inner.env, "unwrapped", inner.env)
        return inner

    def _attribute(self, env: Env, name: str) -> Any:
        return env.get_wrapper_attr(name)

    def _set_attribute(self, env: Env, name: str, value: object) -> None:
        env.set_wrapper_attr(name, value)

    def _write(self, row: int, observation: Any) -> None:
        try:
            for path, array, shape, exact_dtype in self._targets:
                if path:
                    value = nest.at(observation, path)
                else:
                    value = observation
                if value.shape != shape or (exact_dtype is not None and value.dtype != exact_dtype):
                    raise ValueError
                array[row] = value
            for leaf, array in self._sets:
                array[row] = leaf.conform(nest.at(observation, leaf.path))
        except (AttributeError, LookupError, TypeError, ValueError):  # the slow way forgives, or explains
            for array, value in zip(self._buffers, self._conform(observation).values()):
                array[row] = value

    def _conform(self, observation: Any) -> dict[str, np.ndarray]:
        try:
            return self._spec.conform(observation)
        except ValueError as error:
            raise ContractError(str(error)) from None

    def _filter(self, info: Any) -> dict[str, Any]:
        if not info:
            return {}
        if self._info_keys is None:
            return dict(info)
        return {key: info[key] for key in self._info_keys if key in info}

    def _reply(self, rows: Sequence[int], infos: InfosByEnv) -> tuple[InfosByEnv, dict[int, np.ndarray]]:
        """Adds the rows of those buffers that the vector env cannot see, under each buffer's index."""
        return infos, {index: self._buffers[index][list(rows)] for index in self._unshared}


def _exact_dtype(buffer: np.ndarray) -> np.dtype | None:
    """Any number may be written to a float buffer. Other dtypes must match, or values would wrap."""
    if buffer.dtype.kind == "f":
        return None
    return buffer.dtype


def _plain_outcome(reward: Any, terminated: Any, truncated: Any) -> tuple[float, bool, bool]:
    """Takes numbers of any type, or arrays of one element in any shape. None will do for a flag that is not set."""
    try:
        if isinstance(reward, int | float | np.generic):
            plain_reward = float(reward)
        else:
            plain_reward = float(np.asarray(reward).item())
    except (TypeError, ValueError):
        raise ContractError(f"step should return one number as the reward, not {reward!r:.80}") from None
    return plain_reward, _plain_flag(terminated, "terminated"), _plain_flag(truncated, "truncated")


def _plain_flag(flag: Any, name: str) -> bool:
    if flag is None or isinstance(flag, bool | np.bool_):
        return bool(flag)
    array = np.asarray(flag)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise ContractError(f"step should return True or False as {name}, not {flag!r:.80}")
    return bool(array.item())
