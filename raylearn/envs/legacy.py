"""Environments written for the old `gym` package."""

import inspect
from typing import Any

import gymnasium
import numpy as np

from raylearn.settings import plugins
from raylearn.spaces.structure import space_from_json, space_to_json


def accepts(function: Any, keyword: str) -> bool:
    parameters = inspect.signature(function).parameters
    return keyword in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def as_gymnasium(space: Any) -> Any:
    if isinstance(space, gymnasium.Space):
        return space
    return space_from_json(space_to_json(space))


class LegacyEnv(gymnasium.Env[Any, Any]):
    """Adapts gym 0.26, and the API before it: `seed()`, a bare `reset`, and a `step` of four values."""

    def __init__(self, env: Any) -> None:
        vars(np).setdefault("bool8", np.bool_)  # gym's own checker uses this name, which NumPy 2 dropped
        self.env = env
        metadata = getattr(env, "metadata", {})
        self.metadata = {"render_fps": metadata.get("video.frames_per_second"), **metadata}
        # Wrappers pass any keyword on, so only the innermost env shows the API.
        self._inner = getattr(env, "unwrapped", env)
        self._seeds_in_reset = "seed" in inspect.signature(self._inner.reset).parameters
        self.observation_space = as_gymnasium(env.observation_space)
        self.action_space = as_gymnasium(env.action_space)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "env":
            raise AttributeError(name)
        return getattr(self.env, name)

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        """Sets it on the layer that has it. Old wrappers read through to the env, but would keep what is written."""
        layer = self.env
        while layer is not self._inner and name not in dir(layer):
            layer = layer.env
        if hasattr(layer, name) or force:
            setattr(layer, name, value)
        return hasattr(layer, name)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        keywords = {}
        if options is not None:
            keywords = {"options": options}
        if seed is not None and self._seeds_in_reset:
            keywords["seed"] = seed
        elif seed is not None and callable(getattr(self.env, "seed", None)):
            self.env.seed(seed)
        elif seed is not None and accepts(self._inner.reset, "seed"):
            keywords["seed"] = seed
        result = self.env.reset(**keywords)
        has_info = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)
        if has_info and not self._is_observation_pair(result):
            return result
        return result, {}

    def _is_observation_pair(self, result: tuple[Any, dict[str, Any]]) -> bool:
        """A bare observation of a Tuple(..., Dict) space looks just like (observation, info)."""
        space = self.observation_space
        last = None
        if isinstance(space, gymnasium.spaces.Tuple):
            last = space[-1]
        return isinstance(last, gymnasium.spaces.Dict) and set(last.keys()) == set(result[1])

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        result = self.env.step(action)
        if len(result) > 4:
            return result
        observation, reward, done, info = result
        truncated = bool(done and info and info.get("TimeLimit.truncated"))
        return observation, reward, bool(done) and not truncated, truncated, info

    def render(self) -> Any:
        if "mode" in inspect.signature(self._inner.render).parameters:
            return self._inner.render(mode="rgb_array")
        self._inner.render_mode = "rgb_array"
        return self._inner.render()

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()


def make_registered(entry_point: Any, max_episode_steps: int | None, /, **kwargs: Any) -> Any:
    """What `gym.make` would make, without its wrappers, which assume the 0.26 API."""
    kwargs.pop("render_mode", None)
    env = LegacyEnv(plugins.load(entry_point, "env.id")(**kwargs))
    if max_episode_steps:
        return gymnasium.wrappers.TimeLimit(env, max_episode_steps)
    return env
