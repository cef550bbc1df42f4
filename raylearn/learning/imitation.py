"""Teaching a model of any head to act as some demonstrations do, and to value their states."""

import math
from dataclasses import replace
from typing import Any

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
_ROUNDS = 20  # each carries values across one more time limit
_NARROWING_ROUNDS = 14
_FIRST_TEMPERATURE = 0.3
_ROUNDS_PER_STATES = 5
_SEQUENCE_STEPS = 32
_REAL_STD = 0.3
_SQUASHED_STD = 0.15
_ENTROPY_WEIGHT = 0.3


class _ImitationLoss(TrajectoryLoss[DemonstrationSettings, Any]):
    def __init__(self, settings: DemonstrationSettings, model: ModelSpec) -> None:
        super().__init__(settings)
        self._model = model

    def targets(self, trajectories: Trajectories) -> np.ndarray:
        return vtrace(trajectories).returns

    def __call__(self, online: Network, target: Network, batch: Steps[Any], step: int) -> Losses:
        """`step` counts the rounds. A policy that copied a rule with certainty would never try anything else. So
        choices keep some entropy, and the standard deviations of reals are not fitted to it."""
        prediction, model, temperature = online(batch.observations), self._model, self._temperature(step)
        policy = prediction.policy.reshaped(temperature, _REAL_STD if model.actions.reals else None)
        imitation = -temperature * (policy.log_prob(batch.actions) + _ENTROPY_WEIGHT * policy.entropy())
        if isinstance(prediction.policy, SquashedGaussian):  # which begins so wide that it would hide what it imitates
            imitation = imitation + (prediction.policy.log_std - math.log(_SQUASHED_STD)).square().sum(1)
        values = prediction.return_estimates(batch.actions)
        return Losses(((values - batch.targets[:, None]).square().mean(1) + imitation).mean())

    def _temperature(self, round_number: int) -> float:
        """Q-values learn the teacher's choices far sooner with wide gaps, which then narrow to about the margin."""
        last = _ENTROPY_WEIGHT * self.settings.margin
        narrowing = last * (_FIRST_TEMPERATURE / last) ** max(0.0, 1 - round_number / _NARROWING_ROUNDS)
        return self._model.head.imitation_temperature(narrowing)


def imitate(task: Task, demonstrations: Demonstrations, start: InitialState | None) -> InitialState:
    """Trains on this process's CPU, and gives the normalizers their first statistics."""
    steps, settings = demonstrations
    plain = replace(task, exploration={"type": "stochastic_sampling"})
    batch_size = _batch_size(task.model, steps)
    optimizer = LearnerSettings(lr=constant(_LR), lr_decay=True, batch_size=batch_size, device="cpu")
    objective = Objective(_ImitationLoss(settings, task.model))
    round_rows = settings.updates * batch_size // _ROUNDS
    passes = EpochSchedule(epochs=max(1, round(round_rows / len(steps))), fresh_targets=False, limit=None)
    learner = QueueLearner(plain, optimizer, objective, passes, rank=0)
    if start is not None:
        learner.begin_with(start)
    meter = ExperienceMeter(task)
    meter.add(steps)
    weights = learner.merge_stats(meter.take(None))
    for number in range(_ROUNDS if settings.updates else 0):
        if number % _ROUNDS_PER_STATES == 0:
            steps = with_states(task.model, steps, weights)
        part = steps  # of more steps than a round needs, each round takes the next ones
        if (count := max(round_rows, batch_size)) < len(steps):
            part = steps.take((number * round_rows + np.arange(count)) % len(steps))
        block = SequenceBlock.of(task, part, _SEQUENCE_STEPS if task.model.settings.lstm else len(part))
        weights = learner.learn([Payload(block)], [], Clock(number, number / _ROUNDS)).weights.content
    return start_of(weights, learner.normalizers.statistics())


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
    network, next_states = make_network(model), states.copy()
    network.load(weights)
    firsts = np.flatnonzero(np.append(True, steps.ended[:-1]))
    rows = firsts
    while len(rows):  # all episodes side by side
        next_states[rows] = network.forward(nest.take(steps.observations, rows), states[rows])[1]
        rows = rows[~steps.ended[rows]] + 1
        states[rows] = next_states[rows - 1]
    return replace(steps, states=states, next_states=next_states)
