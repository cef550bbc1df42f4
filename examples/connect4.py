"""A game of your own: Connect Four, a rule that looks one move ahead for each side, and a way to play against a run.

    python -m raylearn.train --env examples/connect4.py:Connect4 stop.seconds=600 output=runs/connect4
    python -m raylearn.evaluate runs/connect4 --episodes 400 --against examples/connect4.py:rule
    python examples/connect4.py runs/connect4

It was written for this project.
"""

import sys
from typing import ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

ROWS, COLUMNS = 6, 7
OBSERVATION = spaces.Dict(
    observation=spaces.Box(0, 1, (ROWS, COLUMNS, 2), np.int8), action_mask=spaces.MultiBinary(COLUMNS)
)
BITS = (1 << (np.arange(ROWS)[:, None] + 7 * np.arange(COLUMNS))).astype(np.int64)


def has_four(bits):
    return any((pairs := bits & bits >> shift) & pairs >> 2 * shift for shift in (1, 6, 7, 8))


class Connect4(AECEnv):
    metadata: ClassVar = {"name": "connect4"}
    possible_agents: ClassVar = ["red", "yellow"]

    def observation_space(self, agent):
        return OBSERVATION

    def action_space(self, agent):
        return spaces.Discrete(COLUMNS)

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection = self.possible_agents[:], "red"
        self.board, self.heights, self.bits = np.zeros((ROWS, COLUMNS, 2), np.int8), np.zeros(COLUMNS, int), [0, 0]
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}

    def observe(self, agent):
        mine_first = self.board if agent == "red" else self.board[..., ::-1]
        return {"observation": mine_first.copy(), "action_mask": (self.heights < ROWS).astype(np.int8)}

    def step(self, column):
        if self.terminations[self.agent_selection]:
            self._was_dead_step(column)
            return
        me, column = self.possible_agents.index(self.agent_selection), int(column)
        self.board[self.heights[column], column, me] = 1
        self.bits[me] |= int(BITS[self.heights[column], column])
        self.heights[column] += 1
        other, won = self.possible_agents[1 - me], has_four(self.bits[me])
        if won:
            self.rewards = {self.agent_selection: 1, other: -1}
            self._accumulate_rewards()
        if won or self.heights.min() == ROWS:
            self.terminations = dict.fromkeys(self.agents, True)
        self.agent_selection = other


def rule(observation, info=None):
    """Win, else block, else the most central column that does not hand over a win."""
    board = observation["observation"]
    heights, (mine, theirs) = board.sum((0, 2)), (int((BITS * board[..., p]).sum()) for p in (0, 1))
    legal = [c for c in (3, 2, 4, 1, 5, 0, 6) if heights[c] < ROWS]
    for bits in mine, theirs:
        for c in legal:
            if has_four(bits | int(BITS[heights[c], c])):
                return c
    return next(
        (c for c in legal if heights[c] == ROWS - 1 or not has_four(theirs | int(BITS[heights[c] + 1, c]))), legal[0]
    )


def drawn(board):
    marks = np.where(board[..., 0], "X", np.where(board[..., 1], "O", "."))
    return "\n".join([*map(" ".join, marks[::-1]), " ".join(map(str, range(1, COLUMNS + 1)))])


def asked(observation):
    print(drawn(observation["observation"]))
    legal = [str(column + 1) for column in np.flatnonzero(observation["action_mask"])]
    while (answer := input("Your column: ").strip()) not in legal:
        print("Choose one of", ", ".join(legal))
    return int(answer) - 1


def play_against(run):
    import raylearn

    policy, game = raylearn.load_policy(run, agent="yellow"), Connect4()
    game.reset()
    while not any(game.terminations.values()):
        observation = game.observe(game.agent_selection)
        game.step(asked(observation) if game.agent_selection == "red" else policy.act(observation))
    print(drawn(game.board))
    print({1: "You win.", 0: "It is a draw.", -1: "You lose."}[game.rewards["red"]])


if __name__ == "__main__":
    play_against(sys.argv[1])
