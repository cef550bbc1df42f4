"""Playing a rule in a training env, and asking it about the steps that its imitation plays."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np

from raylearn.algorithms.sizing import within
from raylearn.core.errors import EnvError, SettingError
from raylearn.core.seeding import derive_seed, seeded_globally
from raylearn.envs.batch import BatchEnv
from raylearn.envs.opening import EnvOptions, open_envs
from raylearn.envs.rules import require_rule
from raylearn.learning.demonstrations import (
    FUNCTION_STEPS,
    SOURCE_KEY,
    STEP_OVERHEAD_BYTES,
    DemonstrationSettings,
    require_room,
)
from raylearn.process.watchdog import watching_for_hangs
from raylearn.records.experience import Experience
from raylearn.records.messages import Weights
from raylearn.rollout.accountant import Accountant
from raylearn.rollout.behaviours import ApprenticeBehaviour, Behaviour, NetworkBehaviour, RuleBehaviour
from raylearn.rollout.collector import Collector
from raylearn.rollout.recorder import Recorder
from raylearn.rollout.task import Task
from raylearn.settings import plugins

_FUNCTION_STEPS_PER_SLOT = 200  # a batched simulator of a fixed size should get beyond its episodes' first steps
_SHORTEST_PART_STEPS = 400
_MOST_PARTS = 10


def asked_steps(settings: DemonstrationSettings) -> int:
    """Of a rule's steps, those that the imitation plays."""
    if not settings.has_rule or not settings.updates:
        return 0
    return int(settings.asked_share * settings.rule_steps)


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
            require_room(self._tasks[0].model, count, STEP_OVERHEAD_BYTES // envs.copies)
            count -= asked_steps(self._settings)
            parts = 1
            if has_long_episodes and envs.copies == 1:
                parts = within(1, count / _SHORTEST_PART_STEPS, _MOST_PARTS)
            rules = [RuleBehaviour(task.model, self._name) for task in self._tasks]
            each, scores = self._play(envs, rules, count, range(self._seed, self._seed + parts))
        for task, steps in zip(self._tasks, each):
            if steps is None:
                raise SettingError(
                    SOURCE_KEY, f"no agent of the policy {task.policy!r} acted in {count:,} steps of the rule"
                )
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
                require_rule(self._settings.source, SOURCE_KEY, python=task.env.settings.python)
                identities = task.rollout.identities(0, 1, self._seed)
                options = EnvOptions(task.rollout.local_backend, 1, task.timeout_seconds)
                rule = plugins.portable(self._settings.source, SOURCE_KEY)
                self._envs = open_envs(task.env, identities, options, rule=rule, watch=task.watch)
                self.callback(self._envs.close)
            with watching_for_hangs(task.timeout_seconds):
                yield self._envs
        except EnvError as error:
            raise SettingError(SOURCE_KEY, str(error)) from error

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
