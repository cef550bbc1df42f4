"""From a config to a plan: probing the env, and filling in the defaults."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

from gymnasium import spaces

from raylearn.algorithms.base import OWN_SECTION, Facts
from raylearn.algorithms.built_in import BUILT_IN, algorithm_class
from raylearn.algorithms.parts import Defaults, Parts, Plan
from raylearn.config.checks import check_combinations, check_exploration
from raylearn.config.defaults import complete, own_sections, section_of
from raylearn.config.devices import check_device, planned_device, reserved_gpus
from raylearn.config.limits import check_sizes
from raylearn.config.notices import env_notices, unsaved_warnings
from raylearn.config.schema import Config
from raylearn.config.stored import storable
from raylearn.core import plugins
from raylearn.core.calls import Placement
from raylearn.core.errors import SettingError, blaming
from raylearn.core.machine import usable_cores
from raylearn.core.observations import ObservationSpec
from raylearn.core.settings import FIXED, REFILLS_REPLAY, RESETS_BEST, Settings
from raylearn.core.spaces import leaf_spaces
from raylearn.envs.constructing import Seat
from raylearn.envs.factory import EnvFactory
from raylearn.envs.probe import probe
from raylearn.envs.wrappers import NORMALIZERS
from raylearn.exploration.base import Exploration, strategy_class
from raylearn.exploration.wrapper import Wrapper
from raylearn.models.spec import ModelSpec
from raylearn.rollout.task import Task
from raylearn.rollout.transitions import transition_layout

_SNAPSHOT_BYTES = 1e9


@dataclass(frozen=True)
class ResolvedConfig:
    config: Config
    plan: Plan
    parts: Parts
    placements: dict[str, Placement]
    stored_config: dict[str, Any]
    """For config.yaml: every setting that the run uses, as plain values."""
    marked_keys: dict[str, list[str]]
    """By what a change means to a resume: FIXED, REFILLS_REPLAY or RESETS_BEST."""
    notices: list[str]
    warnings: list[str]


class Planner:
    """The env is probed once. `resolve` runs before Ray starts, and again once its cores are known."""

    def __init__(self, config: Config) -> None:
        self._given = config
        self._algorithm = algorithm_class(config.algorithm)()
        atari = config.env.atari.with_defaults(fire_first=config.rollout.vector == "native")
        self._env = EnvFactory(config.env.model_copy(update={"atari": atari}))
        self.probed = probe(self._env, Seat(), config.start_seconds)
        with blaming("env.id"):
            self._observations = ObservationSpec(self.probed.observation_space)
            self._action_parts = [part for _, part in leaf_spaces(self.probed.action_space, "action")]

    def resolve(self, cores: int, gpus: int, can_grow: bool = False) -> ResolvedConfig:
        given = self._given.model_copy(update={"env": self._env.settings})
        config, own, make_parts = complete(given, self._algorithm, self._facts(cores), self._env_defaults(cores))
        parts = make_parts()
        task = self._task(config, parts, cores, can_grow)
        device = planned_device(config, task.model, parts.learns_in_workers, gpus)
        learner = config.learner.model_copy(update={"device": device})
        plan = Plan(plugins.name_of(config.algorithm), make_parts, task, learner, config.replay)
        is_small = config.replay.capacity * transition_layout(task).bytes_each <= _SNAPSHOT_BYTES
        config = config.model_copy(update={"checkpoint": config.checkpoint.with_defaults(replay=is_small)})

        parts.check(plan)
        check_combinations(config, plan)
        check_device(config, device)
        strategy = check_exploration(config, plan, parts)

        stored = config.model_dump(exclude={*BUILT_IN, OWN_SECTION}) | own_sections(self._algorithm, own)
        stored["exploration"] = {**_describe(task.exploration, strategy), "framework": config.exploration.framework}
        ignored = [*({*BUILT_IN, OWN_SECTION} - stored.keys()), *parts.ignored_keys]
        for key in parts.ignored_keys:
            section, _, name = key.rpartition(".")
            del (stored[section] if section else stored)[name]
        stored = storable(stored, config)
        idle = [f"{key} has no effect {where}" for key, where in self._idle_keys(ignored, parts).items()]
        return ResolvedConfig(
            config=config,
            plan=plan,
            parts=parts,
            placements=_placements(config, plan, parts.learns_in_workers),
            stored_config=stored,
            marked_keys={mark: self._marked_keys(mark) for mark in (FIXED, REFILLS_REPLAY, RESETS_BEST)},
            notices=env_notices(config, self.probed),
            warnings=[*idle, *self.probed.warnings, *unsaved_warnings(config, stored)],
        )

    def _facts(self, cores: int) -> Facts:
        rollout, model, observations = self._given.rollout, self._given.model, self._observations
        return Facts(
            has_images=bool(observations.images),
            can_standardize=bool(observations.numbers) and not model.encoder,
            feature_width=observations.feature_width,
            has_continuous_actions=any(isinstance(part, spaces.Box) for part in self._action_parts),
            is_recurrent=bool(model.lstm),
            is_perceptron=model.is_perceptron(observations),
            cores=cores,
            workers=rollout.workers if "workers" in rollout.model_fields_set else None,
        )

    def _env_defaults(self, cores: int) -> Defaults:
        evaluation = {"max_episode_steps": max(27_000 if self._env.is_atari else 10_000, self.probed.time_limit or 0)}
        if self._env.is_atari:
            evaluation["every_steps"] = 250_000
        defaults: Defaults = {"evaluation": evaluation}
        for wrapper in self.probed.replaced:
            section, name = NORMALIZERS[wrapper].split(".")
            if section != "model" or self._facts(cores).can_standardize:
                defaults[section] = {name: True}
            elif self._given.model.encoder or any(leaf.scale == 1 for leaf in self._observations.images):
                cause = f"{wrapper.__name__} keeps statistics that are not saved, and the model cannot take its place "
                cause += "for images or an encoder of your own. Scale the observations by constants"
                raise SettingError("env", f"{cause}, or keep it with env.replace_normalizers=false")
        return defaults

    def _task(self, config: Config, parts: Parts, cores: int, can_grow: bool) -> Task:
        encoder = plugins.portable(config.model.encoder, "model.encoder")
        settings = config.model.model_copy(update={"encoder": encoder})
        model = ModelSpec(settings, self.probed.observation_space, self.probed.action_space, parts.head)
        with blaming("env.id"):
            parts.check_actions(model)
        check_sizes(config, model)
        with blaming("exploration"):
            exploration = self._complete({"type": config.exploration.type, **(config.exploration.model_extra or {})})
        return Task(
            env=self._env,
            model=model,
            rollout=config.rollout,
            exploration=exploration,
            framework=config.exploration.framework or ("numpy" if model.is_compiled else "torch"),
            gamma=config.learner.gamma,
            normalizes_returns=config.learner.normalize_returns,
            seed=config.seed,
            deterministic=config.deterministic,
            cores=min(cores, usable_cores()),
            resources_per_env=config.resources.env,
            timeout_seconds=config.faults.timeout_seconds,
            wait_seconds=config.ray.wait_seconds if can_grow else 0.0,
        )

    def _complete(self, exploration: Any) -> Any:
        """Fill in the algorithm's own strategy, inside wrappers too, and make the classes portable."""
        if not isinstance(exploration, dict):
            return self._complete({"type": exploration})
        if not exploration.get("type"):
            default = self._algorithm.default_exploration
            default = default if isinstance(default, dict) else {"type": default}
            exploration = {**default, **exploration, "type": default["type"]}
        completed = {**exploration, "type": plugins.portable(exploration["type"], "type")}
        if issubclass(strategy_class(exploration["type"]), Wrapper):
            with blaming("inner"):
                completed["inner"] = self._complete(exploration.get("inner"))
        return completed

    def _marked_keys(self, mark: str) -> list[str]:
        shared = {section: kind for section, kind in Config.sections().items() if section not in BUILT_IN}
        keys = [f"{section}.{name}" for section, kind in shared.items() for name in kind.marked(mark)]
        return keys + [f"{section_of(self._algorithm, name)}.{name}" for name in self._algorithm.Settings.marked(mark)]

    def _idle_keys(self, ignored: list[str], parts: Parts) -> dict[str, str]:
        """Those that the user set and that mean nothing to this run, each with where."""
        config, given = self._given, self._given.given()
        written = sorted(key for key in ignored if reduce(_child, key.split("."), given) not in (None, {}))
        idle = dict.fromkeys(written, f"on {plugins.name_of(config.algorithm)}")
        if config.runtime == "local" and _is_changed(config.ray):
            idle["ray"] = "with runtime: local"
        if config.runtime == "local" and _is_changed(config.resources):
            idle["resources"] = "with runtime: local, except that a worker's CPU sets its threads"
        if reserved_gpus(config) and (parts.learns_in_workers or config.learner.device == "cpu"):
            idle["resources.learner.GPU"] = "on learning, which this run does on CPUs"
        atari = config.env.atari.model_copy(update={"fire_first": False})
        if atari.preprocess and not self._env.is_atari and _is_changed(atari):
            idle["env.atari"] = f"on {self._env.name}"
        return idle


def _is_changed(settings: Settings) -> bool:
    return bool(settings.model_dump(exclude_defaults=True))


def _child(values: Any, key: str) -> Any:
    return values.get(key) if isinstance(values, dict) else None


def _describe(exploration: Any, strategy: Exploration) -> dict[str, Any]:
    described = {"type": plugins.name_of(exploration["type"]), **strategy.settings.model_dump()}
    if isinstance(strategy, Wrapper):
        described["inner"] = _describe(exploration["inner"], strategy.inner)
    return described


def _placements(config: Config, plan: Plan, learns_in_workers: bool) -> dict[str, Placement]:
    resources, task = config.resources, plan.task
    on_gpu = plan.learner.device.startswith(("auto", "cuda"))
    learner_resources = {**({"GPU": 1.0} if on_gpu else {}), **resources.learner}
    # Only convolutions gain from threads. They go to whoever computes the gradients, and never add up to
    # more than the cores; the workers are mostly idle while the learner is the slow one.
    cores = task.cores if task.model.observations.images else 1
    worker_threads = min(8, max(1, cores // task.rollout.workers)) if learns_in_workers else 1
    learner_threads = 1 if learns_in_workers else min(8, max(1, cores // config.learner.replicas))
    return {
        "worker": Placement(resources.worker, max(1, int(resources.worker.get("CPU", worker_threads)))),
        "learner": Placement(learner_resources, config.learner.threads or learner_threads),
        "replay": Placement(resources.replay),
        "evaluator": Placement(resources.evaluator),
    }
