"""Making one env in this process and resetting it, to learn its layout. It is the first step of the trial."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from numbers import Integral, Real
from typing import Any

import gymnasium
import numpy as np

from raylearn.core import nest
from raylearn.core.errors import ContractError, EnvError, InputError, SettingError, describe, suggest
from raylearn.core.seeding import seeded_globally
from raylearn.envs import masks, wrapper_stack, wrappers
from raylearn.envs.agents.first_turns import play_to_first_turns
from raylearn.envs.agents.game import innermost
from raylearn.envs.agents.interfaces import is_turn_based
from raylearn.envs.agents.seat import AgentView
from raylearn.envs.batched import making as batched
from raylearn.envs.batched.attributes import Attributes
from raylearn.envs.batched.autoreset import Simulator
from raylearn.envs.batched.wrappers import BatchedMasks
from raylearn.envs.constructing import RETURNS, Env, EnvIdentity, wrong_return
from raylearn.envs.episodes import SOLE_AGENT
from raylearn.envs.factory import EnvFactory, WrappedEnv
from raylearn.envs.infos import row_with_every_key
from raylearn.envs.kinds import EnvKind
from raylearn.envs.layout import EnvLayout, View
from raylearn.envs.lookup import with_version_hint
from raylearn.envs.masks import MaskPlace
from raylearn.envs.settings import AUTO
from raylearn.envs.simulation import Simulation
from raylearn.process.watchdog import watching_for_hangs
from raylearn.spaces.leaves import MASK_KEY
from raylearn.spaces.structure import space_layout

QUICK_SECONDS = 1.0
"""An env that is made and reset in less time is tried more thoroughly."""


def probe(factory: EnvFactory, identity: EnvIdentity, timeout_seconds: float, reads_state: bool = False) -> EnvFactory:
    """Returns a factory that knows the env's layout. `reads_state` asks for the size of a game's `state()`."""
    began_at = time.monotonic()
    with seeded_globally(0), watching_for_hangs(timeout_seconds):
        with _making(factory):
            made = factory.make_wrapped(False, identity)
        try:
            if made.kind is EnvKind.GAME:
                return factory.with_layout(_game_layout(factory, made.env, began_at, reads_state))
            if made.kind is EnvKind.BATCH:
                return factory.with_layout(_batch_layout(factory, made, began_at))
            return factory.with_layout(_single_layout(factory, made, began_at))
        finally:
            with suppress(Exception, SystemExit):  # as in training
                made.env.close()


def _single_layout(factory: EnvFactory, made: WrappedEnv, began_at: float) -> EnvLayout:
    with _playing(factory, "first reset"):
        mask = _find_mask(factory, made.env, *_reset(made.env, factory.name, seed=0))
        start_seconds = time.monotonic() - began_at
        if start_seconds < QUICK_SECONDS:
            _reset(made.env, factory.name, seed=1)
    with _making(factory):
        env = factory.with_additions(made.env, mask)
    layers = wrapper_stack.layers_of(made.env)
    attributes = _attributes_of(factory, layers, env.has_wrapper_attr)
    return EnvLayout(
        kind=made.kind,
        views={SOLE_AGENT: _sole_view(env.observation_space, env.action_space, mask, layers)},
        time_limit=_time_limit(factory, made.env),
        start_seconds=start_seconds,
        attributes=attributes,
        whole_number_schedules=_check_schedules(factory, env.get_wrapper_attr, attributes),
        wrapper_names=frozenset(type(layer).__name__ for layer in layers),
        replaced_normalizers=made.replaced_normalizers,
        kept_normalizers=tuple(map(type, wrapper_stack.normalizers_in(layers))),
        is_simulation=isinstance(made.env.unwrapped, Simulation),
    )


def _batch_layout(factory: EnvFactory, made: WrappedEnv, began_at: float) -> EnvLayout:
    with _playing(factory, "first reset"):
        mask = _find_batched_mask(factory, made.env)
    start_seconds = time.monotonic() - began_at
    with _making(factory):
        simulator = batched.with_additions(made.env, mask, factory.history)
    inside = Attributes(simulator)  # which also looks into the copies of Gymnasium's own vector envs
    attributes = _attributes_of(factory, inside.layers, inside.has)
    view = _sole_view(
        mask.space(simulator.single_observation_space), simulator.single_action_space, mask, inside.layers
    )
    fixed_copies = None
    if not made.takes_num_envs:
        fixed_copies = simulator.num_envs
    return EnvLayout(
        kind=made.kind,
        views={SOLE_AGENT: view},
        time_limit=_time_limit(factory, simulator),
        start_seconds=start_seconds,
        attributes=attributes,
        whole_number_schedules=_check_schedules(factory, inside.get, attributes),
        wrapper_names=frozenset(type(layer).__name__ for layer in inside.layers),
        replaced_normalizers=made.replaced_normalizers,
        kept_normalizers=tuple(map(type, wrapper_stack.normalizers_in(inside.layers))),
        fixed_copies=fixed_copies,
        own_copies=simulator.num_envs,
    )


def _game_layout(factory: EnvFactory, env: Any, began_at: float, reads_state: bool) -> EnvLayout:
    def find_mask(agent: AgentView) -> MaskPlace:
        if agent.observation is None:  # it never had a turn, so a mask in its info would be refused later
            return factory.mask._replace(refuses_later=True)
        return _find_mask(factory, wrappers.without_text(agent), agent.observation, agent.info)

    def wrap(agent: AgentView, mask: MaskPlace) -> Env:
        return factory.with_additions(wrappers.without_text(agent), mask)

    with _playing(factory, "first game"):
        views, reset_at = play_to_first_turns(factory.name, env, find_mask, wrap, reads_state)
        inner = innermost(env)
        attributes = frozenset(dir(inner))
        return EnvLayout(
            kind=EnvKind.GAME,
            views=views,
            time_limit=factory.settings.max_episode_steps,
            start_seconds=reset_at - began_at,
            attributes=attributes,
            whole_number_schedules=_check_schedules(factory, partial(getattr, inner), attributes),
            is_turn_based=is_turn_based(env),
        )


def _sole_view(observation_space: Any, action_space: Any, mask: MaskPlace, layers: list[Any]) -> View:
    return View(
        observation_space=observation_space,
        action_space=action_space,
        mask=mask,
        text_leaves=[path for layer in layers if isinstance(layer, wrappers.WithoutText) for path in layer.left_out],
        clipped_space=wrapper_stack.clipped_space(layers),
    )


def _time_limit(factory: EnvFactory, env: Any) -> int | None:
    return factory.settings.max_episode_steps or getattr(env.spec, "max_episode_steps", None)


def _attributes_of(factory: EnvFactory, layers: list[Any], has_attribute: Callable[[str], bool]) -> frozenset[str]:
    """A wrapper may pass on names that `dir` does not list, so those with a schedule are also asked for."""
    listed = frozenset(name for layer in layers for name in dir(layer))
    return listed | set(filter(has_attribute, factory.settings.schedules))


def _find_mask(factory: EnvFactory, env: Env, observation: Any, info: dict[str, Any]) -> MaskPlace:
    place = factory.mask
    if wrappers.has_mask(env.observation_space):
        _refuse_second_mask(factory)
        _mask_width(factory, nest.at(observation, (MASK_KEY,)), env.action_space)
        return place
    has_plural = MASK_KEY not in info and masks.given_mask(masks.PLURAL_KEY, observation, info) is not None
    if has_plural and factory.settings.mask_key == AUTO and place.reads_method:
        place = place._replace(key=masks.PLURAL_KEY)
    found = info
    finder = masks.with_mask_in_info(env, place)
    if isinstance(finder, masks.MaskIntoInfo):
        found = finder.with_mask(observation, info)
    if found.get(MASK_KEY) is not None:
        return place._replace(width=_mask_width(factory, found[MASK_KEY], env.action_space))
    return _no_mask(factory, wrapper_stack.layers_of(env), env.has_wrapper_attr, env.action_space, observation, info)


def _find_batched_mask(factory: EnvFactory, simulator: Simulator) -> MaskPlace:
    place = factory.mask
    key = place.key
    if key is None and place.reads_method:
        key = masks.PLURAL_KEY
    action_space = simulator.single_action_space
    try:
        observations, infos = simulator.reset(seed=0)
        if wrappers.has_mask(simulator.single_observation_space):
            _refuse_second_mask(factory)
            masks.check_first_mask(nest.take(nest.at(observations, (MASK_KEY,)), 0), action_space)
            return place
        flags = BatchedMasks(simulator, key).find(observations, infos, np.ones(simulator.num_envs, np.bool_))
    except ContractError as error:
        raise SettingError("env", f"{factory.name}: {error}") from None
    if flags is not None:
        return place._replace(key=key, width=flags.shape[1])
    inside = Attributes(simulator)
    observation, info = nest.take(observations, 0), row_with_every_key(infos)
    return _no_mask(factory, inside.layers, inside.has, action_space, observation, info)


def _mask_width(factory: EnvFactory, mask: Any, action_space: Any) -> int:
    try:
        masks.check_first_mask(mask, action_space)
        return len(masks.flat_mask(mask, action_space))
    except ContractError as error:
        raise SettingError("env", f"{factory.name}: {error}") from None


def _refuse_second_mask(factory: EnvFactory) -> None:
    if factory.mask.key not in (None, MASK_KEY):
        raise SettingError("env.mask_key", f"{factory.name} has the mask {MASK_KEY!r} in its observation already")


def _no_mask(
    factory: EnvFactory,
    layers: list[Any],
    has_attribute: Callable[[str], bool],
    action_space: Any,
    observation: Any,
    info: Any,
) -> MaskPlace:
    """Raises SettingError if the user has named a mask, or the env seems to have one all the same."""
    place = factory.mask
    if place.key is not None:
        cause = f"{factory.name} has no {place.key!r} in its first info or observation, and no such method"
        raise SettingError("env.mask_key", cause)
    if factory.settings.mask_key != AUTO:
        return place
    masks.refuse_unused_mask(layers, has_attribute, action_space, observation, info, place.reads_method)
    return place._replace(refuses_later=place.reads_method)


def unknown_attribute(name: str, env_name: str, names: frozenset[str]) -> str:
    return f"{env_name} has no attribute {name!r}{suggest(name, sorted(names - set(dir(gymnasium.Env))))}"


def _check_schedules(factory: EnvFactory, get_attribute: Callable[[str], Any], names: frozenset[str]) -> frozenset[str]:
    """Returns the schedules that are for an integer, and whose points are whole numbers too."""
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


def _space_layouts(env: Env) -> list[Any]:
    layers = wrapper_stack.layers_of(env)
    observations = [space_layout(getattr(layer, "observation_space", None), "observation") for layer in layers]
    return [*observations, *(space_layout(getattr(layer, "action_space", None), "action") for layer in layers)]


def _reset(env: Env, name: str, seed: int) -> tuple[Any, dict[str, Any]]:
    before = _space_layouts(env)
    try:
        result: Any = env.reset(seed=seed)
    except (TypeError, ValueError) as error:
        if explained := wrong_return(error, "reset"):
            raise SettingError("env", f"{name}: {explained}") from error
        raise
    if not isinstance(result, tuple | list) or len(result) != 2 or not isinstance(result[1], dict | None):
        raise SettingError("env", f"{name}: reset should return {RETURNS['reset']}, not {result!r:.80}")
    if _space_layouts(env) != before:
        cause = "set them once, in the constructor, and pad observations to the largest size"
        raise SettingError("env", f"{name} changes its spaces in reset; {cause}")
    return result[0], result[1] or {}


def _making(factory: EnvFactory) -> AbstractContextManager[None]:
    return _failing_as(lambda cause: SettingError("env", f"{factory.name} could not be made: {cause}"))


def _playing(factory: EnvFactory, part: str) -> AbstractContextManager[None]:
    return _failing_as(lambda cause: EnvError(f"{factory.name} failed in its {part}: {cause}"))


@contextmanager
def _failing_as(failure: Callable[[str], Exception]) -> Iterator[None]:
    try:
        yield
    except (InputError, KeyboardInterrupt):
        raise
    except ContractError as error:
        raise SettingError("env", str(error)) from error
    except BaseException as error:
        raise failure(with_version_hint(describe(error))) from error
