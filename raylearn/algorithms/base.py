"""What an algorithm says about itself."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Generic

from raylearn.algorithms.parts import Defaults, Parts
from raylearn.learning.loss import OwnSettings
from raylearn.records.messages import LONG_EPISODE_STEPS
from raylearn.settings.base import Settings as BaseSettings

OWN_SECTION = "algorithm_settings"


@dataclass(frozen=True)
class Facts:
    """What an algorithm's defaults may depend on."""

    steps: int
    """The steps in which the run should learn: its budget, or what a slow env gives in its first ten minutes."""
    is_slow: bool
    """A step of the env costs more than learning from it many times."""
    has_images: bool
    pixels: int
    """The number of entries in all of an observation's images."""
    can_standardize: bool
    """There are numeric inputs that `model.normalize_observations` would apply to."""
    feature_width: int
    """The number of inputs that are not images, with a one-hot code for each category."""
    has_continuous_actions: bool
    is_recurrent: bool
    can_be_compiled: bool
    """The model is one that the compiled path covers."""
    cores: int
    """The cores of the whole cluster."""
    workers: int | None
    """`rollout.workers`, if the user set it."""
    shards: int = 1
    """The value of `replay.shards`."""
    starts_trained: bool = False
    """The run starts from another run's weights, or from demonstrations."""
    has_grids_only: bool = False
    """The images are small planes of flags."""
    has_plain_convolutions: bool = False
    """There are images that `model.conv` would apply to."""
    step_seconds: float = 0.0
    """What a step of the env takes, as stated or measured in the trial. It is 0 if neither was done."""
    moving_share: float = 0.0
    """The share of the pixels that changed during the trial."""
    has_own_encoder: bool = False
    """`model.encoder` is set, and gets the observations as they are."""
    envs_per_worker: int | None = None
    """`rollout.envs_per_worker`, if the user set it or a batched simulator has that many copies."""
    is_batched: bool = False
    """The env steps all those copies at once."""
    budget_steps: int = 500_000
    """The steps of the whole run, or what its time allows."""
    episode_steps: int | None = None
    """About how long an episode is, if that is known. One that outlasted a long trial counts as a year of steps."""
    normalizes_returns: bool = True
    """False if the user has turned `learner.normalize_returns` off."""
    set_bytes: int = 0
    """The most memory that an observation's sets took in the trial."""
    has_agents: bool = False
    """The env has several agents."""
    is_competitive: bool = False
    """Teams that learn play against each other."""
    has_hidden_information: bool = False
    """Their game has chance, secrets or simultaneous moves."""
    has_gpu: bool = False
    """The learner has a GPU."""
    set_gradient_bytes: int = 0
    """About what the largest sets of the trial take for each step of a minibatch, while it is differentiated."""
    has_goals: bool = False
    """Replay can store the env's steps with other goals, in hindsight."""
    has_shared_luck: bool = False
    """Episodes with one seed had much of their rewards' noise in common, whatever their actions were."""
    choices: int = 0
    """The discrete choices, summed over the action's parts."""
    logged_steps: int = 0
    """The steps that a run without an env learns from."""

    @property
    def most_envs(self) -> int | None:
        """If episodes are long: how many copies can each get through one within the budget."""
        if self.episode_steps is None or self.episode_steps <= LONG_EPISODE_STEPS or self.is_batched:
            return None
        return max(1, self.budget_steps // self.episode_steps)


class Algorithm(ABC, Generic[OwnSettings]):
    """Names a loss, and how experience reaches it. Use a subclass as `algorithm: file.py:Class`."""

    Settings: ClassVar[type[BaseSettings]] = BaseSettings
    """The class of its own settings, which users give under `algorithm_settings`."""
    default_exploration: ClassVar[str | dict[str, Any]] = "stochastic_sampling"
    """A strategy's name, or an `exploration` section."""
    most_batched_copies: ClassVar[int | None] = None
    """A batched simulator that takes `num_envs` is asked for no more than this, unless the user says otherwise."""
    fewest_steps_per_env: ClassVar[int] = 2000
    """A run with many workers says so if its budget gives each env fewer steps than this."""
    steps_per_horizon_step: ClassVar[int] = 100
    """Beyond the algorithm's own horizon, the default discount looks one step ahead for so many steps of the budget."""
    section: ClassVar[str] = OWN_SECTION
    """The config section of its settings. A built-in has its own, which its subclasses keep for what they inherit."""

    @abstractmethod
    def parts(self, settings: OwnSettings) -> Parts:
        """Returns a `Replayed` or a `Queued`. It is called in each process, and should only put them together."""

    def defaults(self, settings: OwnSettings, facts: Facts) -> Defaults:
        """Returns values for the keys that the user left out, by section.

        The algorithm's own go under `self.section`. Those of its default strategy go under `exploration`, and apply
        only if the user sets no key of that section."""
        return {}

    def implied_defaults(self, settings: OwnSettings) -> dict[str, Defaults]:
        """By the key of one of its settings: the defaults that its value changes. The run announces these."""
        return {}

    def idle_settings(self, settings: OwnSettings, facts: Facts) -> dict[str, str]:
        """Maps each of its settings that means nothing to this run to the reason, such as "without model.lstm"."""
        return {}
