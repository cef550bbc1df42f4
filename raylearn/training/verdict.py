"""What a run says of its best checkpoint. It comes from episodes that chose nothing."""

from collections import Counter
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

from raylearn.core.errors import EnvError
from raylearn.core.logging import log
from raylearn.core.seeding import OwnGenerators
from raylearn.envs.opening import EnvOptions
from raylearn.evaluation.budget import Allowance
from raylearn.evaluation.episodes import Episode
from raylearn.evaluation.evaluator import FreshEpisodes
from raylearn.evaluation.fixtures import Contestant
from raylearn.evaluation.intervals import Interval
from raylearn.evaluation.player import Attempt
from raylearn.evaluation.scorecard import Lead, Scorecard
from raylearn.evaluation.spending import Spender
from raylearn.planning.planner import ResolvedConfig
from raylearn.process import heartbeat
from raylearn.process.machine import keeping_directory
from raylearn.process.watchdog import watching_for_hangs
from raylearn.rollout.behaviours import RuleBehaviour
from raylearn.settings import plugins
from raylearn.store.rows import Row


class Verdict(NamedTuple):
    best: Scorecard
    rule: Scorecard | None
    """The rule has played the same episodes, or the first of them."""
    unit: int
    """Only multiples of so many episodes are a fair sample."""

    def summary(self) -> Row:
        best, rule = self.best, self.rule
        summary: Row = {
            "best_score": best.mean,
            "best_score_interval": _as_json(best.interval),
            "best_episodes": len(best.episodes),
            "best_episodes_identical": best.were_identical,
        }
        if best.standard.limits:
            summary |= best.compliance.as_json()
        if rule is not None:
            lead = Lead(best, rule)
            summary |= {"rule_score": rule.mean, "rule_episodes": len(rule.episodes), "lead_over_rule": lead.mean}
            summary["lead_over_rule_interval"] = _as_json(lead.interval)
            if rule.standard.limits:
                summary |= {f"rule_{key}": value for key, value in rule.compliance.as_json().items()}
        return summary


def _as_json(interval: Interval | None) -> list[float] | None:
    if interval is None:
        return None
    return list(interval)


@keeping_directory()
def play_rule(
    resolved: ResolvedConfig,
    fresh: FreshEpisodes,
    allowance: Allowance,
    calls: Counter[str],
    is_stopping: Callable[[], bool],
) -> list[Episode]:
    """Plays the teacher, if that is a rule, in this process, since a rule need not be one that can be sent elsewhere.
    Its steps are added to `calls`."""
    teacher = resolved.config.demonstrations
    plan = resolved.evaluation_plan
    if not teacher.has_rule:
        return []
    task = plan.tasks[0]
    rules = [RuleBehaviour(own.model, plugins.name_of(teacher.source)) for own in plan.tasks]
    attempt = Attempt(Contestant(rules, plugins.portable(teacher.source, "demonstrations.source")), fresh.fixture)
    player = plan.player(EnvOptions(task.rollout.local_backend, 1, task.timeout_seconds), habits=fresh.habits)
    spender = Spender(player, max(episode.length for episode in fresh.episodes))
    fewest = 2  # these are played whatever they cost
    if plan.settings.fixed_schedule:
        fewest = plan.settings.episodes
    fewest = min(fewest, len(fresh.episodes))
    try:
        with OwnGenerators().in_use(), watching_for_hangs(resolved.config.start_seconds), closing(player):
            player.open(attempt.contestant.rule)
            for count, own_allowance in ((fewest, Allowance()), (len(fresh.episodes), allowance)):
                for _ in spender.play([attempt], count, own_allowance, "verdict"):
                    if is_stopping():
                        return []
    except heartbeat.CallInterrupted:
        return []
    except EnvError as error:
        log.warning("The rule could not be scored: %s", error)
        return []
    finally:
        calls.update(spender.calls)
    return attempt.episodes
