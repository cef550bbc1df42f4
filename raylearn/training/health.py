"""Noticing that a run does not learn, and saying why."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

from raylearn.core.logging import log, number
from raylearn.planning.planner import ResolvedConfig
from raylearn.records.messages import Report, State
from raylearn.store.rows import Row
from raylearn.training.game_metrics import score_shows_progress

_UPDATE_PATIENCE_SECONDS = 120.0
_REWARD_PATIENCE_SECONDS = 600.0
_REWARD_PATIENCE_STEPS = 100_000
_FEWEST_EPISODES = 30
_FEWEST_COLLAPSED_EPISODES = 100
_EARLY_ENTROPY_NATS = 0.2  # per action: the policy is still much as it began
_COLLAPSED_SHARE = 0.02  # of a discrete policy's first entropy
_COLLAPSED_NATS = 4.0  # lost by each continuous action, whose deviation is then 2% of what it was
_VALUE_MARGIN = 3.0
_SETTLING_UPDATES = 1000
_CAPPED_SHARE = 1e-3
_PAYOUT_SHARE = 0.6  # of all rewards; an episode of two even steps has half in its last


class _Scores(NamedTuple):
    """Sums over some episodes, of each score less the run's first."""

    episodes: float = 0
    total: float = 0.0
    squares: float = 0.0

    def with_more(self, scores: list[float]) -> "_Scores":
        squares = sum(score**2 for score in scores)
        return _Scores(self.episodes + len(scores), self.total + sum(scores), self.squares + squares)

    @property
    def mean(self) -> float:
        return self.total / self.episodes

    @property
    def variance(self) -> float:
        return max(0.0, self.squares / self.episodes - self.mean**2)


@dataclass
class _Evidence:
    """What the whole run has shown, resumes included."""

    largest_reward: float = 0.0
    longest_episode: int = 0
    has_time_limit: bool = False
    reward_sizes: float = 0.0
    truncated_reward_sizes: float = 0.0
    first_score: float | None = None
    have_scores_varied: bool = False
    episodes: int = 0
    first_entropy: float | None = None
    early: Sequence[float] = ()
    """The `_Scores` of the untrained policy."""
    said: list[str] = field(default_factory=list)


class Health:
    """Each finding is said once."""

    def __init__(self, resolved: ResolvedConfig, totals: State) -> None:
        self._config = resolved.config
        self._task = resolved.plan.task
        self._section = resolved.own_section
        self._score_shows_progress = score_shows_progress(resolved)
        self._first_update = resolved.parts.first_update(resolved.plan)
        self._seen = _Evidence(**(totals.get("health") or {}))
        self._knows_beginning = not totals or totals["health"] is not None
        self._entropy: float | None = None
        self._is_early = not totals and not (self._config.init_from or self._config.demonstrations.source)
        actions = self._task.model.actions
        if self._is_early and not actions.reals and not actions.masks:  # the first report may be too late
            self._seen.first_entropy = sum(map(math.log, actions.sizes))
        self._episodes_counted_early = 0
        if self._is_early:
            self._episodes_counted_early = _FEWEST_EPISODES
        self._since_collapse = _Scores()

    def state_dict(self) -> State:
        if not self._knows_beginning:
            return {"health": None}
        return {"health": asdict(self._seen)}

    def record(self, report: Report) -> None:
        seen = self._seen
        seen.largest_reward = max(seen.largest_reward, report.rewards.largest)
        seen.longest_episode = max(seen.longest_episode, report.longest_episode)
        seen.has_time_limit |= report.has_time_limit
        seen.reward_sizes += report.rewards.total
        seen.truncated_reward_sizes += report.rewards.at_truncations
        # A learned weight holds the entropy up.
        if "entropy" in report.metrics and "entropy_weight" not in report.metrics and self._score_shows_progress:
            self._record_entropy(report.metrics["entropy"])
        if report.scores:
            self._record_scores(report.scores)

    def check(self, row: Row, is_last: bool) -> None:
        findings = {"updates": self._late_update(row), "weights": self._capped_weights(row)}
        if row["updates"] and self._knows_beginning and self._config.has_env:
            findings["rewards"] = self._no_signal(row, is_last)
            findings["truncation"] = self._payout_at_truncation()
            if "truncation" not in self._seen.said and not findings["truncation"]:  # which would be their true cause
                findings["entropy"] = self._collapsed_entropy()
                findings["values"] = self._wild_values(row)
        for name, finding in findings.items():
            if finding and name not in self._seen.said:
                self._seen.said.append(name)
                log.warning("%s", finding)

    def _record_entropy(self, entropy: float) -> None:
        if self._seen.first_entropy is None:
            self._seen.first_entropy = entropy
        actions = self._task.model.actions
        self._entropy = entropy
        action_count = len(actions.sizes) + actions.reals
        self._is_early &= self._seen.first_entropy - entropy < _EARLY_ENTROPY_NATS * action_count

    def _record_scores(self, scores: list[float]) -> None:
        seen = self._seen
        if seen.first_score is None:
            seen.first_score = scores[0]
        first = seen.first_score
        seen.have_scores_varied |= not min(scores) == first == max(scores)
        seen.episodes += len(scores)
        above_first = [score - first for score in scores]
        is_among_first = seen.episodes - len(scores) < self._episodes_counted_early
        if is_among_first or (self._is_early and self._entropy is not None):
            seen.early = list(_Scores(*seen.early).with_more(above_first))
        if self._has_collapsed:
            self._since_collapse = self._since_collapse.with_more(above_first)
        else:
            self._since_collapse = _Scores()

    def nothing_learned(self, steps: int) -> str:
        return (
            f"there was no update in {steps:,} steps. The first needs {self._first_update.steps:,}; "
            f"{self._first_update.cure}, or raise stop.steps or stop.seconds"
        )

    def _late_update(self, row: Row) -> str:
        if row["updates"] or row["train_seconds"] <= _UPDATE_PATIENCE_SECONDS:
            return ""
        return f"Nothing has been learned yet: {self.nothing_learned(row['steps'])}"

    def _payout_at_truncation(self) -> str:
        seen = self._seen
        if seen.episodes < _FEWEST_EPISODES or seen.truncated_reward_sizes <= _PAYOUT_SHARE * seen.reward_sizes:
            return ""
        return (
            f"{seen.truncated_reward_sizes / seen.reward_sizes:.0%} of the reward comes with the step that truncates "
            "an episode. After a truncation the return is taken to go on, so the values count that payout again and "
            "again. If the episode is really over there, the env should return terminated=True"
        )

    def _no_signal(self, row: Row, is_last: bool) -> str:
        seen = self._seen
        is_overdue = row["steps"] >= _REWARD_PATIENCE_STEPS or row["train_seconds"] > _REWARD_PATIENCE_SECONDS
        if not (is_last or is_overdue):
            return ""
        strategies = self._task.model.head.sparse_reward_strategies
        cure = f"Check the env's rewards; if they are hard to reach, try exploration.type={strategies}"
        if not seen.largest_reward:
            return f"There is nothing to learn from: no reward was seen in {row['steps']:,} steps. {cure}"
        if seen.first_score is not None and seen.episodes >= _FEWEST_EPISODES and not seen.have_scores_varied:
            score = number(seen.first_score)
            return f"There is nothing to learn from: all {seen.episodes:,} episodes scored {score}. {cure}"
        return ""

    @property
    def _has_collapsed(self) -> bool:
        first = self._seen.first_entropy
        if first is None or self._entropy is None:
            return False
        if reals := self._task.model.actions.reals:
            return self._entropy < first - _COLLAPSED_NATS * reals
        return self._entropy < _COLLAPSED_SHARE * first

    def _collapsed_entropy(self) -> str:
        """A policy may well become certain. It is a fault only if it plays no better than at the start."""
        seen = self._seen
        early = _Scores(*seen.early)
        since = self._since_collapse
        is_known = since.episodes >= max(_FEWEST_COLLAPSED_EPISODES, early.episodes) and early.episodes > 1
        if not is_known or seen.first_score is None:
            return ""
        gain = since.mean - early.mean
        doubt = 3 * math.sqrt(early.variance / early.episodes + since.variance / since.episodes)
        # Where rare outcomes decide, a gain takes very long to show. That the spread has changed shows at once.
        has_chosen_its_risk = not early.variance / 4 <= since.variance <= 1.5 * early.variance and gain > -doubt
        if gain >= doubt or has_chosen_its_risk:
            return ""
        recent_mean = seen.first_score + since.mean
        return (
            f"The policy's entropy has collapsed, and at {number(recent_mean)} it scores no better than at the start. "
            f"Start again with a lower learner.lr, or a higher {self._section}.entropy_weight"
        )

    def _wild_values(self, row: Row) -> str:
        seen = self._seen
        gamma = self._task.gamma
        value: float = row.get("q") or row.get("state_value") or 0.0
        horizon_steps: float = seen.longest_episode
        if gamma < 1:
            horizon_steps = 1 / (1 - gamma)
        if not seen.has_time_limit:
            horizon_steps = min(horizon_steps, seen.longest_episode)
        largest_return = seen.largest_reward * horizon_steps
        if self._task.elapsed_key is not None:  # then no number of steps bounds a return
            return ""
        if row["updates"] < _SETTLING_UPDATES or not largest_return or abs(value) < _VALUE_MARGIN * largest_return:
            return ""
        return (
            f"The values are near {number(value)}, though no return seen can have been beyond "
            f"±{number(largest_return)}. {self._cure_for_values()}"
        )

    def _cure_for_values(self) -> str:
        config = self._config
        if config.learner.gamma == 1 and self._seen.has_time_limit:
            return "A time limit does not end a return, so set learner.gamma below 1"
        if self._section == "dqn" and config.dqn.huber_delta is not None:
            return "The Huber loss ignores rare large errors; set dqn.huber_delta=null"
        if not config.learner.normalize_returns:
            return "Start again with learner.normalize_returns=true"
        return "Lower learner.lr or learner.gamma"

    def _capped_weights(self, row: Row) -> str:
        if row.get("capped_weights", 0.0) < _CAPPED_SHARE:
            return ""
        return (
            "The exploration strategy plays so unlike the policy that importance weights reach their cap, which biases "
            f"the gradient. Raise {self._section}.max_importance_weight, or use exploration.type=stochastic_sampling"
        )
