"""The metrics of an evaluation with several agents."""

import statistics

from raylearn.core.info_numbers import plain_text
from raylearn.envs.agents.roster import Roster
from raylearn.envs.agents.settings import short_name
from raylearn.rollout.episodes import counted_scores
from raylearn.rollout.evaluation_settings import EvaluationSettings
from raylearn.rollout.evaluator import EvaluationResult
from raylearn.rollout.game_evaluator import opponent_names
from raylearn.rollout.matches import matches_against, policy_scores, win_rate
from raylearn.store.rows import Row


def game_metrics(roster: Roster, settings: EvaluationSettings, evaluation: EvaluationResult) -> Row:
    games, opponents = evaluation.episodes, opponent_names(roster, settings.opponents)
    row: Row = {"evaluation_win_rate": win_rate(games)}
    for name, score in policy_scores(roster, games).items() if len(roster.policies) > 1 else ():
        own = [game for game in games if game.agent_scores.keys() & roster.policies[name]]
        row |= {f"evaluation_score/{name}": score, f"evaluation_win_rate/{name}": win_rate(own)}
    matches, scores = matches_against(roster, opponents), counted_scores(games)
    for opponent in opponents if len(opponents) > 1 else ():
        against = [score for game, score in zip(games, scores) if matches[game.match].opponent == opponent]
        row[f"evaluation_against/{plain_text(short_name(opponent, opponents))}"] = statistics.fmean(against)
    if evaluation.challenge is not None:
        row["evaluation_pool_score"] = statistics.fmean(counted_scores(evaluation.challenge.pool_games))
        row["evaluation_pool_win_rate"] = win_rate(evaluation.challenge.pool_games)
    return {name: value for name, value in row.items() if value is not None}
