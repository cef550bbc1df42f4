"""From a config to a plan: probing the env, and filling in the defaults."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from raylearn.algorithms.base import OWN_SECTION, Facts
from raylearn.algorithms.built_in import BUILT_IN, algorithm_class
from raylearn.algorithms.parts import Defaults, Parts, Plan
from raylearn.algorithms.sizing import layered
from raylearn.config.schema import Config
from raylearn.config.stored import storable
from raylearn.core.errors import SettingError, blaming
from raylearn.core.seeding import derive_seed
from raylearn.envs.agents.roster import SOLO
from raylearn.envs.wrapper_stack import NORMALIZERS
from raylearn.evaluation.budget import Budget
from raylearn.evaluation.evaluator import EvaluationPlan
from raylearn.evaluation.fixtures import deal_size_of, matches_against, opponent_names
from raylearn.exploration.base import Exploration, strategy_class
from raylearn.exploration.wrapper import Wrapper
from raylearn.planning.call_budget import EvaluationNeeds, budget_of, call_defaults, rehearsal_steps
from raylearn.planning.checks import check_combinations, check_exploration
from raylearn.planning.defaults import FOR_ENV, marked_keys, own_sections, resolve_defaults
from raylearn.planning.facts import chosen_algorithm, model_for, settings_for
from raylearn.planning.for_gpu import sized_for_gpu
from raylearn.planning.notices import (
    default_notices,
    env_notices,
    length_notices,
    normalizer_warnings,
    range_notices,
    schedule_notices,
    unsaved_warnings,
)
from raylearn.planning.placement import (
    check_device,
    is_cuda,
    placements_of,
    planned_device,
    reserved_gpus,
    shares_gpu,
    wants_free_gpu,
)
from raylearn.planning.seating import agent_defaults, agent_notices
from raylearn.planning.sizes import check_sizes
from raylearn.planning.survey import EnvSurvey
from raylearn.process.machine import allowed_threads, usable_cores
from raylearn.rollout.task import Task
from raylearn.runtime.calls import Placement
from raylearn.settings import plugins
from raylearn.settings.base import FIXED, REFILLS_REPLAY, RESETS_BEST, Settings

_LONG_RUN_STEPS = 400_000


@dataclass(frozen=True)
class ResolvedConfig:
    config: Config
    plan: Plan
    parts: Parts
    evaluation_plan: EvaluationPlan
    budget: Budget
    env_attributes: frozenset[str]
    """The names that a callback may set or call."""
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
    cores: int
    can_grow: bool
    """The run has joined a cluster."""


class Planner:
    """Resolves the settings by what a survey has found so far."""

    def __init__(self, survey: EnvSurvey) -> None:
        self._survey, self._written, self.description = survey, survey.written, survey.description
        self._env, self._given = survey.env, survey.config
        with blaming("env.id"):
            self._choice = chosen_algorithm(self._given, self.description, survey.ranges.as_setting)
        if self._choice:
            self._given = self._given.model_copy(update={"algorithm": self._choice.name})
        self._algorithm = algorithm_class(self._given.algorithm)()

    def resolve(self, cores: int, can_grow: bool = False, free_gpus: int = 0) -> ResolvedConfig:
        """The device follows from the model that a CPU would get. With a GPU, the defaults are then chosen again."""
        facts = self._survey.facts(cores)
        for_cpu = self._resolve(facts, {}, can_grow, free_gpus)
        if not (is_cuda(for_cpu.plan.learner.device) and _has_cuda_build()):
            return for_cpu
        with suppress(SettingError):  # the user's other settings may not go with that arrangement of workers
            return self._resolve(*sized_for_gpu(self._given, facts, not can_grow), can_grow, free_gpus)
        return self._resolve(replace(facts, has_gpu=True), {}, can_grow, free_gpus)

    def _resolve(self, facts: Facts, for_gpu: Defaults, can_grow: bool, free_gpus: int) -> ResolvedConfig:
        survey, cores = self._survey, facts.cores
        sources = survey.sources | ({"algorithm": FOR_ENV} if self._choice else {})
        if survey.agents is not None:
            found = ("policies", "teams", "opposed", "tell_side", "self_play", "hidden_information")
            sources |= {f"agents.{name}": FOR_ENV for name in found}
        if survey.ranges.sources:
            sources["env.action_range"] = " and ".join(survey.ranges.sources)
        resolution = resolve_defaults(self._given, self._algorithm, facts, layered(self._env_defaults(facts), for_gpu))
        config, own, make_parts = resolution.config, resolution.own, resolution.make_parts
        parts = make_parts()
        if facts.is_competitive and "sample" not in self._written.evaluation.model_fields_set:
            # Greedy play may score better against the same opponents, but others could exploit it.
            samples = facts.has_hidden_information and True in parts.head.sampling_choices
            config = config.model_copy(update={"evaluation": config.evaluation.with_defaults(sample=samples)})
            sources["evaluation.sample"] = "follows from agents.hidden_information"
        task, *other_tasks = tasks = self._tasks(config, parts, resolution.exploration, cores, can_grow)
        device = planned_device(config, task.model, parts.learns_in_workers, free_gpus)
        if config.rollout.device == "auto" and not shares_gpu(config, device):
            on_cpu = config.rollout.model_copy(update={"device": "cpu"})
            task, *other_tasks = tasks = [replace(each, rollout=on_cpu) for each in tasks]
        learner = config.learner.model_copy(update={"device": device})
        is_held = config.demonstrations.source is not None and "demonstrations.hold_steps" not in parts.ignored_keys
        hold_steps = config.demonstrations.hold_steps if is_held else 0
        name = plugins.name_of(config.algorithm)
        plan = Plan(name, make_parts, task, learner, config.replay, hold_steps, tuple(other_tasks))
        plan = replace(plan, set_bytes=facts.set_bytes, set_gradient_bytes=facts.set_gradient_bytes)
        for own_plan in plan.by_policy:
            parts.check(own_plan)
        check_combinations(config, plan)
        check_device(config, device, parts.learns_in_workers)
        strategy, *_ = [check_exploration(config, own_plan, parts) for own_plan in plan.by_policy]

        stored = config.model_dump(exclude={*BUILT_IN, OWN_SECTION}) | own_sections(self._algorithm, own)
        stored["exploration"] = {**_describe(task.exploration, strategy), "framework": config.exploration.framework}
        ignored = [*({*BUILT_IN, OWN_SECTION} - stored.keys()), *parts.ignored_keys]
        for key in parts.ignored_keys:
            section, _, name = key.rpartition(".")
            del (stored[section] if section else stored)[name]
        if survey.agents is None:
            del stored["agents"]
        stored = storable(stored, config)
        idle_keys = self._idle_keys(ignored, parts) | resolution.idle_keys
        if (learner.threads or 1) > 1 and parts.objective.is_compiled(task, learner):
            idle_keys["learner.threads"] = "on compiled kernels; model.compiled=false uses PyTorch and its threads"
        idle = [f"{key} has no effect {where}" for key, where in idle_keys.items()]
        budget = budget_of(config, facts, survey.spent_calls)
        return ResolvedConfig(
            config=config,
            plan=plan,
            parts=parts,
            evaluation_plan=self._evaluation_plan(config, tasks, budget),
            budget=budget,
            env_attributes=self.description.attributes,
            longest_episode_steps=survey.longest_episode_steps,
            own_section=self._algorithm.section,
            placements=placements_of(config, plan, parts),
            stored_config=stored,
            marked_keys={mark: marked_keys(self._algorithm, mark) for mark in (FIXED, REFILLS_REPLAY, RESETS_BEST)},
            sources=resolution.sources | sources,
            notices=[
                *default_notices(self._choice),
                *(agent_notices(config, survey.agents.roster, survey.agents.findings) if survey.agents else ()),
                *range_notices(survey.ranges),
                *length_notices(config, self._written, facts),
                *resolution.notices,
                *env_notices(config, self._written, self.description),
                *schedule_notices(self._env),
            ],
            cores=cores,
            can_grow=can_grow,
            warnings=[*idle, *normalizer_warnings(self.description), *unsaved_warnings(config, stored)],
        )

    def _evaluation_plan(self, config: Config, tasks: list[Task], budget: Budget) -> EvaluationPlan:
        survey, descriptions = self._survey, self._survey.evaluation_descriptions
        own_tasks = [
            replace(task, env=survey.evaluation_env, model=task.model.in_spaces(description))
            for task, description in zip(tasks, descriptions)
        ]
        steps = rehearsal_steps(budget, survey.evaluation_copies)
        return EvaluationPlan(own_tasks, config.evaluation, descriptions[0].time_limit, steps)

    def _env_defaults(self, facts: Facts) -> Defaults:
        survey, given = self._survey, self._given
        longest_steps = survey.longest_episode_steps
        usual_steps = 27_000 if self._env.is_atari else 10_000
        evaluation: dict[str, Any] = {"max_episode_steps": max(usual_steps, longest_steps or facts.episode_steps or 0)}
        if facts.is_slow and facts.has_continuous_actions:  # noise on a real action hardly ever scores better
            evaluation["sample"] = False
        if self._env.is_atari:
            evaluation["every_steps"] = 250_000
        if (
            facts.steps >= _LONG_RUN_STEPS
            and not facts.is_slow
            and "every_steps" not in given.evaluation.model_fields_set
        ):
            evaluation["early"] = 3
        plays_once = "sample" in evaluation or given.evaluation.sample is not None or self._algorithm.section == "dqn"
        roster = survey.evaluation_env.roster or SOLO
        needs = EvaluationNeeds(
            longest_steps=longest_steps or facts.episode_steps,
            ways=1 if plays_once or facts.is_competitive else 2,
            # A part's score cannot be held against that of an episode, and a part may lack a number that has a limit.
            needs_whole=given.stop.score is not None or bool(survey.limits.names_at_end_only),
            copies=survey.evaluation_copies,
            has_fixed_copies=survey.evaluation_env.is_batched and not survey.evaluation_env.takes_num_envs,
            deal_size=deal_size_of(matches_against(roster, opponent_names(roster, given.evaluation.opponents))),
        )
        by_cost = call_defaults(given, facts, needs, survey.spent_calls)
        defaults = layered({"evaluation": evaluation}, agent_defaults(given, facts), by_cost)
        if self._env.is_atari and self._env.settings.clip_rewards:  # Atari's preprocessing has set the rewards' scale
            defaults["learner"] = {"normalize_returns": False}
        images = settings_for(given.model, self.description).packer(self.description).observations.images
        for wrapper in self.description.replaced:
            section, name = NORMALIZERS[wrapper].split(".")
            if section != "model" or facts.can_standardize:
                defaults[section] = {name: True}
            elif self._given.model.encoder or any(leaf.scale == 1 for leaf in images):
                cause = f"{wrapper.__name__} keeps statistics that are not saved, and the model cannot take its place "
                cause += "for images or an encoder of your own. Scale the observations by constants"
                raise SettingError("env", f"{cause}, or keep it with env.replace_normalizers=false")
        return defaults

    def _tasks(self, config: Config, parts: Parts, strategy: dict[str, Any], cores: int, can_grow: bool) -> list[Task]:
        """One for each policy."""
        survey, encoder = self._survey, plugins.portable(config.model.encoder, "model.encoder")
        settings = config.model.model_copy(update={"encoder": encoder})
        each = zip(survey.descriptions, survey.action_ranges)
        models = [model_for(settings, description, parts.head, ranges) for description, ranges in each]
        for model in models:
            with blaming("env.id"):
                parts.check_actions(model)
            check_sizes(config, model)
        with blaming("exploration"):
            written = {"type": config.exploration.type, **(config.exploration.model_extra or {})}
            default = self._algorithm.default_exploration
            is_default = written["type"] in (None, default)
            exploration = _complete_exploration(strategy | written if is_default else written, default)
        task = Task(
            env=self._env,
            model=models[0],
            rollout=config.rollout,
            exploration=exploration,
            framework=config.exploration.framework or ("numpy" if models[0].is_compiled else "torch"),
            gamma=config.learner.gamma,
            normalizes_returns=config.learner.normalize_returns,
            seed=config.seed,
            deterministic=config.deterministic,
            cores=min(cores, usable_cores()),
            most_threads=min(cores, allowed_threads()),
            resources_per_env=config.resources.env,
            timeout_seconds=config.faults.timeout_seconds,
            wait_seconds=config.ray.wait_seconds if can_grow else 0.0,
            pool_share=config.agents.pool_share if config.agents.self_play else 0.0,
        )
        names = survey.agents.roster.policies if survey.agents else [""]
        seeds = [config.seed, *(derive_seed(config.seed, "policy", number) for number in range(1, len(models)))]
        return [replace(task, policy=name, model=model, seed=seed) for name, model, seed in zip(names, models, seeds)]

    def _idle_keys(self, ignored: list[str], parts: Parts) -> dict[str, str]:
        """Those that the user set and that mean nothing to this run, each with where."""
        config, given = self._given, self._written.given()
        written = sorted(key for key in ignored if reduce(_child, key.split("."), given) not in (None, {}))
        idle = dict.fromkeys(written, f"on {plugins.name_of(config.algorithm)}")
        if config.runtime == "local" and _is_changed(config.ray):
            idle["ray"] = "with runtime: local"
        if config.runtime == "local" and _is_changed(config.resources):
            idle["resources"] = "with runtime: local, except that a worker's CPU sets its threads"
        if reserved_gpus(config) and (parts.learns_in_workers or config.learner.device == "cpu"):
            idle["resources.learner.GPU"] = "on learning, which this run does on CPUs"
        if "source" not in config.demonstrations.model_fields_set and _is_changed(config.demonstrations):
            idle["demonstrations"] = "without demonstrations.source"
        if config.evaluation.env and not config.evaluation.episodes:
            idle["evaluation.env"] = "on training, with evaluation.episodes at 0"
        own = settings_for(config.model, self.description)
        sets = own.packer(self.description).observations.sets if not config.model.encoder else []
        has_graph = any(leaf.layout.edges for leaf in sets)
        for name, applies in {"set_encoder": sets, "row_width": sets, "message_rounds": has_graph}.items():
            if not applies and name in config.model.model_dump(exclude_defaults=True):
                idle[f"model.{name}"] = (
                    f"without a {'graph' if name == 'message_rounds' else 'set'} under the built-in encoder"
                )
        for name in () if config.agents.self_play else ("pool_share", "pool_size"):
            if name in config.agents.model_dump(exclude_defaults=True):
                idle[f"agents.{name}"] = "without self-play"
        atari = config.env.atari.model_copy(update={"fire_first": False})
        if atari.preprocess and not self._env.is_atari and _is_changed(atari):
            idle["env.atari"] = f"on {self._env.name}"
        return idle


def with_free_gpus(resolved: ResolvedConfig, survey: EnvSurvey, count_gpus: Callable[[], int]) -> ResolvedConfig:
    """Once the runtime has started, the learner takes a GPU if it wants one and there is one."""
    config, plan = resolved.config, resolved.plan
    if not wants_free_gpu(config, plan.task.model, resolved.parts.learns_in_workers) or not (gpus := count_gpus()):
        return resolved
    return Planner(survey).resolve(resolved.cores, resolved.can_grow, gpus // len(plan.tasks))


def _has_cuda_build() -> bool:
    """Ray also counts the GPUs of a machine whose PyTorch cannot use them."""
    import torch

    return torch.backends.cuda.is_built()


def _is_changed(settings: Settings) -> bool:
    return bool(settings.model_dump(exclude_defaults=True))


def _child(values: Any, key: str) -> Any:
    return values.get(key) if isinstance(values, dict) else None


def _complete_exploration(exploration: Any, default: str | dict[str, Any]) -> Any:
    """Fill in the algorithm's own strategy, inside wrappers too, and make the classes portable."""
    if not isinstance(exploration, dict):
        return _complete_exploration({"type": exploration}, default)
    if not exploration.get("type"):
        own = default if isinstance(default, dict) else {"type": default}
        exploration = {**own, **exploration, "type": own["type"]}
    completed = {**exploration, "type": plugins.portable(exploration["type"], "type")}
    if issubclass(strategy_class(exploration["type"]), Wrapper):
        with blaming("inner"):
            completed["inner"] = _complete_exploration(exploration.get("inner"), default)
    return completed


def _describe(exploration: Any, strategy: Exploration) -> dict[str, Any]:
    described = {"type": plugins.name_of(exploration["type"]), **strategy.settings.model_dump()}
    if isinstance(strategy, Wrapper):
        described["inner"] = _describe(exploration["inner"], strategy.inner)
    return described
