"""Refusing sizes that are each within their own limit, and too much together."""

from raylearn.algorithms.parts import Parts, Plan
from raylearn.config.schema import Config
from raylearn.core.errors import SettingError
from raylearn.models.spec import ModelSpec
from raylearn.process.machine import usable_memory_bytes
from raylearn.trial.inputs import MOST_OUTPUTS, require_at_most

_MOST_WEIGHTS = 1_000_000_000
_MOST_ENVS = 1_000_000
# The least that each takes, so that nothing is refused that could run.
_ACTOR_BYTES = 100e6
_ENV_PROCESS_BYTES = 20e6
_BYTES_PER_WEIGHT = 40  # the learner's vectors, and a checkpoint of them


def check_sizes(config: Config, model: ModelSpec) -> None:
    require_at_most("env.id", model.head_shape.last_width, MOST_OUTPUTS, "outputs for its actions")
    require_at_most("model.hidden", model.rough_size, _MOST_WEIGHTS, "weights")
    require_at_most(
        "rollout.envs_per_worker", config.rollout.workers * config.rollout.envs_per_worker, _MOST_ENVS, "envs"
    )


def check_memory(config: Config, plan: Plan, parts: Parts) -> None:
    """Refuses a run that cannot fit into this machine's memory."""
    task, rollout = plan.task, config.rollout
    actors = rollout.workers + (config.learner.replicas + config.replay.shards) * len(plan.tasks)
    if config.runtime == "ray":
        _require_memory("rollout.workers", actors * _ACTOR_BYTES, f"{actors:,} actors")
    if rollout.is_hosted:
        processes = rollout.workers * task.env_options.processes
        if rollout.vector == "ray":
            bytes_each = _ACTOR_BYTES
        else:
            bytes_each = _ENV_PROCESS_BYTES
        _require_memory("rollout.processes", processes * bytes_each, f"{processes:,} processes for envs")
    weights = task.model.rough_size
    _require_memory("model.hidden", weights * (_BYTES_PER_WEIGHT + 4 * rollout.workers), f"{weights:,} weights")
    observations, steps = task.model.observations, parts.steps_at_once(plan) * task.actions_per_step
    step_bytes = 2 * observations.bytes_each + 4 * observations.feature_width * task.model.is_compiled + 100
    step_bytes += plan.set_bytes
    what = f"the {steps:,} steps that one call holds, by learner.batch_size and the rollout's sizes,"
    _require_memory("rollout", steps * step_bytes, what)
    _check_minibatch_of_sets(config, plan, parts)


def _check_minibatch_of_sets(config: Config, plan: Plan, parts: Parts) -> None:
    key, steps = "learner.batch_size", parts.minibatch_steps(plan)
    if parts.learns_in_workers:
        key = "rollout.envs_per_worker"
        if config.runtime == "ray":  # where all workers differentiate at the same time
            steps *= config.rollout.workers
    what = f"the {steps:,} steps that are learned from at once, with sets as large as those of the trial,"
    _require_memory(key, steps * plan.set_gradient_bytes, what)


def _require_memory(key: str, needed_bytes: float, what: str) -> None:
    if needed_bytes > (usable_bytes := usable_memory_bytes()):
        cause = f"{what} need {needed_bytes / 1e9:,.1f} GB of memory, and this machine has {usable_bytes / 1e9:,.1f} GB"
        raise SettingError(key, cause)
