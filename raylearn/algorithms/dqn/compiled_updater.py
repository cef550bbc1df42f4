"""DQN's updates on the compiled path."""

import numpy as np

from raylearn.algorithms.base import Plan
from raylearn.core import nest
from raylearn.core.moments import Moments
from raylearn.core.observations import Observations
from raylearn.models.compiled.perceptron import Perceptron
from raylearn.models.compiled.q_learning import learn_block


class CompiledUpdater:
    def __init__(self, plan: Plan, parameters: np.ndarray) -> None:
        self._plan, self._spec = plan, plan.task.model
        self._perceptron = Perceptron(self._spec)
        self._arrays = {
            "parameters": parameters.copy(),
            "target": parameters.copy(),
            "statistics": np.zeros((2, len(parameters)), np.float32),
        }
        self.gradient = np.zeros_like(parameters)
        features, legal, nothing = (np.zeros((0, 1), np.float32), np.zeros((0, 1), np.bool_), np.zeros(0, np.float32))
        self._run((features, legal, np.zeros(0, np.int64), nothing, nothing, features, legal, nothing), 0, 0)  # compile

    def learn(
        self, items: nest.Nest, weights: np.ndarray, normalizer: Moments | None, timestep: int, version: int
    ) -> tuple[np.ndarray, np.ndarray]:
        self._perceptron.set_normalizer(normalizer)
        block = (
            *self._inputs(items["observations"]),
            # Copies, since numba would compile again for read-only arrays.
            np.array(items["actions"], np.int64),
            np.array(items["returns"], np.float32),
            np.array(items["discounts"], np.float32),
            *self._inputs(items["next_observations"]),
            weights,
        )
        return self._run(block, timestep, version)

    def _inputs(self, observations: Observations) -> tuple[np.ndarray, np.ndarray]:
        return self._perceptron.features(observations), self._perceptron.legal(observations)

    def _run(self, block: tuple[np.ndarray, ...], timestep: int, version: int) -> tuple[np.ndarray, np.ndarray]:
        dqn, learner = self._plan.own, self._plan.learner
        return learn_block(
            *self._arrays.values(),
            self.gradient,
            (self._perceptron.layout, self._perceptron.tanh, dqn.dueling),
            block,
            (learner.batch_size, dqn.double, dqn.huber_delta, dqn.target_every, dqn.target_tau),
            learner.optimizer_rule(timestep),
            version,
        )

    def read(self, name: str) -> np.ndarray:
        return self._arrays[name]

    def write(self, name: str, values: np.ndarray) -> None:
        self._arrays[name][:] = values
