"""Checking what a batched simulator returns, and translating between Gymnasium's ways of resetting its copies."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorWrapper
from gymnasium.vector.utils import batch_space
from gymnasium.wrappers.vector import RecordEpisodeStatistics

from raylearn.core import nest
from raylearn.core.errors import ContractError, SettingError
from raylearn.envs.batched.tensors import as_arrays, as_tensors, device_of
from raylearn.envs.infos import batch_infos
from raylearn.envs.legacy import accepts
from raylearn.envs.wrapper_stack import layers_of
from raylearn.spaces.observations import Observations, ObservationSpec

Simulator = gymnasium.vector.VectorEnv[Any, Any, Any]
Infos = dict[str, Any]
VectorStep = tuple[nest.Nest, np.ndarray, np.ndarray, np.ndarray, Infos]

_MODES = {mode.value.lower(): mode for mode in AutoresetMode}
_RESET_ONLY_THOSE = 'it does not reset its copies itself, so reset(options={"reset_mask": flags}) must reset only those'
FINAL_KEYS = ("final_obs", "final_observation")
_STATISTICS = ("episode_start_times", "episode_returns", "episode_lengths", "prev_dones")
_DECLARE = (
    'Declare it as metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}, NEXT_STEP or DISABLED'
)


def autoreset_mode(simulator: Simulator) -> AutoresetMode:
    """There is no default, since a wrong guess would silently link one episode to the next."""
    declared = simulator.metadata.get("autoreset_mode", getattr(simulator.unwrapped, "autoreset_mode", None))
    if mode := _MODES.get(re.sub("[ _-]", "", str(getattr(declared, "value", declared)).lower())):
        return mode
    raise SettingError("env", f"{type(simulator.unwrapped).__name__} does not say when it resets a copy. {_DECLARE}")


class PartialReset(dict[str, Any]):
    """The options of a reset of some copies. They note whether anyone has read the mask."""

    was_read = False

    def __getitem__(self, key: str) -> Any:
        self.was_read |= key == "reset_mask"
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def pop(self, key: str, default: Any = None) -> Any:
        self.was_read |= key == "reset_mask"
        return super().pop(key, default)


@contextmanager
def _keeping_statistics(simulator: Simulator, starting: np.ndarray) -> Iterator[None]:
    """Gymnasium's vector envs take the mask out of the options before their copies get those. A RecordEpisodeStatistics
    around one then finds no mask, and would start every copy's count again."""
    recorders = [layer for layer in layers_of(simulator) if isinstance(layer, RecordEpisodeStatistics)]
    before = [(recorder, name, getattr(recorder, name)) for recorder in recorders for name in _STATISTICS]
    yield
    for recorder, name, values in before:
        setattr(recorder, name, np.where(starting, getattr(recorder, name), values))


class CheckedSimulator(VectorWrapper):
    """Gives arrays of its own, in the shapes and types that the spaces promise, or raises ContractError."""

    def __init__(self, simulator: Simulator) -> None:
        super().__init__(simulator)
        self.metadata = {**simulator.metadata, "autoreset_mode": autoreset_mode(simulator)}
        self._spec = ObservationSpec(simulator.single_observation_space)
        self._latest: Observations = {}
        self._device: Any = None
        """Where its tensors are, if it has those in place of arrays."""
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[nest.Nest, Infos]:
        if options is None:
            return self._reset(seed=seed)
        if "reset_mask" not in options:
            return self._reset(seed=seed, options=options)
        if not accepts(self.env.reset, "options"):
            raise ContractError(_RESET_ONLY_THOSE)
        starting, own_options, before = options["reset_mask"], PartialReset(options), self._latest
        with _keeping_statistics(self.env, starting):
            result = self._reset(seed=seed, options=own_options)
        if not own_options.was_read:  # it may have copied the options, so its observations decide
            for name, values in before.items():
                if not values.dtype.hasobject and not np.array_equal(values[~starting], self._latest[name][~starting]):
                    raise ContractError(_RESET_ONLY_THOSE)
        return result

    def _reset(self, **arguments: Any) -> tuple[nest.Nest, Infos]:
        result: Any = self.env.reset(**arguments)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise ContractError(f"reset should return (observations, infos), not {result!r:.80}")
        self._device = device_of(result[0])
        if self._device is not None:
            result = as_arrays(result)
        self._latest = self._conformed(result[0], self.num_envs)
        return self._spec.unflatten(self._latest), self._infos(result[1])

    def step(self, actions: Any) -> VectorStep:
        if self._device is None:
            result: Any = self.env.step(nest.map_leaves(np.array, actions))  # it may change them in place
        else:
            result = as_arrays(self.env.step(as_tensors(actions, self._device)))
        if not isinstance(result, tuple | list) or len(result) != 5:
            raise ContractError("step should return (observations, rewards, terminations, truncations, infos)")
        observations, infos = self._conformed(result[0], self.num_envs), self._infos(result[4])
        rewards = self._column(result[1], "rewards", np.float64)
        terminated, truncated = (
            self._column(result[i], name, np.bool_) for i, name in ((2, "terminations"), (3, "truncations"))
        )
        shows_final = self.metadata["autoreset_mode"] is not AutoresetMode.SAME_STEP
        if shows_final and np.count_nonzero(ended := terminated | truncated):
            observations = self._at_ends(observations, infos, ended, ended & ~terminated)
            # Nobody acts on the observation after a termination, so it may be NaN or outside its space.
            if terminated.any() and self._spec.find_fault(nest.take(observations, terminated)):
                for name, blank in self._spec.blank(1).items():
                    observations[name][terminated] = blank
        self._latest = observations
        return self._spec.unflatten(observations), rewards, terminated, truncated, infos

    def _at_ends(
        self, observations: Observations, infos: Infos, ended: np.ndarray, truncated: np.ndarray
    ) -> Observations:
        """Returns the observations with each ended episode's final one."""
        return observations

    def _conformed(self, batch: nest.Nest, rows: int) -> Observations:
        try:
            return self._spec.conform(batch, (rows,))
        except ValueError as error:
            raise ContractError(f"in a batch of {rows:,}, {error}") from None

    def _column(self, values: Any, name: str, dtype: type) -> np.ndarray:
        """One flag may stand for all copies, but one reward may not: it could be their sum."""
        array = np.asarray(values)
        is_shared_flag = dtype is np.bool_ and array.size == 1
        if array.dtype.kind not in "biuf" or not (array.size == self.num_envs or is_shared_flag):
            raise ContractError(f"step should return {self.num_envs:,} {name}, one for each copy, not {values!r:.80}")
        return np.full(self.num_envs, array.ravel(), dtype)

    def _infos(self, infos: Any) -> Infos:
        if isinstance(infos, list | tuple) and all(isinstance(info, dict | None) for info in infos):
            return batch_infos([(row, info) for row, info in enumerate(infos) if info], self.num_envs)
        if not isinstance(infos, dict | None):
            raise ContractError(f"infos should be a dict with an array under each key, not {infos!r:.80}")
        return infos or {}


class ExplicitReset(CheckedSimulator):
    """Shows a simulator that resets in the same step as one that waits to be reset. Whatever lies above it then
    sees each final observation as an ordinary one."""

    def __init__(self, simulator: Simulator) -> None:
        super().__init__(simulator)
        self.metadata["autoreset_mode"] = AutoresetMode.DISABLED
        self._after_reset: tuple[nest.Nest, Infos] | None = None

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[nest.Nest, Infos]:
        after_reset, self._after_reset = self._after_reset, None
        if after_reset and seed is None:
            self._latest = self._spec.flatten(after_reset[0])
            return after_reset
        return super().reset(seed=seed, options=options)

    def _at_ends(
        self, observations: Observations, infos: Infos, ended: np.ndarray, truncated: np.ndarray
    ) -> Observations:
        self._after_reset = self._spec.unflatten(observations), infos
        given = next((infos[key] for key in FINAL_KEYS if key in infos), None)
        with_final = {name: array.copy() for name, array in observations.items()}
        if given is None:  # the episode's own last observation stands in, and never the next one's first
            for name, values in with_final.items():
                values[ended] = self._latest[name][ended]
            return with_final
        for rows in (ended, truncated):  # after a termination, none is needed
            if not rows.any():
                break
            try:
                for name, values in self._final_observations(given, rows, ended).items():
                    with_final[name][rows] = values
                break
            except ContractError:
                if rows is truncated:
                    raise
        return with_final

    def _final_observations(self, given: Any, rows: np.ndarray, ended: np.ndarray) -> Observations:

        if isinstance(given, list) or (isinstance(given, np.ndarray) and given.dtype == object):
            if len(given) != self.num_envs:  # it lists only the copies that have ended
                rows = rows[ended]
            places = np.flatnonzero(rows)
            try:
                return self._spec.conform_each([given[place] for place in places])
            except (ValueError, IndexError) as error:
                raise ContractError(f'in infos["final_obs"], {error}') from None
        with suppress(ContractError):  # it may hold only the rows of the copies that have ended
            return nest.take(self._conformed(given, int(ended.sum())), rows[ended])
        return nest.take(self._conformed(given, self.num_envs), rows)


class SameStepReset(VectorWrapper):
    """Undoes `ExplicitReset`, above the wrappers that needed it."""

    def __init__(self, simulator: Simulator) -> None:
        super().__init__(simulator)
        self.metadata = {**simulator.metadata, "autoreset_mode": AutoresetMode.SAME_STEP}

    def step(self, actions: Any) -> VectorStep:
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        if (ended := terminated | truncated).any():
            final = {"final_obs": nest.map_leaves(np.array, observations), "_final_obs": ended}
            observations, first_infos = self.env.reset(options={"reset_mask": ended})
            infos = {**infos, **first_infos, **final}
        return observations, rewards, terminated, truncated, infos


class EpisodeAwareWrapper(VectorWrapper):
    """A wrapper that keeps something for each copy's episode. The simulator must not reset in the same step."""

    def __init__(self, simulator: Simulator) -> None:
        super().__init__(simulator)
        self._resets_on_next_step = simulator.metadata["autoreset_mode"] is AutoresetMode.NEXT_STEP
        self._awaits_reset = np.zeros(self.num_envs, np.bool_)

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[nest.Nest, Infos]:
        starting = (options or {}).get("reset_mask", np.ones(self.num_envs, np.bool_))
        self._awaits_reset = self._awaits_reset & ~starting
        return self.after_reset(*self.env.reset(seed=seed, options=options), starting)

    def step(self, actions: Any) -> VectorStep:
        observations, rewards, terminated, truncated, infos = step = self.env.step(actions)
        starting, self._awaits_reset = self._awaits_reset, (terminated | truncated) & self._resets_on_next_step
        observations, infos = self.after_step(actions, step)
        if starting.any():
            observations, infos = self.after_reset(step[0], step[4], starting)
        return observations, rewards, terminated, truncated, infos

    def after_reset(self, observations: nest.Nest, infos: Infos, starting: np.ndarray) -> tuple[nest.Nest, Infos]:
        """The `starting` copies begin an episode, and only their rows are new. Returns the results for all."""
        raise NotImplementedError

    def after_step(self, actions: nest.Nest, step: VectorStep) -> tuple[nest.Nest, Infos]:
        raise NotImplementedError
