"""On-policy batches: cutting experience into sequences of equal length."""

from typing import NamedTuple

import numpy as np

from raylearn.core import nest
from raylearn.learning.batches import Inputs, as_rows
from raylearn.models.spec import ModelSpec
from raylearn.records.experience import Experience, SlotTable
from raylearn.replay.compression import compress, expand
from raylearn.rollout.task import Task
from raylearn.rollout.worker import Adder, PolicyOutput
from raylearn.spaces.observations import Observations
from raylearn.units.returns import RewardScale


def last_steps(valid: np.ndarray, ended: np.ndarray) -> np.ndarray:
    """The steps after which an episode or a sequence ends."""
    return valid & (ended | np.append(~valid[1:], np.ones_like(valid[:1]), 0))


class Sequences(NamedTuple):
    """Arrays of [time, sequence, ...]. A sequence is consecutive steps of one slot, and may span episodes."""

    observations: Observations
    actions: nest.Nest
    rewards: np.ndarray
    terminated: np.ndarray
    ended: np.ndarray
    valid: np.ndarray
    """False for the padding at a sequence's end, which never reaches a loss."""
    acting_log_probs: np.ndarray
    behaviour_log_probs: np.ndarray
    first_states: np.ndarray | None
    """The recurrent state before each sequence; its time axis has length 1."""

    @staticmethod
    def of(model: ModelSpec, experience: Experience, table: SlotTable) -> "Sequences":
        rows, policy = table.rows, model.read(experience.outputs, experience.mask).policy
        return Sequences(
            observations=nest.take(experience.observations, rows),
            actions=nest.take(experience.actions, rows),
            rewards=experience.rewards[rows],
            terminated=experience.terminated[rows],
            ended=experience.ended[rows],
            valid=table.valid,
            acting_log_probs=policy.log_prob(experience.actions)[rows],
            behaviour_log_probs=experience.log_probs[rows],
            first_states=nest.take(experience.states, rows[:1]),
        )

    @property
    def is_cut(self) -> np.ndarray:
        """The steps whose return goes on, but not in the sequence: at its end, and at a time limit."""
        return last_steps(self.valid, self.ended) & ~self.terminated

    def inputs(self, model: ModelSpec) -> Inputs:
        inputs = Inputs.of(model, as_rows(self.observations))
        return (
            inputs
            if self.first_states is None
            else inputs._replace(first_states=self.first_states[0], ended=self.ended)
        )


class SequenceBlock(NamedTuple):
    version: int
    """The version of the oldest weights that played it."""
    sequences: Sequences
    """Its images may be compressed."""
    cut_observations: Observations
    """What the steps of `is_cut` led to, for the learner to bootstrap from."""
    cut_states: np.ndarray | None

    @staticmethod
    def of(model: ModelSpec, experience: Experience, sequence_steps: int) -> "SequenceBlock":
        table = experience.by_slot(sequence_steps)
        sequences = Sequences.of(model, experience, table)
        cut = nest.take((experience.next_observations, experience.next_states), table.rows[sequences.is_cut])
        return SequenceBlock(int(experience.versions.min()), sequences, *cut)

    def expanded_sequences(self, model: ModelSpec) -> Sequences:
        observations = dict(self.sequences.observations)
        for leaf in model.observations.images:
            observations[leaf.name] = expand(observations[leaf.name], leaf.space.shape, leaf.space.dtype)
        return self.sequences._replace(observations=observations)


class TrajectoryAdder(Adder[SequenceBlock | None]):
    """Gathers a block, over several calls if the envs are slow, so that its sequences do not depend on the clock."""

    def __init__(self, task: Task, sequence_steps: int) -> None:
        self._task, self._model = task, task.model
        self._usual_steps = self._sequence_steps = sequence_steps
        self._quotas = np.zeros(task.rollout.envs_per_worker, np.int64)
        self._parts: list[Experience] = []

    def quotas(self, steps: int) -> np.ndarray:
        """To ask for just what the open block lacks continues it. Any other number begins a block of that size. One
        that does not divide into the usual sequences, as a run's last may not, has one sequence for each slot."""
        if steps != self._quotas.sum():
            self._quotas[:] = slot_steps = -(-steps // len(self._quotas))
            env_steps = slot_steps if slot_steps % self._usual_steps else self._usual_steps
            self._sequence_steps = self._task.sequence_steps(env_steps)
            self._parts = []
        return self._quotas

    def add(self, experience: Experience, scale: RewardScale) -> PolicyOutput[SequenceBlock | None]:
        self._parts.append(experience)
        return self.add_nothing()

    def add_nothing(self) -> PolicyOutput[SequenceBlock | None]:
        if self._quotas.any() or not self._parts:
            return PolicyOutput(None, 0)
        whole, self._parts = Experience.concatenate(self._parts), []
        block = SequenceBlock.of(self._model, whole, self._sequence_steps)
        observations = block.sequences.observations
        for leaf in self._model.observations.images:
            observations[leaf.name] = compress(observations[leaf.name], leaf.space.shape)
        return PolicyOutput(block, len(whole))
