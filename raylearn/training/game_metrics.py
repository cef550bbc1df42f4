"""The metrics of an evaluation with several agents."""

from raylearn.envs.agents.roster import Roster
from raylearn.envs.agents.settings import short_name
from raylearn.evaluation.fixtures import matches_against, opponent_names
from raylearn.evaluation.scorecard import Scorecard
from raylearn.evaluation.settings import EvaluationSettings
from raylearn.records.info_numbers import plain_text
from raylearn.store.rows import Row


def game_metrics(roster: Roster, settings: EvaluationSettings, games: Scorecard, pool_games: Scorecard | None) -> Row:
    opponents = opponent_names(roster, settings.opponents)
    matches = dict(enumerate(matches_against(roster, opponents)))
    row: Row = {"evaluation_win_rate": games.win_rate}
    if len(roster.policies) > 1:
        for name, agents in roster.policies.items():
            own = games.of_matches(number for number, match in matches.items() if {*agents} & {*(match.team or agents)})
            row |= {f"evaluation_score/{name}": games.mean_of(agents), f"evaluation_win_rate/{name}": own.win_rate}
    if len(opponents) > 1:
        for opponent in opponents:
            against = games.of_matches(number for number, match in matches.items() if match.opponent == opponent)
            if against.episodes:
                row[f"evaluation_against/{plain_text(short_name(opponent, opponents))}"] = against.mean
    if pool_games is not None and pool_games.episodes:
        row |= {"evaluation_pool_score": pool_games.mean, "evaluation_pool_win_rate": pool_games.win_rate}
    return {name: value for name, value in row.items() if value is not None}
