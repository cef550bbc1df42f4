"""EnvPool's envs, as batched simulators."""

import warnings
from typing import Any

import numpy as np
from gymnasium.vector import VectorWrapper

from raylearn.core import nest
from raylearn.core.errors import SettingError, import_extra, suggest
from raylearn.envs.batched.autoreset import Infos, Simulator, VectorStep
from raylearn.envs.wrapper_stack import layers_of

_BOOKKEEPING = ("env_id", "players", "elapsed_step")
_SEEDS = 2**30  # EnvPool adds each copy's index to the seed, in 32 signed bits


class PoolMaker:
    """The constructor that `envpool:TASK` names."""

    def __init__(self, task: str) -> None:
        tasks = import_extra("envpool", "envpool", f"envpool:{task}").list_all_envs()
        if task not in tasks:
            raise SettingError("env.id", f"EnvPool has no task {task!r}{suggest(task, tasks)}")
        self._task = task

    def __call__(
        self, num_envs: int = 16, max_episode_steps: int | None = None, render_mode: str | None = None, **options: Any
    ) -> Simulator:
        import envpool

        if max_episode_steps is not None:
            options["max_episode_steps"] = max_episode_steps
        options.setdefault("num_threads", 1)  # a worker has one core
        return envpool.make_gymnasium(self._task, num_envs=num_envs, render_mode=render_mode, **options)


class SeededPool(VectorWrapper):
    """A pool takes its seed when it is made, and ignores the one of `reset`. All workers and every evaluation would
    then play the same episodes, so a reset with a seed makes the pool anew."""

    env: Any

    def __init__(self, pool: Any) -> None:
        super().__init__(pool)
        if pool.config["batch_size"] != pool.config["num_envs"]:
            raise SettingError("env.id", "gave a pool that steps only some of its copies; leave out batch_size")
        if pool.config["max_num_players"] > 1:
            raise SettingError("env.id", "gave a pool with several players, which is not supported")
        with warnings.catch_warnings(action="ignore"):  # of bounds that are rounded to float32
            self.single_observation_space = pool.single_observation_space
            self.single_action_space = pool.single_action_space
            self.observation_space = pool.observation_space
            self.action_space = pool.action_space

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[nest.Nest, Infos]:
        if seed is not None:
            self._remake(seed % _SEEDS)
        with warnings.catch_warnings(action="ignore"):  # a new pool makes its spaces again
            observations, infos = self.env.reset()
        return observations, _without_bookkeeping(infos)

    def step(self, actions: Any) -> VectorStep:
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        return observations, rewards, terminated, truncated, _without_bookkeeping(infos)

    def render(self) -> Any:
        return self.env.render(env_ids=np.arange(self.num_envs))

    def _remake(self, seed: int) -> None:
        old = self.env
        self.env = type(old)(type(old.spec)(old.spec.config._replace(seed=seed, env_seed=[])))
        # EnvPool keeps how it draws outside its config.
        vars(self.env).update({name: value for name, value in vars(old).items() if name.startswith("_render_")})
        old.close()


def with_seeded_pool(simulator: Simulator) -> Simulator:
    """Puts `SeededPool` around the pool, under any wrappers. Another kind of simulator stays as it is."""
    *wrappers, innermost = layers_of(simulator)
    if not any(kind.__module__.startswith("envpool.") for kind in type(innermost).__mro__):
        return simulator
    if not wrappers:
        return SeededPool(innermost)
    wrappers[-1].env = SeededPool(innermost)
    return simulator


def _without_bookkeeping(infos: Infos) -> Infos:
    return {key: values for key, values in infos.items() if key not in _BOOKKEEPING}
