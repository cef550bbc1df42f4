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
from raylearn.core import heartbeat
from raylearn.core.errors import describe
from raylearn.core.logging import log, show_messages
from raylearn.policy.scoring import score_run
from raylearn.store.lease import BusyError
from raylearn.store.remote import OutageError, UnreachableError
from raylearn.sweeps.host import Evaluation, Progress, TrialOutcome, TrialStart
from raylearn.training.callbacks import Callback
from raylearn.training.run import run_layers

_FIRST_RANKING_SEED = 1 << 30
"""Far from those that `evaluate` plays, so that the winner's score there is not one that it was chosen for."""
_PROGRESS_SECONDS = 1.0
_SAVING_SECONDS = 300.0


class Job(NamedTuple):
    location: str
    layers: Layers
    trains: bool
    """False: it only lacks its scores."""
    episodes: int
    most_cores: int | None
    directory: str | None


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
        self.send(Evaluation(evaluation["steps"], evaluation["confirmed_mean"], evaluation["limits_kept"]))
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
    stopped_by = job.trains and run_layers(job.layers, [link], "if_exists", job.most_cores).summary["stopped_by"]
    # A run's own best score flatters it, so all play the same fresh episodes.
    scores = score_run(job.location, episode_count=job.episodes, seed=_FIRST_RANKING_SEED, given=job.layers)
    return TrialOutcome(
        stopped_early=stopped_by == "callback",
        scores=tuple(scores.scores),
        failed_games=tuple(number for number, episode in enumerate(scores.episodes) if episode.failure),
        were_identical=scores.were_identical,
        breaches=tuple(scores.breaches or ()),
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
        may_pass = was_kept_out or isinstance(error, KeyboardInterrupt)
        ending = TrialOutcome(describe(error), may_pass, was_kept_out=was_kept_out)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # the host leaves now, and an env's exit handlers are still to run
    link.send(ending)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
