"""What a run's metrics and its summary say of several agents. With one agent, all of it is empty."""

from raylearn.core.privacy import redacted
from raylearn.evaluation.evaluator import EvaluationPlan
from raylearn.evaluation.fixtures import Match, matches_against, opponent_names
from raylearn.evaluation.scorecard import Scorecard
from raylearn.planning.planner import ResolvedConfig
from raylearn.records.info_numbers import plain_text
from raylearn.settings.plugins import short_name
from raylearn.store.rows import Row


def policy_labels(resolved: ResolvedConfig) -> list[str]:
    """Returns the name under which each policy's metrics are logged. A sole policy needs none."""
    tasks = resolved.plan.tasks
    if len(tasks) == 1:
        return [""]
    return [task.policy for task in tasks]


def score_shows_progress(resolved: ResolvedConfig) -> bool:
    """Among other policies or teams that learn, a better policy need not score more."""
    roster = resolved.plan.task.env.roster
    return len(roster.policies) == 1 and len(roster.learning_teams) == 1


def game_metrics(plan: EvaluationPlan, games: Scorecard, pool_games: Scorecard | None) -> Row:
    roster = plan.tasks[0].env.roster
    opponents = opponent_names(roster, plan.settings.opponents)
    matches = matches_against(roster, opponents)
    row: Row = {"evaluation_win_rate": games.win_rate}
    if len(roster.policies) > 1:
        for name, agents in roster.policies.items():
            own = games.of_matches(number for number, match in enumerate(matches) if _scores_any(match, agents))
            row[f"evaluation_score/{name}"] = games.mean_of(agents)
            row[f"evaluation_win_rate/{name}"] = own.win_rate
    if len(opponents) > 1:
        for opponent in opponents:
            against = games.of_matches(number for number, match in enumerate(matches) if match.opponent == opponent)
            if against.episodes:
                row[f"evaluation_against/{plain_text(short_name(opponent, opponents))}"] = against.mean
    if pool_games is not None and pool_games.episodes:
        row["evaluation_pool_score"] = pool_games.mean
        row["evaluation_pool_win_rate"] = pool_games.win_rate
    return {name: value for name, value in row.items() if value is not None}


def game_summary(plan: EvaluationPlan) -> Row:
    """Returns the part of summary.json that names the opponents."""
    opponents = opponent_names(plan.tasks[0].env.roster, plan.settings.opponents)
    if not opponents:
        return {}
    return {"opponents": [redacted(name) for name in opponents]}


def opponents_in_words(summary: Row) -> str:
    """Returns a clause to follow the episodes that were played."""
    names = summary.get("opponents")
    if not names:
        return ""
    return " against " + " and ".join(short_name(name, names) for name in names)


def _scores_any(match: Match, agents: tuple[str, ...]) -> bool:
    return match.team is None or any(agent in match.team for agent in agents)
