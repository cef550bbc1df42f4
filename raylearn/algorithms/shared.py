"""What every learner keeps besides the weights: normalizer and exploration state from all workers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from raylearn.core import moments
from raylearn.core.errors import TrainingError
from raylearn.core.interfaces import State, Weights
from raylearn.rollout.task import Task


def require_finite(what: str, values: Any, version: int) -> None:
    if not np.isfinite(values).all():
        raise TrainingError(
            f"{what} turned NaN or infinite near update {version:,}. The checkpoints from before are intact. "
            "Try a lower learner.lr, or scale the rewards and observations"
        )


class SharedState:
    def __init__(self, task: Task, buffers: dict[str, np.ndarray]) -> None:
        normalizes = task.model.settings.normalize_observations
        self.normalizer = moments.no_moments(task.model.observations.number_width) if normalizes else None
        self._exploration = task.make_exploration(None)
        self._buffers = buffers

    def take_notes(self, messages: Sequence[Any], timestep: int) -> list[Any]:
        """Merge the workers' notes among `messages`, and return the other messages."""
        for notes in (message for message in messages if isinstance(message, dict)):
            if self.normalizer is not None:
                self.normalizer = moments.merge(self.normalizer, notes["observations"])
            if notes["exploration"] is not None:
                self._exploration.merge(notes["exploration"], timestep)
        return [message for message in messages if message is not None and not isinstance(message, dict)]

    def weights(self, version: int, parameters: np.ndarray) -> Weights:
        return {
            "version": version,
            "parameters": parameters,
            "buffers": self._buffers,
            "normalizer": self.normalizer,
            "shared": {"exploration": self._exploration.shared_state()},
        }

    def state_dict(self, version: int, parameters: np.ndarray) -> State:
        weights = {**self.weights(version, parameters.copy()), "shared": {}}
        return {"weights": weights, "exploration": self._exploration.state_dict()}

    def load_state_dict(self, state: State) -> None:
        self.normalizer, self._buffers = state["weights"]["normalizer"], state["weights"]["buffers"]
        if state["exploration"] is not None:
            self._exploration.load_state_dict(state["exploration"])
