"""What the rewards of some games prove about who plays with whom, and against whom."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from raylearn.envs.agents.roster import Agents

_FEWEST_OBSERVATIONS = 5
_BEYOND_DOUBT = 1e-6  # the chance of seeing as much by luck
_TOLERANCE = 1e-6  # as a share of the largest reward


class Alliances(NamedTuple):
    teams: list[Agents]
    are_opposed: bool
    has_seen_rewards: bool
    """False if there were too few to show anything."""


def find_alliances(agents: Agents, games: Sequence[np.ndarray], whole_games: Sequence[np.ndarray]) -> Alliances:
    """Each game is a table of rewards, [steps, agents]. `whole_games` are those among them that came to an end."""
    rewards = np.concatenate([np.zeros((0, len(agents))), *games])
    members = _equal_columns(rewards)
    teams = [tuple(agents[number] for number in team) for team in members]
    if _unusual_rows(rewards) < _FEWEST_OBSERVATIONS:
        return Alliances(teams, are_opposed=False, has_seen_rewards=False)
    scores = np.array([game.sum(axis=0) for game in whole_games]).reshape(-1, len(agents))
    spokesmen = [team[0] for team in members]
    # A team may share one stake, or each of its agents may get the whole of it.
    tables = [rewards, scores, rewards[:, spokesmen], scores[:, spokesmen]]
    are_opposed = len(teams) > 1 and any(map(_has_constant_sum, tables))
    if len(teams) == 2:
        first, second = rewards[:, spokesmen].T
        are_opposed = are_opposed or _gains_only_by_loss(first, second) or _gains_only_by_loss(second, first)
    return Alliances(teams, are_opposed, has_seen_rewards=True)


def _equal_columns(rewards: np.ndarray) -> list[list[int]]:
    """The numbers of the agents whose rewards were equal at every step, and often enough other than usual."""
    tolerance = _TOLERANCE * np.abs(rewards).max(initial=0)
    groups: list[list[int]] = []
    for number, own in enumerate(rewards.T):
        is_telling = _unusual_rows(own) >= _FEWEST_OBSERVATIONS
        equals = (group for group in groups if np.abs(own - rewards[:, group[0]]).max() <= tolerance)
        if is_telling and (group := next(equals, None)):
            group.append(number)
        else:
            groups.append([number])
    return groups


def _has_constant_sum(table: np.ndarray) -> bool:
    """Whether the rows all have one sum, though they share it out in different ways."""
    if len(table) < _FEWEST_OBSERVATIONS:
        return False
    tolerance, sums = _TOLERANCE * np.abs(table).max(), table.sum(axis=1)
    if np.ptp(sums) > tolerance * table.shape[1] ** 0.5:
        return False
    if abs(sums[0]) <= tolerance:
        return int(table.any(axis=1).sum()) >= _FEWEST_OBSERVATIONS
    # Agents that are paid in turn, each for its own work, also have a constant sum now and then.
    return _unusual_rows(table) >= _FEWEST_OBSERVATIONS


def _unusual_rows(table: np.ndarray) -> int:
    """How many differ from the commonest one. A cost of time, which all pay at every step, says nothing of teams."""
    _, repeats = np.unique(table, axis=0, return_counts=True)
    return len(table) - int(repeats.max(initial=0))


def _gains_only_by_loss(own: np.ndarray, other: np.ndarray) -> bool:
    """Whether the other team got less than usual at every step at which this one got more, as when prey is caught."""
    gains, losses = own > np.median(own), other < min(np.median(other), 0)
    return bool(gains.any() and losses[gains].all() and losses.mean() ** gains.sum() < _BEYOND_DOUBT)
