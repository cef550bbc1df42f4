"""The devices, threads and resources that each role asks for."""

import math
from dataclasses import dataclass

from raylearn.algorithms.parts import Parts, Plan
from raylearn.config.schema import Config
from raylearn.core.errors import SettingError
from raylearn.models.spec import ModelSpec
from raylearn.process import heartbeat
from raylearn.runtime.calls import Placement

_SMALL_WEIGHTS = 1_000_000
_MOST_THREADS = 8
_GPU_PARTS = 10_000  # the finest that Ray counts in
_THREADED_PRODUCTS = 20_000_000  # in a minibatch's forward pass


@dataclass(frozen=True)
class Machine:
    cores: int
    """Those of the whole cluster."""
    can_grow: bool = False
    """The run has joined a cluster."""
    has_free_gpus: bool = False
    """The run's learners want GPUs, and the runtime has enough."""


def is_cuda(planned: str) -> bool:
    return planned.startswith(("auto", "cuda"))


def shares_gpu(config: Config, learner_device: str) -> bool:
    """Whether workers can act on the learner's GPU."""
    return learner_device in ("auto", "cuda") and config.learner.replicas == 1 and reserved_gpus(config) <= 0.5


def reserved_gpus(config: Config) -> float:
    if config.runtime == "local":
        return 0
    return config.resources.learner.get("GPU", 0)


def wants_free_gpu(config: Config, model: ModelSpec, learns_in_workers: bool) -> bool:
    is_small = not model.observations.images and not model.settings.encoder and model.rough_size < _SMALL_WEIGHTS
    is_left_open = config.learner.device == "auto" and config.resources.learner.get("GPU") != 0
    return is_left_open and not (is_small or learns_in_workers or config.deterministic)


def planned_device(config: Config, machine: Machine, learns_in_workers: bool) -> str:
    """`auto` is left for the learner to settle."""
    if config.learner.device != "auto":
        return config.learner.device
    if machine.has_free_gpus or (reserved_gpus(config) and not learns_in_workers):
        return "auto"
    return "cpu"


def check_device(config: Config, device: str, learns_in_workers: bool) -> None:
    if config.rollout.device == "cuda" and config.deterministic:
        raise SettingError("rollout.device", "a GPU's sums do not repeat exactly; use cpu")
    if config.rollout.device == "cuda" and learns_in_workers:
        raise SettingError("rollout.device", "these workers learn on their CPUs; use cpu")
    kind, _, index = device.partition(":")
    if kind == "cpu":
        return
    if config.deterministic:
        raise SettingError("deterministic", "a GPU's sums do not repeat exactly; set learner.device=cpu")
    if kind == "mps" and config.learner.replicas > 1:
        raise SettingError("learner.replicas", "PyTorch cannot sum over replicas on mps")
    share = config.resources.learner.get("GPU", 1)
    if config.learner.replicas > 1 and share < 1:
        raise SettingError("resources.learner", "each replica needs a whole GPU, since NCCL refuses to share one")
    if config.runtime == "ray" and share and int(index or 0) >= math.ceil(share):
        cure = "use cuda, and choose among the GPUs with CUDA_VISIBLE_DEVICES"
        raise SettingError("learner.device", f"Ray shows the learner only the GPU that it reserves; {cure}")


def _gains_from_threads(plan: Plan, parts: Parts) -> bool:
    """PyTorch's convolutions do, and its large matrix products. The kernels do not use these threads."""
    model = plan.task.model
    if parts.objective.is_compiled(plan.task, plan.learner):
        return False
    if model.observations.images:
        return True
    return not parts.learns_in_workers and plan.learner.batch_size * model.rough_size >= _THREADED_PRODUCTS


def placements_of(config: Config, plan: Plan, parts: Parts) -> dict[str, Placement]:
    resources, task = config.resources, plan.task
    workers, replicas = task.rollout.workers, config.learner.replicas
    learner_resources: dict[str, float] = {}
    worker_resources: dict[str, float] = {}
    if is_cuda(plan.learner.device):
        learner_resources["GPU"] = 1.0
    if task.rollout.device != "cpu":  # the workers share half a GPU
        worker_resources["GPU"] = max(1, _GPU_PARTS // 2 // workers) / _GPU_PARTS
        if learner_resources and replicas == 1:
            learner_resources["GPU"] = 0.5

    # Threads go to whoever computes the gradients, and never add up to more than the cores; the workers are mostly
    # idle while the learner is the slow one.
    worker_threads = learner_threads = 1
    if _gains_from_threads(plan, parts):
        most_threads = min(_MOST_THREADS, task.most_threads)
        if parts.learns_in_workers:
            worker_threads = min(most_threads, max(1, task.cores // workers))
        else:
            learner_threads = min(most_threads, max(1, task.cores // replicas))
    return {
        "worker": Placement(
            resources={**worker_resources, **resources.worker},
            threads=max(1, int(resources.worker.get("CPU", worker_threads))),
            heartbeat_seconds=heartbeat.heartbeat_seconds(config.faults.timeout_seconds),
            runs_envs=True,
        ),
        # It keeps the quick heartbeat, which also tells it that the run is stopping, and there are few learners.
        "learner": Placement(
            resources={**learner_resources, **resources.learner},
            threads=config.learner.threads or learner_threads,
            sees_peer_gpus=replicas > 1,
        ),
        "replay": Placement(resources.replay),
        "evaluator": Placement(resources.evaluator, runs_envs=True),
    }
