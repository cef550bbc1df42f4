"""Making one environment as its settings describe it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from raylearn.core import plugins
from raylearn.core.errors import SettingError
from raylearn.core.seeding import seed_global_generators
from raylearn.core.serialization import own_copy
from raylearn.envs import masks, wrappers
from raylearn.envs.atari import is_atari, make_atari
from raylearn.envs.constructing import Env, EnvIdentity, adapt, arguments_for, keeps_interface
from raylearn.envs.display import draw_without_display
from raylearn.envs.legacy import accepts
from raylearn.envs.lookup import find_env
from raylearn.envs.settings import AUTO, EnvSettings

_FIRST_COPY = EnvIdentity()
_KEYWORDS_OF_MAKE = ("id", "max_episode_steps", "disable_env_checker")


class WrappedEnv(NamedTuple):
    env: Env
    replaced: list[type]
    """The classes of the normalizing wrappers that were taken out."""
    kept_normalizers: list[type]
    """Those of the ones that stay."""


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
        self.mask_key = None if settings.mask_key == AUTO else settings.mask_key
        # The probe finds these out, and may find a mask's key.
        self.observation_space: Any = None
        self.action_space: Any = None
        self.info_mask_width, self.refuses_later_mask = 0, False
        self.layer_names: frozenset[str] = frozenset()
        self.whole_number_schedules: frozenset[str] = frozenset()

    @property
    def source(self) -> Any:
        return find_env(self._source)

    def __call__(self, render: bool = False, identity: EnvIdentity = _FIRST_COPY, rule: Any = None) -> Env:
        """With a `rule`, which names a function of observation and info, the env has `scripted_action`."""
        env = self.with_mask_in_info(self.make_wrapped(render, identity).env)
        if rule is not None:
            env = wrappers.RuleWrapper(env, plugins.load(rule, "function"))
        return self.with_history_and_mask(env)

    def wrapper_classes(self) -> list[Any]:
        built_in = {name: f"gymnasium.wrappers:{name}" for name in gymnasium.wrappers.__all__}
        return [plugins.load(reference, "env.wrappers", built_in) for reference in self._wrappers]

    def make_wrapped(self, render: bool, identity: EnvIdentity) -> WrappedEnv:
        """As far as the user's own wrappers."""
        settings = self.settings
        env: Env = wrappers.ReadableLastObservation(self._make_bare(render, identity))
        for kind, wrapper in zip(self.wrapper_classes(), settings.wrappers):
            env = kind(env, **own_copy(wrapper.kwargs))
        replaced, kept = [], []
        for normalizer in wrappers.normalizers_in(env):
            if settings.replace_normalizers and wrappers.can_take_out(env, normalizer):
                env = wrappers.taken_out(env, normalizer)
                replaced.append(type(normalizer))
            else:
                kept.append(type(normalizer))
        if any(wrappers.text_leaves(env.observation_space)):
            env = wrappers.ReadableLastObservation(wrappers.WithoutText(env))
        return WrappedEnv(env, replaced, kept)

    def with_mask_in_info(self, env: Env) -> Env:
        has_method = self.settings.read_action_masks and masks.method_fits(env, masks.PLURAL_KEY)
        key = self.mask_key or (masks.PLURAL_KEY if has_method else None)
        return env if key is None or wrappers.has_mask(env.observation_space) else masks.MaskIntoInfo(env, key)

    def with_history_and_mask(self, env: Env) -> Env:
        """The last wrappers, whose work a loaded policy does itself."""
        settings = self.settings
        if settings.frame_stack > 1:
            if wrappers.has_mask(env.observation_space):
                raise SettingError("env.frame_stack", "would stack the action mask too; give the mask in info")
            # Zeros are what ale-py's own vector env pads with; they are not in every space.
            padding = "zero" if self.is_atari else "reset"
            env = gymnasium.wrappers.FrameStackObservation(env, settings.frame_stack, padding_type=padding)
        if settings.observes_previous:
            env = wrappers.WithPrevious(env, settings.previous_action, settings.previous_reward)
        if self.info_mask_width:
            return masks.MaskFromInfo(env, self.info_mask_width)
        return masks.LateMaskCheck(env) if self.refuses_later_mask else env

    def _make_bare(self, render: bool, identity: EnvIdentity) -> Env:
        source, limit = self.source, self.settings.max_episode_steps
        if render:
            draw_without_display()
        if identity.seed is not None:  # after the env's imports, which may bring PyTorch
            seed_global_generators(identity.seed)
        kwargs = {**self.settings.kwargs, **({"render_mode": "rgb_array"} if render else {})}
        if isinstance(source, EnvSpec) and not self.is_atari:
            return _make_registered(source, limit, kwargs, identity)
        if self.is_atari:
            env = make_atari(source, self.settings, kwargs)
        else:
            if render and not accepts(source, "render_mode"):
                del kwargs["render_mode"]
            constructor = own_copy(source) if isinstance(source, partial) else source
            env = adapt(constructor(**arguments_for(constructor, kwargs, identity)))
            if render:
                env.unwrapped.render_mode = "rgb_array"
        return gymnasium.wrappers.TimeLimit(env, limit) if limit else env


@dataclass(frozen=True)
class EnvCopy:
    """Makes one of a run's envs."""

    factory: EnvFactory
    identity: EnvIdentity
    render: bool = False
    rule: Any = None

    @property
    def name(self) -> str:
        return self.factory.name

    def __call__(self) -> Env:
        return self.factory(self.render, self.identity, self.rule)


def _make_registered(spec: EnvSpec, limit: int | None, kwargs: dict[str, Any], identity: EnvIdentity) -> Env:
    constructor: Any = spec.entry_point if callable(spec.entry_point) else load_env_creator(str(spec.entry_point))
    kwargs = arguments_for(constructor, {**spec.kwargs, **kwargs}, identity)
    entry_point = spec.entry_point if keeps_interface(constructor) else partial(_adapted, constructor)
    clashing = {name: kwargs.pop(name) for name in _KEYWORDS_OF_MAKE if name in kwargs}
    spec = replace(spec, entry_point=entry_point, kwargs=clashing)
    return gymnasium.make(spec, max_episode_steps=limit, disable_env_checker=True, **kwargs)


def _adapted(constructor: Callable[..., Any], /, **kwargs: Any) -> Env:
    return adapt(constructor(**kwargs))


def make_env(env: Any, **settings: Any) -> Env:
    """The env as training sees it, but a mask in `info` stays there. `env` is anything that `env.id` takes; keywords
    are the other keys of the `env` section."""
    return EnvFactory(EnvSettings.parse({"id": env, **settings}, "env"))()
