"""The `sac` section."""

from typing import Annotated, Literal

from pydantic import Field

from raylearn.settings.base import FIXED, REFILLS_REPLAY, AnyCase, Number, Positive, PositiveCount, Settings, at_most


class SACSettings(Settings):
    variant: Annotated[Literal["quick", "xqc"], AnyCase, FIXED] = "quick"
    """`xqc` has normalized layers and categorical critics. It learns far more from a step and takes far longer over
    it, so it is the default on a costly env without pictures."""
    n_step: Annotated[PositiveCount, at_most(1000), REFILLS_REPLAY] = 3
    """Rewards summed before bootstrapping."""
    target_tau: Annotated[Positive, Field(le=1)] = 0.02
    """How far the target critics move towards the online ones after each update."""
    target_entropy: Annotated[Number, Field(lt=0.68)] = -1.0
    """In nats for each entry of the action, whose range is [-1, 1]. The temperature is learned so as to hold it.
    No policy has more than the uniform one's ln 2."""
    initial_temperature: Annotated[Positive, FIXED] = 0.003
    """α at the start: on the scale of `learner.normalize_returns`, where values are near 1, or else in the rewards'
    units."""
