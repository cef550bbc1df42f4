"""From a config to a plan: probing the env, and filling in the defaults."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from gymnasium import spaces

from raylearn.algorithms.base import OWN_SECTION, Facts
from raylearn.algorithms.built_in import BUILT_IN, algorithm_class
from raylearn.algorithms.parts import Defaults, Parts, Plan
from raylearn.config.checks import check_combinations, check_exploration
from raylearn.config.defaults import complete, own_sections, section_of
from raylearn.config.schema import Config
from raylearn.core import plugins
from raylearn.core.calls import Placement
from raylearn.core.errors import blaming
from raylearn.core.machine import usable_cores
from raylearn.core.observations import ObservationSpec
from raylearn.core.settings import Settings
from raylearn.core.spaces import leaf_spaces
from raylearn.envs.factory import EnvFactory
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
    fixed_keys: list[str]
    """Those that a resume cannot change."""
    idle_keys: dict[str, str]
    """Those that the user set and that mean nothing to this run, each with where."""


class Planner:
    """The env is probed once. `resolve` runs before Ray starts, and again once its cores are known."""

    def __init__(self, config: Config) -> None:
        self._given = config
        self._algorithm = algorithm_class(config.algorithm)()
        self._env = EnvFactory(config.env)
        self._observation_space, self._action_space, self._time_limit = self._env.probe()
        with blaming("env.id"):
            self._observations = ObservationSpec(self._observation_space)
            self._action_parts = [part for _, part in leaf_spaces(self._action_space, "action")]

    def resolve(self, cores: int, gpus: int) -> ResolvedConfig:
        given = self._given.model_copy(update={"env": self._env.settings})
        config, own, make_parts = complete(given, self._algorithm, self._facts(cores), self._env_defaults())
        parts = make_parts()
        task = self._task(config, parts, cores)
        can_use_gpu = gpus >= config.learner.replicas and not parts.learns_in_workers
        device = "cpu" if config.learner.device == "auto" and not can_use_gpu else config.learner.device
        learner = config.learner.model_copy(update={"device": device})
        plan = Plan(plugins.name_of(config.algorithm), make_parts, task, learner, config.replay)
        is_small = config.replay.capacity * transition_layout(task).bytes_each <= _SNAPSHOT_BYTES
        config = config.model_copy(update={"checkpoint": config.checkpoint.with_defaults(replay=is_small)})

        parts.check(plan)
        check_combinations(config, plan)
        strategy = check_exploration(config, plan, parts)

        stored = config.model_dump(exclude={*BUILT_IN, OWN_SECTION}) | own_sections(self._algorithm, own)
        stored["exploration"] = {**_describe(task.exploration, strategy), "framework": config.exploration.framework}
        ignored = [*({*BUILT_IN, OWN_SECTION} - stored.keys()), *parts.ignored_keys]
        for key in parts.ignored_keys:
            section, _, name = key.rpartition(".")
            del (stored[section] if section else stored)[name]
        return ResolvedConfig(
            config=config,
            plan=plan,
            parts=parts,
            placements=_placements(config, plan, parts.learns_in_workers),
            stored_config=_plain(stored),
            fixed_keys=self._fixed_keys(),
            idle_keys=self._idle_keys(ignored),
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

    def _env_defaults(self) -> Defaults:
        evaluation = {"max_episode_steps": max(27_000 if self._env.is_atari else 10_000, self._time_limit or 0)}
        if self._env.is_atari:
            evaluation["every_steps"] = 250_000
        return {"evaluation": evaluation}

    def _task(self, config: Config, parts: Parts, cores: int) -> Task:
        encoder = plugins.portable(config.model.encoder, "model.encoder")
        settings = config.model.model_copy(update={"encoder": encoder})
        model = ModelSpec(settings, self._observation_space, self._action_space, parts.head)
        with blaming("env.id"):
            parts.check_actions(model)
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

    def _fixed_keys(self) -> list[str]:
        shared = {section: kind for section, kind in Config.sections().items() if section not in BUILT_IN}
        keys = [f"{section}.{name}" for section, kind in shared.items() for name in kind.fixed_keys()]
        return keys + [f"{section_of(self._algorithm, name)}.{name}" for name in self._algorithm.Settings.fixed_keys()]

    def _idle_keys(self, ignored: list[str]) -> dict[str, str]:
        config, given = self._given, self._given.given()
        written = sorted(key for key in ignored if reduce(_child, key.split("."), given) not in (None, {}))
        idle = dict.fromkeys(written, f"on {plugins.name_of(config.algorithm)}")
        if config.runtime == "local" and _is_changed(config.ray):
            idle["ray"] = "with runtime: local"
        if config.runtime == "local" and _is_changed(config.resources):
            idle["resources"] = "with runtime: local, except that a worker's CPU sets its threads"
        if config.env.atari.preprocess and not self._env.is_atari and _is_changed(config.env.atari):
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


def _plain(value: Any) -> Any:
    """Keywords passed from Python may be anything; what YAML cannot hold is written as its repr."""
    if isinstance(value, dict):
        return {_plain(key): _plain(child) for key, child in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(child) for child in value]
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return value if value is None or type(value) in (str, int, float, bool) else repr(value)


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
