"""Assembling a run from a config, and running it."""

import itertools
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from raylearn.config.layers import Layers, Source
from raylearn.config.schema import Config
from raylearn.core.errors import InputError, SettingError, StorageError
from raylearn.core.logging import log, show_messages
from raylearn.dataflow.actor_group import ActorGroup
from raylearn.learning.demonstrations import Demonstrations
from raylearn.planning.planner import ResolvedConfig, with_free_gpus
from raylearn.process.machine import keeping_directory
from raylearn.runtime.calls import Placement, Runtime
from raylearn.runtime.ray.releases import import_ray
from raylearn.settings import plugins
from raylearn.settings.variables import substituted
from raylearn.store.remote import OutageError
from raylearn.store.run_folder import RunFolder
from raylearn.training.announcements import announce_cost, announce_start, closing_warnings, closing_words
from raylearn.training.callbacks import Callback
from raylearn.training.driver import Training
from raylearn.training.preparing import Preparation, check_plan, describe_settings, prepare, with_action_ranges
from raylearn.training.recording import check_source
from raylearn.training.signals import Signals
from raylearn.training.verdict import Verdict
from raylearn.training.warm_start import begin, demonstrations_for

_LOOK_SECONDS = 0.5
Resume = bool | Literal["if_exists"]


@dataclass(frozen=True)
class Result:
    path: Path | str
    """The run folder; a string only if it is a URI."""
    summary: dict[str, Any]
    """What summary.json holds."""
    _verdict: Verdict | None = field(default=None, repr=False, compare=False)


def run(config: Source, *, callbacks: Sequence[Callback] = (), resume: Resume = False) -> Result:
    """Train, from a mapping, a YAML file's path or a Config.

    With `resume`, continue the run in `output`; whatever else `config` sets overrides the stored config.
    Raises InputError before anything expensive starts, TrainingError if the run fails, and after a signal,
    once the run is saved, KeyboardInterrupt.
    """
    return run_layers(Layers().add(config), callbacks, resume)


@keeping_directory()
def run_layers(
    layers: Layers,
    callbacks: Sequence[Callback],
    resume: Resume,
    most_cores: int | None = None,
    started_at: float | None = None,
) -> Result:
    """`most_cores` is for a run that shares its machine, as in a sweep. `started_at` is when the command began."""
    started_at = started_at or time.monotonic()
    show_messages()
    if resume not in (True, False, "if_exists"):
        raise InputError(f"resume should be True, False or 'if_exists', got {resume!r}")
    if not all(isinstance(callback, Callback) for callback in callbacks):
        raise InputError("callbacks should be instances of raylearn.Callback")
    signals = Signals()
    with ExitStack() as stack:
        stack.enter_context(signals.handled())
        folder = resumed = None
        if resume:
            folder = _claim_for_resume(layers, resume, stack)
            if folder.holds_run():
                resumed = folder
        preparation = prepare(layers, resumed, most_cores, stack)
        layers, resolved, resume_state, warm_start = preparation
        config = resolved.config
        stack.enter_context(signals.handled())  # again, since joining a cluster installs a handler of Ray's
        with layers.blaming_origin():
            if folder is None:
                folder = _claim_new(config, resolved.plan.task.env.name, stack)
            resolved, demonstrations, calls = _play_before_training(preparation)
            runtime = _start_runtime(config, folder.name)
            stack.enter_context(signals.handled())  # and so does starting a private Ray
            stack.callback(runtime.close)
            resolved = with_free_gpus(resolved, runtime.gpus)
            if resolved.machine.has_free_gpus:
                check_plan(resolved)
            _await_room_for_envs(runtime, resolved)
            beginning = begin(resolved, warm_start, demonstrations, resume_state.saved)
            beginning = beginning._replace(
                sightings=resolved.info.limits.sightings, calls=calls + Counter(beginning.calls)
            )
            actor_group = ActorGroup(runtime, config.faults, config.ray.wait_seconds, config.deterministic)
            stack.callback(actor_group.close)
            training = Training(resolved, actor_group, folder, resume_state, beginning, callbacks, signals)
        log.info("Run folder: %s", folder.location)
        training.await_actors()
        signals.is_deferring = True
        runtime.open_dashboard()
        with _explaining_storage_errors(folder):
            resume_state.clear_stale(folder.checkpoints)
            _write_config(folder, resolved)
            announce_start(resolved, resume_state.saved, training.flow.groups[0].path)
            summary = training.run(started_at)
    times = training.times  # read only now, so that the shutdown is in it
    is_local = config.runtime == "local"
    log.info("%s", closing_words(summary, times, str(folder.location), resolved.parts.advice, is_local, config.has_env))
    for warning in closing_warnings(summary):
        log.warning("%s", warning)
    signals.raise_if_received()
    return Result(folder.location, summary, training.verdict)


@keeping_directory()
def dry_run(layers: Layers, resume: Resume) -> str:
    """Makes a run's checks, and returns its settings in words. It trains nothing, and leaves any run folder alone."""
    show_messages()
    with ExitStack() as stack:
        folder = resumed = None
        if resume:
            folder = _folder_to_resume(layers, resume)
            if folder.holds_run():
                resumed = RunFolder.existing(folder.location)
        preparation = prepare(layers, resumed, None, stack)
        config = preparation.resolved.config
        with preparation.layers.blaming_origin():
            if folder is None and config.output is not None:
                _require_unused(RunFolder(config.output))
            check_source(config.demonstrations, config.env.python)
        if resumed is not None:
            for loss in preparation.resume_state.losses(resumed.checkpoints):
                log.warning("%s", loss)
        announce_cost(preparation.resolved, preparation.resume_state.saved)
        for notice in preparation.resolved.notices:
            log.info("%s", notice)
        if preparation.resolved.plan.learner.device == "cpu" and preparation.resolved.wants_free_gpu:
            log.info(
                "These are the sizes for a CPU. A run that finds a GPU takes others, which learner.device=cuda shows"
            )
        return describe_settings(preparation)


class _Groundwork(NamedTuple):
    resolved: ResolvedConfig
    demonstrations: list[Demonstrations]
    calls: Counter[str]


def _play_before_training(preparation: Preparation) -> _Groundwork:
    """All that takes steps of the env in this process, after the trial."""
    resolved = preparation.resolved
    saved = preparation.resume_state.saved
    announce_cost(resolved, saved)
    demonstrations = demonstrations_for(resolved, is_resumed=saved is not None)
    resolved, demonstrations = with_action_ranges(resolved, demonstrations)
    calls = Counter(trial=resolved.info.trial_calls, action_search=resolved.info.search_calls)
    if demonstrations:
        calls["demonstrations"] = demonstrations[0].calls
    return _Groundwork(resolved, demonstrations, calls)


def _folder_to_resume(layers: Layers, resume: Resume) -> RunFolder:
    if not layers.values.get("output"):
        raise InputError("resuming needs the run's folder: set output")
    with layers.blaming_origin():
        folder = RunFolder(substituted(str(layers.values["output"]), ("output",)))
    if resume is True:
        folder.require_run()
    return folder


def _claim_for_resume(layers: Layers, resume: Resume, stack: ExitStack) -> RunFolder:
    folder = _folder_to_resume(layers, resume)
    stack.enter_context(folder.claimed())
    folder.download(with_replay=True)
    return folder


def _claim_new(config: Config, env_name: str, stack: ExitStack) -> RunFolder:
    if config.output is None:
        folder = RunFolder.fresh(env_name, plugins.name_of(config.algorithm))
    else:
        folder = RunFolder(config.output)
    stack.enter_context(folder.claimed())
    _require_unused(folder)
    return folder


def _require_unused(folder: RunFolder) -> None:
    if folder.holds_run():
        raise SettingError(
            "output", f"{folder.location} already holds a run; choose another folder, remove that one, or --resume it"
        )


def _write_config(folder: RunFolder, resolved: ResolvedConfig) -> None:
    stored = dict(resolved.stored_config)
    if ("output",) not in resolved.config.references:  # an environment variable is stored by its name
        stored["output"] = folder.public_location
    folder.write_config(stored)


def _start_runtime(config: Config, run_name: str) -> Runtime:
    if config.runtime == "local":
        from raylearn.runtime.local import LocalRuntime

        return LocalRuntime(config.faults.timeout_seconds, config.start_seconds)
    import_ray(config.ray)
    from raylearn.runtime.ray.runtime import RayRuntime

    return RayRuntime(config.ray, run_name)


def _await_room_for_envs(runtime: Runtime, resolved: ResolvedConfig) -> None:
    """A worker knows only its own envs, and would wait for good if the others had taken their place."""
    config = resolved.config
    if not config.resources.env:
        return
    rollout = config.rollout
    count = rollout.workers * rollout.envs_per_worker + min(config.evaluation.episodes, rollout.episodes_at_once)
    deadline = time.monotonic() + resolved.plan.task.wait_seconds
    for look in itertools.count():
        shortfall = runtime.shortfall([Placement(config.resources.env)] * count)
        if shortfall is None:
            return
        cause = f"for {count:,} envs, the evaluator's included, {shortfall}"
        if time.monotonic() >= deadline:
            raise SettingError("resources.env", cause)
        if not look:
            log.warning(
                "Waiting up to %g s (ray.wait_seconds) for the cluster to grow: %s", config.ray.wait_seconds, cause
            )
        time.sleep(_LOOK_SECONDS)


@contextmanager
def _explaining_storage_errors(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except StorageError as error:
        if not isinstance(error.__cause__, OSError) or isinstance(error, OutageError):
            raise
        if isinstance(error.__cause__, FileNotFoundError):
            raise StorageError(f"{folder.checkpoints.folder} was removed while the run was training") from error
        if folder.checkpoints.has_any():
            raise StorageError(f"{error}. The checkpoints from before, in {folder.location}, are intact") from error
        raise StorageError(f"{error}. No checkpoint was saved; make room there, or set another output") from error
