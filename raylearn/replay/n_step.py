"""Turning steps into n-step transitions."""

from typing import Any, NamedTuple

import numpy as np

from raylearn.core import nest


class NStepReturns(NamedTuple):
    returns: np.ndarray
    """The discounted sum of each window's rewards."""
    discounts: np.ndarray
    """The product of each window's discounts."""
    last: np.ndarray
    """The index of each window's last step."""


def n_step_returns(
    rewards: np.ndarray, discounts: np.ndarray, continues: np.ndarray, first: np.ndarray, n: int
) -> NStepReturns:
    """For the windows of up to n steps that begin at `first`. A window ends early at a step that `continues` does not
    link to the next one."""
    last = first.copy()
    returns, products = rewards[first].astype(np.float64), discounts[first].astype(np.float64)
    for _ in range(n - 1):
        growing = continues[last]
        last += growing
        returns += np.where(growing, products * rewards[last], 0)
        products *= np.where(growing, discounts[last], 1)
    return NStepReturns(returns, products, last)


class Windows(NamedTuple):
    before: nest.Nest
    """What was pushed as `before` with each window's first step."""
    returns: np.ndarray
    """The discounted sum of its rewards."""
    discounts: np.ndarray
    """The product of its discounts."""
    after: nest.Nest
    """What was pushed as `after` with each window's last step."""


class NStep:
    """Joins each step with up to n − 1 later steps of its env and episode. Steps whose window is not
    complete wait for the next block, so every step becomes exactly one transition."""

    def __init__(self, n: int) -> None:
        self._n = n
        self.waiting: dict[str, Any] | None = None

    def push(
        self,
        env_ids: np.ndarray,
        rewards: np.ndarray,
        discounts: np.ndarray,
        ended: np.ndarray,
        before: nest.Nest,
        after: nest.Nest,
    ) -> Windows:
        """Take steps, each env's in order, with any data from `before` and `after` each. Returns the
        windows that they complete."""
        steps = {
            "env_ids": env_ids,
            "rewards": rewards,
            "discounts": discounts,
            "ended": ended,
            "before": before,
            "after": after,
        }
        if self.waiting is not None:
            steps = nest.concatenate([self.waiting, steps])
        order = np.argsort(steps["env_ids"], kind="stable")
        env_ids, rewards, discounts, ended = (
            steps[name][order] for name in ("env_ids", "rewards", "discounts", "ended")
        )
        continues = np.append(env_ids[1:] == env_ids[:-1], False) & ~ended

        first = np.arange(len(order))
        returns, products, last = n_step_returns(rewards, discounts, continues, first, self._n)
        complete = ended[last] | (last - first == self._n - 1)
        self.waiting = nest.take(steps, order[~complete])
        return Windows(
            nest.take(steps["before"], order[complete]),
            returns[complete].astype(np.float32),
            products[complete].astype(np.float32),
            nest.take(steps["after"], order[last[complete]]),
        )
