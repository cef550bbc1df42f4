"""Turning steps into n-step transitions."""

from typing import NamedTuple

import numpy as np

from raylearn.records.experience import Experience


class Windows(NamedTuple):
    """Stretches of up to n consecutive steps of one episode."""

    first: np.ndarray
    """The row of each window's first step."""
    last: np.ndarray
    """The row of its last step."""
    returns: np.ndarray
    """The discounted sum of its rewards."""
    discounts: np.ndarray
    """The product of its discounts."""
    costs: np.ndarray | None = None
    """[window, bound]: the discounted sums of its costs, if the run has limits."""


def n_step_windows(
    rewards: np.ndarray, discounts: np.ndarray, continues: np.ndarray, first: np.ndarray, n: int
) -> Windows:
    """The windows that begin at the rows `first`. A window ends early at a step that `continues` does not link to the
    next row."""
    last = first.copy()
    returns = rewards[first].astype(np.float64)
    products = discounts[first].astype(np.float64)
    for _ in range(n - 1):
        growing = continues[last]
        last += growing
        returns += np.where(growing, products * rewards[last], 0)
        products *= np.where(growing, discounts[last], 1)
    return Windows(first=first, last=last, returns=returns, discounts=products)


def whole_windows(steps: Experience, gamma: float, n: int) -> tuple[Windows, np.ndarray]:
    """Returns the windows that have n steps or reach their episode's end, and the rows of the steps that begin no such
    window yet. If those come again before the next steps, every step begins exactly one window."""
    order = Experience.slot_order(steps.env_ids)
    slots = steps.env_ids[order]
    ended = steps.ended[order]
    continues = np.append(slots[1:] == slots[:-1], False) & ~ended
    discounts = steps.discounts(gamma)[order]
    windows = n_step_windows(steps.rewards[order], discounts, continues, np.arange(len(order)), n)
    is_whole = ended[windows.last] | (windows.last - windows.first == n - 1)
    whole = Windows(
        first=order[is_whole],
        last=order[windows.last[is_whole]],
        returns=windows.returns[is_whole].astype(np.float32),
        discounts=windows.discounts[is_whole].astype(np.float32),
    )
    if steps.costs is not None:
        first = np.flatnonzero(is_whole)
        sums = [n_step_windows(costs, discounts, continues, first, n).returns for costs in steps.costs[order].T]
        whole = whole._replace(costs=np.stack(sums, 1).astype(np.float32))
    return whole, order[~is_whole]
