"""Keeping the best checkpoint, and turning evaluations into figures."""

import math
import statistics
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from raylearn.algorithms.built_in import BUILT_IN
from raylearn.core.errors import blaming
from raylearn.core.logging import log
from raylearn.evaluation.compliance import Status
from raylearn.evaluation.episodes import Episode, describe_failures
from raylearn.evaluation.evaluator import FreshEpisodes
from raylearn.evaluation.limits import Sightings, sightings_from_json, with_final_numbers
from raylearn.evaluation.scorecard import Scorecard, Standard, scorecards
from raylearn.evaluation.selection import Incumbent
from raylearn.learning.learner import policy_state
from raylearn.learning.normalizers import Statistics
from raylearn.planning.planner import ResolvedConfig
from raylearn.policy.description import describe_policies
from raylearn.records.messages import Report, State, Weights
from raylearn.store import tensor_file
from raylearn.store.rows import Row
from raylearn.training.evaluations import FinishedEvaluation
from raylearn.training.game_metrics import game_metrics, game_summary
from raylearn.training.resuming import NO_BEST, ResumeState
from raylearn.training.verdict import Verdict
from raylearn.training.warm_start import INHERITED_ENV_KEYS


class EvaluationSummary(NamedTuple):
    row: Row
    for_callbacks: dict[str, Any]


class Scoreboard:
    def __init__(
        self, resolved: ResolvedConfig, resume_state: ResumeState, best_path: Path, sightings: Sightings
    ) -> None:
        """`sightings` are those of the trial."""
        self._resolved = resolved
        self._best_path = best_path
        self._scoring_changes = resume_state.scoring_changes
        self._settings = settings = resolved.config.evaluation
        saved = resume_state.saved or {}
        self.samples: bool = saved.get("samples", False)
        """Whether the newest weights play better by sampling, as far as is known."""
        if settings.sample is not None:
            self.samples = settings.sample
        worst_score = math.inf
        if saved.get("scoring_changes") == resume_state.scoring_changes:
            worst_score = saved["worst_episode"]
            sightings = {**sightings, **sightings_from_json(saved["sightings"])}
        self.standard = Standard(
            limits=settings.require, sightings=sightings, worst_score=worst_score, cuts_parts=settings.cuts_parts
        )
        self.choosing_episodes: int = saved.get("choosing_episodes", 0)
        """The most episodes that any evaluation has played."""
        self._best_record = resume_state.best
        """What the best checkpoint's file says of it. It has the keys of `NO_BEST`."""
        self.best: Incumbent | None = None
        if self._best_record["score"] is not None:
            weights = [learner["weights"] for learner in tensor_file.load(best_path)["learners"]]
            self.best = Incumbent(0, _for_acting(weights), self._best_record["samples"])
        self.verdict: Verdict | None = None
        self._log_verdict: Row = {}
        self._said: set[str] = set()

    def state_dict(self) -> State:
        """Returns the scoreboard's part of a step checkpoint."""
        return {
            "samples": self.samples,
            "scoring_changes": self._scoring_changes,
            "worst_episode": self.standard.worst_score,
            "sightings": self._stored_sightings,
            "choosing_episodes": self.choosing_episodes,
        }

    def summary(self) -> Row:
        """Returns the scoreboard's part of summary.json. The scores that chose the best checkpoint flatter it, so
        without a verdict it has none."""
        summary: Row = {"best_score": None}
        summary |= {f"best_{key}": self._best_record[key] for key in ("steps", "samples", "part_steps")}
        summary |= game_summary(self._resolved.evaluation_plan)
        if self._resolved.plan.task.sparring_rule is not None:
            summary["sparred_with_rule"] = True
        if self._settings.require:
            summary |= {"limits": Status.UNKNOWN.value, "limits_kept": False, "breaches": []}
        if self.verdict:
            summary |= self.verdict.summary()
        return summary | self._log_verdict

    def note_training(self, report: Report) -> None:
        """A flag that is in `info` only when it is set may never be seen in the evaluations of a good policy."""
        standard = self.standard
        if report.scores and min(report.scores) < standard.worst_score:
            self.standard = standard = replace(standard, worst_score=min(report.scores))
        if unseen := standard.limits.keys() - standard.sightings.keys():
            numbers = [episode.numbers for episode in report.episodes]
            self.standard = replace(standard, sightings=with_final_numbers(standard.sightings, unseen, numbers))

    def judge(self, finished: FinishedEvaluation) -> EvaluationSummary:
        """Takes in what the evaluation has shown, and saves its weights if they are the best."""
        evaluation = finished.evaluation
        card = evaluation.scorecard
        self.standard = self.standard.joined(card.standard)
        self.samples = evaluation.samples
        self.choosing_episodes = max(self.choosing_episodes, len(card.episodes))
        weights = None
        if evaluation.is_best:
            weights = finished.fetch_weights()
        if weights is not None:
            self._keep_as_best(finished, weights)
        self._tell(card, f"In the evaluation at step {finished.steps:,}")
        return self._figures(finished, is_best=weights is not None)

    def _keep_as_best(self, finished: FinishedEvaluation, weights: list[Weights]) -> None:
        card = finished.evaluation.scorecard
        samples = finished.evaluation.samples
        self.best = Incumbent(finished.serial, _for_acting(weights), samples)
        self._best_record = {"steps": finished.steps, "samples": samples, **self._record_of(card)}
        if self._settings.require and card.compliance.status is Status.KEPT:  # that may be the luck which chose it
            self._best_record |= {"limits": Status.UNKNOWN.value, "breaches": ["it has not played fresh episodes"]}
        self._save_best([policy_state(own) for own in weights], describe_policies(self._resolved))

    def judge_by_log(self, learner: State, steps: int) -> None:
        """The best checkpoint of a run without an env has the last weights, and the gain that the log supports."""
        from raylearn.logs.judging import Judge  # SciPy's filters are slow to import
        from raylearn.logs.wording import summary_of

        task, logged = self._resolved.plan.task, self._resolved.info.log
        assert logged is not None
        with blaming("logs.source"):
            judgement = Judge(logged, task, learner["weights"]).judgement()
        self._log_verdict = summary_of(judgement, logged, is_continuous=bool(task.model.actions.reals))
        self._best_record = NO_BEST | {"steps": steps}
        (policy,) = describe_policies(self._resolved)
        policy["model"] |= judgement.head.to_json()
        self._save_best([{key: learner[key] for key in ("weights", *Statistics.__annotations__)}], [policy])

    def _figures(self, finished: FinishedEvaluation, is_best: bool) -> EvaluationSummary:
        evaluation = finished.evaluation
        card = evaluation.scorecard
        first = card.first(evaluation.first_episodes)
        status = card.compliance.status
        lengths = [episode.length for episode in first.episodes]
        row: Row = {
            "evaluation_score": first.mean,
            "evaluation_length": statistics.fmean(lengths),
            "evaluation_capped": sum(episode.capped for episode in first.episodes),
            "evaluation_failed": card.failures,
            "evaluation_sampled": int(evaluation.samples),
            "evaluation_steps": finished.steps,
        }
        if len(card.episodes) > len(first.episodes):
            row["evaluation_confirmed_score"] = card.mean
        if self._settings.require:
            row["evaluation_limits_kept"] = int(status is Status.KEPT)
        row |= game_metrics(self._resolved.evaluation_plan, first, evaluation.pool_scorecard)
        for_callbacks = {
            "steps": finished.steps,
            "mean": first.mean,
            "scores": first.scores,
            "lengths": lengths,
            "is_best": is_best,
            "confirmed_mean": card.mean,
            "info": first.numbers,
            "failed": card.failures,
            "sampled": evaluation.samples,
            "limits": status.value,
            "limits_kept": status is Status.KEPT,
        }
        return EvaluationSummary(row, for_callbacks)

    def give_verdict(self, fresh: FreshEpisodes, rule_episodes: list[Episode]) -> None:
        """From now on the best checkpoint's file has the verdict in place of the figures that chose it."""
        best, rule = scorecards(self.standard, fresh.episodes, rule_episodes)
        self.standard = best.standard
        self._tell(best, "In the best checkpoint's fresh episodes")
        if failures := describe_failures(rule_episodes):
            log.warning("Of the rule's episodes, %s", failures)
        if best.failures == len(best.episodes):
            return
        scored_rule = None
        if rule.failures < len(rule_episodes):
            scored_rule = rule
        self.verdict = Verdict(best=best, rule=scored_rule, unit=fresh.unit)
        self._best_record = self._best_record | self._record_of(best)
        state = tensor_file.load(self._best_path)
        tensor_file.save(self._best_path, state | self._best_record | {"sightings": self._stored_sightings})

    @property
    def _stored_sightings(self) -> State:
        return {name: sighting._asdict() for name, sighting in self.standard.sightings.items()}

    def _record_of(self, card: Scorecard) -> State:
        part_steps = None
        if any(episode.capped for episode in card.episodes):
            part_steps = self._settings.played_steps
        return {
            "score": card.mean,
            "part_steps": part_steps,
            "limits": card.compliance.status.value,
            "breaches": card.compliance.breaches,
        }

    def _save_best(self, learners: list[State], policies: list[State]) -> None:
        """It may be handed to someone else, so of the config it holds only what a warm start needs."""
        stored = self._resolved.stored_config
        config = {"env": {key: stored["env"][key] for key in INHERITED_ENV_KEYS}}
        if stored["algorithm"] in BUILT_IN:
            config["algorithm"] = stored["algorithm"]
        state = {
            "policies": policies,
            **self._best_record,
            "scoring_changes": self._scoring_changes,
            "config": config,
            "sightings": self._stored_sightings,
            "learners": learners,
        }
        tensor_file.save(self._best_path, state)

    def _tell(self, card: Scorecard, where: str) -> None:
        if failures := describe_failures(card.episodes):
            log.warning("%s, %s", where, failures)
        capped = sum(episode.capped for episode in card.episodes)
        if card.are_parts:
            if self._resolved.config.stop.score is not None and self._is_news("part"):
                log.warning("stop.score needs whole episodes, and these were cut; set evaluation.part_steps=null")
        elif capped and self._is_news("capped"):
            log.warning("%d evaluation episodes were cut off at evaluation.max_episode_steps", capped)
        if card.were_identical and self._is_news("identical"):
            log.info(
                "The evaluation's episodes were identical, whatever their seeds, so its score is that of one episode"
            )

    def _is_news(self, topic: str) -> bool:
        is_news = topic not in self._said
        self._said.add(topic)
        return is_news


def _for_acting(weights: Iterable[Weights]) -> list[Weights]:
    """What the exploration shares may be large, and is of no use to an evaluation."""
    return [{**own, "shared": {}} for own in weights]
