"""What came of playing a stored policy."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from raylearn.envs.agents.roster import Roster
from raylearn.evaluation.fixtures import Match
from raylearn.evaluation.intervals import Interval
from raylearn.evaluation.scorecard import Lead, Scorecard


@dataclass(frozen=True)
class Scores(Scorecard):
    checkpoint_steps: int
    samples: bool
    max_steps: int
    asked_episodes: int
    """A batched simulator plays more, since all its copies count."""
    unit: int
    """Only multiples of so many episodes are a fair sample."""
    step_calls: int
    gifs: dict[Path, bool]
    """Each GIF, and whether it was cut off at MAX_GIF_FRAMES."""
    leads: dict[str, Lead]
    """Over each rival, in the same episodes."""
    is_held_out: bool
    roster: Roster
    matches: Sequence[Match]
    opening_moves: int

    @property
    def rivals(self) -> dict[str, Scorecard]:
        return {name: lead.other for name, lead in self.leads.items()}

    def lead_interval(self, rival: str) -> Interval | None:
        return self.leads[rival].interval

    @property
    def opponents(self) -> dict[str, dict[str, Scorecard]]:
        """Where teams are opposed: the games against each opponent, by the agents that the policy played."""
        opponents: dict[str, dict[str, Scorecard]] = {}
        for number, (team, opponent, _) in enumerate(self.matches):
            if team is not None and (games := self.of_matches([number])).episodes:
                name = opponent if isinstance(opponent, str) else "agents.fixed"
                opponents.setdefault(name, {})[", ".join(team)] = games
        return opponents

    @property
    def policies(self) -> dict[str, float]:
        """With several policies, the mean score of each one's agents."""
        means = {name: self.mean_of(agents) for name, agents in self.roster.policies.items()}
        return {name: mean for name, mean in means.items() if mean is not None} if len(means) > 1 else {}

    @property
    def teams(self) -> dict[str, float]:
        """Where several teams each play for themselves, the mean score of each."""
        means = {", ".join(team): self.mean_of(team) for team in self.roster.learning_teams}
        if len(means) == 1 or self.opponents:
            return {}
        return {team: mean for team, mean in means.items() if mean is not None}
