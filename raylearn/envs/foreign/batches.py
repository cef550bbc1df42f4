"""Batched simulators that are no `VectorEnv`, as ones that are."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode

from raylearn.core.errors import SettingError
from raylearn.envs.batched.autoreset import Infos, VectorStep
from raylearn.envs.infos import batch_infos
from raylearn.envs.legacy import as_gymnasium
from raylearn.spaces.leaves import MASK_KEY

_LAST_OBSERVATION = "terminal_observation"


class _Translation(gymnasium.vector.VectorEnv[Any, Any, Any]):
    def __init__(self, env: Any, observation_space: Any, action_space: Any) -> None:
        self.inner = env
        self.num_envs = env.num_envs
        self.single_observation_space = as_gymnasium(observation_space)
        self.single_action_space = as_gymnasium(action_space)

    def render(self) -> Any:
        return self.inner.render()

    def close_extras(self, **kwargs: Any) -> None:
        self.inner.close()


def is_plain_batch(env: object) -> bool:
    return all(hasattr(env, name) for name in ("num_envs", "single_observation_space", "single_action_space"))


class PlainBatch(_Translation):
    """It has the interface of a vector env and not its class, as Isaac Lab's envs do."""

    def __init__(self, env: Any) -> None:
        super().__init__(env, env.single_observation_space, env.single_action_space)
        self.metadata = dict(getattr(env, "metadata", {}))

    def __getattr__(self, name: str) -> Any:
        if name == "inner" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.inner, name)

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, Infos]:
        if options is None:
            return self.inner.reset(seed=seed)
        return self.inner.reset(seed=seed, options=options)

    def step(self, actions: Any) -> VectorStep:
        return self.inner.step(actions)


class StableBaselinesBatch(_Translation):
    """Stable-Baselines3's `VecEnv`, with the `action_masks()` of sb3-contrib if its envs have that."""

    def __init__(self, env: Any) -> None:
        super().__init__(env, env.observation_space, env.action_space)
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        layer = env
        while layer is not None:
            if type(layer).__name__ == "VecNormalize":
                cause = (
                    "VecNormalize keeps statistics that cannot be saved; remove it, since raylearn normalizes itself"
                )
                raise SettingError("env.id", cause)
            layer = vars(layer).get("venv")
        self._has_masks = hasattr(env, "has_attr") and env.has_attr("action_masks")

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, Infos]:
        if seed is not None:
            self.inner.seed(seed % 2**31)  # it adds each copy's number, and some envs take only 32 bits
        observations = self.inner.reset()
        return observations, self._batched(getattr(self.inner, "reset_infos", ()))

    def step(self, actions: Any) -> VectorStep:
        observations, rewards, dones, each = self.inner.step(actions)
        truncated = dones & np.array([info.get("TimeLimit.truncated", False) for info in each])
        infos = self._batched(each)
        if any(_LAST_OBSERVATION in info for info in each):
            infos["final_obs"] = [info.get(_LAST_OBSERVATION) for info in each]
        return observations, rewards, dones & ~truncated, truncated, infos

    def _batched(self, each: Any) -> Infos:
        own_keys = (_LAST_OBSERVATION, "TimeLimit.truncated")
        rows = [{key: value for key, value in info.items() if key not in own_keys} for info in each]
        infos = batch_infos([(row, info) for row, info in enumerate(rows) if info], self.num_envs)
        if self._has_masks:
            infos[MASK_KEY] = np.stack(self.inner.env_method("action_masks"))
        return infos
