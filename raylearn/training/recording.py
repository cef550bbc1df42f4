"""Getting demonstrations from a function or a dataset, before anything expensive starts."""

import statistics
from contextlib import closing
from dataclasses import replace

import numpy as np

from raylearn.algorithms.sizing import within
from raylearn.core.errors import EnvError, InputError, SettingError, blaming
from raylearn.core.logging import log, number
from raylearn.core.seeding import derive_seed, seeded_globally
from raylearn.envs.adapters.single import SingleEnvs
from raylearn.envs.batch import BatchEnv
from raylearn.envs.minari_dataset import as_trained_on, load_dataset, unordered_layout
from raylearn.envs.opening import EnvOptions, open_envs
from raylearn.envs.vector.hosted import VectorEnv
from raylearn.envs.wrappers import require_rule
from raylearn.learning.demonstrations import FUNCTION_STEPS, Demonstrations, DemonstrationSettings
from raylearn.models.spec import ModelSpec
from raylearn.process.machine import keeping_directory
from raylearn.process.watchdog import watching_for_hangs
from raylearn.records.experience import Experience
from raylearn.replay.storage import require_memory
from raylearn.rollout.collector import Collector
from raylearn.rollout.recorder import Choice, Recorder, Situation
from raylearn.rollout.selectors import RuleSelector
from raylearn.rollout.task import Task
from raylearn.settings import plugins
from raylearn.spaces.observations import Observations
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
    name, seed = plugins.name_of(settings.source), derive_seed(task.seed, "demonstrations")
    with seeded_globally(seed):
        try:
            if settings.has_dataset:
                with blaming(_KEY):
                    dataset = load_dataset(name)
                    if not dataset.total_steps:
                        raise InputError(f"{name} is empty")
                    replaying = as_trained_on(dataset, task.env, task.model.action_space)
                count = min(settings.steps or dataset.total_steps, dataset.total_steps)
                envs: BatchEnv = SingleEnvs(VectorEnv([lambda: replaying], info_keys=()))
            else:
                require_rule(settings.source, _KEY)
                options = EnvOptions(task.rollout.local_backend, 1, task.timeout_seconds)
                rule = plugins.portable(settings.source, _KEY)
                envs = open_envs(task.env, task.rollout.identities(0, 1, seed), options, rule=rule)
                count = settings.steps or max(FUNCTION_STEPS, _FUNCTION_STEPS_PER_SLOT * envs.slots)
            with closing(envs), watching_for_hangs(task.timeout_seconds):
                _require_fit(task, envs, name, count)
                is_split = has_long_episodes and settings.has_rule and envs.slots == 1
                parts = within(1, count / _SHORTEST_PART_STEPS, _MOST_PARTS) if is_split else 1
                return Demonstrations(_collect(task, envs, name, count, seed, parts), settings)
        except EnvError as error:
            raise SettingError(_KEY, str(error)) from error


def check_source(settings: DemonstrationSettings) -> None:
    """Raises SettingError unless the source can be found. Nothing is played."""
    if settings.has_dataset:
        with blaming(_KEY):
            load_dataset(str(settings.source))
    elif settings.has_rule:
        require_rule(settings.source, _KEY)


def _require_fit(task: Task, envs: BatchEnv, name: str, count: int) -> None:
    if mismatch := different_space(envs, task.model, unordered_layout):
        role, found, own = mismatch
        raise SettingError(_KEY, f"{name} has the {role} space {found}, but {task.env.name} has {own}")
    try:
        require_memory(count, _COPIES * task.model.observations.bytes_each + _OVERHEAD_BYTES // envs.slots)
    except InputError:
        raise SettingError("demonstrations.steps", f"{count:,} steps need more memory than this machine has") from None


class _Teacher:
    """A rule or a dataset as a `Behaviour`, with a model whose outputs are all 0."""

    def __init__(self, model: ModelSpec, envs: BatchEnv, name: str) -> None:
        self._envs, self._selector, self._width = envs, RuleSelector(model, name), model.head_shape.output_width

    def forward(self, observations: Observations, states: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
        return np.zeros((len(next(iter(observations.values()))), self._width), np.float32), states

    def choose(self, situation: Situation, timestep: int) -> Choice:
        actions, env_actions = self._selector.select_for_both(self._envs, situation.observations, situation.env_ids)
        return Choice(actions, env_actions, np.zeros(len(situation.env_ids), np.float32), situation.outputs)

    def on_episode_start(self, slots: np.ndarray) -> None:
        """The envs restart the rule themselves."""


def _collect(task: Task, envs: BatchEnv, name: str, count: int, seed: int, parts: int) -> Experience:
    recorder = Recorder(envs, name, task.model, _Teacher(task.model, envs, name))
    collector = Collector(envs, [recorder])
    played = []
    for part in range(parts):
        collector.reset(seed + part)
        collector.play(len(range(part, count, parts)), timestep=0)
        experience = recorder.finish(timestep=0, version=0)
        assert experience is not None
        experience.ended[-1] = True
        played.append(experience)
    steps = Experience.concatenate(played)
    scores = recorder.take_report().scores
    summary = f", with a mean score of {number(statistics.fmean(scores))}" if scores else ""
    log.info("Demonstrations: %s steps of %s%s", f"{len(steps):,}", name, summary)
    steps = steps.take(np.argsort(steps.env_ids, kind="stable"))
    steps.ended |= np.diff(steps.env_ids, append=-1) != 0
    return replace(steps, env_ids=0 * steps.env_ids, rewards=task.env.settings.learned_rewards(steps.rewards))
