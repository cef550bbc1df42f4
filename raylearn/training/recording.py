"""Getting demonstrations from a function or a dataset, before anything expensive starts."""

import statistics
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from raylearn.core import nest
from raylearn.core.errors import EnvError, InputError, SettingError, blaming
from raylearn.core.logging import log, number
from raylearn.envs.minari_dataset import DatasetReader, RecordedEpisode, load_dataset, unordered_layout
from raylearn.envs.rules import ActionChecker, require_rule
from raylearn.learning.demonstrations import (
    LOGGED,
    SOURCE_KEY,
    STEP_OVERHEAD_BYTES,
    Demonstrations,
    DemonstrationSettings,
    require_room,
)
from raylearn.logs.log import Log
from raylearn.models.network import initial_state
from raylearn.models.spec import ModelSpec
from raylearn.process.machine import keeping_directory
from raylearn.records.experience import Experience
from raylearn.rollout.accountant import Accountant
from raylearn.rollout.task import Task
from raylearn.settings import plugins
from raylearn.spaces.structure import different_space
from raylearn.training.classroom import Classroom


@keeping_directory()
def record(
    tasks: Sequence[Task], settings: DemonstrationSettings, has_long_episodes: bool = False, table: Log | None = None
) -> list[Demonstrations]:
    """Returns those of each policy. The same seed gives the same steps, so a resume has no need to store them."""
    name = plugins.name_of(settings.source)
    calls = 0
    scores: list[float] = []
    if table is not None:
        name = table.name
        each = [_booked(tasks[0], _read_table(tasks[0], table, settings.steps))]
    elif settings.has_dataset:
        steps, scores = _read_dataset(tasks[0], name, settings.steps)
        each = [_booked(tasks[0], steps)]
    else:
        with Classroom(tasks, settings) as classroom:
            each, scores = classroom.demonstrate(has_long_episodes)
            calls = classroom.step_calls
    message = f"Demonstrations: {sum(map(len, each)):,} steps of {name}"
    if scores:
        message += f", with a mean score of {number(statistics.fmean(scores))}"
    log.info("%s", message)
    return [Demonstrations(steps, settings, calls) for steps in each]


def check_source(settings: DemonstrationSettings, python: str | None) -> None:
    """Raises SettingError unless the source can be found. Nothing is played."""
    if settings.has_dataset and settings.source != LOGGED:
        with blaming(SOURCE_KEY):
            load_dataset(str(settings.source))
    elif settings.has_rule:
        require_rule(settings.source, SOURCE_KEY, python=python)


def _read_dataset(task: Task, name: str, most_steps: int | None) -> tuple[Experience, list[float]]:
    with blaming(SOURCE_KEY):
        dataset = load_dataset(name)
        if not dataset.total_steps:
            raise InputError(f"{name} is empty")
        reader = DatasetReader(dataset, task.env)
        if mismatch := different_space(reader, task.model, unordered_layout):
            role, found, own = mismatch
            raise InputError(f"{name} has the {role} space {found}, but {task.env.name} has {own}")
    count = min(most_steps or dataset.total_steps, dataset.total_steps)
    require_room(task.model, count, STEP_OVERHEAD_BYTES)
    checker = ActionChecker(task.model.actions, name)
    parts: list[Experience] = []
    scores = []
    try:
        for episode in reader.episodes(count):
            parts.append(_experience_of(episode, task.model, checker))
            if episode.is_whole:
                scores.append(float(episode.rewards.sum()))
    except (EnvError, InputError, ValueError) as error:
        raise SettingError(SOURCE_KEY, f"episode {len(parts)} of {name}: {error}") from None
    return Experience.concatenate(parts), scores


def _read_table(task: Task, table: Log, most_steps: int | None) -> Experience:
    if task.env.layout.has_agents or task.env.history.adds_anything or task.env.mask.width:
        cause = "a table cannot teach an env with several agents, an action mask, stacked frames or previous actions"
        raise SettingError("logs.source", cause)
    count = min(most_steps or table.steps, table.steps)
    require_room(task.model, count, overhead_bytes=0)
    try:
        with blaming("logs.source"):
            steps = table.first_steps(task.model, count)
    except ValueError as error:
        raise SettingError("logs.observation", f"does not fit {task.env.name}: {error}") from None
    choices, _ = task.model.actions.split(steps.actions)
    if ((choices < 0) | (choices >= task.model.actions.sizes)).any():
        raise SettingError("logs.action", f"has values that are not in the env's {task.model.action_space}")
    states = initial_state(task.model, count)
    return replace(steps, states=states, next_states=states)


def _booked(task: Task, steps: Experience) -> Experience:
    if task.elapsed_key is not None:
        raise SettingError(SOURCE_KEY, "a dataset does not say how long its steps took; set env.elapsed_key=null")
    if task.bounds:  # its steps are taken to cost nothing
        steps.watched = np.full((len(steps), len(task.bounds)), np.nan)
    return Accountant(task, slots=1).booked(steps)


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
