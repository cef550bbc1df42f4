"""The program that a `TrialHost` runs: train one run of a sweep, and score it."""

import logging
import os
import pickle
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from raylearn.config.layers import Layers
from raylearn.core.errors import describe
from raylearn.core.logging import log, show_messages
from raylearn.core.seeding import derive_seed
from raylearn.evaluation.compliance import Status
from raylearn.evaluation.scorecard import Scorecard
from raylearn.policy.scoring import score_run
from raylearn.process import heartbeat
from raylearn.store.lease import BusyError
from raylearn.store.remote import OutageError, UnreachableError
from raylearn.store.run_folder import RunFolder
from raylearn.sweeps.host import Evaluation, Progress, TrialOutcome, TrialStart
from raylearn.training.callbacks import Callback
from raylearn.training.run import run_layers

_FIRST_RANKING_SEED = 1 << 30
"""Far from those that `evaluate` plays, so that the winner's score there is not one that it was chosen for."""
_EPISODES, _COSTLY_EPISODES = 30, 3
_PROGRESS_SECONDS = 1.0
_SAVING_SECONDS = 300.0


class Job(NamedTuple):
    location: str
    layers: Layers
    trains: bool
    """False: it only lacks its scores."""
    episodes: int | None
    """None takes the episodes of the run's own verdict."""
    most_cores: int | None
    directory: str | None
    part_steps: int | None = None
    """Where its episodes have to be cut, to be like those of the other runs."""
    part_count: int | None = None
    """How many episodes all those runs have played."""


class _Link(Callback):
    def __init__(self, connection: Connection) -> None:
        self._connection, self._turn = connection, threading.Lock()

    def send(self, news: object) -> None:
        with self._turn, suppress(OSError):  # without a host there is still the run to save
            self._connection.send(news)

    def keep_reporting(self) -> None:
        while True:
            time.sleep(_PROGRESS_SECONDS)
            self.send(Progress(heartbeat.beats()))

    def on_metrics(self, metrics: dict[str, Any]) -> None:
        heartbeat.note_progress()  # with runtime: ray, the steps are played elsewhere

    def on_evaluation(self, evaluation: dict[str, Any]) -> bool:
        self.send(Evaluation(evaluation["steps"], evaluation["confirmed_mean"], evaluation["limits"] == Status.BROKEN))
        with suppress(EOFError, OSError):
            return bool(self._connection.recv())
        return True


def _stop_with_host(lifeline: int) -> None:
    os.read(lifeline, 1)  # returns only when the host's end closes, as it does even on SIGKILL
    os.kill(os.getpid(), signal.SIGHUP)  # unlike a second SIGTERM, it does not cut saving short
    time.sleep(_SAVING_SECONDS)
    os._exit(1)


def _work(job: Job, link: _Link) -> TrialOutcome:
    if job.directory is not None and os.path.isdir(job.directory):
        os.chdir(job.directory)
    if not job.trains:
        return _scored_anew(job, TrialOutcome())
    result = run_layers(job.layers, [link], "if_exists", job.most_cores)
    summary, verdict = result.summary, result._verdict
    outcome = TrialOutcome(stopped_early=summary["stopped_by"] == "callback", run_calls=summary["simulator_calls"])
    if verdict is None or job.episodes is not None:
        return _scored_anew(job, outcome)
    part_steps = summary["best_part_steps"] if verdict.best.are_parts else None
    return outcome._replace(scorecard=verdict.best, unit=verdict.unit, part_steps=part_steps)


def _scored_anew(job: Job, outcome: TrialOutcome) -> TrialOutcome:
    """Unless the user has named a number of episodes, these are the first of those that a verdict plays."""
    count, seed = job.episodes, _FIRST_RANKING_SEED
    if count is None:
        config = RunFolder.existing(job.location).layers().add_layers(job.layers).config()
        count = job.part_count or (_COSTLY_EPISODES if config.env.is_costly else _EPISODES)
        seed = derive_seed(config.seed, "verdict", 0)
    scores = score_run(job.location, episode_count=count, seed=seed, max_steps=job.part_steps, given=job.layers)
    scorecard = Scorecard(scores.episodes, scores.standard)
    return outcome._replace(
        scorecard=scorecard, unit=scores.unit, part_steps=job.part_steps, ranking_calls=scores.step_calls
    )


def main(requests: int, lifeline: int) -> None:
    os.set_inheritable(requests, False)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # under nohup it would be ignored
    connection = Connection(requests)
    link, job = _Link(connection), connection.recv_bytes()
    link.send(TrialStart(socket.gethostname(), os.getpid()))
    threading.Thread(target=_stop_with_host, args=(lifeline,), daemon=True).start()
    threading.Thread(target=link.keep_reporting, daemon=True).start()
    show_messages()
    log.setLevel(logging.WARNING)
    try:
        ending = _work(pickle.loads(job), link)
    except BaseException as error:
        was_kept_out = isinstance(error, OutageError | UnreachableError | BusyError)
        is_retryable = was_kept_out or isinstance(error, KeyboardInterrupt)
        ending = TrialOutcome(describe(error), is_retryable, was_kept_out=was_kept_out)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # the host leaves now, and an env's exit handlers are still to run
    link.send(ending)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
