"""Making one environment as its settings describe it."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from raylearn.core import plugins
from raylearn.core.arguments import own_copy
from raylearn.core.errors import SettingError
from raylearn.core.seeding import seed_global_generators
from raylearn.envs import wrappers
from raylearn.envs.atari import is_atari, make_atari
from raylearn.envs.constructing import Env, Seat, adapt, arguments_for, keeps_interface
from raylearn.envs.legacy import accepts
from raylearn.envs.lookup import find_env
from raylearn.envs.settings import EnvSettings

_FIRST_SEAT = Seat()
_KEYWORDS_OF_MAKE = ("id", "max_episode_steps", "disable_env_checker")
_KEEPS_STATISTICS = (
    "keeps statistics of its own in each copy of the env, and they are not saved, so scores and load_policy will be "
    "off. Remove it and what works on its output, and set model.normalize_observations or learner.normalize_returns"
)


class Made(NamedTuple):
    env: Env
    replaced: list[type]
    """The classes of the normalizing wrappers that were taken out."""
    warnings: list[str]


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
        self.whole_number_schedules: frozenset[str] = frozenset()

    @property
    def source(self) -> Any:
        return find_env(self._source)

    def __call__(self, render: bool = False, seat: Seat = _FIRST_SEAT) -> Env:
        return self.make(render, seat).env

    def make(self, render: bool, seat: Seat, script: Any = None) -> Made:
        """With a `script`, which names a function of observation and info, the env has `scripted_action`."""
        settings = self.settings
        for name in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER") if render else ():
            os.environ.setdefault(name, "dummy")  # frames need no display, but pygame would look for one
        env = self._make_bare(render, seat)
        for reference, wrapper in zip(self._wrappers, settings.wrappers):
            built_in = {name: f"gymnasium.wrappers:{name}" for name in gymnasium.wrappers.__all__}
            env = plugins.load(reference, "env.wrappers", built_in)(env, **own_copy(wrapper.kwargs))
        replaced, warnings = [], []
        for normalizer in wrappers.normalizers_in(env):
            if settings.replace_normalizers and wrappers.can_take_out(env, normalizer):
                env = wrappers.taken_out(env, normalizer)
                replaced.append(type(normalizer))
            else:
                warnings.append(f"{type(normalizer).__name__} {_KEEPS_STATISTICS}")
        if any(wrappers.text_leaves(env.observation_space)):
            env = wrappers.WithoutText(env)
        if settings.read_action_masks and wrappers.MaskFromMethod.applies_to(env):
            if wrappers.MaskFromMethod.fits(env):
                env = wrappers.MaskFromMethod(env)
            else:
                warnings.append(
                    "action_masks() is not used, because a wrapper changes the actions; give that one its own"
                )
        if script is not None:
            env = wrappers.Scripted(env, plugins.load(script, "function"))
        return Made(self.with_history_and_mask(env), replaced, warnings)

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
        return wrappers.MaskFromInfo(env, self.info_mask_width) if self.info_mask_width else env

    def _make_bare(self, render: bool, seat: Seat) -> Env:
        source, limit = self.source, self.settings.max_episode_steps
        if seat.seed is not None:  # after the env's imports, which may bring PyTorch
            seed_global_generators(seat.seed)
        kwargs = {**self.settings.kwargs, **({"render_mode": "rgb_array"} if render else {})}
        if isinstance(source, EnvSpec) and not self.is_atari:
            return _make_registered(source, limit, kwargs, seat)
        if self.is_atari:
            env = make_atari(source, self.settings, kwargs)
        else:
            if render and not accepts(source, "render_mode"):
                del kwargs["render_mode"]
            constructor = own_copy(source) if isinstance(source, partial) else source
            env = adapt(constructor(**arguments_for(constructor, kwargs, seat)))
            if render:
                env.unwrapped.render_mode = "rgb_array"
        return gymnasium.wrappers.TimeLimit(env, limit) if limit else env


@dataclass(frozen=True)
class EnvCopy:
    """Makes one of a run's envs."""

    factory: EnvFactory
    seat: Seat
    render: bool = False
    script: Any = None

    @property
    def name(self) -> str:
        return self.factory.name

    def __call__(self) -> Env:
        return self.factory.make(self.render, self.seat, self.script).env


def _make_registered(spec: EnvSpec, limit: int | None, kwargs: dict[str, Any], seat: Seat) -> Env:
    constructor: Any = spec.entry_point if callable(spec.entry_point) else load_env_creator(str(spec.entry_point))
    kwargs = arguments_for(constructor, {**spec.kwargs, **kwargs}, seat)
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
