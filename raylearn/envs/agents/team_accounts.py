"""What each member of a team learns from: the team's mean reward, which is also what the team is scored by."""

from collections.abc import Sequence

from raylearn.envs.agents.roster import Roster
from raylearn.envs.agents.turns import Turn


class TeamAccounts:
    """They last for one game. The last turn of a member that terminates is held back until the game is over or the
    member returns, so that its last action is credited with what the team is paid after it."""

    def __init__(self, roster: Roster, step_discount: float) -> None:
        self._teams = [[roster.agents.index(agent) for agent in team] for team in roster.teams if len(team) > 1]
        self._step_discount = step_discount
        self._owed = {member: 0.0 for team in self._teams for member in team}
        self._weights = dict.fromkeys(self._owed, 1.0)
        self._held: dict[int, Turn] = {}

    def pay(self, rewards: Sequence[float]) -> None:
        """Takes one step's reward for each agent."""
        for member, turn in self._held.items():
            self._weights[member] *= self._step_discount
            self._held[member] = turn._replace(reward=turn.reward + rewards[member])
        for team in self._teams:
            mean = sum(rewards[member] for member in team) / len(team)
            for member in team:
                self._owed[member] += self._weights[member] * mean

    def settled(self, turns: list[Turn], is_last: bool) -> list[Turn]:
        """The turns that can be given out now, with their team's rewards."""
        given = []
        for turn in turns:
            if turn.agent in self._held:
                given.append(self._paid(self._held.pop(turn.agent)))
            if turn.agent not in self._owed or turn.is_first:
                given.append(turn)
            elif turn.terminated:
                self._held[turn.agent] = turn
            else:
                given.append(self._paid(turn))
        if is_last:
            given += map(self._paid, self._held.values())
        return given

    def _paid(self, turn: Turn) -> Turn:
        owed = self._owed[turn.agent]
        self._owed[turn.agent] = 0.0
        self._weights[turn.agent] = 1.0
        return turn._replace(team_reward=owed)
