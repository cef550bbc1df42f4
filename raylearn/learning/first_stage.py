"""The first stage of a `TrajectoryLoss`: from played sequences and the model's estimates to each step's targets."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from raylearn.core import nest
from raylearn.core.errors import TrainingError
from raylearn.exploration.frameworks import Tensor, framework_of
from raylearn.learning.batches import Steps, StepSequences, Trajectories, as_rows, blank_steps, carried
from raylearn.learning.items.trajectories import Sequences, last_steps
from raylearn.learning.loss import TrajectoryLoss, require_own_names
from raylearn.models.predictions import Prediction
from raylearn.models.spec import ModelSpec
from raylearn.rollout.task import Task
from raylearn.units.returns import PLAIN, RewardScale, in_reward_units, scaled_rewards


class FirstStage(NamedTuple):
    batch: Steps[Any]
    usable: np.ndarray
    """The sequences of the batch that a minibatch may list."""
    metrics: dict[str, float]


def with_estimates(trajectories: Trajectories, prediction: Prediction, is_cut: Tensor) -> Trajectories:
    """Fills in what the weights that are being updated predict for the steps. The trajectories must already have the
    `next_values` where `is_cut`, since their sequences do not show what those steps led to."""
    ops = framework_of(is_cut)
    values = prediction.value.reshape(is_cut.shape)
    following = ops.zeros_like(values)
    following[:-1] = values[1:]
    return trajectories._replace(
        values=values,
        next_values=ops.where(is_cut, trajectories.next_values, following),
        log_probs=prediction.policy.log_prob(as_rows(trajectories.actions)).reshape(is_cut.shape),
    )


def first_stage(
    model: ModelSpec, loss: TrajectoryLoss[Any, Any], sequences: Sequences, scale: RewardScale
) -> FirstStage:
    """Computes the loss's targets, and makes the batch of its second stage. The sequences have all their estimates."""
    valid = _valid_if_padded(sequences)
    trajectories = _without_padding(_in_learned_units(sequences.trajectories, scale), valid)
    targets = loss.targets(trajectories)
    target_rows = _target_rows(targets, trajectories, valid)

    inputs = sequences.inputs(model)
    usable = np.arange(inputs.sequences)
    if valid is not None:
        if sequences.first_states is None:
            usable = np.flatnonzero(valid)
        else:
            inputs = inputs._replace(valid=valid.ravel())
    batch = Steps(
        observations=inputs,
        **as_rows(carried(sequences.trajectories._asdict())),
        acting_log_probs=sequences.trajectories.acting_log_probs.ravel(),
        targets=target_rows,
    )

    described = loss.describe(trajectories, targets)
    require_own_names(described)
    metrics = {name: _mean(value) for name, value in described.items()}
    metrics["state_value"] = in_reward_units(float(trajectories.values.sum()) / trajectories.values.size, scale.values)
    return FirstStage(batch, usable, metrics)


def without_targets(model: ModelSpec, sequences: Sequences, scale: RewardScale) -> StepSequences:
    """The batch for a learner whose minibatches each get their own targets, from `fresh_targets`."""
    valid = _valid_if_padded(sequences)
    return StepSequences(
        observations=sequences.inputs(model)._replace(ended=sequences.trajectories.ended, valid=as_rows(valid)),
        trajectories=as_rows(_in_learned_units(sequences.trajectories, scale)),
        is_cut=sequences.is_cut.ravel(),
    )


def fresh_targets(
    model: ModelSpec, loss: TrajectoryLoss[Any, Any], batch: StepSequences, rows: Tensor, outputs: Tensor
) -> nest.Nest:
    """The targets for these rows of whole sequences, from the model's `outputs` for them and in their framework."""
    inputs = batch.observations
    by_time = rows.reshape(inputs.sequence_steps, -1)
    valid = nest.take(inputs.valid, by_time)
    # Adding 0 makes a copy in either framework, which `targets` may write to.
    prediction = model.read(outputs + 0, nest.take(inputs.mask, rows))
    trajectories = with_estimates(nest.take(batch.trajectories, by_time), prediction, batch.is_cut[by_time])
    if valid is None and hasattr(loss.targets, "takes_tensors"):
        return _target_rows(loss.targets(trajectories), trajectories, None)
    ops = framework_of(outputs)
    trajectories, valid = nest.map_leaves(ops.to_numpy, (trajectories, valid))
    trajectories = _without_padding(trajectories, valid)
    target_rows = _target_rows(loss.targets(trajectories), trajectories, valid)
    # A target may be a reversed view, which PyTorch takes only as a copy.
    return nest.map_leaves(lambda leaf: ops.constant(leaf.copy(), outputs), target_rows)


def trial_steps(task: Task, loss: TrajectoryLoss[Any, Any]) -> Steps[Any]:
    """Takes a few blank steps through the loss's first stage."""
    steps = blank_steps(task.model, 6)
    rows, valid = steps.sequence_rows(3)
    sequences = Sequences.of(task, steps, rows, valid)
    zeros = np.zeros(rows.shape, np.float32)
    estimated = sequences.trajectories._replace(
        values=zeros, next_values=zeros, log_probs=zeros, acting_log_probs=zeros
    )
    return first_stage(task.model, loss, sequences._replace(trajectories=estimated), RewardScale(None)).batch


def _in_learned_units(trajectories: Trajectories, scale: RewardScale) -> Trajectories:
    discounts = trajectories.discounts.copy()  # `targets` may write to them, and a worker's block is read-only
    rewards = scaled_rewards(trajectories.rewards.clip(-scale.limit, scale.limit), discounts, scale.values or PLAIN)
    luck = trajectories.luck
    if luck is not None:
        luck = luck / np.float32(scale.unit or 1.0)
    return trajectories._replace(rewards=rewards, discounts=discounts, luck=luck)


def _mean(metric: float | np.ndarray) -> float:
    if type(metric) is float:  # the usual case, for which np.mean is slow
        return metric
    return float(np.mean(metric))


def _valid_if_padded(sequences: Sequences) -> np.ndarray | None:
    if np.count_nonzero(sequences.valid) == sequences.valid.size:
        return None
    return sequences.valid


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
    if valid is None:
        return rows
    places_when_joined = np.cumsum(valid.T).reshape(valid.T.shape).T - 1
    return nest.take(rows, places_when_joined.ravel())


def _as_checked_rows(leaf: Tensor, rewards: Tensor) -> Tensor:
    if not isinstance(leaf, type(rewards)) or leaf.shape[:2] != rewards.shape:
        kind = "NumPy arrays" if isinstance(rewards, np.ndarray) else "tensors"
        raise TrainingError(f"a loss's targets should be {kind} of [time, sequence], here {tuple(rewards.shape)}")
    if leaf.dtype == np.float64:
        leaf = leaf.astype(np.float32)
    return as_rows(leaf)
