"""The `ray` and `resources` sections."""

from typing import Annotated

from pydantic import AfterValidator, Field

from raylearn.settings.base import Integer, NonNegative, Positive, Settings
from raylearn.settings.needs import Needs

_RAY_NAMES = {"cpu": "CPU", "cpus": "CPU", "num_cpus": "CPU", "gpu": "GPU", "gpus": "GPU", "num_gpus": "GPU"}
_DEVICES = ("GPU", "TPU", "NPU", "HPU", "neuron_cores")


def _with_ray_names(amounts: dict[str, float]) -> dict[str, float]:
    renamed = {_RAY_NAMES.get(name.lower(), name): amount for name, amount in amounts.items()}
    if any(amount > 1 and amount % 1 for name, amount in renamed.items() if name in _DEVICES):
        raise ValueError("Ray takes fractions of a device only below 1")
    return renamed


Amounts = Annotated[dict[str, NonNegative], AfterValidator(_with_ray_names)]


class RaySettings(Settings):
    address: str | None = None
    """A cluster to join. Null: the Ray that this process has joined, else `RAY_ADDRESS`, else a new one
    on this machine."""
    dashboard: bool = True
    """Give a new Ray its dashboard."""
    object_store_bytes: Annotated[Integer, Field(ge=80_000_000, le=10**14)] | None = None
    """The size of a new Ray's object store. Null leaves it to Ray."""
    wait_seconds: Positive = 120.0
    """How long actors may wait for resources, as when a cluster scales up."""


class ResourceSettings(Settings):
    worker: Amounts = Field(default={})
    """What each worker reserves, such as `{CPU: 1}`: `CPU`, `GPU`, `memory` in bytes, or custom resources.
    By default no role reserves anything, so a run fits on any cluster."""
    learner: Amounts = Field(default={})
    """What each learner reserves. A CUDA learner reserves one GPU unless this names an amount."""
    replay: Amounts = Field(default={})
    """What each replay shard reserves."""
    evaluator: Amounts = Field(default={})
    """What the evaluator reserves."""
    env: Annotated[Amounts, Needs.ENVS_ON_RAY] = Field(default={})
    """What each env reserves, with `rollout.vector: ray`."""
