"""Teaching a model of any head to act as some demonstrations do, and to value their states."""

import math
from dataclasses import replace

import numpy as np

from raylearn.core import nest
from raylearn.exploration.distributions import SquashedGaussian
from raylearn.learning.batches import Steps, Trajectories
from raylearn.learning.demonstrations import Demonstrations, DemonstrationSettings
from raylearn.learning.equations import vtrace
from raylearn.learning.from_queue import EpochSchedule, QueueLearner
from raylearn.learning.items.trajectories import SequenceBlock
from raylearn.learning.learner import InitialState, start_of
from raylearn.learning.loss import Losses, Network, TrajectoryLoss
from raylearn.learning.objective import Objective
from raylearn.learning.settings import LearnerSettings
from raylearn.models.network import initial_state, make_network
from raylearn.models.set_costs import gradient_bytes, most_minibatch_steps
from raylearn.models.spec import ModelSpec
from raylearn.records.experience import Experience
from raylearn.records.messages import Clock, Weights
from raylearn.rollout.meter import ExperienceMeter
from raylearn.rollout.task import Task
from raylearn.runtime.calls import Payload
from raylearn.settings.schedules import constant

_BATCH_SIZE = 128
_MEASURED_STEPS = 64
_LR = 3e-3
ROUNDS = 20
"""Each round computes its targets anew, and so carries values across one more time limit."""
_NARROWING_ROUNDS = 14
_FIRST_TEMPERATURE = 0.3
_ROUNDS_PER_STATES = 5
"""The recurrent states are computed anew after so many rounds."""
_SEQUENCE_STEPS = 32
_REAL_STD = 0.3
_SQUASHED_STD = 0.15
_ENTROPY_WEIGHT = 0.3


class _ImitationLoss(TrajectoryLoss[DemonstrationSettings, np.ndarray]):
    def __init__(self, settings: DemonstrationSettings, model: ModelSpec) -> None:
        super().__init__(settings)
        self._model = model

    def targets(self, trajectories: Trajectories) -> np.ndarray:
        return vtrace(trajectories).returns

    def __call__(self, online: Network, target: Network, batch: Steps[np.ndarray], step: int) -> Losses:
        """`step` counts the rounds. A policy that copied a rule with certainty would never try anything else. So
        choices keep some entropy, and the standard deviations of reals are not fitted to it."""
        prediction = online(batch.observations)
        temperature = self._temperature(step)
        policy = prediction.policy.reshaped(temperature, _REAL_STD if self._model.actions.reals else None)
        imitation = -temperature * (policy.log_prob(batch.actions) + _ENTROPY_WEIGHT * policy.entropy())
        if isinstance(prediction.policy, SquashedGaussian):
            # This policy begins so wide that it would hide what it imitates.
            imitation = imitation + (prediction.policy.log_std - math.log(_SQUASHED_STD)).square().sum(1)
        values = prediction.return_estimates(batch.actions)
        return Losses(((values - batch.targets[:, None]).square().mean(1) + imitation).mean())

    def _temperature(self, round_number: int) -> float:
        """Q-values learn the teacher's choices far sooner with wide gaps, which then narrow to about the margin."""
        last = _ENTROPY_WEIGHT * self.settings.margin
        narrowing = last * (_FIRST_TEMPERATURE / last) ** max(0.0, 1 - round_number / _NARROWING_ROUNDS)
        return self._model.head.imitation_temperature(narrowing)


class Imitation:
    """Trains on this process's CPU for `ROUNDS` rounds, and gives the normalizers their first statistics. The learner
    is the on-policy algorithms' own, and the demonstrations stand in for its workers."""

    def __init__(self, task: Task, demonstrations: Demonstrations, start: InitialState | None) -> None:
        self._task = task
        self.steps = demonstrations.steps
        settings = demonstrations.settings
        self._batch_size = _batch_size(task.model, self.steps)
        self._round_steps = settings.updates * self._batch_size // ROUNDS
        self._learner = QueueLearner(
            task=replace(task, exploration={"type": "stochastic_sampling"}),
            settings=LearnerSettings(lr=constant(_LR), lr_decay=True, batch_size=self._batch_size, device="cpu"),
            objective=Objective(_ImitationLoss(settings, task.model)),
            schedule=EpochSchedule(epochs=1, fresh_targets=False, limit=None),
            rank=0,
        )
        if start is not None:
            self._learner.begin_with(start)
        self._meter = ExperienceMeter(task)
        self.weights = self._measured(self.steps)

    def add(self, steps: Experience) -> None:
        """Takes further steps, in which the rule was asked."""
        self.steps = Experience.concatenate([self.steps, steps])
        self.weights = self._measured(steps)

    def learn(self, number: int) -> None:
        if number % _ROUNDS_PER_STATES == 0:
            self.steps = with_states(self._task.model, self.steps, self.weights)
        count = max(self._round_steps, self._batch_size)
        block = _block_of(self._task, self.steps, first=number * self._round_steps, count=count)
        self._learner.schedule = self._learner.schedule._replace(epochs=max(1, round(count / len(self.steps))))
        self.weights = self._learner.learn([Payload(block)], [], Clock(number, number / ROUNDS)).weights.content

    def result(self) -> InitialState:
        return start_of(self.weights, self._learner.normalizers.statistics())

    def _measured(self, steps: Experience) -> Weights:
        self._meter.add(steps)
        return self._learner.learn([], [Payload(self._meter.take(None))], Clock(0)).weights.content


def _block_of(task: Task, steps: Experience, first: int, count: int) -> SequenceBlock:
    """The `count` steps from `first` on, which wrap around at the end. If there are no more, it is all of them."""
    if count < len(steps):
        steps = steps.take((first + np.arange(count)) % len(steps))
    if task.model.settings.lstm:
        return SequenceBlock.of(task, steps, _SEQUENCE_STEPS)
    return SequenceBlock.of(task, steps, len(steps))


def _batch_size(model: ModelSpec, steps: Experience) -> int:
    """Large sets allow only a smaller one. Some steps from all over the demonstrations show how large they are."""
    rows = np.linspace(0, len(steps) - 1, _MEASURED_STEPS).astype(np.int64)
    sizes = model.observations.largest_sets(nest.take(steps.observations, rows))
    return min(_BATCH_SIZE, most_minibatch_steps(gradient_bytes(model.settings, sizes)))


def with_states(model: ModelSpec, steps: Experience, weights: Weights) -> Experience:
    """The recurrent states that these weights would have had, if the model has any."""
    states = initial_state(model, len(steps))
    if states is None:
        return steps
    next_states = states.copy()
    network = make_network(model)
    network.load(weights)
    # All episodes are read side by side, from their first steps on.
    rows = np.flatnonzero(np.append(True, steps.ended[:-1]))
    while len(rows):
        next_states[rows] = network.forward(nest.take(steps.observations, rows), states[rows])[1]
        rows = rows[~steps.ended[rows]] + 1
        states[rows] = next_states[rows - 1]
    return replace(steps, states=states, next_states=next_states)
