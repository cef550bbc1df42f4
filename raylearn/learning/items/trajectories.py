"""On-policy batches: cutting experience into sequences of equal length, and reading those as a loss's two stages."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from raylearn.core import nest
from raylearn.core.compression import compress, expand
from raylearn.core.errors import TrainingError
from raylearn.core.experience import Experience, SlotTable
from raylearn.core.observations import Observations
from raylearn.core.returns import PLAIN, RewardScale, in_reward_units, scaled_rewards
from raylearn.learning.batches import Inputs, Steps, Trajectories, as_rows
from raylearn.learning.loss import TrajectoryLoss, require_own_names
from raylearn.models.network import initial_state
from raylearn.models.spec import ModelSpec
from raylearn.rollout.task import Task
from raylearn.rollout.worker import Adder, PolicyOutput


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
    def is_last(self) -> np.ndarray:
        """The steps after which an episode or a sequence ends."""
        return self.valid & (self.ended | np.append(~self.valid[1:], np.ones_like(self.valid[:1]), 0))

    @property
    def is_cut(self) -> np.ndarray:
        """The steps whose return goes on, but not in the sequence: at its end, and at a time limit."""
        return self.is_last & ~self.terminated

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


class CurrentEstimates(NamedTuple):
    """What the weights that are being updated make of some sequences, as arrays of [time, sequence]."""

    values: np.ndarray
    next_values: np.ndarray
    log_probs: np.ndarray


class FirstStage(NamedTuple):
    batch: Steps[Any]
    usable: np.ndarray
    """The sequences of the batch that a minibatch may list."""
    metrics: dict[str, float]


def first_stage(
    task: Task, loss: TrajectoryLoss[Any, Any], sequences: Sequences, estimates: CurrentEstimates, scale: RewardScale
) -> FirstStage:
    """Computes the loss's targets, and makes the batch of its second stage."""
    discounts, valid = np.float32(task.gamma) * ~sequences.terminated, sequences.valid
    trajectories = Trajectories(
        sequences.actions,
        scaled_rewards(sequences.rewards.clip(-scale.limit, scale.limit), discounts, scale.values or PLAIN),
        discounts,
        sequences.ended,
        *estimates,
        sequences.acting_log_probs,
        sequences.behaviour_log_probs,
    )
    inputs, is_padded = sequences.inputs(task.model), np.count_nonzero(valid) < valid.size
    if is_padded:  # the valid steps are joined into one sequence, in which each joint is like a time limit
        columns, times = valid.T.nonzero()
        trajectories = nest.take(trajectories._replace(ended=sequences.is_last), (times[:, None], columns[:, None]))
    targets = loss.targets(trajectories)
    target_rows = nest.map_leaves(partial(_as_checked_rows, shape=trajectories.rewards.shape), targets)
    usable = np.arange(inputs.sequences)
    if is_padded:
        target_rows = nest.take(target_rows, (np.cumsum(valid.T).reshape(valid.T.shape).T - 1).ravel())
        if sequences.first_states is None:
            usable = np.flatnonzero(valid)
        else:
            inputs = inputs._replace(valid=valid.ravel())
    described = loss.describe(trajectories, targets)
    require_own_names(described)
    metrics = {name: value if type(value) is float else float(np.mean(value)) for name, value in described.items()}
    metrics["state_value"] = in_reward_units(float(trajectories.values.sum()) / trajectories.values.size, scale.values)
    batch = Steps(inputs, as_rows(sequences.actions), sequences.acting_log_probs.ravel(), target_rows)
    return FirstStage(batch, usable, metrics)


def _as_checked_rows(leaf: object, shape: tuple[int, ...]) -> np.ndarray:
    if not isinstance(leaf, np.ndarray) or leaf.shape[:2] != shape:
        raise TrainingError(f"a loss's targets should be NumPy arrays of [time, sequence], here {shape}")
    return as_rows(leaf.astype(np.float32) if leaf.dtype == np.float64 else leaf)


def trial_steps(task: Task, loss: TrajectoryLoss[Any, Any]) -> Steps[Any]:
    """Takes a few blank steps through the loss's first stage."""
    model, rows, zeros = task.model, np.zeros((3, 2), np.int64), np.zeros((3, 2), np.float32)
    action = model.read(np.zeros((1, model.head_shape.output_width), np.float32)).policy.mode()
    observations, actions, states = nest.take((model.observations.blank(1), action, initial_state(model, 1)), rows)
    sequences = Sequences(
        observations, actions, zeros, zeros > 0, zeros > 0, zeros == 0, zeros, zeros, nest.take(states, np.s_[:1])
    )
    return first_stage(task, loss, sequences, CurrentEstimates(zeros, zeros, zeros), RewardScale(None)).batch
