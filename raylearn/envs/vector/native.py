"""An environment's own vector implementation, under the convention of the other backends."""

import inspect
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode

from raylearn.core import nest
from raylearn.core.errors import InputError, describe
from raylearn.envs.atari import native_kwargs, quiet_emulator
from raylearn.envs.factory import EnvFactory
from raylearn.envs.infos import batch_infos
from raylearn.process import heartbeat
from raylearn.settings import plugins
from raylearn.settings.serialization import own_copy


def make_native(factory: EnvFactory, num_envs: int) -> Any:
    """The batched simulator that a single env's registration names as its twin."""
    spec, settings = factory.source, factory.settings
    if not isinstance(spec, EnvSpec) or not (spec.vector_entry_point or factory.is_atari):
        raise InputError(f"{factory.name} registers no vector_entry_point, which the native backend needs")
    if (
        settings.wrappers
        or spec.additional_wrappers
        or factory.mask.width
        or (settings.frame_stack > 1 and not factory.is_atari)
    ):
        raise InputError(
            "the native backend cannot apply wrappers, a registration's included, frame stacks or masks from info"
        )
    if factory.history.has_previous:
        raise InputError("the native backend cannot add the previous action or reward to observations")
    if factory.is_atari:
        if settings.frame_stack == 1:
            raise InputError("ale-py's vector env always stacks frames; use another backend without a stack")
        quiet_emulator()
        creator = plugins.load("ale_py:AtariVectorEnv", "env.id")
        kwargs = native_kwargs(spec, settings, inspect.signature(creator).parameters)
    else:
        creator = plugins.load(spec.vector_entry_point, "env.id")
        kwargs = {**spec.kwargs, **settings.kwargs}
        if limit := settings.max_episode_steps or spec.max_episode_steps:
            kwargs["max_episode_steps"] = limit
    if "autoreset_mode" in inspect.signature(creator).parameters:
        kwargs["autoreset_mode"] = AutoresetMode.SAME_STEP
    try:
        return creator(num_envs=num_envs, **own_copy(kwargs))
    except TypeError as error:
        raise InputError(f"the vector env of {factory.name} could not be made: {describe(error)}") from error


class NativeVectorEnv(gymnasium.vector.VectorWrapper):
    """Always steps the whole batch. An implementation that would spend the next step on a reset is
    reset at once instead, through Gymnasium's `reset_mask` option."""

    def __init__(self, factory: EnvFactory, num_envs: int) -> None:
        super().__init__(make_native(factory, num_envs))
        self._name = factory.name
        self._resets_itself = self.env.metadata.get("autoreset_mode") == AutoresetMode.SAME_STEP
        self.metadata = {**self.env.metadata, "autoreset_mode": AutoresetMode.SAME_STEP}

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observations, infos = self.env.reset(seed=seed, options=options)
        return nest.map_leaves(np.array, observations), infos

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        *results, infos = self.env.step(actions)
        heartbeat.beat()
        observations, rewards, terminations, truncations = nest.map_leaves(np.array, tuple(results))
        ended = terminations | truncations
        if ended.any():
            finals = observations
            if self._resets_itself:
                finals = infos["final_obs"]
            entries = [(row, {"final_obs": _copy_of_row(finals, row)}) for row in np.flatnonzero(ended).tolist()]
            infos = {**infos, **batch_infos(entries, self.num_envs)}
            if not self._resets_itself:
                observations = self._reset_ended(ended, observations)
        return observations, rewards, terminations, truncations, infos

    def _reset_ended(self, ended: np.ndarray, observations: Any) -> Any:
        env: Any = self.env
        if isinstance(self.env, CartPoleVectorEnv):  # it can only reset all, so the others get their state back
            state, steps = env.state, env.steps
            env.reset()
            env.state = np.where(ended, env.state, state)
            env.steps = np.where(ended, 0, steps)
            return env.state.T.astype(np.float32)
        fresh, _ = self.reset(options={"reset_mask": ended})
        for (_, before), (_, after) in zip(nest.leaves(observations), nest.leaves(fresh)):
            if not np.array_equal(before[~ended], after[~ended]):
                raise InputError(
                    f"the vector env of {self._name} neither resets in the same step nor honours the "
                    "reset_mask option, so the native backend cannot use it; choose another backend"
                )
        return fresh


def _copy_of_row(observations: Any, row: int) -> Any:
    """The observations are either batched, or an array with an object for each env."""
    if isinstance(observations, np.ndarray) and observations.dtype == object:
        return nest.map_leaves(np.array, observations[row])
    return nest.map_leaves(np.array, nest.take(observations, row))
