"""Running one trial in a process of its own, which outlives its actor for as long as saving takes."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NamedTuple

from raylearn.evaluation.scorecard import Scorecard
from raylearn.process.machine import thread_variables


class TrialStart(NamedTuple):
    machine: str
    process_id: int


class Progress(NamedTuple):
    beats: int


class Evaluation(NamedTuple):
    """The trial waits to be told whether it goes on."""

    steps: int
    score: float
    breaks_limits: bool = False


class TrialOutcome(NamedTuple):
    error: str = ""
    is_retryable: bool = False
    """The error was of the storage or the machine, so another attempt may go well."""
    stopped_early: bool = False
    scorecard: Scorecard | None = None
    """Of its best checkpoint, on fresh episodes."""
    unit: int = 1
    part_steps: int | None = None
    run_calls: int | None = None
    """None if it did not train."""
    ranking_calls: int = 0
    was_kept_out: bool = False
    """Its folder was locked or out of reach, which says nothing about its settings."""


LOST = TrialOutcome("its process or node died", is_retryable=True)


class TrialHost:
    """A component that reserves a trial's resources. A trial that makes no progress for `patience_seconds` is stuck
    where its own timeouts cannot reach, and is killed."""

    def __init__(self, job: bytes, variables: Mapping[str, str], threads: int, patience_seconds: float) -> None:
        ours, theirs = socket.socketpair()
        their_lifeline, lifeline = os.pipe()
        self._lifeline, passed = open(lifeline, "wb"), [theirs.fileno(), their_lifeline]  # noqa: SIM115
        program = [sys.executable, "-m", "raylearn.sweeps.trial", *map(str, passed)]
        paths = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        # Ray kills an actor's own children with it, so a shell stands between.
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", '"$@"; exit $?', "raylearn-trial", *program],
            stdin=subprocess.DEVNULL,
            pass_fds=passed,
            start_new_session=True,
            env={**os.environ, **thread_variables(threads), **paths, **variables},
        )
        theirs.close()
        os.close(their_lifeline)
        self._connection = Connection(ours.detach())
        self._connection.send_bytes(job)
        self._patience_seconds, self._beats, self._heard_at = patience_seconds, 0, time.monotonic()

    def listen(self, seconds: float) -> TrialStart | Evaluation | TrialOutcome | None:
        is_gone = self._shell.poll() is not None
        try:
            news = self._connection.recv() if self._connection.poll(seconds) else None
        except (EOFError, OSError):
            return LOST
        if isinstance(news, Progress):
            if news.beats != self._beats:
                self._beats, self._heard_at = news.beats, time.monotonic()
        elif news is not None or is_gone:
            return news or LOST
        if time.monotonic() - self._heard_at < self._patience_seconds:
            return None
        self._kill()
        return TrialOutcome(f"no answer for {self._patience_seconds:g} s (faults.timeout_seconds and ray.wait_seconds)")

    def tell(self, should_stop: bool) -> None:
        with suppress(OSError):  # `listen` reports that it is gone
            self._connection.send(should_stop)

    def interrupt(self) -> None:
        """The trial saves, and ends."""
        self._lifeline.close()

    def close(self) -> None:
        self.interrupt()
        self._connection.close()

    def _kill(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._shell.pid, signal.SIGKILL)
        self._shell.wait()
