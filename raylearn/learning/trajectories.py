"""From sequences, as workers play them, to the two stages of a trajectory loss."""

import math
from typing import Any

import numpy as np

from raylearn.core import nest
from raylearn.core.errors import TrainingError
from raylearn.core.returns import PLAIN, ValueScale, scaled_rewards
from raylearn.learning.batches import Inputs, Steps, Trajectories
from raylearn.learning.loss import TrajectoryLoss, require_own_names
from raylearn.models.network import initial_state
from raylearn.rollout.sequences import Sequences
from raylearn.rollout.task import Task


def as_rows(by_time: nest.Nest) -> nest.Nest:
    """[time, sequence, ...] as [time × sequence, ...]."""
    return nest.map_leaves(_leaf_as_rows, by_time)


def _leaf_as_rows(leaf: np.ndarray) -> np.ndarray:
    return leaf.ravel() if leaf.ndim == 2 else leaf.reshape(leaf.shape[0] * leaf.shape[1], *leaf.shape[2:])


def inputs_of(task: Task, sequences: Sequences) -> Inputs:
    inputs = Inputs.of(task.model, as_rows(sequences.observations))
    if sequences.first_states is None:
        return inputs
    return inputs._replace(first_states=sequences.first_states[0], ended=sequences.ended)


def trajectories_of(
    task: Task,
    sequences: Sequences,
    scale: ValueScale,
    reward_limit: float,
    values: np.ndarray,
    next_values: np.ndarray,
    log_probs: np.ndarray,
) -> Trajectories:
    discounts = np.float32(task.gamma) * ~sequences.terminated
    return Trajectories(
        actions=sequences.actions,
        rewards=scaled_rewards(sequences.rewards.clip(-reward_limit, reward_limit), discounts, scale),
        discounts=discounts,
        ended=sequences.ended,
        values=values,
        next_values=next_values,
        log_probs=log_probs,
        acting_log_probs=sequences.acting_log_probs,
        behaviour_log_probs=sequences.behaviour_log_probs,
    )


def steps_of(inputs: Inputs, trajectories: Trajectories, targets: Any) -> Steps[Any]:
    shape = trajectories.rewards.shape

    def as_checked_rows(leaf: object) -> np.ndarray:
        if not isinstance(leaf, np.ndarray) or leaf.shape[:2] != shape:
            raise TrainingError(f"a loss's targets should be NumPy arrays of [time, sequence], here {shape}")
        return _leaf_as_rows(leaf.astype(np.float32) if leaf.dtype == np.float64 else leaf)

    return Steps(
        observations=inputs,
        actions=as_rows(trajectories.actions),
        acting_log_probs=trajectories.acting_log_probs.ravel(),
        targets=nest.map_leaves(as_checked_rows, targets),
    )


def first_stage_metrics(
    loss: TrajectoryLoss[Any, Any], trajectories: Trajectories, targets: Any, scale: ValueScale
) -> dict[str, float]:
    described = loss.describe(trajectories, targets)
    require_own_names(described)
    metrics = {name: value if type(value) is float else float(np.mean(value)) for name, value in described.items()}
    mean_value = float(trajectories.values.sum()) / trajectories.values.size
    return {**metrics, "state_value": scale["shift"] + scale["unit"] * mean_value}


def trial_steps(task: Task, loss: TrajectoryLoss[Any, Any]) -> Steps[Any]:
    """A few blank steps, through the loss's first stage."""
    model, (steps, count) = task.model, (3, 2)
    outputs = np.zeros((steps * count, model.output_width), np.float32)
    rows = np.arange(steps * count).reshape(steps, count)
    zeros = np.zeros((steps, count), np.float32)
    states = initial_state(model, count)
    sequences = Sequences(
        observations=nest.take(model.observations.blank(steps * count), rows),
        actions=nest.take(model.read(outputs).policy.mode(), rows),
        rewards=zeros,
        terminated=zeros > 0,
        ended=zeros > 0,
        acting_log_probs=zeros,
        behaviour_log_probs=zeros,
        first_states=None if states is None else states[None],
    )
    trajectories = trajectories_of(task, sequences, PLAIN, math.inf, zeros, zeros, zeros)
    targets = loss.targets(trajectories)
    batch = steps_of(inputs_of(task, sequences), trajectories, targets)
    first_stage_metrics(loss, trajectories, targets, PLAIN)
    return batch
