"""The `learner` section."""

import math
from typing import Annotated, Literal, NamedTuple, TypeVar

from pydantic import Field

from raylearn.records.messages import Clock
from raylearn.settings.base import FIXED, REFILLS_REPLAY, AnyCase, Fraction, Positive, PositiveCount, Settings, at_most
from raylearn.settings.schedules import Scheduled, constant

OwnSettings = TypeVar("OwnSettings", bound=Settings)
ADAM_BETAS = (0.9, 0.999)
RMSPROP_DECAY = 0.99


class OptimizerRule(NamedTuple):
    lr: float
    is_adam: bool
    epsilon: float
    max_norm: float


class LearnerSettings(Settings):
    lr: Scheduled = constant(1e-3)
    """The learning rate. May be a schedule."""
    lr_decay: bool = True
    """Multiply it by the share of `stop.steps` or `stop.seconds` that is left, so that a run which is resumed
    with a larger budget learns again. Off if you give `lr` as a schedule."""
    gamma: Annotated[Fraction, REFILLS_REPLAY] = 0.99
    """The discount, for each step or for each unit of `env.elapsed_key`. The default follows the episodes' length."""
    normalize_returns: Annotated[bool, FIXED] = True
    """Learn values on a running scale of the returns. Scores and reported values keep the env's units."""
    in_reward_units: list[str] = Field(default=[])
    """Which of `dqn.huber_delta`, `replay.epsilon` and `a3c.entropy_weight` are in the rewards' units, and not on that
    scale. By default those that you set, unless you set `normalize_returns` too."""
    optimizer: Annotated[Literal["adam", "rmsprop"], AnyCase, FIXED] = "adam"
    """Adam with β = (0.9, 0.999), or RMSProp with decay 0.99."""
    optimizer_epsilon: Positive = 1e-8
    """Added to the optimizer's denominator."""
    max_grad_norm: Positive | None = 10.0
    """Gradients are scaled down to this norm. Null turns clipping off."""
    batch_size: Annotated[PositiveCount, at_most(10_000_000)] = 64
    """Steps in one update: the minibatch. A round is split evenly into minibatches of at most this, but never
    within a trajectory that must stay whole."""
    updates_per_call: Annotated[PositiveCount, at_most(100_000)] = 256
    """With replay: updates in one call to the learner. More is faster; fewer keeps priorities and weights fresher."""
    device: Annotated[str, AnyCase, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")] = "auto"
    """`auto` takes a GPU for images, an encoder of your own or over a million weights, unless the run is
    deterministic, and one that `resources.learner` reserves. Or `cpu`, `cuda`, `cuda:N`, `mps`."""
    replicas: Annotated[PositiveCount, at_most(256)] = 1
    """Learner actors that split each minibatch. On Ray only."""
    threads: Annotated[PositiveCount | None, at_most(1024)] = None
    """A learner's CPU threads. Null: 1, or its share of this machine's cores, up to 8, for convolutions and large
    layers. The compiled kernels use one, or two for SAC."""

    def on_real_device(self) -> "LearnerSettings":
        """Settles `auto`, in the learner's process."""
        if self.device != "auto":
            return self
        from raylearn.models.devices import choose_device  # loads PyTorch

        return self.model_copy(update={"device": choose_device(self.device, "learner.device").type})

    def on_scale(self, own: OwnSettings, reward_unit: float) -> OwnSettings:
        """An algorithm's settings as its loss needs them, where `reward_unit` is learned as 1."""
        scaled = {}
        for key in self.in_reward_units:
            section, _, name = key.partition(".")
            value = getattr(own, name, None)
            if section != "replay" and value:
                scaled[name] = value / reward_unit
        if not scaled:
            return own
        return own.model_copy(update=scaled)

    def rule(self, clock: Clock) -> OptimizerRule:
        lr = self.lr(clock.step)
        if self.lr_decay:
            lr *= max(0.0, 1 - clock.progress)
        return OptimizerRule(
            lr=lr,
            is_adam=self.optimizer == "adam",
            epsilon=self.optimizer_epsilon,
            max_norm=self.max_grad_norm or math.inf,
        )
