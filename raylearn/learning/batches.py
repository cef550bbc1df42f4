"""What a loss learns from. The fields are NumPy arrays until they reach the loss, which gets tensors."""

from collections.abc import Mapping
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from raylearn.core import nest
from raylearn.exploration.frameworks import Tensor
from raylearn.models.network import initial_state
from raylearn.models.spec import ModelSpec
from raylearn.records.experience import Experience
from raylearn.spaces.observations import Observations, packed_bytes

Targets = TypeVar("Targets")
_CHUNK_BYTES = 4 << 20
_CHUNK_ROWS = 2048  # whose activations stay in a CPU's cache
_GPU_CHUNK_BYTES = 32 << 20
_CARRIED_COLUMNS = ("actions",)
"""The columns of `Experience` that reach a loss as they are. Each is a field of `Transitions`, where it is that of the
first step, of `Trajectories` and of `Steps`. Replay stores it under the same name."""


def carried(columns: Mapping[str, nest.Nest]) -> dict[str, nest.Nest]:
    """Picks the carried columns from those of an `Experience`, of replay's items or of a batch."""
    return {name: columns[name] for name in _CARRIED_COLUMNS}


def blank_steps(model: ModelSpec, count: int) -> Experience:
    """Steps of one slot in which nothing happens, on which a loss can be tried before the run."""
    outputs = np.zeros((count, model.head_shape.output_width), np.float32)
    actions = model.read(outputs).policy.mode()
    return Experience.unplayed(model.observations.blank(count), actions, initial_state(model, count), outputs)


def as_rows(by_time: nest.Nest) -> nest.Nest:
    """Turns arrays of [time, sequence, ...] into [time × sequence, ...]."""
    return nest.map_leaves(lambda leaf: leaf.reshape(leaf.shape[0] * leaf.shape[1], *leaf.shape[2:]), by_time)


def _taken(tensors: nest.Nest, rows: Tensor) -> nest.Nest:
    """The same as `nest.take`, whose indexing takes PyTorch longer."""
    if tensors is None:
        return None
    if isinstance(tensors, dict | tuple | list):
        return nest.map_leaves(lambda tensor: tensor.index_select(0, rows), tensors)
    return tensors.index_select(0, rows)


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
    times: Tensor | None = None
    """In a batch of replayed sequences: the time in its sequence of the observation that each row stands for. A
    minibatch has `picks` instead."""

    @staticmethod
    def of(model: ModelSpec, observations: Observations) -> "Inputs":
        return Inputs(observations, model.actions.mask(observations))

    @property
    def rows(self) -> int:
        return len(next(iter(self.leaves.values())))

    @property
    def sequence_steps(self) -> int:
        if self.ended is None:
            return 1
        return len(self.ended)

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
        if on_gpu:
            rows = _GPU_CHUNK_BYTES // bytes_each
        else:
            rows = min(_CHUNK_BYTES // bytes_each, _CHUNK_ROWS)
        size = max(1, rows // self.sequence_steps)
        return [np.arange(first, min(first + size, self.sequences)) for first in range(0, self.sequences, size)]

    def take(self, sequences: Tensor, rows: Tensor) -> "Inputs":
        return Inputs(
            leaves=_taken(self.leaves, rows),
            mask=_taken(self.mask, rows),
            first_states=_taken(self.first_states, sequences),
            ended=nest.take(self.ended, np.s_[:, sequences]),
            burn_in=nest.take(self.burn_in, np.s_[:, sequences]),
        )

    def picking(self, picks: Tensor) -> "Inputs":
        """Inputs whose prediction has only these rows, though the model reads all."""
        return self._replace(picks=picks, mask=nest.take(self.mask, picks))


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
    """In a batch of replayed sequences these have only `times`, which refer to the sequences of `observations`."""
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
        """The minibatch of these sequences, which have these rows. One loss serves with and without memory, since a
        minibatch of replayed sequences reads like one of single transitions."""
        observations = self.observations.take(sequences, rows)
        if self.observations.times is None or self.next_observations.times is None:
            next_observations = self.next_observations.take(sequences, rows)
        else:
            count = len(sequences)
            columns = (rows.new_ones(len(rows)).cumsum(0) - 1) % count
            next_observations = observations.picking(self.next_observations.times[rows] * count + columns)
            observations = observations.picking(self.observations.times[rows] * count + columns)
        return self._replace(
            observations=observations,
            **_taken(carried(self._asdict()), rows),
            returns=_taken(self.returns, rows),
            discounts=_taken(self.discounts, rows),
            next_observations=next_observations,
            weights=_taken(self.weights, rows),
            noise=_taken(self.noise, rows),
            teaching=nest.take(self.teaching, rows),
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
    values: Tensor
    """`Prediction.value` of each step's observation, under the learner's weights."""
    next_values: Tensor
    """The value of the observation that the step led to, which at a time limit is the episode's last."""
    log_probs: Tensor
    """The actions' log-probabilities under the learner's weights."""
    acting_log_probs: np.ndarray
    """Their log-probabilities under the weights that the worker had."""
    behaviour_log_probs: np.ndarray
    """Their log-probabilities under the exploration strategy, which differ unless it samples the policy."""
    luck: np.ndarray | None = None
    """With `rollout.paired_envs`: the part of each TD error that other envs with the same seed had too."""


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
            inputs = inputs.picking(picks)
            rows = rows[picks]
        return Steps(
            observations=inputs,
            **_taken(carried(self._asdict()), rows),
            acting_log_probs=_taken(self.acting_log_probs, rows),
            targets=_taken(self.targets, rows),
        )


class StepSequences(NamedTuple):
    """Steps that get their targets anew in each minibatch of whole sequences, from the weights that it updates."""

    observations: Inputs
    trajectories: Trajectories
    """These have a row for each step. Of the model's estimates they hold only the `next_values` where `is_cut`."""
    is_cut: Tensor
    """The steps whose return goes on, but not in their sequence."""

    def steps(self, targets: Targets) -> Steps[Targets]:
        return Steps(
            observations=self.observations,
            **carried(self.trajectories._asdict()),
            acting_log_probs=self.trajectories.acting_log_probs,
            targets=targets,
        )


Batch = Transitions | Steps[Any] | StepSequences
