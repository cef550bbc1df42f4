"""Making one environment as its settings describe it."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from raylearn.core.errors import SettingError
from raylearn.core.privacy import adopt_private_texts, private_texts
from raylearn.core.seeding import seed_global_generators
from raylearn.envs import masks, wrapper_stack, wrappers
from raylearn.envs.agents.roster import SOLO, Roster
from raylearn.envs.agents.sides import space_with_side
from raylearn.envs.atari import is_atari, make_atari
from raylearn.envs.batched import making as batched
from raylearn.envs.batched.autoreset import CheckedSimulator
from raylearn.envs.constructing import Env, EnvIdentity, arguments_for, keeps_interface, parameters_of
from raylearn.envs.display import draw_without_display
from raylearn.envs.episodes import SOLE_AGENT
from raylearn.envs.foreign.hosted import GuestEnv, GuestRule
from raylearn.envs.history import History, WithHistory
from raylearn.envs.kinds import EnvKind, recognized
from raylearn.envs.layout import EnvLayout, View
from raylearn.envs.legacy import accepts
from raylearn.envs.lookup import find_env
from raylearn.envs.masks import MaskPlace
from raylearn.envs.rules import Rule, UserRule, WithRule
from raylearn.envs.settings import AUTO, NO_ENV, EnvSettings
from raylearn.settings import plugins
from raylearn.settings.serialization import own_copy

_FIRST_COPY = EnvIdentity()
_KEYWORDS_OF_MAKE = ("id", "max_episode_steps", "disable_env_checker")


class WrappedEnv(NamedTuple):
    """An env with the user's own wrappers, before training has added anything."""

    kind: EnvKind
    env: Any
    takes_num_envs: bool = False
    replaced_normalizers: tuple[type, ...] = ()


class EnvFactory:
    """Calling it makes the env. It carries what only this process knows, such as a registration made in the main
    script, so it works in other processes too. It never changes: what is found out about the env gives a new one."""

    def __init__(self, settings: EnvSettings) -> None:
        source = None if settings.python else find_env(settings.id)
        self.name = plugins.name_of(settings.id)
        self.is_atari = is_atari(source, settings)
        if self.is_atari:
            settings = settings.with_defaults(frame_stack=4, clip_rewards=True)
        self.settings = settings
        # Zeros are what ale-py's own vector env pads with; they are not in every space.
        self.history = History(settings.frame_stack, self.is_atari, settings.previous_action, settings.previous_reward)
        self.roster = SOLO
        self._layout: EnvLayout | None = None
        self._source = source
        if isinstance(settings.id, str) and ":" in settings.id and "__main__:" not in settings.id:
            self._source = settings.id  # which each process can import for itself
        self._wrappers = [plugins.portable(wrapper.type, "env.wrappers") for wrapper in settings.wrappers]
        self._private_texts = private_texts()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The process that makes the env words its errors, and so has to know what to hide in them."""
        vars(self).update(state)
        adopt_private_texts(self._private_texts)

    def with_layout(self, layout: EnvLayout) -> "EnvFactory":
        factory = copy.copy(self)
        factory._layout = layout
        return factory

    def with_roster(self, roster: Roster) -> "EnvFactory":
        factory = copy.copy(self)
        factory.roster = roster
        return factory

    @property
    def layout(self) -> EnvLayout:
        assert self._layout is not None, "only a factory that `probe` has returned knows its env"
        return self._layout

    @property
    def policy_views(self) -> list[View]:
        """The env as each policy sees it."""
        views = []
        for first_agent, *_ in self.roster.policies.values():
            view = self.layout.views[first_agent]
            if first_agent in self.roster.sides:
                view = replace(view, observation_space=space_with_side(view.observation_space, self.roster.side_count))
            views.append(view)
        return views

    @property
    def mask(self) -> MaskPlace:
        """Where an env with one agent has its mask: as the probe found it, or else as the settings state it."""
        if self._layout is not None and SOLE_AGENT in self._layout.views:
            return self._layout.views[SOLE_AGENT].mask
        if self.settings.mask_key == AUTO:
            return MaskPlace(reads_method=self.settings.read_action_masks)
        return MaskPlace(self.settings.mask_key, self.settings.read_action_masks)

    @property
    def source(self) -> Any:
        return find_env(self._source)

    def __call__(self, render: bool = False, identity: EnvIdentity = _FIRST_COPY, mask: MaskPlace | None = None) -> Any:
        """The env for a user to play, in the interface that it came with. A mask that is not in its observation is put
        into its info."""
        kind, env, *_ = self.make_wrapped(render, identity)
        mask = mask or self.mask
        if kind is EnvKind.GAME:
            return env
        if kind is EnvKind.BATCH:
            return batched.in_own_mode(batched.with_additions(env, mask, self.history))
        return self.with_additions(env, mask._replace(width=0, refuses_later=False))

    def with_additions(self, env: Env, mask: MaskPlace, rule: object = None) -> Env:
        """The last wrappers of a single env or an agent, whose work a loaded policy does itself. With a `rule`, which
        names a function of observation and info, the env has `rule_action`."""
        env = masks.with_mask_in_info(env, mask)
        if rule is not None:
            env = WithRule(env, _rule_for(rule, wrapper_stack.as_constructed(env)))
        if self.history.adds_anything:
            env = WithHistory(env, self.history)
        return masks.with_mask_in_observation(env, mask)

    def wrapper_classes(self, kind: EnvKind) -> list[Any]:
        if kind is EnvKind.BATCH:
            return [batched.vector_wrapper(reference) for reference in self._wrappers]
        built_in = {name: f"gymnasium.wrappers:{name}" for name in gymnasium.wrappers.__all__}
        return [plugins.load(reference, "env.wrappers", built_in) for reference in self._wrappers]

    def make_wrapped(self, render: bool, identity: EnvIdentity, copies: int | None = None) -> WrappedEnv:
        """`copies` is for an env that steps many at once."""
        is_batch = self._layout is not None and self._layout.kind is EnvKind.BATCH
        made = self._make_bare(render, identity, copies, is_batch)
        if made.kind is EnvKind.GAME:
            return self._with_wrappers(made)
        if made.kind is EnvKind.BATCH:
            made = self._without_normalizers(made)
            outermost = batched.checked(made.env)
            if self._wrappers:
                made = self._without_normalizers(self._with_wrappers(made._replace(env=CheckedSimulator(made.env))))
                outermost = batched.checked(made.env)
            return made._replace(env=outermost)
        made = self._with_wrappers(made._replace(env=wrappers.ReadableLastObservation(made.env)))
        made = self._without_normalizers(made)
        if any(wrappers.text_leaves(made.env.observation_space)):
            return made._replace(env=wrappers.ReadableLastObservation(wrappers.WithoutText(made.env)))
        return made

    def _with_wrappers(self, made: WrappedEnv) -> WrappedEnv:
        env = made.env
        for wrapper, settings in zip(self.wrapper_classes(made.kind), self.settings.wrappers):
            kwargs = own_copy(settings.kwargs)
            if made.kind is EnvKind.BATCH:
                env = batched.with_vector_wrapper(env, wrapper, kwargs)
            elif made.kind is EnvKind.GAME and isinstance(wrapper, type) and issubclass(wrapper, gymnasium.Env):
                cause = f"{wrapper.__name__} wraps a single agent's env; {self.name} needs wrappers for PettingZoo"
                raise SettingError("env.wrappers", cause)
            else:
                env = wrapper(env, **kwargs)
        return made._replace(env=env)

    def _without_normalizers(self, made: WrappedEnv) -> WrappedEnv:
        env, replaced = made.env, made.replaced_normalizers
        for normalizer in wrapper_stack.normalizers_in(wrapper_stack.layers_of(env)):
            if self.settings.replace_normalizers and wrapper_stack.can_take_out(env, normalizer):
                env = wrapper_stack.taken_out(env, normalizer)
                replaced += (type(normalizer),)
        return made._replace(env=env, replaced_normalizers=replaced)

    def _make_bare(self, render: bool, identity: EnvIdentity, copies: int | None, is_batch: bool) -> WrappedEnv:
        """`is_batch` is true if it is known already that the constructor gives a batch."""
        if self.settings.id == NO_ENV:
            raise SettingError("env.id", "this run learned from logs alone, and has no simulator to play")
        limit = self.settings.max_episode_steps
        kwargs = dict(self.settings.kwargs)
        if self.settings.python:
            return _in_other_interpreter(self.settings, identity)
        source = self.source
        if render:
            draw_without_display()
            kwargs["render_mode"] = "rgb_array"
        if identity.seed is not None:  # after the env's imports, which may bring PyTorch
            seed_global_generators(identity.seed)
        if self.is_atari:
            return WrappedEnv(EnvKind.SINGLE, _with_time_limit(make_atari(source, self.settings, kwargs), limit))
        if isinstance(source, EnvSpec):
            constructor = batched.registered_constructor(source)
            if constructor is None:
                try:
                    return WrappedEnv(EnvKind.SINGLE, _make_registered(source, limit, kwargs, identity))
                except _OtherKindError as other:
                    return WrappedEnv(other.kind, other.env)
            limit = limit or source.max_episode_steps
            source, is_batch = constructor, True
        if render and not accepts(source, "render_mode"):
            del kwargs["render_mode"]
        takes_num_envs = bool(batched.size_arguments(source, kwargs, 1))
        if is_batch and limit:
            if "max_episode_steps" not in parameters_of(source):
                cause = "a batched simulator ends its own episodes, so its constructor has to take max_episode_steps"
                raise SettingError("env.max_episode_steps", cause)
            kwargs["max_episode_steps"] = limit
        kwargs |= batched.size_arguments(source, kwargs, copies)
        if isinstance(source, partial):  # each env gets its own copy of the arguments
            source = own_copy(source)
        kind, env = recognized(source(**arguments_for(source, kwargs, identity)))
        if kind is EnvKind.BATCH and limit and not is_batch:  # which only calling the constructor could show
            env.close()
            return self._make_bare(render, identity, copies, is_batch=True)
        if render:
            getattr(env, "unwrapped", env).render_mode = "rgb_array"
        if kind is EnvKind.SINGLE:
            env = _with_time_limit(wrappers.CostInInfo(env), limit)
        return WrappedEnv(kind, env, takes_num_envs)


@dataclass(frozen=True)
class EnvCopy:
    """Makes one copy of a single env, as training reads it."""

    factory: EnvFactory
    identity: EnvIdentity
    render: bool = False
    rule: object = None

    @property
    def name(self) -> str:
        return self.factory.name

    def __call__(self) -> Any:
        kind, env, *_ = self.factory.make_wrapped(self.render, self.identity)
        if kind is not EnvKind.SINGLE:  # as from `make_vector_env`, whose host refuses it by its name
            return env
        return self.factory.with_additions(env, self.factory.mask, self.rule)


def _with_time_limit(env: Env, limit: int | None) -> Env:
    if limit:
        return gymnasium.wrappers.TimeLimit(env, limit)
    return env


def _make_registered(spec: EnvSpec, limit: int | None, kwargs: dict[str, Any], identity: EnvIdentity) -> Env:
    constructor: Any = spec.entry_point
    if not callable(constructor):
        constructor = load_env_creator(str(constructor))
    kwargs = arguments_for(constructor, {**spec.kwargs, **kwargs}, identity)
    if not (keeps_interface(constructor) and constructor.__module__.startswith("gymnasium.")):
        spec = replace(spec, entry_point=partial(_adapted, constructor, limit or spec.max_episode_steps))
    clashing = {name: kwargs.pop(name) for name in _KEYWORDS_OF_MAKE if name in kwargs}
    return gymnasium.make(replace(spec, kwargs=clashing), max_episode_steps=limit, disable_env_checker=True, **kwargs)


class _OtherKindError(Exception):
    """Carries an env out of `gymnasium.make`, whose wrappers are for single ones."""

    def __init__(self, kind: EnvKind, env: Any) -> None:
        self.kind = kind
        self.env = env


def _adapted(constructor: Callable[..., Any], limit: int | None, /, **kwargs: Any) -> Env:
    kind, env = recognized(constructor(**kwargs), limit)
    if kind is not EnvKind.SINGLE:
        raise _OtherKindError(kind, env)
    return wrappers.CostInInfo(env)


def _in_other_interpreter(settings: EnvSettings, identity: EnvIdentity) -> WrappedEnv:
    assert settings.python is not None
    guest = GuestEnv(settings.python, settings.id, dict(settings.kwargs), identity)
    kind, env = recognized(guest)
    if kind is EnvKind.SINGLE:
        env = _with_time_limit(wrappers.CostInInfo(env), settings.max_episode_steps or guest.time_limit)
    return WrappedEnv(kind, env)


def _rule_for(reference: object, simulator: object) -> Rule:
    if isinstance(simulator, GuestEnv) and isinstance(reference, str):
        return GuestRule(reference, simulator)
    return UserRule(plugins.load(reference, "function"), simulator)


def make_env(env: Any, **settings: Any) -> Any:
    """The env as training sees it, but a mask in `info` stays there. `env` is anything that `env.id` takes; keywords
    are the other keys of the `env` section."""
    return EnvFactory(EnvSettings.parse({"id": env, **settings}, "env"))()
