"""Everything that is found out about a run before anything expensive starts."""

import json
import os
import sys
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

from raylearn.config.layers import Layers
from raylearn.config.schema import Config
from raylearn.core.logging import log
from raylearn.learning.demonstrations import Demonstrations
from raylearn.planning.checks import check_budget, check_by_trying, check_portable
from raylearn.planning.limit_trial import check_limits
from raylearn.planning.planner import Planner, ResolvedConfig
from raylearn.planning.survey import EnvSurvey
from raylearn.policy.run_player import RunPlayer
from raylearn.process.machine import usable_cores
from raylearn.settings import plugins
from raylearn.store.run_folder import RunFolder
from raylearn.training.resuming import ResumeState, inherit
from raylearn.training.warm_start import WarmStart

_LONGEST_VALUE = 100
_VALUE_COLUMN = 16


class Preparation(NamedTuple):
    layers: Layers
    """What the user wrote, over what a resume or a warm start brings."""
    resolved: ResolvedConfig
    resume_state: ResumeState
    warm_start: WarmStart | None
    survey: EnvSurvey


def prepare(layers: Layers, resumed: RunFolder | None, most_cores: int | None, stack: ExitStack) -> Preparation:
    """Tries the env, resolves the settings and checks them. It writes nothing. A cluster is joined for as long as the
    `stack` lasts, since the defaults follow its cores."""
    if resumed is not None:
        stored = resumed.layers()
        action_range = stored.values.get("env", {}).get("action_range")
        layers = stored.add_layers(layers)
        if layers.values.get("env", {}).get("action_range", "auto") == "auto":  # it has been found already
            layers.add({"env.action_range": action_range}, "the run that is resumed")
    config, warm_start = layers.config(), None
    if config.init_from and not (resumed is not None and resumed.checkpoints.has_any()):
        with layers.blaming_origin():
            warm_start = WarmStart.open(config.init_from)
        plugins.note_stored(warm_start.config.get("algorithm"))
        layers = warm_start.beneath(layers)
        config = layers.config()
    with layers.blaming_origin():
        survey, joins_cluster = EnvSurvey(config, RunPlayer), _joins_cluster(config)
        if not layers.was_chosen("rollout.envs_per_worker") and (copies := _other_fixed_size(survey)):
            layers.add({"rollout.envs_per_worker": copies}, "default for this env")
            survey = EnvSurvey(layers.config(), RunPlayer)
        if warm_start is not None:
            warm_start.hand_over_ranges(survey)
        survey.try_env()
        survey.try_limits()
        cores = most_cores or (_cluster_cores(config, stack) if joins_cluster else usable_cores())
        resolved = Planner(survey).resolve(cores, joins_cluster)
        resume_state = ResumeState() if resumed is None else inherit(resumed, resolved)
        if resume_state.saved is None:
            survey.refuse_unsaved_statistics()
            check_budget(resolved.config, resolved.plan, resolved.parts)
        if resume_state.saved is None or resume_state.saved["contest"] != resume_state.contest:
            _check_limits(resolved.config, survey)
        if warm_start is not None:
            warm_start.require_fit(resolved)
        check_plan(resolved)
    for warning in resolved.warnings:
        log.warning("%s", warning)
    return Preparation(layers, resolved, resume_state, warm_start, survey)


def _check_limits(config: Config, survey: EnvSurvey) -> None:
    episode_steps = max(config.env.episode_steps or 0, survey.trial.episode_steps)
    check_limits(config.evaluation.require, survey.limits, plays_parts=config.evaluation.played_steps < episode_steps)


def _other_fixed_size(survey: EnvSurvey) -> int | None:
    """The copies of a batched simulator whose own arguments set that number, if the config has another. A stored
    config has the number of the simulator that its run had."""
    copies = survey.description.batched_copies
    if survey.env.takes_num_envs or copies == survey.config.rollout.envs_per_worker:
        return None
    return copies


def check_plan(resolved: ResolvedConfig) -> None:
    check_portable(resolved.config, resolved.plan)
    check_by_trying(resolved.config, resolved.plan, resolved.parts, not resolved.can_grow)


def with_action_ranges(
    preparation: Preparation, demonstrations: Demonstrations | None
) -> tuple[ResolvedConfig, Demonstrations | None]:
    """Spends steps of the env on the actions whose useful range is still open, and resolves the settings by that. A
    teacher's actions are brought into the ranges, beyond which a wrapper may have clipped them."""
    survey, resolved = preparation.survey, preparation.resolved
    if survey.ranges.as_setting is None or survey.agents is not None:
        return resolved, demonstrations
    env_reals = None
    if demonstrations is not None:
        env_reals = resolved.plan.task.model.actions.env_reals(demonstrations.steps.actions).clip(*survey.ranges.known)
    if survey.ranges.is_open.any():
        survey.find_action_ranges(env_reals, resolved.cores)
        resolved = Planner(survey).resolve(resolved.cores, resolved.can_grow)
    if demonstrations is None or env_reals is None:
        return resolved, None
    actions = resolved.plan.task.model.actions.with_env_reals(demonstrations.steps.actions, env_reals)
    return resolved, Demonstrations(replace(demonstrations.steps, actions=actions), resolved.config.demonstrations)


def describe_settings(preparation: Preparation) -> str:
    """A line for each setting that the run would use, with its value and where that came from."""
    layers, resolved, rows = preparation.layers, preparation.resolved, []
    for section, values in resolved.stored_config.items():
        own = (
            {f"{section}.{name}": value for name, value in values.items()}
            if isinstance(values, dict)
            else {section: values}
        )
        for key, value in own.items():
            source = layers.origin_of(key) or resolved.sources.get(key, "default")
            if key == "env.action_range" and preparation.survey.ranges.is_open.any():
                value, source = "auto", "found when the run starts, which takes steps of the env"
            rows.append((key, _shown(value), source))
    key_width = max(len(key) for key, _, _ in rows)
    return "\n".join(f"{key:{key_width}}  {value:{_VALUE_COLUMN}}  {source}" for key, value, source in rows)


def _shown(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    if len(text) <= _LONGEST_VALUE:
        return text
    return f"{text[:_LONGEST_VALUE]} ..."


def _joins_cluster(config: Config) -> bool:
    is_connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    address = config.ray.address or os.environ.get("RAY_ADDRESS") or "local"
    return config.runtime == "ray" and (is_connected or address != "local")


def _cluster_cores(config: Config, stack: ExitStack) -> int:
    from raylearn.runtime.ray.cluster import cluster_cores, connected  # Ray is slow to import

    stack.enter_context(connected(config.ray))
    return cluster_cores()
