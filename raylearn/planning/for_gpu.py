"""The defaults of a run that learns from large pictures on a GPU. They follow the machine's cores."""

from dataclasses import replace
from typing import NamedTuple

from raylearn.algorithms.base import Facts
from raylearn.algorithms.parts import Defaults
from raylearn.algorithms.sizing import FEWEST_STEPS_PER_ENV, has_large_pictures, within
from raylearn.config.schema import Config

_FEWEST_CORES = 8
_CORES_PER_WORKER = 4
_SPARE_CORES = 2  # for the learner and the driver
_MOST_ENVS_PER_WORKER = 64


class GpuSizing(NamedTuple):
    facts: Facts
    """What the algorithm's own defaults should assume."""
    defaults: Defaults


def sized_for_gpu(given: Config, facts: Facts, is_one_machine: bool) -> GpuSizing:
    """A few workers act on the GPU, each for half of its envs while processes of its own step the other half."""
    is_arranged = given.rollout.model_fields_set - {"block_steps"} or given.resources.model_dump(exclude_defaults=True)
    is_plain = not (facts.is_slow or facts.is_batched or facts.has_agents or facts.most_envs)
    can_share_gpu = is_one_machine and given.learner.replicas == 1 and facts.cores >= _FEWEST_CORES
    if is_arranged or not (is_plain and can_share_gpu and has_large_pictures(facts)):
        return GpuSizing(facts, {})
    workers = 1
    if given.runtime == "ray":
        workers = within(1, facts.cores / _CORES_PER_WORKER, 8)
    processes = min(16, (facts.cores - _SPARE_CORES) // workers)
    # An even number of processes with equal numbers of envs can form two halves.
    processes += processes % 2
    envs = processes * within(
        1, facts.steps / FEWEST_STEPS_PER_ENV / workers / processes, _MOST_ENVS_PER_WORKER // processes
    )
    rollout = {"workers": workers, "envs_per_worker": envs, "processes": processes, "ready_envs": envs // 2}
    rollout_defaults = {**rollout, "vector": "shared_memory", "device": "auto"}
    return GpuSizing(replace(facts, workers=workers, envs_per_worker=envs), {"rollout": rollout_defaults})
