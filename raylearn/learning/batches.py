"""What a loss learns from. The fields are NumPy arrays until they reach the loss, which gets tensors."""

from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from raylearn.core import nest
from raylearn.exploration.frameworks import Tensor
from raylearn.models.spec import ModelSpec
from raylearn.spaces.observations import Observations, packed_bytes

Targets = TypeVar("Targets")
_CHUNK_BYTES = 4 << 20
_CHUNK_ROWS = 2048  # whose activations stay in a CPU's cache
_GPU_CHUNK_BYTES = 32 << 20


def as_rows(by_time: nest.Nest) -> nest.Nest:
    """Turns arrays of [time, sequence, ...] into [time × sequence, ...]."""
    return nest.map_leaves(lambda leaf: leaf.reshape(leaf.shape[0] * leaf.shape[1], *leaf.shape[2:]), by_time)


def _taken(tensor: Tensor | None, rows: Tensor) -> Tensor:
    """`tensor[rows]`, which takes PyTorch longer. A field that is absent stays so."""
    return None if tensor is None else tensor.index_select(0, rows)


class BurnIn(NamedTuple):
    """Steps before a sequence, which only refresh its stored recurrent state. Arrays of [time, sequence, ...]."""

    leaves: dict[str, Tensor]
    ended: Tensor


class Inputs(NamedTuple):
    """Observations, with all else that a network needs to read them. With `ended` the rows are [time, sequence],
    flattened. Without it, each row counts as a sequence."""

    leaves: dict[str, Tensor]
    """The observations, by the name of each leaf of their space."""
    mask: Tensor | None
    first_states: Tensor | None = None
    ended: Tensor | None = None
    """[time, sequence], for a recurrent model or for minibatches of whole sequences."""
    burn_in: BurnIn | None = None
    picks: Tensor | None = None
    """The model reads all rows in order, and row i of its prediction is for row picks[i]. So is row i of the mask."""
    valid: Tensor | None = None
    """False for rows that only pad a sequence, if there are any. The model reads them, and a loss never sees them."""

    @staticmethod
    def of(model: ModelSpec, observations: Observations) -> "Inputs":
        return Inputs(observations, model.actions.mask(observations))

    @property
    def rows(self) -> int:
        return len(next(iter(self.leaves.values())))

    @property
    def sequence_steps(self) -> int:
        return 1 if self.ended is None else len(self.ended)

    @property
    def sequences(self) -> int:
        return self.rows // self.sequence_steps

    def rows_of(self, sequences: np.ndarray) -> np.ndarray:
        if self.ended is None:
            return sequences
        return (np.arange(0, self.rows, self.sequences)[:, None] + sequences).ravel()

    def steps_in(self, sequences: Tensor) -> int:
        """How many rows these sequences have, without their padding."""
        if self.valid is None:
            return len(sequences) * self.sequence_steps
        return int(self.valid.reshape(self.sequence_steps, -1)[:, sequences].sum())

    def chunks(self, model: ModelSpec, on_gpu: bool = False) -> list[np.ndarray]:
        """Groups of sequences that are small enough for one forward pass."""
        bytes_each = model.observations.bytes_each + packed_bytes(self.leaves) // self.rows
        rows = _GPU_CHUNK_BYTES // bytes_each if on_gpu else min(_CHUNK_BYTES // bytes_each, _CHUNK_ROWS)
        size = max(1, rows // self.sequence_steps)
        return [np.arange(first, min(first + size, self.sequences)) for first in range(0, self.sequences, size)]

    def take(self, sequences: Tensor, rows: Tensor) -> "Inputs":
        return Inputs(
            leaves={name: _taken(leaf, rows) for name, leaf in self.leaves.items()},
            mask=_taken(self.mask, rows),
            first_states=_taken(self.first_states, sequences),
            ended=None if self.ended is None else self.ended[:, sequences],
            burn_in=nest.take(self.burn_in, np.s_[:, sequences]),
        )


class TeachingTerms(NamedTuple):
    """How strongly each row's action is preferred: by DQfD's margin loss, or by a pull on the policy's mode."""

    weights: Tensor
    """0 unless the row is a demonstration."""
    margins: Tensor


class Transitions(NamedTuple):
    """A minibatch from replay. Each row spans up to n steps of one episode."""

    observations: Inputs
    actions: Tensor
    returns: Tensor
    """The discounted sum of the steps' rewards."""
    discounts: Tensor
    """γ to the power of their number, or 0 if the episode terminated."""
    next_observations: Inputs
    weights: Tensor
    """The importance weights that undo the priorities. A row that only pads a sequence has 0."""
    noise: Tensor | None = None
    """With critics: standard normal, [rows, 2, reals], for sampling an action at each of the two observations."""
    teaching: TeachingTerms | None = None
    """This is set while some rows are demonstrations whose actions should be preferred."""
    value_limit: Tensor | None = None
    """A scalar that no true value's size can reach, by the rewards seen so far."""
    policy_weight: Tensor = np.ones((), np.float32)
    """With critics: a scalar that is 0 while a policy that has imitated a teacher waits for them to fit, and else 1."""

    def take(self, sequences: Tensor, rows: Tensor) -> Self:
        return self._replace(
            observations=self.observations.take(sequences, rows),
            actions=_taken(self.actions, rows),
            returns=_taken(self.returns, rows),
            discounts=_taken(self.discounts, rows),
            next_observations=self.next_observations.take(sequences, rows),
            weights=_taken(self.weights, rows),
            noise=_taken(self.noise, rows),
            teaching=nest.take(self.teaching, rows),
        )


class TransitionSequences(NamedTuple):
    """Transitions that a recurrent model has to read in order. The rows are [time, sequence], flattened."""

    observations: Inputs
    times: Tensor
    """Where in its sequence each row's observation is: its own time, unless it is padding."""
    actions: Tensor
    returns: Tensor
    discounts: Tensor
    next_times: Tensor
    weights: Tensor
    teaching: TeachingTerms | None = None
    value_limit: Tensor | None = None

    def take(self, sequences: Tensor, rows: Tensor) -> Transitions:
        """As plain transitions, so that one loss serves with and without memory."""
        inputs, count = self.observations.take(sequences, rows), len(sequences)
        columns = (rows.new_ones(len(rows)).cumsum(0) - 1) % count

        def at(times: Tensor) -> Inputs:
            picks = times[rows] * count + columns
            return inputs._replace(picks=picks, mask=nest.take(inputs.mask, picks))

        return Transitions(
            observations=at(self.times),
            actions=_taken(self.actions, rows),
            returns=_taken(self.returns, rows),
            discounts=_taken(self.discounts, rows),
            next_observations=at(self.next_times),
            weights=_taken(self.weights, rows),
            teaching=nest.take(self.teaching, rows),
            value_limit=self.value_limit,
        )


class Trajectories(NamedTuple):
    """NumPy arrays of [time, sequence], unless `targets` is marked with `takes_tensors`. A sequence is consecutive
    steps of one env, and may span episodes."""

    actions: nest.Nest
    rewards: np.ndarray
    discounts: np.ndarray
    """γ, or 0 where the episode terminated. A time limit keeps γ."""
    ended: np.ndarray
    """The episode ended with this step, for either reason."""
    values: np.ndarray
    """`Prediction.value` of each step's observation, under the learner's weights."""
    next_values: np.ndarray
    """The value of the observation that the step led to, which at a time limit is the episode's last."""
    log_probs: np.ndarray
    """The actions' log-probabilities under the learner's weights."""
    acting_log_probs: np.ndarray
    """Their log-probabilities under the weights that the worker had."""
    behaviour_log_probs: np.ndarray
    """Their log-probabilities under the exploration strategy, which differ unless it samples the policy."""


class Steps(NamedTuple, Generic[Targets]):
    """A minibatch of steps from trajectories, one row each."""

    observations: Inputs
    actions: nest.Nest
    acting_log_probs: Tensor
    """The actions' log-probabilities under the weights that the worker had."""
    targets: Targets
    """These rows of what the loss's `targets` returned."""

    def take(self, sequences: Tensor, rows: Tensor) -> "Steps[Targets]":
        inputs = self.observations.take(sequences, rows)
        if self.observations.valid is not None:
            picks = self.observations.valid[rows].nonzero()[:, 0]
            inputs, rows = inputs._replace(picks=picks, mask=nest.take(inputs.mask, picks)), rows[picks]
        return Steps(
            observations=inputs,
            actions=nest.take(self.actions, rows),
            acting_log_probs=_taken(self.acting_log_probs, rows),
            targets=nest.take(self.targets, rows),
        )


class StepSequences(NamedTuple):
    """Steps that get their targets anew in each minibatch of whole sequences, from the weights that it updates."""

    steps: Steps[Any]
    played: Trajectories
    """These have a row for each step. Of the model's estimates they hold only the `next_values` where `is_cut`."""
    is_cut: Tensor

    @property
    def observations(self) -> Inputs:
        return self.steps.observations


ReplayedBatch = Transitions | TransitionSequences
Batch = ReplayedBatch | Steps[Any] | StepSequences
