"""From rollouts to sequences of equal length."""

from typing import NamedTuple

import numpy as np

from raylearn.core import nest
from raylearn.core.compression import compress, expand
from raylearn.core.interfaces import Experience
from raylearn.core.observations import Observations
from raylearn.models.spec import ModelSpec
from raylearn.rollout.collector import Units
from raylearn.rollout.task import Task
from raylearn.rollout.worker import Adder, AdderOutput


class Sequences(NamedTuple):
    """Arrays of [time, sequence, ...]. A sequence is consecutive steps of one env, and may span episodes."""

    observations: Observations
    actions: nest.Nest
    rewards: np.ndarray
    terminated: np.ndarray
    ended: np.ndarray
    acting_log_probs: np.ndarray
    behaviour_log_probs: np.ndarray
    first_states: np.ndarray | None
    """The recurrent state before each sequence; its time axis has length 1."""

    @property
    def is_cut(self) -> np.ndarray:
        """Steps whose return goes on, but not in the sequence: at its end, and at a time limit."""
        is_last = self.ended.copy()
        is_last[-1] = True
        return is_last & ~self.terminated


class SequenceBlock(NamedTuple):
    version: int
    """Of the oldest weights that played it."""
    sequences: Sequences
    """Its images may be compressed."""
    cut_observations: Observations
    """What the steps of `is_cut` led to, for the learner to bootstrap from."""
    cut_states: np.ndarray | None

    def expanded_sequences(self, model: ModelSpec) -> Sequences:
        observations = dict(self.sequences.observations)
        for leaf in model.observations.images:
            observations[leaf.name] = expand(observations[leaf.name], leaf.space.shape, leaf.space.dtype)
        return self.sequences._replace(observations=observations)


def sequence_rows(rollout: Experience, envs: int, sequence_steps: int) -> np.ndarray:
    """[time, sequence]: the rows of a rollout in which all envs have played equally long. One that does not
    divide into sequences of `sequence_steps`, as a run's last may not, gives one sequence for each env."""
    by_env = np.argsort(rollout.env_ids, kind="stable").reshape(envs, -1)
    is_divisible = by_env.shape[1] % sequence_steps == 0
    return np.ascontiguousarray((by_env.reshape(-1, sequence_steps) if is_divisible else by_env).T)


def to_sequences(model: ModelSpec, rollout: Experience, rows: np.ndarray) -> Sequences:
    policy = model.read(rollout.outputs, rollout.mask).policy
    return Sequences(
        observations=nest.take(rollout.observations, rows),
        actions=nest.take(rollout.actions, rows),
        rewards=rollout.rewards[rows],
        terminated=rollout.terminated[rows],
        ended=rollout.ended[rows],
        acting_log_probs=policy.log_prob(rollout.actions)[rows],
        behaviour_log_probs=rollout.log_probs[rows],
        first_states=nest.take(rollout.states, rows[:1]),
    )


def block_of(model: ModelSpec, rollout: Experience, rows: np.ndarray, version: int) -> SequenceBlock:
    sequences = to_sequences(model, rollout, rows)
    cut_observations, cut_states = nest.take((rollout.next_observations, rollout.next_states), rows[sequences.is_cut])
    return SequenceBlock(version, sequences, cut_observations, cut_states)


class SequenceAdder(Adder[SequenceBlock | None]):
    """Gathers a block, over several calls if the envs are slow, so that its sequences do not depend on the clock."""

    def __init__(self, task: Task, sequence_steps: int) -> None:
        self._model, self._envs = task.model, task.rollout.envs_per_worker
        self._sequence_steps = sequence_steps
        self._steps_left = np.zeros(self._envs, np.int64)
        self._rollouts: list[Experience] = []
        self._oldest_version = 0

    def expect(self, steps: int) -> np.ndarray:
        """To ask for just what the open block lacks continues it. Any other number begins a block of that size."""
        if steps != self._steps_left.sum():
            self._steps_left[:] = -(-steps // self._envs)
            self._rollouts = []
        return self._steps_left.copy()

    def add(self, rollout: Experience, version: int, units: Units) -> AdderOutput[SequenceBlock | None]:
        if not self._rollouts:
            self._oldest_version = version
        self._rollouts.append(rollout)
        self._steps_left -= np.bincount(rollout.env_ids, minlength=self._envs)
        if self._steps_left.any():
            return AdderOutput(None, 0)
        whole = Experience(**nest.concatenate([vars(part) for part in self._rollouts]))
        self._rollouts = []
        rows = sequence_rows(whole, self._envs, self._sequence_steps)
        block = block_of(self._model, whole, rows, self._oldest_version)
        observations = block.sequences.observations
        for leaf in self._model.observations.images:
            observations[leaf.name] = compress(observations[leaf.name], leaf.space.shape)
        return AdderOutput(block, len(whole))
