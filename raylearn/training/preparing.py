"""Everything that is found out about a run before anything expensive starts."""

import json
import os
import sys
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

from raylearn.config.layers import Layers
from raylearn.config.schema import Config
from raylearn.core.errors import SettingError
from raylearn.core.logging import log
from raylearn.learning.demonstrations import LOGGED, Demonstrations
from raylearn.logs.opening import open_log
from raylearn.planning.checks import check_budget, check_by_trying, check_portable
from raylearn.planning.placement import Machine
from raylearn.planning.planner import ResolvedConfig, resolve
from raylearn.policy.run_player import RunScript, StoredPolicy
from raylearn.process.machine import usable_cores
from raylearn.settings import plugins
from raylearn.store.run_folder import RunFolder
from raylearn.training.resuming import ResumeState, inherit
from raylearn.training.teachers import with_teacher_from_logs
from raylearn.training.warm_start import WarmStart
from raylearn.trial.findings import FOR_ENV
from raylearn.trial.from_logs import look_at_log
from raylearn.trial.info import EnvInfo
from raylearn.trial.limits import check_limits
from raylearn.trial.trying import look_at_env, play_env, search_actions

_LONGEST_VALUE = 100
_VALUE_COLUMN = 16


class Preparation(NamedTuple):
    layers: Layers
    """What the user wrote, over what a resume or a warm start brings."""
    resolved: ResolvedConfig
    resume_state: ResumeState
    warm_start: WarmStart | None


def prepare(layers: Layers, resumed: RunFolder | None, most_cores: int | None, stack: ExitStack) -> Preparation:
    """Tries the env, resolves the settings and checks them. It writes nothing. A cluster is joined for as long as the
    `stack` lasts, since the defaults follow its cores."""
    if resumed is not None:
        layers = _over_stored(layers, resumed)
    layers = with_teacher_from_logs(layers)
    written, warm_start = layers.config(), None
    is_imitating = isinstance(written.demonstrations.source, StoredPolicy)
    if written.init_from and not is_imitating and not (resumed is not None and resumed.checkpoints.has_any()):
        with layers.blaming_origin():
            warm_start = WarmStart.open(written.init_from)
        plugins.note_stored(warm_start.config.get("algorithm"))
        layers = warm_start.beneath(layers)
        written = layers.config()
    with layers.blaming_origin():
        info = _first_look(written)
        if info.env.layout.fixed_copies and not layers.was_chosen("rollout.envs_per_worker"):
            # A stored config has the number of copies of the simulator that its run had.
            layers.add({"rollout.envs_per_worker": info.env.layout.fixed_copies}, FOR_ENV)
            written = layers.config()
        if warm_start is not None:
            info = warm_start.with_its_ranges(written, info)
        if written.has_env:
            info = play_env(written, info)
        resolved = resolve(written, info, _machine(written, most_cores, stack))

        resume_state = ResumeState()
        if resumed is not None:
            resume_state = inherit(resumed, resolved)
        if resume_state.saved is None:
            _refuse_unsaved_statistics(resolved)
            check_budget(resolved.config, resolved.plan, resolved.parts)
        if resume_state.saved is None or resume_state.saved["scoring_changes"] != resume_state.scoring_changes:
            _check_limits(resolved)
        if warm_start is not None:
            warm_start.require_fit(resolved)
        check_plan(resolved)
    for warning in resolved.warnings:
        log.warning("%s", warning)
    return Preparation(layers, resolved, resume_state, warm_start)


def _first_look(written: Config) -> EnvInfo:
    if not written.has_env:
        return look_at_log(written)
    info = look_at_env(written, RunScript)
    if written.demonstrations.source == LOGGED:
        return replace(info, log=open_log(written.logs))
    return info


def _over_stored(layers: Layers, resumed: RunFolder) -> Layers:
    stored = resumed.layers()
    action_range = stored.values.get("env", {}).get("action_range")
    layers = stored.add_layers(layers)
    if layers.values.get("env", {}).get("action_range", "auto") == "auto":  # it has been found already
        layers.add({"env.action_range": action_range}, "the run that is resumed")
    return layers


def _machine(config: Config, most_cores: int | None, stack: ExitStack) -> Machine:
    if _joins_cluster(config):
        return Machine(most_cores or _cluster_cores(config, stack), can_grow=True)
    return Machine(most_cores or usable_cores())


def _refuse_unsaved_statistics(resolved: ResolvedConfig) -> None:
    """This is only for a new run. One that was begun with such an env can still be resumed and evaluated."""
    info = resolved.info
    kept = info.env.layout.kept_normalizers + info.evaluation_env.layout.kept_normalizers
    if kept and resolved.config.env.replace_normalizers:
        cause = f"{kept[0].__name__} keeps statistics that cannot be saved, so the trained policy would be "
        cause += "of no use. Remove it and the wrappers that work on its output, such as a clip"
        raise SettingError("env", f"{cause}: raylearn normalizes and clips by itself")


def _check_limits(resolved: ResolvedConfig) -> None:
    config, info = resolved.config, resolved.info
    if not config.has_env:
        return
    assert info.measured is not None
    episode_steps = max(config.env.episode_steps or 0, info.measured.episode_steps)
    check_limits(config.evaluation.require, info.limits, plays_parts=config.evaluation.played_steps < episode_steps)


def check_plan(resolved: ResolvedConfig) -> None:
    check_portable(resolved.config, resolved.plan)
    check_by_trying(resolved.config, resolved.plan, resolved.parts, on_this_machine=not resolved.machine.can_grow)


def with_action_ranges(
    resolved: ResolvedConfig, each: list[Demonstrations]
) -> tuple[ResolvedConfig, list[Demonstrations]]:
    """Spends steps of the env on the actions whose useful range is still open. That comes after the checks, and leaves
    less of the budget, so the settings are then resolved anew. A teacher's actions are brought into the ranges, beyond
    which a wrapper may have clipped them."""
    ranges = resolved.info.ranges[0]
    if ranges.as_setting is None or resolved.info.teams is not None:
        return resolved, each
    demonstrations = next(iter(each), None)
    env_reals = None
    if demonstrations is not None:
        env_reals = resolved.plan.task.model.actions.env_reals(demonstrations.steps.actions).clip(*ranges.known)
    if ranges.is_open.any():
        info = search_actions(resolved.written, resolved.info, env_reals, resolved.machine.cores)
        resolved = resolve(resolved.written, info, resolved.machine)
    if demonstrations is None or env_reals is None:
        return resolved, []
    actions = resolved.plan.task.model.actions.with_env_reals(demonstrations.steps.actions, env_reals)
    steps = replace(demonstrations.steps, actions=actions)
    return resolved, [demonstrations._replace(steps=steps, settings=resolved.config.demonstrations)]


def describe_settings(preparation: Preparation) -> str:
    """A line for each setting that the run would use, with its value and where that came from."""
    layers, resolved, rows = preparation.layers, preparation.resolved, []
    for section, values in resolved.stored_config.items():
        own = {section: values}
        if isinstance(values, dict):
            own = {f"{section}.{name}": value for name, value in values.items()}
        for key, value in own.items():
            source = layers.origin_of(key) or resolved.sources.get(key, "default")
            if key == "env.action_range" and resolved.info.ranges[0].is_open.any():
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
