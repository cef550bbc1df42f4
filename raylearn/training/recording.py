"""Getting demonstrations from a function or a dataset, before anything expensive starts."""

import statistics
from contextlib import closing
from dataclasses import replace

import numpy as np

from raylearn.algorithms.sizing import within
from raylearn.core import nest
from raylearn.core.errors import EnvError, InputError, SettingError, blaming
from raylearn.core.logging import log, number
from raylearn.core.seeding import derive_seed, seeded_globally
from raylearn.envs.minari_dataset import DatasetReader, RecordedEpisode, load_dataset, unordered_layout
from raylearn.envs.opening import EnvOptions, open_envs
from raylearn.envs.rules import ActionChecker, require_rule
from raylearn.learning.demonstrations import FUNCTION_STEPS, Demonstrations, DemonstrationSettings
from raylearn.models.network import initial_state
from raylearn.models.spec import ModelSpec
from raylearn.process.machine import keeping_directory
from raylearn.process.watchdog import watching_for_hangs
from raylearn.records.experience import Experience
from raylearn.replay.storage import require_memory
from raylearn.rollout.accountant import Accountant
from raylearn.rollout.behaviours import RuleBehaviour
from raylearn.rollout.collector import Collector
from raylearn.rollout.recorder import Recorder
from raylearn.rollout.task import Task
from raylearn.settings import plugins
from raylearn.spaces.structure import different_space

_KEY = "demonstrations.source"
_FUNCTION_STEPS_PER_SLOT = 200  # a batched simulator of a fixed size should get beyond its episodes' first steps
_SHORTEST_PART_STEPS = 400
_MOST_PARTS = 10
_COPIES = 6  # of each observation, while they are gathered, joined and sent
_OVERHEAD_BYTES = 2500  # of the small arrays that hold one step


@keeping_directory()
def record(task: Task, settings: DemonstrationSettings, has_long_episodes: bool = False) -> Demonstrations:
    """The same seed gives the same steps, so a resume has no need to store them. If they are only a small part of an
    episode, a rule plays the beginnings of several, which may differ in their season or scenario."""
    name = plugins.name_of(settings.source)
    try:
        if settings.has_dataset:
            steps, scores = _read_dataset(task, name, settings.steps)
        else:
            steps, scores = _play_rule(task, name, settings, has_long_episodes)
    except EnvError as error:
        raise SettingError(_KEY, str(error)) from error
    message = f"Demonstrations: {len(steps):,} steps of {name}"
    if scores:
        message += f", with a mean score of {number(statistics.fmean(scores))}"
    log.info("%s", message)
    return Demonstrations(Accountant(task, slots=1).booked(steps), settings)


def check_source(settings: DemonstrationSettings) -> None:
    """Raises SettingError unless the source can be found. Nothing is played."""
    if settings.has_dataset:
        with blaming(_KEY):
            load_dataset(str(settings.source))
    elif settings.has_rule:
        require_rule(settings.source, _KEY)


def _play_rule(
    task: Task, name: str, settings: DemonstrationSettings, has_long_episodes: bool
) -> tuple[Experience, list[float]]:
    """Returns the steps, all in one slot, and the scores of the episodes that ended."""
    seed = derive_seed(task.seed, "demonstrations")
    with seeded_globally(seed):
        require_rule(settings.source, _KEY)
        options = EnvOptions(task.rollout.local_backend, 1, task.timeout_seconds)
        rule = plugins.portable(settings.source, _KEY)
        envs = open_envs(task.env, task.rollout.identities(0, 1, seed), options, rule=rule, watch=task.watch)
        with closing(envs), watching_for_hangs(task.timeout_seconds):
            count = settings.steps or max(FUNCTION_STEPS, _FUNCTION_STEPS_PER_SLOT * envs.slots)
            _require_room(task.model, count, _OVERHEAD_BYTES // envs.slots)
            parts = 1
            if has_long_episodes and envs.slots == 1:
                parts = within(1, count / _SHORTEST_PART_STEPS, _MOST_PARTS)
            teacher = RuleBehaviour(task.model, name)
            teacher.begin(envs, range(envs.slots))
            recorder = Recorder(envs, name, teacher)
            collector = Collector(envs, [recorder])
            played = []
            for part in range(parts):
                collector.reset(seed + part)
                collector.play(len(range(part, count, parts)), timestep=0)
                experience = recorder.finish(timestep=0, version=0)
                assert experience is not None
                played.append(_in_one_slot(experience))
            return Experience.concatenate(played), recorder.take_report().scores


def _in_one_slot(steps: Experience) -> Experience:
    """Each slot's last step then ends an episode, so that no return runs on into another slot's."""
    steps = steps.sorted_by_slot()
    is_last_of_slot = np.diff(steps.env_ids, append=-1) != 0
    return replace(steps, env_ids=np.zeros_like(steps.env_ids), ended=steps.ended | is_last_of_slot)


def _read_dataset(task: Task, name: str, most_steps: int | None) -> tuple[Experience, list[float]]:
    with blaming(_KEY):
        dataset = load_dataset(name)
        if not dataset.total_steps:
            raise InputError(f"{name} is empty")
        reader = DatasetReader(dataset, task.env)
        if mismatch := different_space(reader, task.model, unordered_layout):
            role, found, own = mismatch
            raise InputError(f"{name} has the {role} space {found}, but {task.env.name} has {own}")
    count = min(most_steps or dataset.total_steps, dataset.total_steps)
    _require_room(task.model, count, _OVERHEAD_BYTES)
    checker = ActionChecker(task.model.actions, name)
    parts: list[Experience] = []
    scores = []
    try:
        for episode in reader.episodes(count):
            parts.append(_experience_of(episode, task.model, checker))
            if episode.is_whole:
                scores.append(float(episode.rewards.sum()))
    except (EnvError, InputError, ValueError) as error:
        raise SettingError(_KEY, f"episode {len(parts)} of {name}: {error}") from None
    steps = Experience.concatenate(parts)
    if task.elapsed_key is not None:
        raise SettingError(_KEY, "a dataset does not say how long its steps took; set env.elapsed_key=null")
    if task.bounds:  # its steps are taken to cost nothing
        steps.watched = np.full((len(steps), len(task.bounds)), np.nan)
    return steps, scores


def _experience_of(episode: RecordedEpisode, model: ModelSpec, checker: ActionChecker) -> Experience:
    """No model has played these steps, so its outputs and states are zeros."""
    if not np.isfinite(episode.rewards).all():
        raise ValueError("a reward is NaN or infinite")
    steps = len(episode.rewards)
    packed = model.packer.pack({leaf.name: episode.observations[leaf.name] for leaf in model.packer.given.leaves})
    observations = nest.take(packed, slice(steps))
    mask = model.actions.mask(observations)
    outputs = np.zeros((steps, model.head_shape.output_width), np.float32)
    actions = checker.checked(episode.actions, mask).for_model
    is_last = np.arange(steps) == steps - 1
    return replace(
        Experience.unplayed(observations, actions, initial_state(model, steps), outputs),
        mask=mask,
        rewards=episode.rewards,
        terminated=is_last & episode.is_terminated,
        ended=is_last,
        next_observations=nest.take(packed, slice(1, None)),
    )


def _require_room(model: ModelSpec, steps: int, overhead_bytes: int) -> None:
    try:
        require_memory(steps, _COPIES * model.observations.bytes_each + overhead_bytes)
    except InputError:
        raise SettingError("demonstrations.steps", f"{steps:,} steps need more memory than this machine has") from None
