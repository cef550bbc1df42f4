"""Steps that a teacher has played."""

from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from raylearn.core import nest
from raylearn.core.interfaces import Experience
from raylearn.core.observations import Observations
from raylearn.core.plugins import Reference
from raylearn.core.settings import Count, Fraction, Positive, PositiveCount, Settings, at_most
from raylearn.models.spec import ModelSpec


class DemonstrationSettings(Settings):
    source: Reference | None = None
    """`module:function` or `file.py:function` from `(observation, info)` to an action, or the id or folder of a local
    Minari dataset."""
    steps: Annotated[PositiveCount | None, at_most(10**8)] = None
    """Steps that the function plays (10,000), or at most so many of the dataset. They do not count as the run's."""
    updates: Annotated[Count, at_most(10**8)] = 3000
    """Of imitation, before the run plays itself."""
    share: Annotated[Fraction, Field(lt=1)] = 0.25
    """With replay: the share of each minibatch that is taken from them."""
    margin: Positive = 0.003
    """With Q-values: by how much the teacher's action should lead, on the scale of `learner.normalize_returns`, where
    values are near 1. Without that, in the rewards' units."""
    fade_steps: Annotated[PositiveCount, at_most(10**12)] = 100_000
    """With Q-values: the margin's loss falls to 0 over this many steps, so that the agent can pass its teacher. The
    built-ins take the run's budget, and at least 50,000."""


class Demonstrated(NamedTuple):
    """A row for each step, in order. The last one ends an episode."""

    observations: Observations
    actions: nest.Nest
    """As the model sees them."""
    rewards: np.ndarray
    """As they are learned from."""
    terminated: np.ndarray
    ended: np.ndarray
    next_observations: Observations
    states: np.ndarray | None = None
    next_states: np.ndarray | None = None

    def as_rollout(self, model: ModelSpec) -> Experience:
        """As if one env had been played by a model whose outputs are all 0."""
        count = len(self.rewards)
        outputs = np.zeros((count, model.output_width), np.float32)
        return Experience(
            **self._asdict(),
            env_ids=np.zeros(count, np.int64),
            outputs=outputs,
            behaviour_outputs=outputs,
            next_outputs=outputs,
            log_probs=np.zeros(count, np.float32),
            mask=model.actions.mask(self.observations),
        )


class Demonstrations(NamedTuple):
    steps: Demonstrated
    settings: DemonstrationSettings
