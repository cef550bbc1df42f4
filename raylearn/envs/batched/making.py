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
from raylearn.envs.batched.wrappers import BatchedHistory, BatchedMasks, BatchedRule
from raylearn.envs.constructing import parameters_of
from raylearn.envs.history import History
from raylearn.envs.masks import MaskPlace
from raylearn.envs.wrapper_stack import layers_of
from raylearn.settings import plugins

_COPIES_WITHOUT_DEFAULT = 64


def registered_constructor(spec: EnvSpec) -> Callable[..., Any] | None:
    """Returns the constructor if the registration has only a batched simulator, and otherwise None."""
    constructor: Any = spec.entry_point or spec.vector_entry_point
    if not callable(constructor):
        constructor = load_env_creator(str(constructor))
    is_vector_class = isinstance(constructor, type) and issubclass(constructor, gymnasium.vector.VectorEnv)
    if spec.entry_point is None or is_vector_class:
        return partial(constructor, **spec.kwargs)
    return None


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
    if autoreset_mode(simulator) is AutoresetMode.SAME_STEP:
        return ExplicitReset(simulator)
    return CheckedSimulator(simulator)


def with_additions(simulator: Simulator, mask: MaskPlace, history: History, rule: object = None) -> Simulator:
    """As `EnvFactory.with_additions`, but the mask stays in `infos`."""
    if mask.width:
        simulator = BatchedMasks(simulator, mask.key)
    if rule is not None:
        simulator = BatchedRule(simulator, plugins.load(rule, "function"))
    if history.adds_anything:
        simulator = BatchedHistory(simulator, history)
    return simulator


def in_own_mode(simulator: Simulator) -> Simulator:
    """Undoes what `checked` does to a simulator that resets in the same step."""
    if any(isinstance(layer, ExplicitReset) for layer in layers_of(simulator)):
        return SameStepReset(simulator)
    return simulator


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
    if is_one_picture or frames is None:
        return frames
    return frames[min(copy, len(frames) - 1)]


def vector_wrapper(reference: object) -> Any:
    built_in = {name: f"gymnasium.wrappers.vector:{name}" for name in gymnasium.wrappers.vector.__all__}
    if reference not in built_in and reference in gymnasium.wrappers.__all__:
        reference = getattr(gymnasium.wrappers, str(reference))
    kind = plugins.load(reference, "env.wrappers", built_in)
    if isinstance(kind, type) and issubclass(kind, gymnasium.Wrapper):
        cure = "a batched simulator needs a gymnasium.vector.VectorWrapper, such as those in gymnasium.wrappers.vector"
        raise SettingError("env.wrappers", f"{kind.__name__} wraps a single env; {cure}")
    return kind
