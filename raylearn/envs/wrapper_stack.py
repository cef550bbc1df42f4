"""Looking into the wrappers that the user has put around an env, and taking out those that normalize."""

from typing import Any

import gymnasium
from gymnasium.wrappers import (
    NormalizeObservation,
    NormalizeReward,
    OrderEnforcing,
    PassiveEnvChecker,
    RecordEpisodeStatistics,
    TimeLimit,
    vector,
)

from raylearn.envs.legacy import LegacyEnv
from raylearn.envs.wrappers import CostInInfo, ReadableLastObservation

_PASSING: tuple[type, ...] = (
    gymnasium.ActionWrapper,
    TimeLimit,
    OrderEnforcing,
    PassiveEnvChecker,
    RecordEpisodeStatistics,
)
_PASSING += (gymnasium.vector.VectorActionWrapper, vector.RecordEpisodeStatistics)
_OF_OBSERVATIONS = (gymnasium.ObservationWrapper, gymnasium.vector.VectorObservationWrapper)
_OF_REWARDS = (gymnasium.RewardWrapper, NormalizeReward, gymnasium.vector.VectorRewardWrapper, vector.NormalizeReward)
NORMALIZERS: dict[type, str] = {
    **dict.fromkeys([NormalizeObservation, vector.NormalizeObservation], "model.normalize_observations"),
    **dict.fromkeys([NormalizeReward, vector.NormalizeReward], "learner.normalize_returns"),
}
"""Wrappers that keep statistics in each copy of an env, and the settings that do their job for a whole run."""


def layers_of(env: Any) -> list[Any]:
    """From the outermost wrapper to the env itself, through those of the old `gym` too."""
    is_wrapper = isinstance(env, LegacyEnv | gymnasium.vector.VectorWrapper) or "Wrapper" in _ancestry(env)
    if is_wrapper:
        return [env, *layers_of(env.env)]
    return [env]


def as_constructed(env: Any) -> Any:
    """What the user's constructor returned, without the wrappers that were put around it since."""
    layers = layers_of(env)
    inner = next((layer.env for layer in layers if isinstance(layer, CostInInfo)), layers[-1])
    if isinstance(inner, LegacyEnv):
        return inner.env
    return inner


def normalizers_in(layers: list[Any]) -> list[Any]:
    """A normalizer whose statistics the user has fixed does not count, since it is the same in every copy."""
    names = {kind.__name__ for kind in NORMALIZERS}
    return [layer for layer in layers if names & _ancestry(layer) and getattr(layer, "update_running_mean", True)]


def clipped_space(layers: list[Any]) -> Any:
    """The bounds that `ClipAction` clips to, unless a wrapper around it gives the actions other units."""
    for layer in layers:
        if "ClipAction" in _ancestry(layer):
            return getattr(layer.env, "single_action_space", None) or layer.env.action_space
        if {"ActionWrapper", "VectorActionWrapper"} & _ancestry(layer):
            break
    return None


def can_take_out(env: Any, normalizer: Any) -> bool:
    """Whether it is Gymnasium's own, and nothing around it may work on what it gives."""
    layers = layers_of(env)
    outside = layers[: layers.index(normalizer)]
    return type(normalizer) in NORMALIZERS and all(_passes_on(layer, normalizer) for layer in outside)


def changes_steps(wrapper: type) -> bool:
    """Whether a wrapper of this class may change the observations, actions or rewards that training sees."""
    return wrapper not in NORMALIZERS and (
        issubclass(wrapper, gymnasium.ActionWrapper) or not issubclass(wrapper, _PASSING)
    )


def taken_out(env: Any, wrapper: Any) -> Any:
    for layer in layers_of(env)[:-1]:
        if layer.env is wrapper:
            layer.env = wrapper.env
    if env is wrapper:
        return wrapper.env
    return env


def _passes_on(layer: Any, normalizer: Any) -> bool:
    if isinstance(layer, (*_PASSING, CostInInfo, ReadableLastObservation)):
        return True
    if isinstance(normalizer, _OF_REWARDS):
        return isinstance(layer, _OF_OBSERVATIONS)
    return isinstance(layer, _OF_REWARDS)


def _ancestry(layer: object) -> set[str]:
    return {kind.__name__ for kind in type(layer).__mro__}
