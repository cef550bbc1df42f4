"""What a loss is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

from raylearn.core.errors import TrainingError
from raylearn.exploration.frameworks import Tensor
from raylearn.learning.batches import Inputs, Steps, Targets, Trajectories, Transitions
from raylearn.models.predictions import Prediction
from raylearn.settings.base import Settings

OwnSettings = TypeVar("OwnSettings", bound=Settings)
Method = TypeVar("Method", bound=Callable[..., object])
_RUN_METRICS = {"format_version", "steps", "episodes", "updates", "samples", "restarts", "train_seconds", "train_score"}
_RUN_METRICS |= {"episode_length", "steps_per_second", "updates_per_second", "replay_size", "samples_per_insert"}
_RUN_METRICS |= {"loss", "grad_norm", "lr", "policy_lag", "return_scale", "state_value", "staleness"}
_RUN_METRICS |= {"dropped_gradients", "epsilon", "temperature", "noise_std", "parameter_noise_std", "novelty_bonus"}
_RUN_METRICS |= {"reward_per_step", "simulator_calls", "cancelled_noise"}


def require_own_names(metrics: Iterable[str]) -> None:
    for name in metrics:
        if name in _RUN_METRICS or name.startswith(("evaluation_", "busy_")):
            raise TrainingError(f"the metric {name!r} is one of the run's own; choose another name")


class Network(Protocol):
    """The model, as a loss sees it."""

    @property
    def updates(self) -> int:
        """How many updates the online network has had."""

    def __call__(self, observations: Inputs) -> Prediction: ...
    def frozen(self, observations: Inputs) -> Prediction:
        """Predicts without a gradient."""

    def return_logits(self, observations: Inputs, actions: Tensor, beside: tuple[Inputs, Tensor]) -> Tensor:
        """[batch, 2, atoms]: each categorical critic's distribution of the return that follows these actions. The
        observations and actions `beside` them share in the statistics that its layers are normalized by."""


class Losses(NamedTuple):
    """What a loss returns for one minibatch."""

    loss: Tensor
    """A scalar to minimize: a mean over the rows, so that replicas can split them."""
    metrics: Mapping[str, Tensor] = {}
    """Tensors whose means are logged under these names."""
    errors: Tensor | None = None
    """A loss for replay gives an error for each row. Their sizes are the new priorities."""


class Loss(ABC, Generic[OwnSettings]):
    """Rewards and values reach a loss on the scale that is learned, so it need not know that there is one."""

    in_reward_units: ClassVar[tuple[str, ...]] = ()
    """The metrics to convert back from that scale."""

    def __init__(self, settings: OwnSettings) -> None:
        self.settings = settings

    @abstractmethod
    def __call__(self, online: Network, target: Network, batch: Any, step: int) -> Losses:
        """`target` has no gradient; without a target network it has the online weights. `step` is the run's."""

    def in_env_units(self, metrics: dict[str, float], reward_unit: float) -> dict[str, float]:
        return {name: value * reward_unit if name in self.in_reward_units else value for name, value in metrics.items()}


class TransitionLoss(Loss[OwnSettings]):
    """Learns from replay."""

    @abstractmethod
    def __call__(self, online: Network, target: Network, batch: Transitions, step: int) -> Losses: ...


def takes_tensors(targets: Method) -> Method:
    """Marks a `targets` that works on tensors as it does on arrays, so that fresh targets need not leave a GPU. An
    override without the mark gets NumPy."""
    targets.takes_tensors = True  # type: ignore[attr-defined]
    return targets


class TrajectoryLoss(Loss[OwnSettings], Generic[OwnSettings, Targets]):
    """Learns from trajectories in two stages: `targets` reads them in order, and the loss their shuffled steps."""

    @abstractmethod
    def targets(self, trajectories: Trajectories) -> Targets:
        """A NumPy array of [time, sequence, ...], or a named tuple or dict of such arrays."""

    @abstractmethod
    def __call__(self, online: Network, target: Network, batch: Steps[Targets], step: int) -> Losses: ...

    def describe(self, trajectories: Trajectories, targets: Targets) -> dict[str, float]:
        """Metrics of the first stage."""
        return {}
