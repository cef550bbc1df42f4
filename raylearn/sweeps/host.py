"""Running one trial in a process of its own, which outlives its actor for as long as saving takes."""

import os
import pickle
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from raylearn.evaluation.scorecard import Scorecard
from raylearn.process import heartbeat
from raylearn.process.child import ChildProcess, DisconnectedError, Listener
from raylearn.process.machine import thread_variables


class TrialStart(NamedTuple):
    machine: str
    process_id: int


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
    """How its best checkpoint did in fresh episodes."""
    unit: int = 1
    part_steps: int | None = None
    run_calls: int | None = None
    """The simulator's calls that its run counts, or None if it did not train."""
    ranking_calls: int = 0
    was_kept_out: bool = False
    """Its folder was locked or out of reach, which says nothing about its settings."""


LOST = TrialOutcome("its process or node died", is_retryable=True)


class TrialHost:
    """A component that reserves a trial's resources. A trial that makes no progress for `patience_seconds` is stuck
    where its own timeouts cannot reach, and is killed."""

    def __init__(self, job: bytes, variables: Mapping[str, str], threads: int, patience_seconds: float) -> None:
        environment = {**os.environ, **thread_variables(threads), **variables}
        self._child = ChildProcess("raylearn.sweeps.trial", environment, outlives_actor=True)
        self._child.send(job)
        self._patience_seconds = patience_seconds
        self._progress = heartbeat.Progress(changed_at=time.monotonic())

    def listen(self, seconds: float) -> TrialStart | Evaluation | TrialOutcome | None:
        """Returns the trial's next news, or None if there is none within `seconds`."""
        had_exited = self._child.has_exited()  # asked first, so that its last message is not missed
        if Listener([self._child]).wait(seconds):
            try:
                return pickle.loads(self._child.receive())
            except DisconnectedError:
                return LOST
        if had_exited:
            return LOST
        now = time.monotonic()
        self._progress.note(self._child.beats(), now)
        if now - self._progress.changed_at < self._patience_seconds:
            return None
        self._child.kill()
        return TrialOutcome(f"no answer for {self._patience_seconds:g} s (faults.timeout_seconds and ray.wait_seconds)")

    def tell(self, should_stop: bool) -> None:
        """Answers an `Evaluation`."""
        with suppress(DisconnectedError):  # `listen` reports that it is gone
            self._child.send(pickle.dumps(should_stop))

    def interrupt(self) -> None:
        """Makes the trial save and end."""
        self._child.cut_lifeline()

    def close(self) -> None:
        self._child.close()
