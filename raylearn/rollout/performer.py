"""Acting in one player's slots without recording: for a score, or as an opponent."""

from collections.abc import Sequence

import numpy as np

from raylearn.core import nest
from raylearn.envs.batch import BatchEnv, TimeStep
from raylearn.models.network import initial_state
from raylearn.rollout.behaviours import Behaviour, Situation


class Performer:
    def __init__(self, envs: BatchEnv, behaviour: Behaviour, seeds: Sequence[int]) -> None:
        """There is a seed for each slot that it may play."""
        self._envs = envs
        self._behaviour = behaviour
        self._states = initial_state(behaviour.spec, len(seeds))
        behaviour.begin(envs, seeds)

    def act(self, step: TimeStep, must_act: np.ndarray | None) -> None:
        """Sends an action for each row that must act, which with None are all. Raises FaultyObservationError."""
        if self._states is not None:
            self._states[step.slots[step.begins_life]] = 0
        slots, observations = step.slots, step.observations
        if must_act is not None and not must_act.all():
            slots = slots[must_act]
            observations = nest.take(observations, must_act)
        if not len(slots):
            return
        spec = self._behaviour.spec
        observations = spec.packer.pack(observations)
        states = nest.take(self._states, slots)
        outputs, next_states = self._behaviour.forward(observations, states)
        if self._states is not None:
            self._states[slots] = next_states
        situation = Situation(slots, observations, spec.actions.mask(observations), states, outputs)
        self._envs.send(self._behaviour.choose(situation, timestep=0).env_actions, slots)
