"""Turning steps as they were recorded into steps that can be learned from."""

from dataclasses import replace

import numpy as np

from raylearn.core.errors import ContractError
from raylearn.records.experience import Experience
from raylearn.records.messages import CostSamples
from raylearn.rollout.costs import CostMeter
from raylearn.rollout.task import Task


class Accountant:
    """Gives the steps of one policy their learned rewards, their costs and their durations."""

    def __init__(self, task: Task, slots: int) -> None:
        self._task = task
        self._cost_meter = None
        if task.bounds:
            self._cost_meter = CostMeter(task.bounds, task.stretches, slots)

    def booked(self, steps: Experience) -> Experience:
        settings = self._task.env.settings
        rewards = settings.learned_rewards(steps.rewards)
        if steps.watched is None:
            steps.rewards = rewards
            return steps
        costs = elapsed = None
        if self._cost_meter is not None:
            costs = self._cost_meter.costs_of(steps) * np.float32(settings.reward_scale)
        if self._task.elapsed_key is not None:
            elapsed = self._checked(np.where(steps.terminated, 0.0, steps.watched[:, -1]))
        return replace(steps, rewards=rewards, watched=None, costs=costs, elapsed=elapsed)

    def take_samples(self) -> list[CostSamples]:
        if self._cost_meter is None:
            return []
        return self._cost_meter.take_samples()

    def _checked(self, elapsed: np.ndarray) -> np.ndarray:
        if not (elapsed >= 0).all():
            cause = (
                f"at a step of {self._task.env.name}, {self._task.elapsed_key!r} is missing from info or is negative"
            )
            raise ContractError(f"env.elapsed_key: {cause}")
        return elapsed.astype(np.float32)
