"""Making one env in this process, to learn what it is like."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from numbers import Integral, Real
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from raylearn.core import nest
from raylearn.core.errors import ContractError, EnvError, InputError, SettingError, describe, suggest
from raylearn.core.seeding import seeded_globally
from raylearn.envs import masks, wrapper_stack, wrappers
from raylearn.envs.adapters.batched import BatchedEnvs
from raylearn.envs.agents.game import innermost
from raylearn.envs.agents.interfaces import is_turn_based
from raylearn.envs.batched.attributes import Attributes
from raylearn.envs.batched.autoreset import Simulator
from raylearn.envs.batched.wrappers import BatchedMasks
from raylearn.envs.constructing import RETURNS, Env, EnvIdentity, wrong_return
from raylearn.envs.factory import EnvFactory
from raylearn.envs.infos import row_with_every_key
from raylearn.envs.settings import AUTO
from raylearn.envs.sighting import sight_agents
from raylearn.process.watchdog import watching_for_hangs
from raylearn.spaces.observations import MASK_KEY
from raylearn.spaces.structure import space_layout

QUICK_SECONDS = 1.0
"""An env that is made and reset in less time is tried more thoroughly."""


class EnvDescription(NamedTuple):
    observation_space: Any
    action_space: Any
    time_limit: int | None
    replaced: list[type]
    kept_normalizers: list[type]
    text_leaves: list[nest.Path]
    """The leaves of text, which are left out of the observations."""
    seconds: float
    attributes: frozenset[str]
    """The names that the env and its wrappers have after a reset."""
    batched_copies: int | None
    """How many copies a batched simulator has, unless it is asked for another number."""
    clipped_space: Any
    """The action space whose bounds a `ClipAction` wrapper hides, if there is one."""
    agents: dict[str, "EnvDescription"] = {}  # noqa: RUF012
    """If there are several agents, the env as each of them sees it. The spaces above are then the first one's."""
    is_of_agent: bool = False
    """Whether the spaces are those of one among several agents."""
    is_turn_based: bool = False
    state_size: int = 0
    """The entries of the env's `state()`, if a critic is to read it."""


def probe(
    factory: EnvFactory, identity: EnvIdentity, timeout_seconds: float, reads_state: bool = False
) -> EnvDescription:
    """Also tells the factory where the mask is, which wrappers the env has, and which schedules are of integers."""
    began_at = time.monotonic()
    could_not_be_made = partial(
        _failing_as, lambda cause: SettingError("env", f"{factory.name} could not be made: {cause}")
    )
    with seeded_globally(0), watching_for_hangs(timeout_seconds):
        env: Any
        with could_not_be_made():
            env, replaced, kept_normalizers = factory.make_wrapped(False, identity)
        try:
            if factory.has_agents:
                with _failing_as(lambda cause: EnvError(f"{factory.name} failed in its first game: {cause}")):
                    return _probe_agents(factory, env, began_at, reads_state)
            with _failing_as(lambda cause: EnvError(f"{factory.name} failed in its first reset: {cause}")):
                if factory.is_batched:
                    _find_batched_mask(factory, env)
                else:
                    _find_mask(factory, env, *_reset(env, factory.name, seed=0))
                seconds = time.monotonic() - began_at
                if seconds < QUICK_SECONDS and not factory.is_batched:
                    _reset(env, factory.name, seed=1)
            with could_not_be_made():
                env = factory.with_batched_additions(env) if factory.is_batched else factory.with_history_and_mask(env)
            if factory.is_batched:
                attributes, adapter = Attributes(env), BatchedEnvs(env, factory)
                layers, has, get = attributes.layers, attributes.has, attributes.get
                kept_normalizers = [type(normalizer) for normalizer in wrapper_stack.normalizers_in(layers)]
                spaces, copies = (adapter.observation_space, adapter.action_space), env.num_envs
            else:
                layers, has, get = wrapper_stack.layers_of(env), env.has_wrapper_attr, env.get_wrapper_attr
                spaces, copies = (env.observation_space, env.action_space), None
            time_limit = factory.settings.max_episode_steps or getattr(env.spec, "max_episode_steps", None)
            left_out = [path for layer in layers if isinstance(layer, wrappers.WithoutText) for path in layer.left_out]
            factory.layer_names = frozenset(type(layer).__name__ for layer in layers)
            names = frozenset(name for layer in layers for name in dir(layer)) | set(
                filter(has, factory.settings.schedules)
            )
            factory.whole_number_schedules = _check_schedules(get, factory, names)
            factory.observation_space, factory.action_space = spaces
            clipped = wrapper_stack.clipped_space(layers)
            return EnvDescription(
                *spaces, time_limit, replaced, kept_normalizers, left_out, seconds, names, copies, clipped
            )
        finally:
            with suppress(Exception, SystemExit):  # as in training
                env.close()


def _probe_agents(factory: EnvFactory, env: Any, began_at: float, reads_state: bool) -> EnvDescription:
    sighting = sight_agents(factory, env, _find_mask, reads_state)
    inner = innermost(env)
    names, limit = frozenset(dir(inner)), factory.settings.max_episode_steps
    factory.whole_number_schedules = _check_schedules(partial(getattr, inner), factory, names)
    seconds, agents = sighting.reset_at - began_at, {}
    for agent, view in factory.views.items():
        spaces, texts = (view.observation_space, view.action_space), sighting.text_leaves[agent]
        own = EnvDescription(*spaces, limit, [], [], texts, seconds, names, None, None)
        agents[agent] = own._replace(is_of_agent=True, is_turn_based=is_turn_based(env), state_size=sighting.state_size)
    return next(iter(agents.values()))._replace(agents=agents)


def _find_batched_mask(factory: EnvFactory, simulator: Simulator) -> None:
    settings, attributes = factory.settings, Attributes(simulator)
    key = factory.mask_key or (masks.PLURAL_KEY if settings.read_action_masks else None)
    try:
        observations, infos = simulator.reset(seed=0)
        if wrappers.has_mask(simulator.single_observation_space):
            _refuse_second_mask(factory)
            masks.refuse_table(nest.take(nest.at(observations, (MASK_KEY,)), 0), simulator.single_action_space)
            return
        mask = BatchedMasks(simulator, key).find(observations, infos, np.ones(simulator.num_envs, np.bool_))
    except ContractError as error:
        raise SettingError("env", f"{factory.name}: {error}") from None
    if mask is not None:
        factory.mask_key, factory.info_mask_width, factory.finds_batched_mask = key, mask.shape[1], True
    else:
        first = nest.take(observations, 0), row_with_every_key(infos)
        _without_mask(factory, attributes.layers, attributes.has, simulator.single_action_space, *first)


def _refuse_second_mask(factory: EnvFactory) -> None:
    if factory.mask_key not in (None, MASK_KEY):
        raise SettingError("env.mask_key", f"{factory.name} has the mask {MASK_KEY!r} in its observation already")


def _without_mask(
    factory: EnvFactory,
    layers: list[Any],
    has_attribute: Callable[[str], bool],
    action_space: Any,
    observation: Any,
    info: Any,
) -> None:
    if factory.mask_key is not None:
        cause = f"{factory.name} has no {factory.mask_key!r} in its first info or observation, and no such method"
        raise SettingError("env.mask_key", cause)
    if factory.settings.mask_key == AUTO:
        masks.refuse_unused_mask(
            layers, has_attribute, action_space, observation, info, factory.settings.read_action_masks
        )
        factory.refuses_later_mask = factory.settings.read_action_masks


def _find_mask(factory: EnvFactory, env: Env, observation: Any, info: dict[str, Any]) -> None:
    settings = factory.settings
    if wrappers.has_mask(env.observation_space):
        _refuse_second_mask(factory)
        mask, is_in_observation = nest.at(observation, (MASK_KEY,)), True
    else:
        has_plural = MASK_KEY not in info and masks.given_mask(masks.PLURAL_KEY, observation, info) is not None
        if has_plural and settings.mask_key == AUTO and settings.read_action_masks:
            factory.mask_key = masks.PLURAL_KEY
        finder = factory.with_mask_in_info(env)
        found = finder.with_mask(observation, info) if isinstance(finder, masks.MaskIntoInfo) else info
        mask, is_in_observation = found.get(MASK_KEY), False
    if mask is not None:
        try:
            width = len(masks.flat_mask(mask, env.action_space))
        except ContractError as error:
            raise SettingError("env", f"{factory.name}: {error}") from None
        factory.info_mask_width = 0 if is_in_observation else width
    else:
        _without_mask(factory, wrapper_stack.layers_of(env), env.has_wrapper_attr, env.action_space, observation, info)


def unknown_attribute(name: str, env_name: str, names: frozenset[str]) -> str:
    return f"{env_name} has no attribute {name!r}{suggest(name, sorted(names - set(dir(gymnasium.Env))))}"


def _check_schedules(get_attribute: Callable[[str], Any], factory: EnvFactory, names: frozenset[str]) -> frozenset[str]:
    """Returns those for an integer whose points are whole numbers too."""
    whole = set()
    for name, schedule in factory.settings.schedules.items():
        if name not in names:
            raise SettingError(f"env.schedules.{name}", unknown_attribute(name, factory.name, names))
        value = get_attribute(name)
        if not isinstance(value, Real | None):
            raise SettingError(f"env.schedules.{name}", f"is a {type(value).__name__} in the env, not a number")
        if isinstance(value, Integral) and all(point.is_integer() for point in schedule.values):
            whole.add(name)
    return frozenset(whole)


def _layouts(env: Env) -> list[Any]:
    layers = wrapper_stack.layers_of(env)
    observations = [space_layout(getattr(layer, "observation_space", None), "observation") for layer in layers]
    return [*observations, *(space_layout(getattr(layer, "action_space", None), "action") for layer in layers)]


def _reset(env: Env, name: str, seed: int) -> tuple[Any, dict[str, Any]]:
    before = _layouts(env)
    try:
        result: Any = env.reset(seed=seed)
    except (TypeError, ValueError) as error:
        if explained := wrong_return(error, "reset"):
            raise SettingError("env", f"{name}: {explained}") from error
        raise
    if not isinstance(result, tuple | list) or len(result) != 2 or not isinstance(result[1], dict | None):
        raise SettingError("env", f"{name}: reset should return {RETURNS['reset']}, not {result!r:.80}")
    if _layouts(env) != before:
        cause = "set them once, in the constructor, and pad observations to the largest size"
        raise SettingError("env", f"{name} changes its spaces in reset; {cause}")
    return result[0], result[1] or {}


@contextmanager
def _failing_as(failure: Callable[[str], Exception]) -> Iterator[None]:
    try:
        yield
    except (InputError, KeyboardInterrupt):
        raise
    except ContractError as error:
        raise SettingError("env", str(error)) from error
    except BaseException as error:
        raise failure(describe(error)) from error
