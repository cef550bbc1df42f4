"""Making one environment as its settings describe it."""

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
from raylearn.envs.agents.game import innermost
from raylearn.envs.agents.interfaces import has_agents, make_game
from raylearn.envs.agents.roster import Roster
from raylearn.envs.agents.seat import AgentView
from raylearn.envs.agents.sides import WithSide, space_with_side
from raylearn.envs.atari import is_atari, make_atari
from raylearn.envs.batched.autoreset import CheckedSimulator, ExplicitReset, SameStepReset, Simulator
from raylearn.envs.batched.making import (
    checked,
    registered_constructor,
    size_arguments,
    vector_wrapper,
    with_vector_wrapper,
)
from raylearn.envs.batched.wrappers import BatchedHistory, BatchedMasks, BatchedRule
from raylearn.envs.constructing import Env, EnvIdentity, adapt, arguments_for, keeps_interface, parameters_of
from raylearn.envs.display import draw_without_display
from raylearn.envs.legacy import accepts
from raylearn.envs.lookup import find_env
from raylearn.envs.settings import AUTO, EnvSettings
from raylearn.settings import plugins
from raylearn.settings.serialization import own_copy
from raylearn.spaces.observations import ObservationSpec

_FIRST_COPY = EnvIdentity()
SETS_CANNOT_BE_STACKED = "cannot stack sets, whose rows come and go; give the policy a memory with model.lstm"
_KEYWORDS_OF_MAKE = ("id", "max_episode_steps", "disable_env_checker")


class WrappedEnv(NamedTuple):
    env: Any
    """A single env, or a batched simulator."""
    replaced: list[type]
    """The classes of the normalizing wrappers that were taken out."""
    kept_normalizers: list[type]
    """The classes of the normalizing wrappers that stay."""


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
        self.is_batched = False
        self.takes_num_envs = self.finds_batched_mask = False
        self.has_agents = False
        self.views: dict[str, EnvFactory] = {}
        """With several agents: for each, a factory that knows its spaces and its mask."""
        self.roster: Roster | None = None
        self.layer_names: frozenset[str] = frozenset()
        self.whole_number_schedules: frozenset[str] = frozenset()
        self._private_texts = private_texts()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The process that makes the env words its errors, and so has to know what to hide in them."""
        vars(self).update(state)
        adopt_private_texts(self._private_texts)

    @property
    def source(self) -> Any:
        return find_env(self._source)

    def __call__(self, render: bool = False, identity: EnvIdentity = _FIRST_COPY, rule: Any = None) -> Any:
        """With a `rule`, which names a function of observation and info, the env has `scripted_action`. A batched
        simulator comes back as one, with its own autoreset mode. So does a PettingZoo env, until there is a roster."""
        env = self.make_wrapped(render, identity).env
        if self.has_agents:
            return make_game(env, self.roster, self.wrap_view, self.settings.max_episode_steps) if self.roster else env
        if self.is_batched:
            env = self.with_batched_additions(env, rule)
            is_same_step = any(isinstance(layer, ExplicitReset) for layer in wrapper_stack.layers_of(env))
            return SameStepReset(env) if is_same_step else env
        env = self.with_mask_in_info(env)
        if rule is not None:
            env = wrappers.RuleWrapper(env, plugins.load(rule, "function"))
        return self.with_history_and_mask(env)

    def wrap_view(self, agent: str, view: AgentView) -> Env:
        own = self.views[agent]
        env = own.with_history_and_mask(own.with_mask_in_info(wrappers.without_text(view)))
        if self.roster is not None and agent in self.roster.sides:
            return WithSide(env, self.roster.sides[agent], self.roster.side_count)
        return env

    def seen_by(self, agent: str) -> Any:
        """The space of the agent's observations as its policy reads them."""
        space = self.views[agent].observation_space
        if self.roster is not None and agent in self.roster.sides:
            return space_with_side(space, self.roster.side_count)
        return space

    def wrapper_classes(self) -> list[Any]:
        if self.is_batched:
            return [vector_wrapper(reference) for reference in self._wrappers]
        built_in = {name: f"gymnasium.wrappers:{name}" for name in gymnasium.wrappers.__all__}
        return [plugins.load(reference, "env.wrappers", built_in) for reference in self._wrappers]

    def make_wrapped(self, render: bool, identity: EnvIdentity, copies: int | None = None) -> WrappedEnv:
        """Makes the env as far as the user's own wrappers. `copies` is for a batched simulator."""
        env = self._make_bare(render, identity, copies)
        if self.has_agents:
            return WrappedEnv(self._with_agent_wrappers(env), [], [])
        if self.is_batched:
            env, replaced, _ = self._without_normalizers(env)
            outermost = checked(env)
            if self._wrappers:
                env, also_replaced, _ = self._with_wrappers(CheckedSimulator(env))
                outermost, replaced = checked(env), replaced + also_replaced
            return WrappedEnv(outermost, replaced, [])  # the probe looks into its copies for those that stay
        wrapped = self._with_wrappers(wrappers.ReadableLastObservation(env))
        if any(wrappers.text_leaves(wrapped.env.observation_space)):
            return wrapped._replace(env=wrappers.ReadableLastObservation(wrappers.WithoutText(wrapped.env)))
        return wrapped

    def with_batched_additions(self, simulator: Simulator, rule: Any = None) -> Simulator:
        """The mask stays in `infos`."""
        if self.finds_batched_mask:
            simulator = BatchedMasks(simulator, self.mask_key)
        if rule is not None:
            simulator = BatchedRule(simulator, plugins.load(rule, "function"))
        self._check_stacking(simulator.single_observation_space)
        has_history = self.settings.frame_stack > 1 or self.settings.observes_previous
        return BatchedHistory(simulator, self.settings) if has_history else simulator

    def _with_wrappers(self, env: Any) -> WrappedEnv:
        for kind, wrapper in zip(self.wrapper_classes(), self.settings.wrappers):
            kwargs = own_copy(wrapper.kwargs)
            env = with_vector_wrapper(env, kind, kwargs) if self.is_batched else kind(env, **kwargs)
        return self._without_normalizers(env)

    def _with_agent_wrappers(self, env: Any) -> Any:
        for kind, wrapper in zip(self.wrapper_classes(), self.settings.wrappers):
            if isinstance(kind, type) and issubclass(kind, gymnasium.Env):
                cause = f"{kind.__name__} wraps a single agent's env; {self.name} needs wrappers for PettingZoo"
                raise SettingError("env.wrappers", cause)
            env = kind(env, **own_copy(wrapper.kwargs))
        return env

    def _without_normalizers(self, env: Any) -> WrappedEnv:
        replaced, kept = [], []
        for normalizer in wrapper_stack.normalizers_in(wrapper_stack.layers_of(env)):
            if self.settings.replace_normalizers and wrapper_stack.can_take_out(env, normalizer):
                env = wrapper_stack.taken_out(env, normalizer)
                replaced.append(type(normalizer))
            else:
                kept.append(type(normalizer))
        return WrappedEnv(env, replaced, kept)

    def _check_stacking(self, space: Any) -> None:
        if self.settings.frame_stack > 1 and ObservationSpec(space).sets:
            raise SettingError("env.frame_stack", SETS_CANNOT_BE_STACKED)
        if self.settings.frame_stack > 1 and wrappers.has_mask(space):
            raise SettingError("env.frame_stack", "would stack the action mask too; give the mask in info")

    def with_mask_in_info(self, env: Env) -> Env:
        has_method = self.settings.read_action_masks and masks.method_fits(env, masks.PLURAL_KEY)
        key = self.mask_key or (masks.PLURAL_KEY if has_method else None)
        return env if key is None or wrappers.has_mask(env.observation_space) else masks.MaskIntoInfo(env, key)

    def with_history_and_mask(self, env: Env) -> Env:
        """The last wrappers, whose work a loaded policy does itself."""
        settings = self.settings
        self._check_stacking(env.observation_space)
        if settings.frame_stack > 1:
            # Zeros are what ale-py's own vector env pads with; they are not in every space.
            padding = "zero" if self.is_atari else "reset"
            env = gymnasium.wrappers.FrameStackObservation(env, settings.frame_stack, padding_type=padding)
        if settings.observes_previous:
            env = wrappers.WithPrevious(env, settings.previous_action, settings.previous_reward)
        if self.info_mask_width:
            return masks.MaskFromInfo(env, self.info_mask_width)
        return masks.LateMaskCheck(env) if self.refuses_later_mask else env

    def _make_bare(self, render: bool, identity: EnvIdentity, copies: int | None) -> Any:
        source, limit = self.source, self.settings.max_episode_steps
        if render:
            draw_without_display()
        if identity.seed is not None:  # after the env's imports, which may bring PyTorch
            seed_global_generators(identity.seed)
        kwargs = {**self.settings.kwargs, **({"render_mode": "rgb_array"} if render else {})}
        if self.is_atari:
            env = make_atari(source, self.settings, kwargs)
            return gymnasium.wrappers.TimeLimit(env, limit) if limit else env
        if isinstance(source, EnvSpec):
            if (constructor := registered_constructor(source)) is None:
                return _make_registered(source, limit, kwargs, identity)
            limit, self.is_batched = limit or source.max_episode_steps, True
            source = constructor
        if render and not accepts(source, "render_mode"):
            del kwargs["render_mode"]
        self.takes_num_envs = bool(size_arguments(source, kwargs, 1))
        if self.is_batched and limit:
            if "max_episode_steps" not in parameters_of(source):
                cause = "a batched simulator ends its own episodes, so its constructor has to take max_episode_steps"
                raise SettingError("env.max_episode_steps", cause)
            kwargs["max_episode_steps"] = limit
        constructor = own_copy(source) if isinstance(source, partial) else source
        built = constructor(**arguments_for(constructor, kwargs | size_arguments(source, kwargs, copies), identity))
        if has_agents(built):
            self.has_agents = True
            if render:
                innermost(built).render_mode = "rgb_array"
            return built
        if not isinstance(built, gymnasium.vector.VectorEnv):
            built = adapt(built)
        elif not self.is_batched:  # which only calling the constructor could show
            self.is_batched = True
            if limit:
                built.close()
                return self._make_bare(render, identity, copies)
        if render:
            built.unwrapped.render_mode = "rgb_array"
        return gymnasium.wrappers.TimeLimit(built, limit) if limit and not self.is_batched else built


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


def make_env(env: Any, **settings: Any) -> Any:
    """The env as training sees it, but a mask in `info` stays there. `env` is anything that `env.id` takes; keywords
    are the other keys of the `env` section."""
    return EnvFactory(EnvSettings.parse({"id": env, **settings}, "env"))()
