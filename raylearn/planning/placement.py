"""The devices, threads and resources that each role asks for."""

import math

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


def is_cuda(planned: str) -> bool:
    return planned.startswith(("auto", "cuda"))


def shares_gpu(config: Config, learner_device: str) -> bool:
    """Whether workers can act on the learner's GPU."""
    return learner_device in ("auto", "cuda") and config.learner.replicas == 1 and reserved_gpus(config) <= 0.5


def reserved_gpus(config: Config) -> float:
    return config.resources.learner.get("GPU", 0) if config.runtime == "ray" else 0


def wants_free_gpu(config: Config, model: ModelSpec, learns_in_workers: bool) -> bool:
    is_small = not model.observations.images and not model.settings.encoder and model.rough_size < _SMALL_WEIGHTS
    is_left_open = config.learner.device == "auto" and config.resources.learner.get("GPU") != 0
    return is_left_open and not (is_small or learns_in_workers or config.deterministic)


def planned_device(config: Config, model: ModelSpec, learns_in_workers: bool, free_gpus: int) -> str:
    """`auto` is left for the learner to settle."""
    if config.learner.device != "auto":
        return config.learner.device
    takes_free_gpu = wants_free_gpu(config, model, learns_in_workers) and free_gpus >= config.learner.replicas
    return "auto" if takes_free_gpu or (reserved_gpus(config) and not learns_in_workers) else "cpu"


def check_device(config: Config, device: str, learns_in_workers: bool) -> None:
    if config.rollout.device == "cuda" and (learns_in_workers or config.deterministic):
        cause = "a GPU's sums do not repeat exactly" if config.deterministic else "these workers learn on their CPUs"
        raise SettingError("rollout.device", f"{cause}; use cpu")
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
    resources, task, learns_in_workers = config.resources, plan.task, parts.learns_in_workers
    acts_on_gpu = task.rollout.device != "cpu"
    learner_share = 0.5 if acts_on_gpu and config.learner.replicas == 1 else 1.0
    learner_resources = {**({"GPU": learner_share} if is_cuda(plan.learner.device) else {}), **resources.learner}
    worker_share = max(1, _GPU_PARTS // 2 // task.rollout.workers) / _GPU_PARTS
    worker_resources = {**({"GPU": worker_share} if acts_on_gpu else {}), **resources.worker}
    # Threads go to whoever computes the gradients, and never add up to more than the cores; the workers are mostly
    # idle while the learner is the slow one.
    cores = task.cores if _gains_from_threads(plan, parts) else 1
    most_threads = min(_MOST_THREADS, task.most_threads)
    worker_threads = min(most_threads, max(1, cores // task.rollout.workers)) if learns_in_workers else 1
    learner_threads = 1 if learns_in_workers else min(most_threads, max(1, cores // config.learner.replicas))
    worker_threads = max(1, int(resources.worker.get("CPU", worker_threads)))
    # A learner's heartbeat also tells it that the run is stopping, which cannot wait, and there are few learners.
    heartbeat_seconds = heartbeat.heartbeat_seconds(config.faults.timeout_seconds)
    return {
        "worker": Placement(worker_resources, worker_threads, heartbeat_seconds=heartbeat_seconds, runs_envs=True),
        "learner": Placement(
            learner_resources, config.learner.threads or learner_threads, sees_peer_gpus=config.learner.replicas > 1
        ),
        "replay": Placement(resources.replay),
        "evaluator": Placement(resources.evaluator, runs_envs=True),
    }
