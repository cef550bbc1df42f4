"""On-policy batches: cutting experience into sequences of equal length."""

from typing import NamedTuple

import numpy as np

from raylearn.core import nest
from raylearn.learning.batches import Inputs, Trajectories, as_rows, carried
from raylearn.models.spec import ModelSpec
from raylearn.records.experience import Experience
from raylearn.replay.compression import compress, expand
from raylearn.rollout.task import Task
from raylearn.rollout.worker import Adder, PolicyOutput
from raylearn.spaces.observations import Observations
from raylearn.units.returns import RewardScale


def last_steps(valid: np.ndarray, ended: np.ndarray) -> np.ndarray:
    """The steps after which an episode or a sequence ends."""
    return valid & (ended | np.append(~valid[1:], np.ones_like(valid[:1]), 0))


class Sequences(NamedTuple):
    """Trajectories as a worker has played them, with what a model needs to estimate their values. The arrays are
    [time, sequence, ...]."""

    trajectories: Trajectories
    """The rewards are in the env's units. `values`, `next_values` and `log_probs` are None until they are estimated."""
    observations: Observations
    first_states: np.ndarray | None
    """The recurrent state before each sequence; its time axis has length 1."""
    terminated: np.ndarray
    valid: np.ndarray
    """False for the padding at a sequence's end, which never reaches a loss."""

    @staticmethod
    def of(task: Task, steps: Experience, rows: np.ndarray, valid: np.ndarray) -> "Sequences":
        """`rows` and `valid` are from `Experience.sequence_rows`."""
        acting_policy = task.model.read(steps.outputs, steps.mask).policy
        terminated = steps.terminated[rows]
        trajectories = Trajectories(
            **nest.take(carried(vars(steps)), rows),
            rewards=steps.rewards[rows],
            discounts=steps.discounts(task.gamma).astype(np.float32)[rows],
            ended=steps.ended[rows],
            values=None,
            next_values=None,
            log_probs=None,
            acting_log_probs=acting_policy.log_prob(steps.actions)[rows],
            behaviour_log_probs=steps.log_probs[rows],
            luck=nest.take(steps.luck, rows),
        )
        return Sequences(
            trajectories=trajectories,
            observations=nest.take(steps.observations, rows),
            first_states=nest.take(steps.states, rows[:1]),
            terminated=terminated,
            valid=valid,
        )

    @property
    def is_cut(self) -> np.ndarray:
        """The steps whose return goes on, but not in the sequence: at its end, and at a time limit."""
        return last_steps(self.valid, self.trajectories.ended) & ~self.terminated

    def inputs(self, model: ModelSpec) -> Inputs:
        inputs = Inputs.of(model, as_rows(self.observations))
        if self.first_states is None:
            return inputs
        return inputs._replace(first_states=self.first_states[0], ended=self.trajectories.ended)


class SequenceBlock(NamedTuple):
    """What a worker sends. An `Experience` would be twice as large, since it has every step's next observation."""

    version: int
    """The version of the oldest weights that played it."""
    sequences: Sequences
    """Its images may be compressed."""
    cut_observations: Observations
    """What the steps of `is_cut` led to, for the learner to bootstrap from."""
    cut_states: np.ndarray | None

    @staticmethod
    def of(task: Task, steps: Experience, sequence_steps: int) -> "SequenceBlock":
        rows, valid = steps.sequence_rows(sequence_steps)
        sequences = Sequences.of(task, steps, rows, valid)
        cut_rows = rows[sequences.is_cut]
        return SequenceBlock(
            version=int(steps.versions.min()),
            sequences=sequences,
            cut_observations=nest.take(steps.next_observations, cut_rows),
            cut_states=nest.take(steps.next_states, cut_rows),
        )

    def expanded_sequences(self, model: ModelSpec) -> Sequences:
        observations = dict(self.sequences.observations)
        for leaf in model.observations.images:
            observations[leaf.name] = expand(observations[leaf.name], leaf.space.shape, leaf.space.dtype)
        return self.sequences._replace(observations=observations)


class TrajectoryAdder(Adder[SequenceBlock | None]):
    """Gathers a block, over several calls if the envs are slow, so that its sequences do not depend on the clock."""

    def __init__(self, task: Task, sequence_steps: int) -> None:
        self._task = task
        self._usual_steps = self._sequence_steps = sequence_steps
        self._quotas = np.zeros(task.rollout.envs_per_worker, np.int64)
        self._parts: list[Experience] = []

    def quotas(self, steps: int) -> np.ndarray:
        """To ask for just what the open block lacks continues it. Any other number begins a block of that size. One
        that does not divide into the usual sequences, as a run's last may not, has one sequence for each slot."""
        if steps != self._quotas.sum():
            slot_steps = -(-steps // len(self._quotas))
            self._quotas[:] = slot_steps
            if slot_steps % self._usual_steps:
                self._sequence_steps = self._task.sequence_steps(slot_steps)
            else:
                self._sequence_steps = self._task.sequence_steps(self._usual_steps)
            self._parts = []
        return self._quotas

    def add(self, experience: Experience, scale: RewardScale) -> PolicyOutput[SequenceBlock | None]:
        self._parts.append(experience.charged(scale.prices))
        return self.add_nothing()

    def add_nothing(self) -> PolicyOutput[SequenceBlock | None]:
        if self._quotas.any() or not self._parts:
            return PolicyOutput(None, 0)
        whole = Experience.concatenate(self._parts)
        self._parts = []
        block = SequenceBlock.of(self._task, whole, self._sequence_steps)
        observations = block.sequences.observations
        for leaf in self._task.model.observations.images:
            observations[leaf.name] = compress(observations[leaf.name], leaf.space.shape)
        return PolicyOutput(block, len(whole))
