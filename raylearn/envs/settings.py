"""The `env` section."""

import os
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import (
    Field,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from raylearn.core.errors import SettingError
from raylearn.settings.base import (
    FIXED,
    REFILLS_REPLAY,
    RESETS_BEST,
    Count,
    NonNegative,
    Number,
    Positive,
    PositiveCount,
    Settings,
    at_most,
)
from raylearn.settings.needs import Needs
from raylearn.settings.plugins import Reference
from raylearn.settings.schedules import ScheduledNumber

AUTO = "auto"
NO_ENV = "(logs)"
"""The `env.id` of a run that learns from logs alone."""
SLOW_STEP_SECONDS = 0.005
_LARGEST_REWARD = 1e30  # so that sums of rewards stay finite in float32


Pair = tuple[Number, Number]


class WrapperSettings(Settings):
    type: Reference
    kwargs: dict[str, Any] = Field(default={})

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, source: Any) -> Any:
        if isinstance(source, str) or callable(source):
            return {"type": source}
        return source


class AtariSettings(Settings):
    preprocess: bool = True
    """Apply the settings of this section to Atari games. False gives the game as it is."""
    noop_max: Annotated[Count, at_most(10_000)] = 30
    """A game starts with up to this many no-ops."""
    frame_skip: Annotated[PositiveCount, at_most(1000)] = 4
    """Frames an action lasts; the last two are max-pooled."""
    size: Annotated[PositiveCount, at_most(1024)] = 84
    """The side of the square that frames are scaled to."""
    grayscale: bool = True
    """Drop the colours."""
    fire_on_reset: bool = True
    """Press FIRE at a game's start, in games that have it."""
    fire_first: bool = False
    """Press it for one frame before the no-ops, as ale-py's vector env does, and not for one step after them (on
    with `rollout.vector: native`)."""
    terminal_on_life_loss: bool = True
    """For learning, a lost life ends the return. Scores are for whole games all the same."""


class EnvSettings(Settings):
    id: Annotated[Reference, REFILLS_REPLAY, RESETS_BEST]
    """A Gymnasium id, `module:Id-v0`, `module:ClassOrFactory` or `file.py:ClassOrFactory`."""
    kwargs: Annotated[dict[str, Any], REFILLS_REPLAY, RESETS_BEST] = Field(default={})
    """Passed to the env's constructor. Each env gets its own copy."""
    python: str | None = None
    """The interpreter of another environment, in which the simulator and your rules then run. That needs only NumPy and
    its own gym or Gymnasium."""
    wrappers: Annotated[list[WrapperSettings], REFILLS_REPLAY, RESETS_BEST] = Field(default=[])
    """Applied in order. Each is a name in `gymnasium.wrappers`, `module:Class`, or `{type, kwargs}`."""
    schedules: dict[str, ScheduledNumber] = Field(default={})
    """`{attribute: schedule}`, set on the training envs before each block of steps. Evaluation does not see it."""
    mask_key: Annotated[str | None, REFILLS_REPLAY, RESETS_BEST] = AUTO
    """Where the action mask is, if not under `action_mask`: a key of `info` or of the observation, or a method of the
    env. `auto` takes `action_masks`, and refuses an env with anything else that looks like a mask. Null: only
    `action_mask` and `action_masks()` count."""
    read_action_masks: Annotated[bool, FIXED] = True
    """Take the legal actions from the env's `action_masks()`, if it has that method."""
    replace_normalizers: Annotated[bool, FIXED] = True
    """Take Gymnasium's `NormalizeObservation` and `NormalizeReward` out of the env, and turn on
    `model.normalize_observations` and `learner.normalize_returns` in their place. A new run refuses an env from which
    they cannot be taken out. False leaves them in."""
    max_episode_steps: Annotated[PositiveCount | None, RESETS_BEST] = None
    """A time limit, in place of the registered one."""
    step_seconds: NonNegative | None = None
    """What one step of one copy takes, which some defaults follow. Null: it is measured in the trial, unless the run is
    deterministic."""
    episode_steps: Annotated[PositiveCount | None, at_most(10**12)] = None
    """About how many steps an episode has, which the number of copies and the evaluations follow. If you leave it out,
    the trial plays one episode to find out. Null: it is unknown."""
    elapsed_key: Annotated[str | None, REFILLS_REPLAY] = AUTO
    """The number in `info` that says how long a step took in the simulator's time. `learner.gamma` is then for each
    unit of that time. `auto` takes the clock of a `Simulation` that gives one. Null: all steps are equally long."""
    action_range: Annotated[Literal["auto"] | Pair | list[Pair | None] | None, FIXED] = "auto"
    """The useful range of continuous actions: `[low, high]` for all entries, or a list with such a pair or null for
    each. `auto` finds it where the declared bounds are very wide. Null: the declared bounds."""
    frame_stack: Annotated[PositiveCount, at_most(1024), FIXED] = 1
    """Observe this many of the latest observations (4 for Atari)."""
    previous_action: Annotated[bool, FIXED] = False
    """Observe the latest action too, for a model with memory."""
    previous_reward: Annotated[bool, FIXED] = False
    """Observe the latest raw reward too. `policy.act` then needs `reward=`."""
    clip_rewards: Annotated[bool, REFILLS_REPLAY] = False
    """Learn from rewards clipped to [-1, 1] (on for Atari). Scores stay raw."""
    reward_scale: Annotated[Positive, REFILLS_REPLAY] = 1.0
    """Learn from rewards multiplied by this. Scores stay raw."""
    atari: Annotated[AtariSettings, REFILLS_REPLAY, RESETS_BEST, Needs.ATARI] = AtariSettings()

    @field_validator("id", mode="before")
    @classmethod
    def _refuse_instance(cls, source: Any) -> Any:
        if hasattr(source, "step") and not isinstance(source, type):
            cause = "a run needs many envs, so give its id, its class, or a function that makes a new one each time"
            raise SettingError("", f"is an instance of {type(source).__name__}; {cause}")
        return source

    @field_validator("python", mode="before")
    @classmethod
    def _locate_interpreter(cls, source: Any, fields: ValidationInfo) -> Any:
        """Links stay as they are, since a virtual environment's interpreter is one."""
        if source is not None and not isinstance(fields.data.get("id", ""), str):
            raise SettingError("", "needs an env.id that is a name, such as file.py:Class")
        if isinstance(source, str | os.PathLike) and os.sep in str(source):
            return os.path.abspath(os.path.expanduser(source))
        return source

    @field_validator("action_range", mode="wrap")
    @classmethod
    def _explain_range(cls, source: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        try:
            return validate(source)
        except ValidationError:
            raise ValueError(
                "should be [low, high] in finite numbers, or a list of such a pair or null for each entry"
            ) from None

    @property
    def is_costly(self) -> bool:
        return (self.step_seconds or 0.0) > SLOW_STEP_SECONDS

    def learned_rewards(self, raw: np.ndarray) -> np.ndarray:
        if self.clip_rewards:
            raw = raw.clip(-1, 1)
        scaled = raw * self.reward_scale
        return scaled.clip(-_LARGEST_REWARD, _LARGEST_REWARD).astype(np.float32)
