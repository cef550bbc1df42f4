"""From a config to a plan: probing the env, filling in defaults, and refusing what cannot work."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from raylearn.algorithms.base import Algorithm, Plan, Situation
from raylearn.core import plugins
from raylearn.core.errors import InputError, SettingError
from raylearn.core.interfaces import Placement
from raylearn.core.machine import usable_cores
from raylearn.core.observations import ObservationSpec
from raylearn.envs.factory import EnvFactory
from raylearn.envs.vector.native import NativeVectorEnv
from raylearn.experiment.config import DEFAULT_STEPS, Config, given_values
from raylearn.exploration.base import Exploration, strategy_class
from raylearn.exploration.wrapper import Wrapper
from raylearn.models.spec import ModelSpec
from raylearn.replay.shard import bytes_per_transition
from raylearn.replay.storage import require_memory
from raylearn.rollout.gif import check_rendering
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
            raise SettingError(
                "algorithm", f"{plugins.name_of(config.algorithm)} is not a subclass of Algorithm"
            )
        self.algorithm: Algorithm = kind()
        self.env = EnvFactory(config.env)
        self._observation_space, self._action_space, self._time_limit = self.env.probe()
        try:
            self._observations = ObservationSpec(self._observation_space)
        except InputError as error:
            raise SettingError("env.id", f"{self.env.name}: {error}") from error
        self._ignored = [*(set(_ALGORITHMS) | {"algorithm_settings"}) - {kind.section}, *kind.ignores]

    def ignored_keys(self) -> list[str]:
        """Those that the user set, and that mean nothing to this algorithm."""
        given = given_values(self._given)
        return sorted(key for key in self._ignored if reduce(_child, key.split("."), given) not in (None, {}))

    def resolve(self, cores: int, gpus: int) -> Resolved:
        config, own = self._with_defaults(cores)
        encoder = plugins.portable(config.model.encoder, "model.encoder")
        settings = config.model.model_copy(update={"encoder": encoder})
        model = ModelSpec(settings, self._observation_space, self._action_space, self.algorithm.head(own))
        try:
            model.actions  # noqa: B018
        except InputError as error:
            raise SettingError("env.id", f"{self.env.name}: {error}") from error
        exploration = {"type": config.exploration.type, **(config.exploration.model_extra or {})}
        task = Task(
            env=self.env,
            model=model,
            rollout=config.rollout,
            exploration={},
            framework=config.exploration.framework or ("numpy" if model.is_compiled else "torch"),
            seed=config.seed,
            deterministic=config.deterministic,
            cores=min(cores, usable_cores()),
            resources_per_env=config.resources.env,
            timeout_seconds=config.faults.timeout_seconds,
        )
        has_gpus = gpus >= config.learner.replicas and "replay" not in self._ignored
        device = "cpu" if config.learner.device == "auto" and not has_gpus else config.learner.device
        plan = Plan(task, config.learner.model_copy(update={"device": device}), config.replay, own)
        try:
            plan = replace(plan, task=replace(task, exploration=self._complete(exploration)))
        except SettingError as error:
            raise SettingError(f"exploration.{error.key}", error.cause) from error
        config = self._with_snapshot_default(config, plan)
        strategy = self._check(config, plan)
        stored = config.model_dump()
        stored["exploration"] = {
            **_describe(plan.task.exploration, strategy),
            "framework": config.exploration.framework,
        }
        stored[self.algorithm.section] = own.model_dump()
        for key in self._ignored:
            section, _, name = key.rpartition(".")
            del (stored[section] if section else stored)[name]
        return Resolved(config, plan, _placements(config, plan), _plain(stored))

    def check_once(self, resolved: Resolved, on_this_machine: bool) -> None:
        """The checks that are slow, or that hold only if the actors will run on this machine."""
        config, plan = resolved.config, resolved.plan
        if plan.task.model.settings.encoder or config.model.conv:
            from raylearn.models.model import Model

            Model(plan.task.model)
        if config.evaluation.video:
            _blame("evaluation.video", check_rendering, self.env)
        if config.rollout.vector == "native":
            _blame("rollout.vector", lambda: NativeVectorEnv(self.env, 1).close())
        if on_this_machine and "replay" not in self._ignored:
            each = bytes_per_transition(self._observations, plan.task.stacks_frames)
            _blame("replay.capacity", require_memory, config.replay.capacity, each)
        if on_this_machine and config.learner.device not in ("auto", "cpu"):
            from raylearn.algorithms.dqn.torch_updater import choose_device

            choose_device(config.learner.device)

    def _with_defaults(self, cores: int) -> tuple[Config, Any]:
        given, model = self._given, self._given.model
        is_compiled = ModelSpec(model, self._observation_space, self._action_space, "q").is_compiled
        workers = given.rollout.workers if "workers" in given.rollout.model_fields_set else None
        defaults = self.algorithm.defaults(
            Situation(self._observations, bool(model.lstm), is_compiled, cores, workers)
        )
        cap = max(27_000 if self.env.is_atari else 10_000, self._time_limit or 0)
        general: dict[str, dict[str, Any]] = {
            "evaluation": {
                "max_episode_steps": cap,
                **({"every_steps": 250_000} if self.env.is_atari else {}),
            },
            "replay": {"warmup": min(1000, given.replay.capacity)},
            "dqn": {"target_every": 1} if given.dqn.target_tau < 1 else {},
        }
        sections: dict[str, Any] = {"env": self.env.settings}
        for name in (defaults.keys() | general.keys()) - {"algorithm_settings"}:
            sections[name] = getattr(given, name).with_defaults(
                **{**defaults.get(name, {}), **general.get(name, {})}
            )
        if (given.stop.steps, given.stop.seconds, given.stop.score) == (None, None, None):
            sections["stop"] = given.stop.model_copy(update={"steps": DEFAULT_STEPS})
        if "model.separate_value" in self._ignored:
            sections["model"] = sections.get("model", model).model_copy(update={"separate_value": False})
        config = given.model_copy(update=sections)
        section = self.algorithm.section
        if section != "algorithm_settings":
            return config, getattr(config, section)
        return config, self.algorithm.Settings.parse(
            {**defaults.get(section, {}), **config.algorithm_settings}, section
        )

    def _with_snapshot_default(self, config: Config, plan: Plan) -> Config:
        size = config.replay.capacity * bytes_per_transition(self._observations, plan.task.stacks_frames)
        return config.model_copy(
            update={"checkpoint": config.checkpoint.with_defaults(replay=size <= _SNAPSHOT_BYTES)}
        )

    def _complete(self, exploration: Any) -> Any:
        """Fill in the algorithm's own strategy, inside wrappers too, and make the classes portable."""
        if not isinstance(exploration, dict):
            return self._complete({"type": exploration})
        kind = exploration.get("type") or self.algorithm.default_exploration
        completed = {**exploration, "type": plugins.portable(kind, "type")}
        if issubclass(strategy_class(kind), Wrapper):
            try:
                completed["inner"] = self._complete(exploration.get("inner"))
            except SettingError as error:
                raise SettingError(f"inner.{error.key}", error.cause) from error
        return completed

    def _check(self, config: Config, plan: Plan) -> Exploration:
        task, rollout, model = plan.task, config.rollout, config.model
        if config.stop.score is not None and not config.evaluation.episodes:
            raise SettingError("stop.score", "needs evaluation, but evaluation.episodes is 0")
        if config.evaluation.video and not config.evaluation.episodes:
            raise SettingError("evaluation.video", "needs evaluation, but evaluation.episodes is 0")
        if model.normalize_observations and (model.encoder or not self._observations.numbers):
            cause = "applies to numeric leaves that are no images, under the built-in encoder; there are none"
            raise SettingError("model.normalize_observations", cause)
        if rollout.ready_envs:
            if rollout.vector in ("inline", "native"):
                raise SettingError(
                    "rollout.ready_envs", "needs rollout.vector: subprocess, shared_memory or ray"
                )
            if rollout.ready_envs > rollout.envs_per_worker:
                raise SettingError(
                    "rollout.ready_envs", f"is above envs_per_worker ({rollout.envs_per_worker})"
                )
            if config.deterministic:
                raise SettingError(
                    "rollout.ready_envs", "depends on the clock, so it cannot be deterministic"
                )
        elif rollout.ready_timeout_seconds:
            raise SettingError("rollout.ready_timeout_seconds", "needs rollout.ready_envs")
        if rollout.processes and rollout.vector in ("inline", "native"):
            raise SettingError("rollout.processes", "needs rollout.vector: subprocess, shared_memory or ray")
        if config.resources.env and rollout.vector != "ray":
            raise SettingError("resources.env", "needs rollout.vector: ray")
        if rollout.vector == "ray" and config.runtime != "ray":
            raise SettingError("rollout.vector", "ray needs runtime: ray")
        try:
            # A framework that the user named is loaded now, to find a missing extra.
            strategy = task.make_exploration(0 if config.exploration.framework else None)
        except SettingError as error:
            if not task.model.actions.reals or task.model.head == "actor_critic":
                raise SettingError(f"exploration.{error.key}", error.cause) from error
            self.algorithm.check(plan, config.runtime)  # the deeper cause
            raise
        except ValueError as error:
            raise SettingError("exploration", str(error)) from error
        if model.lstm and strategy.perturb(np.zeros(1, np.float32)) is not None:
            raise SettingError("exploration.type", "perturbed weights would need an LSTM state of their own")
        self.algorithm.check(plan, config.runtime)
        return strategy


def _child(values: Any, key: str) -> Any:
    return values.get(key) if isinstance(values, dict) else None


def _blame(key: str, check: Any, *arguments: Any) -> None:
    try:
        check(*arguments)
    except InputError as error:
        raise SettingError(key, str(error)) from error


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


def _placements(config: Config, plan: Plan) -> dict[str, Placement]:
    resources, task = config.resources, plan.task
    on_gpu = plan.learner.device.startswith(("auto", "cuda"))
    learner_resources = {**({"GPU": 1.0} if on_gpu else {}), **resources.learner}
    # Only convolutions gain from threads. They go to whoever computes the gradients, and never add up to
    # more than the cores; DQN's limiter leaves its workers mostly idle while the learner is the slow one.
    cores = task.cores if task.model.observations.images else 1
    learns_in_workers = task.model.head == "actor_critic"
    worker_threads = min(8, max(1, cores // task.rollout.workers)) if learns_in_workers else 1
    learner_threads = 1 if learns_in_workers else min(8, max(1, cores // config.learner.replicas))
    return {
        "worker": Placement(resources.worker, max(1, int(resources.worker.get("CPU", worker_threads)))),
        "learner": Placement(learner_resources, config.learner.threads or learner_threads),
        "replay": Placement(resources.replay),
        "evaluator": Placement(resources.evaluator),
    }
