"""Getting demonstrations from a function or a dataset, before anything expensive starts."""

import statistics
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np

from raylearn.algorithms.sizing import within
from raylearn.core import nest
from raylearn.core.errors import EnvError, InputError, SettingError, blaming
from raylearn.core.logging import log, number
from raylearn.core.seeding import derive_seed, seeded_globally
from raylearn.envs.batch import BatchEnv
from raylearn.envs.minari_dataset import DatasetReader, RecordedEpisode, load_dataset, unordered_layout
from raylearn.envs.opening import EnvOptions, open_envs
from raylearn.envs.rules import ActionChecker, require_rule
from raylearn.learning.demonstrations import FUNCTION_STEPS, LOGGED, Demonstrations, DemonstrationSettings
from raylearn.logs.log import Log
from raylearn.models.network import initial_state
from raylearn.models.spec import ModelSpec
from raylearn.process.machine import keeping_directory
from raylearn.process.watchdog import watching_for_hangs
from raylearn.records.experience import Experience
from raylearn.records.messages import Weights
from raylearn.replay.storage import require_memory
from raylearn.rollout.accountant import Accountant
from raylearn.rollout.behaviours import ApprenticeBehaviour, Behaviour, NetworkBehaviour, RuleBehaviour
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


def asked_steps(settings: DemonstrationSettings) -> int:
    """Of a rule's steps, those that the imitation plays."""
    if not settings.has_rule or not settings.updates:
        return 0
    return int(settings.asked_share * settings.rule_steps)


def check_source(settings: DemonstrationSettings, python: str | None) -> None:
    """Raises SettingError unless the source can be found. Nothing is played."""
    if settings.has_dataset and settings.source != LOGGED:
        with blaming(_KEY):
            load_dataset(str(settings.source))
    elif settings.has_rule:
        require_rule(settings.source, _KEY, python=python)


class Classroom(ExitStack):
    """A training env in this process, in which a rule plays or is asked. It is opened when it is first needed."""

    def __init__(self, tasks: Sequence[Task], settings: DemonstrationSettings) -> None:
        super().__init__()
        self._tasks = tasks
        self._settings = settings
        self._name = plugins.name_of(settings.source)
        self._seed = derive_seed(tasks[0].seed, "demonstrations")
        self._envs: BatchEnv | None = None

    @property
    def step_calls(self) -> int:
        return 0 if self._envs is None else self._envs.step_calls

    def demonstrate(self, has_long_episodes: bool) -> tuple[list[Experience], list[float]]:
        """Returns each policy's steps, and the scores of the episodes that ended. If the steps are only a small part
        of an episode, the rule plays the beginnings of several, which may differ in their season or scenario."""
        with self._playing() as envs:
            count = self._settings.steps or max(FUNCTION_STEPS, _FUNCTION_STEPS_PER_SLOT * envs.copies)
            _require_room(self._tasks[0].model, count, _OVERHEAD_BYTES // envs.copies)
            count -= asked_steps(self._settings)
            parts = 1
            if has_long_episodes and envs.copies == 1:
                parts = within(1, count / _SHORTEST_PART_STEPS, _MOST_PARTS)
            rules = [RuleBehaviour(task.model, self._name) for task in self._tasks]
            each, scores = self._play(envs, rules, count, range(self._seed, self._seed + parts))
        for task, steps in zip(self._tasks, each):
            if steps is None:
                raise SettingError(_KEY, f"no agent of the policy {task.policy!r} acted in {count:,} steps of the rule")
        return [steps for steps in each if steps is not None], scores

    def ask(self, weights: Sequence[Weights], count: int, lesson: int) -> list[Experience | None]:
        """These weights play as they would in training, and the steps have the rule's actions in place of theirs."""
        with self._playing() as envs:
            apprentices = []
            for task, own in zip(self._tasks, weights):
                network = NetworkBehaviour(task.model, own, samples=True in task.model.head.sampling_choices)
                apprentices.append(ApprenticeBehaviour(network, RuleBehaviour(task.model, self._name)))
            each, _ = self._play(envs, apprentices, count, [derive_seed(self._seed, lesson)])
        return each

    @contextmanager
    def _playing(self) -> Iterator[BatchEnv]:
        task = self._tasks[0]
        try:
            if self._envs is None:
                self.enter_context(seeded_globally(self._seed))
                require_rule(self._settings.source, _KEY, python=task.env.settings.python)
                identities = task.rollout.identities(0, 1, self._seed)
                options = EnvOptions(task.rollout.local_backend, 1, task.timeout_seconds)
                rule = plugins.portable(self._settings.source, _KEY)
                self._envs = open_envs(task.env, identities, options, rule=rule, watch=task.watch)
                self.callback(self._envs.close)
            with watching_for_hangs(task.timeout_seconds):
                yield self._envs
        except EnvError as error:
            raise SettingError(_KEY, str(error)) from error

    def _play(
        self, envs: BatchEnv, behaviours: Sequence[Behaviour], count: int, seeds: Sequence[int]
    ) -> tuple[list[Experience | None], list[float]]:
        """Plays an equal part of `count` steps from each seed."""
        recorders = []
        for behaviour in behaviours:
            behaviour.begin(envs, range(seeds[0], seeds[0] + envs.slots))
            recorders.append(Recorder(envs, self._name, behaviour))
        collector = Collector(envs, recorders)
        played: list[list[Experience]] = [[] for _ in recorders]
        for part, seed in enumerate(seeds):
            collector.reset(seed)
            collector.play(len(range(part, count, len(seeds))), timestep=0)
            for recorder, own in zip(recorders, played):
                if (experience := recorder.finish(timestep=0, version=0)) is not None:
                    own.append(_in_one_slot(experience))
        each = [
            Accountant(task, slots=1).booked(Experience.concatenate(own)) if own else None
            for task, own in zip(self._tasks, played)
        ]
        return each, [score for recorder in recorders for score in recorder.take_report().scores]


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
    return Experience.concatenate(parts), scores


def _read_table(task: Task, table: Log, most_steps: int | None) -> Experience:
    if task.env.layout.has_agents or task.env.history.adds_anything or task.env.mask.width:
        cause = "a table cannot teach an env with several agents, an action mask, stacked frames or previous actions"
        raise SettingError("logs.source", cause)
    count = min(most_steps or table.steps, table.steps)
    _require_room(task.model, count, overhead_bytes=0)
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
        raise SettingError(_KEY, "a dataset does not say how long its steps took; set env.elapsed_key=null")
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


def _require_room(model: ModelSpec, steps: int, overhead_bytes: int) -> None:
    try:
        require_memory(steps, _COPIES * model.observations.bytes_each + overhead_bytes)
    except InputError:
        raise SettingError("demonstrations.steps", f"{steps:,} steps need more memory than this machine has") from None
