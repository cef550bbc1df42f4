"""What the third-party jobs are also held against, and the variants of two examples."""

import sys
from pathlib import Path

import numpy as np
from gymnasium import spaces

sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))

import call_centre
import connect4

from raylearn.envs import Simulation


class RawCallCentre(Simulation):
    """The call centre, with nothing but the simulator's own state as its observation."""

    observation_space = spaces.Dict(
        kind=spaces.Discrete(3), minute=spaces.Box(0, np.inf, ()), present=spaces.Box(0, np.inf, (3,))
    )
    action_space = spaces.Discrete(3)

    def run(self, agent, seed):
        paid = 0.0

        def route(state, cost):
            nonlocal paid
            agent.reward(paid - cost)
            paid = cost
            return agent.act(state, info=state)

        total = call_centre.simulate(route, seed)
        agent.reward(paid - total)


def search(observation, info, depth=4):
    """Connect Four by negamax, which sees wins and losses within four moves. Of equal moves it takes any."""
    board = observation["observation"]
    heights = board.sum((0, 2)).tolist()
    mine, theirs = (int((connect4.BITS * board[..., player]).sum()) for player in (0, 1))

    def worth(column, mine, theirs, depth):
        mine |= 1 << (heights[column] + 7 * column)
        if connect4.has_four(mine):
            return depth
        if depth == 1:
            return 0
        heights[column] += 1
        replies = [worth(reply, theirs, mine, depth - 1) for reply in range(7) if heights[reply] < connect4.ROWS]
        heights[column] -= 1
        return -max(replies, default=0)

    worths = {column: worth(column, mine, theirs, depth) for column in range(7) if heights[column] < connect4.ROWS}
    return int(np.random.choice([column for column in worths if worths[column] == max(worths.values())]))
