"""Exact measures of play: exploitability in OpenSpiel's poker games, and losses to perfect tic-tac-toe."""

from functools import cache
from random import Random
from typing import ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]


def seen_in(state, player):
    """All that the player knows, the history of bets included."""
    observation = np.array(state.information_state_tensor(player), np.float32)
    return {"observation": observation, "action_mask": np.array(state.legal_actions_mask(player), np.int8)}


class Spiel(AECEnv):
    """One of OpenSpiel's games of two players who take turns."""

    metadata: ClassVar = {}
    possible_agents: ClassVar = ["player_0", "player_1"]

    def __init__(self, game):
        import pyspiel

        self.game, self.random = pyspiel.load_game(game), Random()
        self.actions = spaces.Discrete(self.game.num_distinct_actions())
        known = spaces.Box(0, 1, (self.game.information_state_tensor_size(),))
        self.observations = spaces.Dict(observation=known, action_mask=spaces.MultiBinary(int(self.actions.n)))

    def observation_space(self, agent):
        return self.observations

    def action_space(self, agent):
        return self.actions

    def reset(self, seed=None, options=None):
        self.random = self.random if seed is None else Random(seed)
        self.agents, self.position = self.possible_agents[:], self.game.new_initial_state()
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}
        self.deal()

    def observe(self, agent):
        return seen_in(self.position, self.possible_agents.index(agent))

    def step(self, action):
        if self.terminations[self.agent_selection]:
            self._was_dead_step(action)
            return
        self.position.apply_action(action)
        self.deal()

    def deal(self):
        while self.position.is_chance_node():
            cards, chances = zip(*self.position.chance_outcomes())
            self.position.apply_action(self.random.choices(cards, chances)[0])
        if self.position.is_terminal():
            self.rewards = dict(zip(self.agents, self.position.returns()))
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()
        else:
            self.agent_selection = self.possible_agents[self.position.current_player()]


def exploitability(policy, name):
    """What a best response wins from the policy in a game, as the mean over both seats."""
    import pyspiel
    from open_spiel.python.algorithms.exploitability import exploitability as of_table
    from open_spiel.python.policy import TabularPolicy

    table = TabularPolicy(game := pyspiel.load_game(name))
    for row, state in zip(table.action_probability_array, table.states):
        chances = policy.probabilities(seen_in(state, state.current_player()))
        row[:] = chances if policy.samples else np.arange(len(row)) == chances.argmax()
    return of_table(game, table)


def _after(board, cell):
    """A board holds 1 for the marks of whoever moves next, and -1 for the other's."""
    return tuple(-1 if place == cell else -mark for place, mark in enumerate(board))


def _is_lost(board):
    return any(all(board[cell] == -1 for cell in line) for line in LINES)


@cache
def _value(board):
    if _is_lost(board) or all(board):
        return -_is_lost(board)
    return max(-_value(_after(board, cell)) for cell in range(9) if not board[cell])


def lost_lines(policy):
    """Of all games of tic-tac-toe that a perfect player may play against it, in either seat: the lost ones, and all."""
    assert not policy.samples

    def count(board, is_policys_turn):
        if _is_lost(board) or all(board):
            return np.array([_is_lost(board) and is_policys_turn, 1])
        marks = np.array(board)
        if is_policys_turn:
            planes = np.stack([marks == 1, marks == -1], 1).reshape(3, 3, 2)
            cells = [policy.act({"observation": planes, "action_mask": marks == 0})]
        else:
            cells = [cell for cell in range(9) if not board[cell] and -_value(_after(board, cell)) == _value(board)]
        return sum(count(_after(board, cell), not is_policys_turn) for cell in cells)

    return (count((0,) * 9, True) + count((0,) * 9, False)).tolist()
