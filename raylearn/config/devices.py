"""Which device the learner asks for. What it gets is known only in its own process."""

import math

from raylearn.config.schema import Config
from raylearn.core.errors import SettingError
from raylearn.models.spec import ModelSpec

_SMALL_WEIGHTS = 1_000_000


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


def check_device(config: Config, device: str) -> None:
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
