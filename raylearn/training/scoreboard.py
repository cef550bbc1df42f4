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
from raylearn.learning.learner import policy_state
from raylearn.policy.policy import describe_policy
from raylearn.rollout.episodes import counted_scores, describe_failures
from raylearn.rollout.evaluator import EvaluationResult, ScoreThresholds
from raylearn.store import tensor_file
from raylearn.store.rows import Row
from raylearn.training.evaluations import FinishedEvaluation
from raylearn.training.resuming import ResumeState
from raylearn.training.warm_start import INHERITED_ENV_KEYS


class EvaluationSummary(NamedTuple):
    row: Row
    for_callbacks: dict[str, Any]
    reaches_goal: bool


class Scoreboard:
    def __init__(self, resolved: ResolvedConfig, resume_state: ResumeState, best_path: Path) -> None:
        self.best = resume_state.best
        """Its `score`, its `steps`, and whether it `samples`."""
        saved, chosen = resume_state.saved or {}, resolved.config.evaluation.sample
        self.samples: bool = saved.get("samples", False) if chosen is None else chosen
        """Whether the newest weights play better by sampling, as far as is known."""
        is_same_contest = saved.get("contest") == resume_state.contest
        self._worst_episode: float = saved["worst_episode"] if is_same_contest else math.inf
        self._resolved, self._best_path, self._goal = resolved, best_path, resolved.config.stop.score
        self._contest = resume_state.contest
        self._said: set[str] = set()

    @property
    def thresholds(self) -> ScoreThresholds:
        best = -math.inf if self.best["score"] is None else self.best["score"]
        return ScoreThresholds(best, math.inf if self._goal is None else self._goal, self._worst_episode)

    def state_dict(self) -> State:
        """Returns the scoreboard's part of a step checkpoint."""
        return {"samples": self.samples, "contest": self._contest, "worst_episode": self._worst_episode}

    def note_scores(self, scores: Iterable[float]) -> None:
        self._worst_episode = min([self._worst_episode, *scores])

    def judge(self, finished: FinishedEvaluation) -> EvaluationSummary:
        evaluation = finished.evaluation
        episodes, all_episodes = evaluation.episodes, evaluation.episodes + evaluation.further_episodes
        all_scores, failed = (
            counted_scores(all_episodes, self._worst_episode),
            sum(bool(g.failure) for g in all_episodes),
        )
        self.note_scores(all_scores)
        self.samples = evaluation.samples
        scores, lengths = all_scores[: len(episodes)], [episode.length for episode in episodes]
        mean, confirmed, best = statistics.fmean(scores), statistics.fmean(all_scores), self.thresholds.best
        has_score = failed < len(all_episodes)
        is_best = has_score and (confirmed > best or (confirmed == best and not failed))
        if is_best and (weights := finished.fetch_weights()) is not None:
            self.best = {"score": confirmed, "steps": finished.steps, "samples": evaluation.samples}
            self._save_best(weights)
        self._tell(evaluation, finished.steps)
        row = {
            "evaluation_score": mean,
            "evaluation_length": statistics.fmean(lengths),
            "evaluation_capped": sum(episode.capped for episode in episodes),
            "evaluation_failed": failed,
            "evaluation_sampled": int(evaluation.samples),
            "evaluation_steps": finished.steps,
            **({"evaluation_confirmed_score": confirmed} if evaluation.further_episodes else {}),
        }
        result = {"steps": finished.steps, "mean": mean, "scores": scores, "lengths": lengths, "is_best": is_best}
        result |= {"confirmed_mean": confirmed, "info": mean_numbers(episode.numbers for episode in episodes)}
        result |= {"failed": failed, "sampled": evaluation.samples}
        return EvaluationSummary(row, result, has_score and confirmed >= self.thresholds.goal)

    def _save_best(self, weights: Weights) -> None:
        """It may be handed to someone else, so of the config it holds only what a warm start needs."""
        stored = self._resolved.stored_config
        config = {"env": {key: stored["env"][key] for key in INHERITED_ENV_KEYS}}
        config |= {"algorithm": stored["algorithm"]} if stored["algorithm"] in BUILT_IN else {}
        state = {**describe_policy(self._resolved), **self.best, "contest": self._contest, "config": config}
        tensor_file.save(self._best_path, {**state, "learner": policy_state(weights)})

    def _tell(self, evaluation: EvaluationResult, steps: int) -> None:
        if failures := describe_failures(evaluation.episodes + evaluation.further_episodes):
            log.warning("In the evaluation at step %s, %s", f"{steps:,}", failures)
        if (capped := sum(episode.capped for episode in evaluation.episodes)) and "capped" not in self._said:
            log.warning("%d evaluation episodes were cut off at evaluation.max_episode_steps", capped)
            self._said.add("capped")
        if evaluation.were_identical and "identical" not in self._said:
            log.info(
                "The evaluation's episodes were identical, whatever their seeds, so its score is that of one episode"
            )
            self._said.add("identical")
