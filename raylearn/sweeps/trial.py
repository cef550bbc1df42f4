"""The program that a `TrialHost` runs: train one run of a sweep, and score it."""

import logging
import os
import pickle
import signal
import socket
from contextlib import suppress
from typing import Any, NamedTuple

from raylearn.config.layers import Layers
from raylearn.core.errors import describe
from raylearn.core.logging import log, show_messages
from raylearn.evaluation.compliance import Status
from raylearn.evaluation.evaluator import verdict_seed
from raylearn.evaluation.scorecard import Scorecard
from raylearn.policy.scoring import score_run
from raylearn.process import heartbeat
from raylearn.process.child import DisconnectedError, ParentLink
from raylearn.store.lease import BusyError
from raylearn.store.remote import OutageError, UnreachableError
from raylearn.store.run_folder import RunFolder
from raylearn.sweeps.host import Evaluation, TrialOutcome, TrialStart
from raylearn.training.callbacks import Callback
from raylearn.training.run import run_layers

_FIRST_RANKING_SEED = 1 << 30
"""Far from those that `evaluate` plays, so that the winner's score there is not one that it was chosen for."""
_EPISODES = 30
_COSTLY_EPISODES = 3
_SAVING_SECONDS = 300.0


class Job(NamedTuple):
    location: str
    layers: Layers
    trains: bool
    """This is false for a run that lacks only its scores."""
    episodes: int | None
    """None takes the episodes of the run's own verdict."""
    most_cores: int | None
    directory: str | None
    part_steps: int | None = None
    """Where its episodes have to be cut, to be like those of the other runs."""
    part_count: int | None = None
    """How many episodes all those runs have played."""


class _Reporter(Callback):
    """Keeps the trial's host informed, and asks it after each evaluation whether to stop."""

    def __init__(self, host: ParentLink) -> None:
        self._host = host

    def send(self, news: TrialStart | Evaluation | TrialOutcome) -> None:
        with suppress(DisconnectedError):  # without a host there is still the run to save
            self._host.send(pickle.dumps(news))

    def on_metrics(self, metrics: dict[str, Any]) -> None:
        heartbeat.note_progress()  # with runtime: ray, the steps are played elsewhere

    def on_evaluation(self, evaluation: dict[str, Any]) -> bool:
        breaks_limits = evaluation["limits"] == Status.BROKEN
        self.send(Evaluation(evaluation["steps"], evaluation["confirmed_mean"], breaks_limits))
        try:
            return bool(pickle.loads(self._host.receive()))
        except DisconnectedError:
            return True


def _work(job: Job, reporter: _Reporter) -> TrialOutcome:
    if job.directory is not None and os.path.isdir(job.directory):
        os.chdir(job.directory)
    if not job.trains:
        return _scored_anew(job, TrialOutcome())
    result = run_layers(job.layers, [reporter], "if_exists", job.most_cores)
    summary = result.summary
    verdict = result._verdict
    outcome = TrialOutcome(stopped_early=summary["stopped_by"] == "callback", run_calls=summary["simulator_calls"])
    if verdict is None or job.episodes is not None:
        return _scored_anew(job, outcome)
    if verdict.best.are_parts:
        outcome = outcome._replace(part_steps=summary["best_part_steps"])
    return outcome._replace(scorecard=verdict.best, unit=verdict.unit)


def _scored_anew(job: Job, outcome: TrialOutcome) -> TrialOutcome:
    """Unless the user has named a number of episodes, these are the first of those that a verdict plays."""
    count = job.episodes
    seed = _FIRST_RANKING_SEED
    if count is None:
        config = RunFolder.existing(job.location).layers().add_layers(job.layers).config()
        if job.part_count:
            count = job.part_count
        elif config.env.is_costly:
            count = _COSTLY_EPISODES
        else:
            count = _EPISODES
        seed = verdict_seed(config.seed)
    scores = score_run(job.location, episode_count=count, seed=seed, max_steps=job.part_steps, given=job.layers)
    scorecard = Scorecard(scores.episodes, scores.standard)
    return outcome._replace(
        scorecard=scorecard, unit=scores.unit, part_steps=job.part_steps, ranking_calls=scores.step_calls
    )


def main() -> None:
    host = ParentLink()
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # under nohup it would be ignored
    job = host.receive()
    reporter = _Reporter(host)
    reporter.send(TrialStart(socket.gethostname(), os.getpid()))
    host.end_with_parent(_SAVING_SECONDS, signal.SIGHUP)  # unlike a second SIGTERM, SIGHUP does not cut saving short
    show_messages()
    log.setLevel(logging.WARNING)
    try:
        outcome = _work(pickle.loads(job), reporter)
    except BaseException as error:
        was_kept_out = isinstance(error, OutageError | UnreachableError | BusyError)
        is_retryable = was_kept_out or isinstance(error, KeyboardInterrupt)
        outcome = TrialOutcome(describe(error), is_retryable, was_kept_out=was_kept_out)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # the host leaves now, and an env's exit handlers are still to run
    reporter.send(outcome)


if __name__ == "__main__":
    main()
