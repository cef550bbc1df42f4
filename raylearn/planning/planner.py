"""Resolving a run's settings, from what the user wrote and what is known of the env and the machine."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from raylearn.algorithms.base import OWN_SECTION, Algorithm, Facts
from raylearn.algorithms.built_in import BUILT_IN, algorithm_class
from raylearn.algorithms.parts import Defaults, Parts, Plan
from raylearn.algorithms.sizing import layered
from raylearn.config.schema import Config
from raylearn.config.stored import storable
from raylearn.core.errors import SettingError, blaming
from raylearn.evaluation.budget import Budget
from raylearn.evaluation.evaluator import EvaluationPlan
from raylearn.exploration.base import Exploration
from raylearn.planning import notices
from raylearn.planning.applicability import check_needs, unused_by_algorithm
from raylearn.planning.checks import check_combinations, check_exploration, check_source_of_steps
from raylearn.planning.defaults import marked_keys, own_sections, resolve_defaults
from raylearn.planning.discount import default_gamma
from raylearn.planning.env_defaults import env_defaults
from raylearn.planning.evaluation_defaults import (
    budget_of,
    evaluation_defaults,
    longest_episode_steps,
    rehearsal_steps,
)
from raylearn.planning.facts import AlgorithmChoice, chosen_algorithm, facts_of
from raylearn.planning.for_gpu import sized_for_gpu
from raylearn.planning.placement import Machine, check_device, is_cuda, placements_of, planned_device, wants_free_gpu
from raylearn.planning.tasks import chosen_exploration, described_exploration, make_tasks, pairing_obstacle
from raylearn.rollout.pairing import FEWEST_PAIRED_STEPS
from raylearn.runtime.calls import Placement
from raylearn.settings import plugins
from raylearn.settings.base import FIXED, REFILLS_REPLAY, RESETS_BEST, Settings
from raylearn.trial.allowance import RunSize
from raylearn.trial.findings import FOR_ENV, with_findings
from raylearn.trial.info import EnvInfo


@dataclass(frozen=True)
class ResolvedConfig:
    written: Config
    info: EnvInfo
    machine: Machine
    """All the rest follows from these three."""
    config: Config
    plan: Plan
    parts: Parts
    evaluation_plan: EvaluationPlan
    budget: Budget
    longest_episode_steps: int | None
    """How long an evaluation's episodes may get, by their time limit or by the trial."""
    own_section: str
    placements: dict[str, Placement]
    stored_config: dict[str, Any]
    """For config.yaml: every setting that the run uses, as plain values."""
    marked_keys: dict[str, list[str]]
    """By what a change means to a resume: FIXED, REFILLS_REPLAY or RESETS_BEST."""
    sources: dict[str, str]
    """Where the value of a key came from, if not from the user or the schema."""
    notices: list[str]
    warnings: list[str]

    @property
    def wants_free_gpu(self) -> bool:
        return wants_free_gpu(self.config, self.plan.task.model, self.parts.learns_in_workers)


def resolve(written: Config, info: EnvInfo, machine: Machine) -> ResolvedConfig:
    """Fills in the defaults and checks the result. It never touches the env, and the same arguments give the same
    result. Raises SettingError."""
    return _Planner(written, info, machine).resolve()


def with_free_gpus(resolved: ResolvedConfig, count_gpus: Callable[[], int]) -> ResolvedConfig:
    """Only the runtime can count the free GPUs, and it starts after the checks. So a run that wants them and finds
    them is resolved anew."""
    if not resolved.wants_free_gpu or count_gpus() < len(resolved.plan.tasks) * resolved.config.learner.replicas:
        return resolved
    return resolve(resolved.written, resolved.info, replace(resolved.machine, has_free_gpus=True))


class _Planner:
    def __init__(self, written: Config, info: EnvInfo, machine: Machine) -> None:
        self._written = written
        self._info = info
        self._machine = machine
        given, self._sources = with_findings(written, info)
        with blaming("env.id"):
            self._choice: AlgorithmChoice | None = chosen_algorithm(RunSize(given, info, machine.cores))
        if self._choice is not None:
            given = given.model_copy(update={"algorithm": self._choice.name})
            self._sources["algorithm"] = FOR_ENV
        self._given = given
        self._size = RunSize(given, info, machine.cores)
        self._algorithm: Algorithm[Any] = algorithm_class(given.algorithm)()

    def resolve(self) -> ResolvedConfig:
        facts = facts_of(self._size)
        if not self._learns_on_gpu(facts):
            return self._resolve(facts, for_gpu={})
        facts = replace(facts, has_gpu=True)
        with suppress(SettingError):  # the user's other settings may not go with that arrangement of workers
            return self._resolve(*sized_for_gpu(self._given, facts, is_one_machine=not self._machine.can_grow))
        return self._resolve(facts, for_gpu={})

    def _learns_on_gpu(self, facts: Facts) -> bool:
        given, machine = self._given, self._machine
        if not (is_cuda(planned_device(given, machine, learns_in_workers=False)) and _has_cuda_build()):
            return False
        # Only the algorithm's parts can say where it learns, and they may need its defaults.
        parts = resolve_defaults(given, self._algorithm, facts, for_env={}).make_parts()
        return is_cuda(planned_device(given, machine, parts.learns_in_workers))

    def _resolve(self, facts: Facts, for_gpu: Defaults) -> ResolvedConfig:
        written, info, size, algorithm = self._written, self._info, self._size, self._algorithm
        resolution = resolve_defaults(self._given, algorithm, facts, layered(env_defaults(size, facts), for_gpu))
        parts = resolution.make_parts()
        check_source_of_steps(resolution.config, parts, facts.logged_steps)
        for_evaluation = evaluation_defaults(resolution.config, size, facts, parts.head)
        evaluation = self._given.evaluation.with_defaults(**for_evaluation)
        config = resolution.config.model_copy(update={"evaluation": evaluation})
        sources = resolution.sources | self._sources
        if "gamma" not in written.learner.model_fields_set:
            gamma = default_gamma(config.learner.gamma, facts, info.timing, algorithm.steps_per_horizon_step)
            if gamma != config.learner.gamma:
                config = config.model_copy(update={"learner": config.learner.model_copy(update={"gamma": gamma})})
                sources["learner.gamma"] = FOR_ENV
        of_algorithm = resolution.config.evaluation.given()
        for name, value in for_evaluation.items():
            if name not in of_algorithm or of_algorithm[name] != value:
                sources[f"evaluation.{name}"] = FOR_ENV

        if "paired_envs" not in written.rollout.model_fields_set and _can_pair_envs(config, parts, facts):
            config = config.model_copy(update={"rollout": config.rollout.model_copy(update={"paired_envs": 4})})
            sources["rollout.paired_envs"] = FOR_ENV
        exploration = chosen_exploration(config, algorithm.default_exploration, resolution.exploration)
        plan = self._plan(config, facts, resolution.make_parts, exploration)
        warnings = check_needs(written, config, plan)
        for own_plan in plan.by_policy:
            parts.check(own_plan)
        check_combinations(config, plan)
        if written.rollout.paired_envs > 1 and (obstacle := pairing_obstacle(config, parts, facts.has_agents)):
            warnings.append(f"rollout.paired_envs has no effect {obstacle}")
        check_device(config, plan.learner.device, parts.learns_in_workers)
        strategies = [check_exploration(config, own_plan, parts) for own_plan in plan.by_policy]

        stored = self._stored(config, resolution.own, parts, exploration, strategies[0])
        ignored = [*({*BUILT_IN, OWN_SECTION} - stored.keys()), *parts.ignored_keys]
        warnings += unused_by_algorithm(written, config, plan, parts, ignored)
        warnings += [f"{key} has no effect {where}" for key, where in resolution.idle_keys.items()]
        warnings += notices.normalizer_warnings(info.env) + notices.unsaved_warnings(config, stored)
        budget = budget_of(config, size)
        return ResolvedConfig(
            written=written,
            info=info,
            machine=self._machine,
            config=config,
            plan=plan,
            parts=parts,
            evaluation_plan=self._evaluation_plan(config, plan, budget),
            budget=budget,
            longest_episode_steps=longest_episode_steps(size),
            own_section=algorithm.section,
            placements=placements_of(config, plan, parts),
            stored_config=stored,
            marked_keys={mark: marked_keys(algorithm, mark) for mark in (FIXED, REFILLS_REPLAY, RESETS_BEST)},
            sources=sources,
            notices=[
                *notices.choice_notices(self._choice, config, info),
                *notices.length_notices(config, written, facts),
                *notices.worker_notices(config, facts, algorithm.fewest_steps_per_env),
                *notices.idle_worker_notices(config.rollout.workers, parts.most_busy_workers(plan)),
                *resolution.notices,
                *notices.env_notices(config, written, info.env),
            ],
            warnings=warnings,
        )

    def _plan(self, config: Config, facts: Facts, make_parts: Callable[[], Parts], exploration: dict[str, Any]) -> Plan:
        parts = make_parts()
        device = planned_device(config, self._machine, parts.learns_in_workers)
        hold_steps = 0
        if config.demonstrations.source is not None and "demonstrations.hold_steps" not in parts.ignored_keys:
            hold_steps = config.demonstrations.hold_steps
        return Plan(
            algorithm_name=plugins.name_of(config.algorithm),
            make_parts=make_parts,
            tasks=make_tasks(config, self._info, parts, exploration, self._machine, device, facts.steps),
            learner=config.learner.model_copy(update={"device": device}),
            replay=config.replay,
            hold_steps=hold_steps,
            set_bytes=facts.set_bytes,
            set_gradient_bytes=facts.set_gradient_bytes,
        )

    def _evaluation_plan(self, config: Config, plan: Plan, budget: Budget) -> EvaluationPlan:
        env = self._info.evaluation_env
        tasks = [
            replace(task, env=env, model=task.model.in_spaces(view)) for task, view in zip(plan.tasks, env.policy_views)
        ]
        return EvaluationPlan(tasks, config.evaluation, env.layout.time_limit, rehearsal_steps(budget, self._size))

    def _stored(
        self, config: Config, own: Settings, parts: Parts, exploration: dict[str, Any], strategy: Exploration
    ) -> dict[str, Any]:
        """It leaves out the settings that mean nothing to the run."""
        stored = config.model_dump(exclude={*BUILT_IN, OWN_SECTION}) | own_sections(self._algorithm, own)
        stored["exploration"] = described_exploration(exploration, strategy)
        stored["exploration"]["framework"] = config.exploration.framework
        for key in parts.ignored_keys:
            section, _, name = key.rpartition(".")
            if section:
                del stored[section][name]
            else:
                del stored[name]
        if self._info.teams is None:
            del stored["agents"]
        stored = storable(stored, config)
        if config.logs.source is None:
            del stored["logs"]
        return stored


def _can_pair_envs(config: Config, parts: Parts, facts: Facts) -> bool:
    """Learning from pictures or from single steps needs many different episodes, and pairs among very many envs take
    long to find."""
    if pairing_obstacle(config, parts, facts.has_agents) or facts.has_images:
        return False
    if facts.budget_steps < FEWEST_PAIRED_STEPS or facts.episode_steps == 1:
        return False
    return 4 <= config.rollout.envs_per_worker <= 64


def _has_cuda_build() -> bool:
    """Ray also counts the GPUs of a machine whose PyTorch cannot use them."""
    import torch

    return torch.backends.cuda.is_built()
