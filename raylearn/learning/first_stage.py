"""The first stage of a `TrajectoryLoss`: from played sequences and the model's estimates to each step's targets."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from raylearn.core import nest
from raylearn.core.errors import TrainingError
from raylearn.exploration.frameworks import Tensor, framework_of
from raylearn.learning.batches import Steps, StepSequences, Trajectories, as_rows
from raylearn.learning.items.trajectories import Sequences, last_steps
from raylearn.learning.loss import TrajectoryLoss, require_own_names
from raylearn.models.network import initial_state
from raylearn.models.predictions import Prediction
from raylearn.models.spec import ModelSpec
from raylearn.rollout.task import Task
from raylearn.units.returns import PLAIN, RewardScale, in_reward_units, scaled_rewards


class CurrentEstimates(NamedTuple):
    """What the weights that are being updated make of some sequences, as [time, sequence]."""

    values: Tensor
    next_values: Tensor
    log_probs: Tensor

    @staticmethod
    def of(prediction: Prediction, actions: nest.Nest, is_cut: Tensor, cut_values: Tensor) -> "CurrentEstimates":
        """`cut_values` are those of what a step led to, where its sequence does not show that."""
        values, ops = prediction.value.reshape(is_cut.shape), framework_of(is_cut)
        following = ops.zeros_like(values)
        following[:-1] = values[1:]
        log_probs = prediction.policy.log_prob(as_rows(actions)).reshape(is_cut.shape)
        return CurrentEstimates(values, ops.where(is_cut, cut_values, following), log_probs)


class FirstStage(NamedTuple):
    batch: Steps[Any]
    usable: np.ndarray
    """The sequences of the batch that a minibatch may list."""
    metrics: dict[str, float]


def first_stage(
    task: Task, loss: TrajectoryLoss[Any, Any], sequences: Sequences, estimates: CurrentEstimates, scale: RewardScale
) -> FirstStage:
    """Computes the loss's targets, and makes the batch of its second stage."""
    inputs, valid = sequences.inputs(task.model), _valid_if_padded(sequences)
    trajectories = _without_padding(_trajectories(task, sequences, estimates, scale), valid)
    targets = loss.targets(trajectories)
    target_rows = _target_rows(targets, trajectories, valid)
    usable = np.arange(inputs.sequences)
    if valid is not None:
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


def without_targets(task: Task, sequences: Sequences, cut_values: np.ndarray, scale: RewardScale) -> StepSequences:
    """The batch for a learner whose minibatches each get their own, from `fresh_targets`."""
    valid = _valid_if_padded(sequences)
    inputs = sequences.inputs(task.model)._replace(ended=sequences.ended, valid=as_rows(valid))
    played = as_rows(_trajectories(task, sequences, CurrentEstimates(None, cut_values, None), scale))
    return StepSequences(Steps(inputs, played.actions, played.acting_log_probs, None), played, sequences.is_cut.ravel())


def fresh_targets(
    model: ModelSpec, loss: TrajectoryLoss[Any, Any], batch: StepSequences, rows: Tensor, outputs: Tensor
) -> nest.Nest:
    """The targets for these rows of whole sequences, from the model's `outputs` for them and in their framework."""
    inputs, ops = batch.observations, framework_of(outputs)
    by_time = rows.reshape(inputs.sequence_steps, -1)
    played, is_cut, valid = nest.take((batch.played, batch.is_cut, inputs.valid), by_time)
    prediction = model.read(outputs + 0, nest.take(inputs.mask, rows))  # a copy, which `targets` may write to
    estimates = CurrentEstimates.of(prediction, played.actions, is_cut, played.next_values)
    trajectories = played._replace(**estimates._asdict())
    if valid is None and hasattr(loss.targets, "takes_tensors"):
        return _target_rows(loss.targets(trajectories), trajectories, None)
    trajectories, valid = nest.map_leaves(ops.to_numpy, (trajectories, valid))
    trajectories = _without_padding(trajectories, valid)
    target_rows = _target_rows(loss.targets(trajectories), trajectories, valid)
    return nest.map_leaves(lambda leaf: ops.constant(leaf.copy(), outputs), target_rows)  # it may be a reversed view


def trial_steps(task: Task, loss: TrajectoryLoss[Any, Any]) -> Steps[Any]:
    """Takes a few blank steps through the loss's first stage."""
    model, rows, zeros = task.model, np.zeros((3, 2), np.int64), np.zeros((3, 2), np.float32)
    action = model.read(np.zeros((1, model.head_shape.output_width), np.float32)).policy.mode()
    observations, actions, states = nest.take((model.observations.blank(1), action, initial_state(model, 1)), rows)
    sequences = Sequences(
        observations, actions, zeros, zeros > 0, zeros > 0, zeros == 0, zeros, zeros, nest.take(states, np.s_[:1])
    )
    return first_stage(task, loss, sequences, CurrentEstimates(zeros, zeros, zeros), RewardScale(None)).batch


def _trajectories(task: Task, sequences: Sequences, estimates: CurrentEstimates, scale: RewardScale) -> Trajectories:
    discounts = np.float32(task.gamma) * ~sequences.terminated
    return Trajectories(
        sequences.actions,
        scaled_rewards(sequences.rewards.clip(-scale.limit, scale.limit), discounts, scale.values or PLAIN),
        discounts,
        sequences.ended,
        *estimates,
        sequences.acting_log_probs,
        sequences.behaviour_log_probs,
    )


def _valid_if_padded(sequences: Sequences) -> np.ndarray | None:
    return sequences.valid if np.count_nonzero(sequences.valid) < sequences.valid.size else None


def _without_padding(trajectories: Trajectories, valid: np.ndarray | None) -> Trajectories:
    """The valid steps are joined into one sequence, in which each joint is like a time limit."""
    if valid is None:
        return trajectories
    columns, times = valid.T.nonzero()
    cut = trajectories._replace(ended=last_steps(valid, trajectories.ended))
    return nest.take(cut, (times[:, None], columns[:, None]))


def _target_rows(targets: nest.Nest, trajectories: Trajectories, valid: np.ndarray | None) -> nest.Nest:
    """A row for each step of the sequences as they were played. Padding repeats the step before it."""
    rows = nest.map_leaves(partial(_as_checked_rows, rewards=trajectories.rewards), targets)
    return rows if valid is None else nest.take(rows, (np.cumsum(valid.T).reshape(valid.T.shape).T - 1).ravel())


def _as_checked_rows(leaf: Tensor, rewards: Tensor) -> Tensor:
    if not isinstance(leaf, type(rewards)) or leaf.shape[:2] != rewards.shape:
        kind = "NumPy arrays" if isinstance(rewards, np.ndarray) else "tensors"
        raise TrainingError(f"a loss's targets should be {kind} of [time, sequence], here {tuple(rewards.shape)}")
    return as_rows(leaf.astype(np.float32) if leaf.dtype == np.float64 else leaf)
