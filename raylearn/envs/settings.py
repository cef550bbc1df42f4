"""The `env` section."""

from typing import Any

from pydantic import Field, model_validator

from raylearn.core.plugins import Reference
from raylearn.core.settings import Count, Positive, PositiveCount, Settings


class WrapperSettings(Settings):
    type: Reference
    kwargs: dict[str, Any] = Field(default={})

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, source: Any) -> Any:
        return {"type": source} if isinstance(source, str) or callable(source) else source


class AtariSettings(Settings):
    preprocess: bool = True
    """Apply the settings of this section to Atari games. False gives the game as it is."""
    noop_max: Count = 30
    """A game starts with up to this many no-ops."""
    frame_skip: PositiveCount = 4
    """Frames an action lasts; the last two are max-pooled."""
    size: PositiveCount = 84
    """The side of the square that frames are scaled to."""
    grayscale: bool = True
    """Drop the colours."""
    fire_on_reset: bool = True
    """Press FIRE at a game's start, in games that have it."""
    terminal_on_life_loss: bool = True
    """For learning, a lost life ends the return. Scores are for whole games all the same."""


class EnvSettings(Settings):
    id: Reference
    """A Gymnasium id, `module:Id-v0`, `module:ClassOrFactory` or `file.py:ClassOrFactory`."""
    kwargs: dict[str, Any] = Field(default={})
    """Passed to the env's constructor."""
    wrappers: list[WrapperSettings] = Field(default=[])
    """Applied in order. Each is a name in `gymnasium.wrappers`, `module:Class`, or `{type, kwargs}`."""
    max_episode_steps: PositiveCount | None = None
    """A time limit, in place of the registered one."""
    frame_stack: PositiveCount = 1
    """Observe this many of the latest observations (4 for Atari)."""
    clip_rewards: bool = False
    """Learn from rewards clipped to [-1, 1] (on for Atari). Scores stay raw."""
    reward_scale: Positive = 1.0
    """Learn from rewards multiplied by this. Scores stay raw."""
    atari: AtariSettings = AtariSettings()
