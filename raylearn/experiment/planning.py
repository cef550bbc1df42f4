"""From a config to a plan: probing the env, and filling in the defaults."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from raylearn.algorithms.base import Algorithm, Plan, Situation
from raylearn.core import plugins
from raylearn.core.errors import SettingError, blaming
from raylearn.core.interfaces import Placement
from raylearn.core.machine import usable_cores
from raylearn.core.observations import ObservationSpec
from raylearn.core.settings import Settings
from raylearn.envs.factory import EnvFactory
from raylearn.experiment.checks import check_combinations, check_exploration
from raylearn.experiment.config import DEFAULT_STEPS, Config, given_values
from raylearn.exploration.base import Exploration, strategy_class
from raylearn.exploration.wrapper import Wrapper
from raylearn.models.spec import ModelSpec
from raylearn.rollout.task import Task

_ALGORITHMS = {"dqn": "raylearn.algorithms.dqn.algorithm:DQN", "a3c": "raylearn.algorithms.a3c.algorithm:A3C"}
_SNAPSHOT_BYTES = 1e9


@dataclass(frozen=True)
class Resolved:
    config: Config
    plan: Plan
    placements: dict[str, Placement]
    stored_config: dict[str, Any]
    """For config.yaml: every setting that the run uses, as plain values."""


class Planner:
    """The env is probed once. `resolve` runs before Ray starts, and again once its cores are known."""

    def __init__(self, config: Config) -> None:
        self._given = config
        kind = plugins.load(config.algorithm, "algorithm", _ALGORITHMS)
        if not (isinstance(kind, type) and issubclass(kind, Algorithm)):
            raise SettingError("algorithm", f"{plugins.name_of(config.algorithm)} is not a subclass of Algorithm")
        self.algorithm: Algorithm = kind()
        self.env = EnvFactory(config.env)
        self._observation_space, self._action_space, self._time_limit = self.env.probe()
        with blaming("env.id"):
            self._observations = ObservationSpec(self._observation_space)
        self._ignored = [*(set(_ALGORITHMS) | {"algorithm_settings"}) - {kind.section}, *kind.ignores]

    def idle_settings(self) -> dict[str, str]:
        """The keys that the user set and that mean nothing to this run, each with where."""
        config, given = self._given, given_values(self._given)
        ignored = sorted(key for key in self._ignored if reduce(_child, key.split("."), given) not in (None, {}))
        idle = dict.fromkeys(ignored, f"on {plugins.name_of(config.algorithm)}")
        if config.runtime == "local" and _is_changed(config.ray):
            idle["ray"] = "with runtime: local"
        if config.runtime == "local" and _is_changed(config.resources):
            idle["resources"] = "with runtime: local, except that a worker's CPU sets its threads"
        if config.env.atari.preprocess and not self.env.is_atari and _is_changed(config.env.atari):
            idle["env.atari"] = f"on {self.env.name}"
        return idle

    def resolve(self, cores: int, gpus: int) -> Resolved:
        config, own = self._with_defaults(cores)
        encoder = plugins.portable(config.model.encoder, "model.encoder")
        settings = config.model.model_copy(update={"encoder": encoder})
        model = ModelSpec(settings, self._observation_space, self._action_space, self.algorithm.head(own))
        with blaming("env.id"):
            model.actions  # noqa: B018
        with blaming("exploration"):
            exploration = self._complete({"type": config.exploration.type, **(config.exploration.model_extra or {})})
        task = Task(
            env=self.env,
            model=model,
            rollout=config.rollout,
            exploration=exploration,
            framework=config.exploration.framework or ("numpy" if model.is_compiled else "torch"),
            seed=config.seed,
            deterministic=config.deterministic,
            cores=min(cores, usable_cores()),
            resources_per_env=config.resources.env,
            timeout_seconds=config.faults.timeout_seconds,
        )
        can_use_gpu = gpus >= config.learner.replicas and not self.algorithm.learns_in_workers
        device = "cpu" if config.learner.device == "auto" and not can_use_gpu else config.learner.device
        plan = Plan(task, config.learner.model_copy(update={"device": device}), config.replay, own)
        is_small = config.replay.capacity * plan.transition_bytes <= _SNAPSHOT_BYTES
        config = config.model_copy(update={"checkpoint": config.checkpoint.with_defaults(replay=is_small)})
        check_combinations(config, plan)
        self.algorithm.check(plan, config.runtime)
        strategy = check_exploration(config, plan, self.algorithm)
        stored = config.model_dump()
        stored["exploration"] = {
            **_describe(plan.task.exploration, strategy),
            "framework": config.exploration.framework,
        }
        stored[self.algorithm.section] = own.model_dump()
        for key in self._ignored:
            section, _, name = key.rpartition(".")
            del (stored[section] if section else stored)[name]
        return Resolved(config, plan, _placements(config, plan, self.algorithm.learns_in_workers), _plain(stored))

    def _with_defaults(self, cores: int) -> tuple[Config, Any]:
        given, model = self._given, self._given.model
        is_perceptron = ModelSpec(model, self._observation_space, self._action_space, "q").is_perceptron
        workers = given.rollout.workers if "workers" in given.rollout.model_fields_set else None
        section = self.algorithm.section
        situation = Situation(
            self._observations, bool(model.lstm), is_perceptron, cores, workers, getattr(given, section)
        )
        defaults = self.algorithm.defaults(situation)
        cap = max(27_000 if self.env.is_atari else 10_000, self._time_limit or 0)
        general: dict[str, dict[str, Any]] = {
            "evaluation": {"max_episode_steps": cap, **({"every_steps": 250_000} if self.env.is_atari else {})},
            "replay": {"warmup": min(1000, given.replay.capacity)},
            "dqn": {"target_every": 1} if given.dqn.target_tau < 1 else {},
        }
        sections: dict[str, Any] = {"env": self.env.settings}
        for name in (defaults.keys() | general.keys()) - {"algorithm_settings"}:
            sections[name] = getattr(given, name).with_defaults(**{**defaults.get(name, {}), **general.get(name, {})})
        if (given.stop.steps, given.stop.seconds, given.stop.score) == (None, None, None):
            sections["stop"] = given.stop.model_copy(update={"steps": DEFAULT_STEPS})
        if "model.separate_value" in self._ignored:
            sections["model"] = sections.get("model", model).model_copy(update={"separate_value": False})
        config = given.model_copy(update=sections)
        if section != "algorithm_settings":
            return config, getattr(config, section)
        return config, self.algorithm.Settings.parse(
            {**defaults.get(section, {}), **config.algorithm_settings}, section
        )

    def _complete(self, exploration: Any) -> Any:
        """Fill in the algorithm's own strategy, inside wrappers too, and make the classes portable."""
        if not isinstance(exploration, dict):
            return self._complete({"type": exploration})
        kind = exploration.get("type") or self.algorithm.default_exploration
        completed = {**exploration, "type": plugins.portable(kind, "type")}
        if issubclass(strategy_class(kind), Wrapper):
            with blaming("inner"):
                completed["inner"] = self._complete(exploration.get("inner"))
        return completed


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
    # more than the cores; DQN's limiter leaves its workers mostly idle while the learner is the slow one.
    cores = task.cores if task.model.observations.images else 1
    worker_threads = min(8, max(1, cores // task.rollout.workers)) if learns_in_workers else 1
    learner_threads = 1 if learns_in_workers else min(8, max(1, cores // config.learner.replicas))
    return {
        "worker": Placement(resources.worker, max(1, int(resources.worker.get("CPU", worker_threads)))),
        "learner": Placement(learner_resources, config.learner.threads or learner_threads),
        "replay": Placement(resources.replay),
        "evaluator": Placement(resources.evaluator),
    }
