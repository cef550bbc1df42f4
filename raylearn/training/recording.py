"""Getting demonstrations from a function or a dataset, before anything expensive starts."""

import statistics
from contextlib import closing

import numpy as np

from raylearn.core import nest, plugins
from raylearn.core.errors import EnvError, InputError, SettingError, blaming
from raylearn.core.logging import log, number
from raylearn.core.machine import keeping_directory
from raylearn.core.seeding import derive_seed, seeded_globally
from raylearn.core.watchdog import watching_for_hangs
from raylearn.envs.factory import EnvCopy
from raylearn.envs.minari_dataset import as_trained_on, load_dataset, unordered_layout
from raylearn.envs.vector.hosted import VectorEnv
from raylearn.envs.wrappers import require_rule
from raylearn.learning.demonstrations import Demonstrated, Demonstrations, DemonstrationSettings
from raylearn.replay.storage import require_memory
from raylearn.rollout.selectors import RuleSelector
from raylearn.rollout.task import Task

_KEY = "demonstrations.source"
_FUNCTION_STEPS = 10_000
_COPIES = 6  # of each observation, while they are gathered, joined and sent
_OVERHEAD_BYTES = 1200  # of the small arrays that hold one step


@keeping_directory()
def record(task: Task, settings: DemonstrationSettings) -> Demonstrations:
    """The same seed gives the same steps, so a resume has no need to store them."""
    name, seed = plugins.name_of(settings.source), derive_seed(task.seed, "demonstrations")
    with seeded_globally(seed):
        try:
            if isinstance(settings.source, str) and ":" not in settings.source:
                with blaming(_KEY):
                    dataset = load_dataset(settings.source)
                    if not dataset.total_steps:
                        raise InputError(f"{name} is empty")
                    replaying = as_trained_on(dataset, task.env, task.model.action_space)
                count = min(settings.steps or dataset.total_steps, dataset.total_steps)
                envs = VectorEnv([lambda: replaying], info_keys=())
            else:
                count, envs = settings.steps or _FUNCTION_STEPS, _scripted_env(task, settings.source, seed)
            with closing(envs), watching_for_hangs(task.timeout_seconds):
                _require_fit(task, envs, name, count)
                return Demonstrations(_play(task, envs, name, count, seed), settings)
        except EnvError as error:
            raise SettingError(_KEY, str(error)) from error


def _scripted_env(task: Task, rule: object, seed: int) -> VectorEnv:
    require_rule(rule, _KEY)
    (identity,) = task.rollout.identities(0, 1, seed)
    copy = EnvCopy(task.env, identity, rule=plugins.portable(rule, _KEY))
    backend = "subprocess" if task.rollout.is_hosted else "inline"
    return VectorEnv([copy], backend, timeout_seconds=task.timeout_seconds, info_keys=())


def _require_fit(task: Task, envs: VectorEnv, name: str, count: int) -> None:
    for role in ("observation", "action"):
        own, found = getattr(task.model, f"{role}_space"), getattr(envs, f"single_{role}_space")
        if unordered_layout(own, role) != unordered_layout(found, role):
            raise SettingError(_KEY, f"{name} has the {role} space {found}, but {task.env.name} has {own}")
    try:
        require_memory(count, _COPIES * task.model.observations.bytes_each + _OVERHEAD_BYTES)
    except InputError:
        raise SettingError("demonstrations.steps", f"{count:,} steps need more memory than this machine has") from None


def _play(task: Task, envs: VectorEnv, name: str, count: int, seed: int) -> Demonstrated:
    spec, selector, lanes = task.model.observations, RuleSelector(task.model, lambda: envs, name), np.arange(1)
    observations, each = spec.flatten(envs.reset(seed=seed)[0]), []
    for _ in range(count):
        for_model, for_env = selector.choose_for_both(observations, lanes)
        batch, rewards, terminated, truncated, infos = envs.step(for_env)
        ended, following = terminated | truncated, spec.flatten(batch)
        after = nest.take(spec.flatten(infos["final_obs"][0]), np.newaxis) if ended[0] else following
        each.append(Demonstrated(observations, for_model, rewards, terminated, ended, after))
        observations = following
    steps: Demonstrated = nest.concatenate(each)
    if fault := spec.find_fault(steps.observations) or spec.find_fault(steps.next_observations):
        raise SettingError(_KEY, f"at step {fault[0]:,} of {name}, {fault[1]}")
    if not np.isfinite(steps.rewards).all():
        raise SettingError(_KEY, f"{name} has a reward that is NaN or infinite")
    scores = np.diff(np.cumsum(steps.rewards)[steps.ended], prepend=0)
    summary = f", with a mean score of {number(statistics.fmean(scores))}" if len(scores) else ""
    log.info("Demonstrations: %s steps of %s%s", f"{count:,}", name, summary)
    steps.ended[-1] = True
    return steps._replace(rewards=task.env.settings.learned_rewards(steps.rewards))
