"""What comes of a finished evaluation: its figures, and perhaps a new best checkpoint."""

import math
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from raylearn.algorithms.built_in import BUILT_IN
from raylearn.config.planning import ResolvedConfig
from raylearn.core.info_numbers import mean_numbers
from raylearn.core.interfaces import State, Weights
from raylearn.core.logging import log
from raylearn.core.privacy import redacted
from raylearn.learning.learner import learner_entries, learner_states, policy_state
from raylearn.policy.description import describe_policies
from raylearn.rollout.episodes import counted_scores, describe_failures
from raylearn.rollout.evaluator import EvaluationResult, Merit, ScoreThresholds, merit_of
from raylearn.rollout.game_evaluator import opponent_names
from raylearn.rollout.requirements import breaches
from raylearn.store import tensor_file
from raylearn.store.rows import Row
from raylearn.training.evaluations import FinishedEvaluation
from raylearn.training.game_metrics import game_metrics
from raylearn.training.resuming import ResumeState
from raylearn.training.warm_start import INHERITED_ENV_KEYS


class EvaluationSummary(NamedTuple):
    row: Row
    for_callbacks: dict[str, Any]
    reaches_goal: bool


class Scoreboard:
    def __init__(
        self, resolved: ResolvedConfig, resume_state: ResumeState, best_path: Path, rule_merit: Merit | None
    ) -> None:
        self.best = resume_state.best
        """It has the keys of `NO_BEST`."""
        saved, chosen = resume_state.saved or {}, resolved.config.evaluation.sample
        self.samples: bool = saved.get("samples", False) if chosen is None else chosen
        """Whether the newest weights play better by sampling, as far as is known."""
        is_same_contest = saved.get("contest") == resume_state.contest
        self._worst_episode: float = saved["worst_episode"] if is_same_contest else math.inf
        self._rule_merit = saved["rule_merit"] if is_same_contest else rule_merit and [*rule_merit]
        self._resolved, self._best_path, self._goal = resolved, best_path, resolved.config.stop.score
        self._settings, self._contest = resolved.config.evaluation, resume_state.contest
        self._said: set[str] = set()
        self._roster = resolved.evaluation_tasks[0].env.roster
        self._is_competitive = self._roster is not None and self._roster.is_competitive
        self.best_weights: list[Weights] | None = None
        """The best checkpoint's weights, if later ones have to challenge them."""
        if self._is_competitive and self.best["score"] is not None:
            self.best_weights = [learner["weights"] for learner in learner_states(tensor_file.load(best_path))]

    @property
    def thresholds(self) -> ScoreThresholds:
        goal = Merit(0.0, math.inf if self._goal is None else self._goal)
        # The first episodes may be harder than the further ones for all weights, or have been lucky for the best.
        return ScoreThresholds(min(Merit(*self.best["first_merit"]), self._best_merit), goal, self._worst_episode)

    @property
    def last_thresholds(self) -> ScoreThresholds:
        """A run's last weights are often its best, so a few unlucky episodes do not rule them out."""
        return self.thresholds._replace(best=Merit(-math.inf, -math.inf))

    @property
    def _best_merit(self) -> Merit:
        if self.best["score"] is None:
            return Merit(-math.inf, -math.inf)
        return Merit(-sum(self.best["breaches"].values()), self.best["score"])

    def state_dict(self) -> State:
        """Returns the scoreboard's part of a step checkpoint."""
        state = {"samples": self.samples, "contest": self._contest, "worst_episode": self._worst_episode}
        return state | {"rule_merit": self._rule_merit}

    def summary(self) -> Row:
        """Returns the scoreboard's part of summary.json."""
        summary = {f"best_{key}": self.best[key] for key in ("score", "steps", "samples", "part_steps")}
        has_best = self.best["score"] is not None
        if self._roster is not None and (opponents := opponent_names(self._roster, self._settings.opponents)):
            summary["opponents"] = [redacted(name) for name in opponents]
        if self._settings.require:
            summary |= {"limits_kept": has_best and not self.best["breaches"], "breaches": [*self.best["breaches"]]}
        if self._rule_merit is not None and has_best:
            rule, best = Merit(*self._rule_merit), Merit(*self.best["first_merit"])
            summary |= {"rule_score": rule.score, "lead_over_rule": best.score - rule.score}
            summary |= {"rule_limits_kept": not rule.compliance} if self._settings.require else {}
        return summary

    def note_scores(self, scores: Iterable[float]) -> None:
        self._worst_episode = min([self._worst_episode, *scores])

    def judge(self, finished: FinishedEvaluation) -> EvaluationSummary:
        evaluation, settings = finished.evaluation, self._settings
        episodes, all_episodes = evaluation.episodes, evaluation.episodes + evaluation.further_episodes
        all_scores = counted_scores(all_episodes, self._worst_episode)
        failed = sum(bool(episode.failure) for episode in all_episodes)
        self.note_scores(all_scores)
        self.samples = evaluation.samples
        scores, lengths = all_scores[: len(episodes)], [episode.length for episode in episodes]
        first, overall = (merit_of(each, settings, self._worst_episode) for each in (episodes, all_episodes))
        mean, confirmed, has_score = first.score, overall.score, failed < len(all_episodes)
        breached, is_cut = breaches(settings.require, all_episodes), any(episode.capped for episode in all_episodes)
        # Without further episodes, only the first ones can be compared. Of equals the later wins.
        is_comparable = bool(evaluation.further_episodes) or first >= Merit(*self.best["first_merit"])
        is_ahead = overall > self._best_merit or (overall == self._best_merit and not failed)
        if evaluation.challenge is not None:  # the limits still come first
            is_comparable = True
            is_ahead = (overall.compliance, evaluation.challenge.holds_up) >= (self._best_merit.compliance, True)
        is_best = has_score and is_comparable and is_ahead
        if is_best and (weights := finished.fetch_weights()) is not None:
            self.best = {"score": confirmed, "steps": finished.steps, "samples": evaluation.samples}
            self.best |= {"first_merit": [*first], "breaches": breached}
            self.best |= {"part_steps": settings.played_steps if is_cut else None}
            self._save_best(weights)
            self.best_weights = [{**own, "shared": {}} for own in weights] if self._is_competitive else None
        self._tell(evaluation, finished.steps)
        row = {
            "evaluation_score": mean,
            "evaluation_length": statistics.fmean(lengths),
            "evaluation_capped": sum(episode.capped for episode in episodes),
            "evaluation_failed": failed,
            "evaluation_sampled": int(evaluation.samples),
            "evaluation_steps": finished.steps,
            **({"evaluation_confirmed_score": confirmed} if evaluation.further_episodes else {}),
            **({"evaluation_limits_kept": int(not breached)} if settings.require else {}),
            **(game_metrics(self._roster, settings, evaluation) if self._roster else {}),
        }
        result = {"steps": finished.steps, "mean": mean, "scores": scores, "lengths": lengths, "is_best": is_best}
        result |= {"confirmed_mean": confirmed, "info": mean_numbers(episode.numbers for episode in episodes)}
        result |= {"failed": failed, "sampled": evaluation.samples, "limits_kept": not breached}
        return EvaluationSummary(row, result, has_score and self._reaches_goal(overall, is_cut))

    def _reaches_goal(self, merit: Merit, is_cut: bool) -> bool:
        """The score of a part of an episode says nothing about that of the whole."""
        is_part = is_cut and self._settings.played_steps < self._settings.max_episode_steps
        if is_part and self._goal is not None and "part" not in self._said:
            log.warning("stop.score needs whole episodes, and these were cut; set evaluation.part_steps=null")
            self._said.add("part")
        return merit >= self.thresholds.goal and not is_part

    def _save_best(self, weights: list[Weights]) -> None:
        """It may be handed to someone else, so of the config it holds only what a warm start needs."""
        stored = self._resolved.stored_config
        config = {"env": {key: stored["env"][key] for key in INHERITED_ENV_KEYS}}
        config |= {"algorithm": stored["algorithm"]} if stored["algorithm"] in BUILT_IN else {}
        state = {**describe_policies(self._resolved), **self.best, "contest": self._contest, "config": config}
        tensor_file.save(self._best_path, state | learner_entries([policy_state(own) for own in weights]))

    def _tell(self, evaluation: EvaluationResult, steps: int) -> None:
        if failures := describe_failures(evaluation.episodes + evaluation.further_episodes):
            log.warning("In the evaluation at step %s, %s", f"{steps:,}", failures)
        capped, settings = sum(episode.capped for episode in evaluation.episodes), self._settings
        if capped and settings.played_steps == settings.max_episode_steps and "capped" not in self._said:
            log.warning("%d evaluation episodes were cut off at evaluation.max_episode_steps", capped)
            self._said.add("capped")
        if evaluation.were_identical and "identical" not in self._said:
            log.info(
                "The evaluation's episodes were identical, whatever their seeds, so its score is that of one episode"
            )
            self._said.add("identical")
