"""Stopping the trials that lag behind, by asynchronous successive halving (Li et al. 2020)."""

import statistics

from raylearn.sweeps.host import Evaluation
from raylearn.sweeps.ledger import Trial

_RUNGS = (0.3, 0.6)  # as shares of the steps
_BREACH_SCORE = -1e300  # below any policy that keeps the limits, and level with all that break them


def lags_behind(trial: Trial, evaluation: Evaluation, rivals: list[Trial], most_steps: int) -> bool:
    """Whether it is in the worse half of those that have come as far. Its score at each rung stays in the trial, so
    that a sweep which is continued has the same thresholds."""
    rung = max((str(share) for share in _RUNGS if evaluation.steps >= share * most_steps), default=None)
    if rung is None or rung in trial.rung_scores or evaluation.steps >= most_steps:
        return False
    others = [rival.rung_scores[rung] for rival in rivals if rung in rival.rung_scores]
    score = evaluation.score
    if evaluation.breaks_limits:
        score = _BREACH_SCORE
    trial.rung_scores[rung] = score
    return bool(others) and score < statistics.median(others)
