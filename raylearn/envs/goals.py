"""Envs that are given a goal, in the interface of Gymnasium-Robotics."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import spaces

ACHIEVED_KEY, DESIRED_KEY, REWARD_METHOD = "achieved_goal", "desired_goal", "compute_reward"


def has_goals(space: spaces.Space[Any], attributes: frozenset[str]) -> bool:
    if REWARD_METHOD not in attributes or not isinstance(space, spaces.Dict):
        return False
    achieved, desired = space.spaces.get(ACHIEVED_KEY), space.spaces.get(DESIRED_KEY)
    is_array = achieved is not None and achieved.shape is not None
    return is_array and type(achieved) is type(desired) and achieved.shape == desired.shape  # type: ignore[union-attr]


def goal_rewards(compute_reward: Callable[..., Any], achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
    """The interface asks for a method that takes batches, but many take only one goal. It gets no step's `info`."""
    if len(achieved) not in achieved.shape[1:]:  # or else a mistaken axis could go unnoticed
        with suppress(TypeError, ValueError, IndexError):
            rewards = np.asarray(compute_reward(achieved, desired, {}), np.float64)
            if rewards.shape == (len(achieved),):
                return rewards
    return np.array([np.asarray(compute_reward(*pair, {})).item() for pair in zip(achieved, desired)], np.float64)
