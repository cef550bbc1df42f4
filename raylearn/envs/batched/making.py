"""Making a batched simulator as its settings describe it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import AutoresetMode

from raylearn.core.errors import SettingError
from raylearn.envs.batched.autoreset import CheckedSimulator, ExplicitReset, SameStepReset, Simulator, autoreset_mode
from raylearn.envs.constructing import parameters_of
from raylearn.settings import plugins

_COPIES_WITHOUT_DEFAULT = 64


def registered_constructor(spec: EnvSpec) -> Callable[..., Any] | None:
    """Returns the constructor if the registration has only a batched simulator, and otherwise None."""
    entry_point = spec.entry_point or spec.vector_entry_point
    constructor: Any = entry_point if callable(entry_point) else load_env_creator(str(entry_point))
    is_batched = spec.entry_point is None or (
        isinstance(constructor, type) and issubclass(constructor, gymnasium.vector.VectorEnv)
    )
    return partial(constructor, **spec.kwargs) if is_batched else None


def size_arguments(constructor: Callable[..., Any], kwargs: dict[str, Any], copies: int | None) -> dict[str, int]:
    """Its `num_envs`, if it takes that and the user has not set it. Without `copies` it keeps its own default."""
    parameter = parameters_of(constructor).get("num_envs")
    if parameter is None or "num_envs" in kwargs or (copies is None and parameter.default is not parameter.empty):
        return {}
    return {"num_envs": copies or _COPIES_WITHOUT_DEFAULT}


def checked(simulator: Simulator) -> Simulator:
    """Returns what the adapter builds on, which resets on the next step or on request, never in the same step."""
    for needed in ("num_envs", "single_observation_space", "single_action_space"):
        if getattr(simulator, needed, None) is None:
            raise SettingError("env.id", f"gave a {type(simulator).__name__}, which has no {needed}")
    is_same_step = autoreset_mode(simulator) is AutoresetMode.SAME_STEP
    return ExplicitReset(simulator) if is_same_step else CheckedSimulator(simulator)


def with_vector_wrapper(simulator: Simulator, kind: Any, kwargs: dict[str, Any]) -> Simulator:
    """A wrapper finds the simulator in the mode that it declares. Only a wrapper of observations, which would miss the
    final ones of a simulator that resets in the same step, finds it waiting to be reset."""
    changes_observations = isinstance(kind, type) and issubclass(kind, gymnasium.vector.VectorObservationWrapper)
    if not changes_observations or autoreset_mode(simulator) is not AutoresetMode.SAME_STEP:
        return kind(simulator, **kwargs)
    if not kind.reset.__module__.startswith("gymnasium."):
        cause = f"{kind.__name__} has a reset of its own, which a simulator that resets in the same step never calls"
        raise SettingError("env.wrappers", cause)
    return SameStepReset(kind(ExplicitReset(simulator), **kwargs))


def frame_of(frames: Any, copy: int) -> Any:
    """A simulator may render a picture for each copy, or one of them all."""
    is_one_picture = isinstance(frames, np.ndarray) and (frames.ndim == 2 or frames.shape[2:] in ((1,), (3,), (4,)))
    return frames if is_one_picture or frames is None else frames[min(copy, len(frames) - 1)]


def vector_wrapper(reference: object) -> Any:
    built_in = {name: f"gymnasium.wrappers.vector:{name}" for name in gymnasium.wrappers.vector.__all__}
    if reference not in built_in and reference in gymnasium.wrappers.__all__:
        reference = getattr(gymnasium.wrappers, str(reference))
    kind = plugins.load(reference, "env.wrappers", built_in)
    if isinstance(kind, type) and issubclass(kind, gymnasium.Wrapper):
        cure = "a batched simulator needs a gymnasium.vector.VectorWrapper, such as those in gymnasium.wrappers.vector"
        raise SettingError("env.wrappers", f"{kind.__name__} wraps a single env; {cure}")
    return kind
