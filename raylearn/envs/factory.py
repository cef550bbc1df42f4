"""Making one environment as its settings describe it."""

import inspect
import os
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from raylearn.core import nest, plugins
from raylearn.core.errors import EnvError, InputError, SettingError, describe
from raylearn.core.observations import MASK_KEY
from raylearn.envs.atari import is_atari, make_atari
from raylearn.envs.legacy import LegacyEnv, accepts
from raylearn.envs.lookup import find_env
from raylearn.envs.settings import EnvSettings

Env = gymnasium.Env[Any, Any]
UNMASKED_KEY = "observation"


def flat_mask(mask: Any) -> np.ndarray:
    """Gymnasium gives a MultiDiscrete space's mask as a tuple of arrays."""
    parts = [np.ravel(part) for _, part in nest.leaves(mask)]
    return (np.concatenate(parts) != 0).astype(np.int8)


class MaskFromInfo(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Moves `info["action_mask"]` into the observation, where everything downstream looks for it."""

    def __init__(self, env: Env, width: int) -> None:
        super().__init__(env)
        self._all_legal = np.ones(width, np.int8)
        parts = [(UNMASKED_KEY, env.observation_space), (MASK_KEY, spaces.MultiBinary(width))]
        self.observation_space = spaces.Dict(parts)

    def _with_mask(self, observation: Any, info: Any) -> dict[str, Any]:
        mask = (info or {}).get(MASK_KEY)
        return {UNMASKED_KEY: observation, MASK_KEY: self._all_legal if mask is None else flat_mask(mask)}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._with_mask(observation, info), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._with_mask(observation, info), reward, terminated, truncated, info


class EnvFactory:
    """Calling it makes the env. It carries what only this process knows, such as a registration made in
    the main script, so it works in other processes too."""

    def __init__(self, settings: EnvSettings) -> None:
        source = find_env(settings.id)
        self.is_atari = is_atari(source, settings)
        self.settings = settings.with_defaults(frame_stack=4, clip_rewards=True) if self.is_atari else settings
        self.name = plugins.name_of(settings.id)
        importable = isinstance(settings.id, str) and ":" in settings.id and "__main__:" not in settings.id
        self._source = settings.id if importable else source
        self._wrappers = [plugins.portable(wrapper.type, "env.wrappers") for wrapper in settings.wrappers]
        self.info_mask_width = 0

    @property
    def source(self) -> Any:
        return find_env(self._source)

    def __call__(self, render: bool = False) -> Env:
        settings = self.settings
        for name in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER") if render else ():
            os.environ.setdefault(name, "dummy")  # frames need no display, but pygame would look for one
        env = self._make_bare(render)
        for reference, wrapper in zip(self._wrappers, settings.wrappers):
            built_in = {name: f"gymnasium.wrappers:{name}" for name in gymnasium.wrappers.__all__}
            env = plugins.load(reference, "env.wrappers", built_in)(env, **wrapper.kwargs)
        if settings.frame_stack > 1:
            if _has_mask(env.observation_space):
                raise SettingError("env.frame_stack", "would stack the action mask too; give the mask in info")
            # Zeros are what ale-py's own vector env pads with; they are not in every space.
            padding = "zero" if self.is_atari else "reset"
            env = gymnasium.wrappers.FrameStackObservation(env, settings.frame_stack, padding_type=padding)
        return MaskFromInfo(env, self.info_mask_width) if self.info_mask_width else env

    def _make_bare(self, render: bool) -> Env:
        source, limit = self.source, self.settings.max_episode_steps
        kwargs = {**self.settings.kwargs, **({"render_mode": "rgb_array"} if render else {})}
        if isinstance(source, EnvSpec) and not self.is_atari:
            return gymnasium.make(source, max_episode_steps=limit, disable_env_checker=True, **kwargs)
        if self.is_atari:
            env = make_atari(source, self.settings, kwargs)
        else:
            if render and not accepts(source, "render_mode"):
                del kwargs["render_mode"]
            env = adapt(source(**kwargs))
            if render:
                env.unwrapped.render_mode = "rgb_array"
        return gymnasium.wrappers.TimeLimit(env, limit) if limit else env

    def probe(self) -> tuple[Any, Any, int | None]:
        """Make and reset one env, to learn its spaces, its time limit and whether `info` has a mask."""
        try:
            env = self()
        except InputError:
            raise
        except Exception as error:
            raise SettingError("env", f"{self.name} could not be made: {describe(error)}") from error
        try:
            _, info = env.reset(seed=0)
            if MASK_KEY in (info or {}) and not _has_mask(env.observation_space):
                self.info_mask_width = len(flat_mask(info[MASK_KEY]))
                env = MaskFromInfo(env, self.info_mask_width)
            limit = self.settings.max_episode_steps or getattr(env.spec, "max_episode_steps", None)
            return env.observation_space, env.action_space, limit
        except Exception as error:
            raise EnvError(f"{self.name} failed in its first reset: {describe(error)}") from error
        finally:
            env.close()


def _has_mask(space: Any) -> bool:
    return isinstance(space, spaces.Dict) and MASK_KEY in space.spaces


def adapt(env: Any) -> Env:
    for needed in ("observation_space", "action_space", "reset", "step"):
        if not hasattr(env, needed):
            raise SettingError("env.id", f"gave a {type(env).__name__}, which has no {needed}")
    if isinstance(env, gymnasium.Env):
        keywords = inspect.signature(env.reset).parameters
        if {"seed", "options"} <= keywords.keys() or accepts(env.reset, "options"):
            return env
    return LegacyEnv(env)


def make_env(env: Any, **settings: Any) -> Env:
    """The env as training sees it. `env` is anything that `env.id` takes; keywords are the other keys
    of the `env` section."""
    return EnvFactory(EnvSettings.parse({"id": env, **settings}, "env"))()
