"""Teaching a model of any head to act as some demonstrations do, and to value their states."""

from dataclasses import replace
from typing import Any

import numpy as np

from raylearn.core import nest, returns
from raylearn.core.calls import Payload
from raylearn.core.interfaces import Clock, NormalizerStats, Weights
from raylearn.core.schedules import constant
from raylearn.learning.batches import Steps, Trajectories
from raylearn.learning.demonstrations import Demonstrated, Demonstrations, DemonstrationSettings
from raylearn.learning.engine import Objective
from raylearn.learning.equations import vtrace
from raylearn.learning.from_queue import EpochSchedule, QueueLearner
from raylearn.learning.learner import InitialState, start_of
from raylearn.learning.loss import Losses, Network, TrajectoryLoss
from raylearn.learning.settings import LearnerSettings
from raylearn.models.network import initial_state, make_network
from raylearn.models.spec import ModelSpec
from raylearn.rollout.input_meter import InputMeter
from raylearn.rollout.sequences import SequenceBlock, block_of
from raylearn.rollout.task import Task

_BATCH_SIZE = 128
_LR = 3e-3
_ROUNDS = 20  # each carries values across one more time limit
_NARROWING_ROUNDS = 14
_FIRST_TEMPERATURE = 0.3
_ROUNDS_PER_STATES = 5
_SEQUENCE_STEPS = 32
_REAL_STD = 0.3
_ENTROPY_WEIGHT = 0.3


class _ImitationLoss(TrajectoryLoss[DemonstrationSettings, Any]):
    def __init__(self, settings: DemonstrationSettings, model: ModelSpec) -> None:
        super().__init__(settings)
        self._model = model

    def targets(self, trajectories: Trajectories) -> np.ndarray:
        return vtrace(trajectories).returns

    def __call__(self, online: Network, target: Network, batch: Steps[Any], step: int) -> Losses:
        """`step` counts the rounds. A policy that copied a rule with certainty would never try anything else. So
        choices keep some entropy, and the standard deviations of reals stay as they are."""
        prediction, model, temperature = online(batch.observations), self._model, self._temperature(step)
        policy = prediction.policy.reshaped(temperature, _REAL_STD if model.actions.reals else None)
        imitation = -temperature * (policy.log_prob(batch.actions) + _ENTROPY_WEIGHT * policy.entropy())
        if model.has_critics:
            values = prediction.q_pair(batch.actions)
        else:
            values = (prediction.value if model.head.has_policy else prediction.q_of(batch.actions))[:, None]
        return Losses(((values - batch.targets[:, None]).square().mean(1) + imitation).mean())

    def _temperature(self, round_number: int) -> float:
        """Q-values learn the teacher's choices far sooner with wide gaps, which then narrow to about the margin."""
        if self._model.head.has_policy:
            return 1.0
        last = _ENTROPY_WEIGHT * self.settings.margin
        return last * (_FIRST_TEMPERATURE / last) ** max(0.0, 1 - round_number / _NARROWING_ROUNDS)


def imitate(task: Task, demonstrations: Demonstrations, start: InitialState | None) -> InitialState:
    """On this process's CPU. Also gives the normalizers their first statistics."""
    steps, settings = demonstrations
    plain = replace(task, exploration={"type": "stochastic_sampling"})
    optimizer = LearnerSettings(lr=constant(_LR), lr_decay=True, batch_size=_BATCH_SIZE, device="cpu")
    objective = Objective(_ImitationLoss(settings, task.model))
    round_rows = settings.updates * _BATCH_SIZE // _ROUNDS
    passes = EpochSchedule(epochs=max(1, round(round_rows / len(steps.rewards))), fresh_targets=False, limit=None)
    learner = QueueLearner(plain, optimizer, objective, passes, rank=0)
    if start is not None:
        learner.begin_with(start)
    weights = learner.merge_stats(_notes_of(task, steps))
    for number in range(_ROUNDS if settings.updates else 0):
        if number % _ROUNDS_PER_STATES == 0:
            steps = with_states(task.model, steps, weights)
        block = _block(task.model, _part(steps, number * round_rows, max(round_rows, _BATCH_SIZE)))
        weights = learner.learn([Payload(block)], [], Clock(number, number / _ROUNDS)).weights.content
    return start_of(weights, learner.normalizers.statistics())


def with_states(model: ModelSpec, steps: Demonstrated, weights: Weights) -> Demonstrated:
    """The recurrent states that these weights would have had, if the model has any."""
    states = initial_state(model, len(steps.rewards))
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
    return steps._replace(states=states, next_states=next_states)


def _part(steps: Demonstrated, first: int, count: int) -> Demonstrated:
    """Of more steps than a round needs, each round takes the next ones."""
    total = len(steps.rewards)
    return steps if count >= total else nest.take(steps, (first + np.arange(count)) % total)


def _block(model: ModelSpec, steps: Demonstrated) -> SequenceBlock:
    count = len(steps.rewards)
    sequence_steps = min(count, _SEQUENCE_STEPS) if model.settings.lstm else count
    rows = np.arange(count - count % sequence_steps).reshape(-1, sequence_steps).T
    return block_of(model, steps.as_rollout(model), np.ascontiguousarray(rows), version=0)


def _notes_of(task: Task, steps: Demonstrated) -> NormalizerStats:
    meter, sizes = InputMeter(task.model), None
    meter.add(steps.observations)
    if task.normalizes_returns:
        env_ids = np.zeros(len(steps.rewards), np.int64)
        sizes = returns.ReturnMeter(1, task.gamma).measure(env_ids, steps.rewards, steps.terminated, steps.ended)
    return NormalizerStats(meter.take(None), sizes, None)
