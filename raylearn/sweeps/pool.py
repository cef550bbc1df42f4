"""Keeping a sweep's trials running: as many at once as there is room for, and again after a loss."""

import signal
import socket
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import cloudpickle
import psutil

from raylearn.core.errors import InputError, TrainingError
from raylearn.core.logging import log
from raylearn.runtime.calls import Call, CallError, Placement, Runtime
from raylearn.sweeps.host import LOST, Evaluation, TrialHost, TrialOutcome, TrialStart
from raylearn.sweeps.ledger import Trial
from raylearn.sweeps.trial import Job
from raylearn.training.signals import Signals

_LISTEN_SECONDS = 0.25
_RETRY_SECONDS = 3.0  # before the first retry; each further one waits twice as long
_PLACING_SECONDS = 3.0


@dataclass(eq=False)
class Entry:
    """A trial that is to run."""

    trial: Trial
    job: Job
    placement: Placement
    variables: Mapping[str, str]
    patience_seconds: float
    most_retries: int
    retries: int = 0
    not_before: float = 0.0
    actor: object = None
    began: TrialStart | None = None


class Pool:
    def __init__(
        self,
        runtime: Runtime,
        signals: Signals,
        wait_seconds: float,
        lags_behind: Callable[[Trial, Evaluation], bool],
        on_ended: Callable[[Trial, TrialOutcome], None],
    ) -> None:
        self._runtime = runtime
        self._signals = signals
        self._wait_seconds = wait_seconds
        self._lags_behind = lags_behind
        self._on_ended = on_ended
        self._waiting: deque[Entry] = deque()
        self._running: dict[Call, Entry] = {}
        """Each has one call in flight."""
        self._driver_resources = runtime.driver_resources()
        self._spawned = 0
        self._stalled_since: float | None = None
        self._has_warned = False
        self._is_stopping = False

    def run(self, entries: Sequence[Entry]) -> None:
        """Returns when all have ended, or a signal has come and they are saved."""
        self._waiting.extend(entries)
        try:
            while (self._waiting or self._running) and self._signals.received is None:
                self._start_what_fits()
                self._check_stall()
                self._take_news()
        finally:
            self._stop_all()

    def _start_what_fits(self) -> None:
        while self._waiting and self._waiting[0].not_before <= time.monotonic() and self._fits(self._waiting[0]):
            entry = self._waiting.popleft()
            job = cloudpickle.dumps(entry.job)
            build = partial(TrialHost, job, entry.variables, entry.placement.threads, entry.patience_seconds)
            spawned = self._runtime.spawn(f"trial-{self._spawned}", build, entry.placement)
            entry.actor = spawned.actor
            entry.began = None
            self._running[spawned.built] = entry
            self._spawned += 1

    def _fits(self, entry: Entry) -> bool:
        """On a cluster one more may wait than there is room for, which makes an autoscaler add a node."""
        runtime = self._runtime
        placements = [each.placement for each in (entry, *self._running.values())]
        if runtime.can_grow() and not entry.placement.beside_driver:
            return all(each.began for each in self._running.values()) or len(placements) <= runtime.cores()
        for name, amount in entry.placement.resources.items():
            if amount > (total := self._driver_resources.get(name, 0)):
                cause = f"a run needs {amount:g} {name}, and Ray has {total:g} on this node"
                if runtime.can_grow():
                    cure = "With a path as output all runs stay here; give a URI, such as s3://bucket/sweep,"
                    raise InputError(f"{cause}. {cure} to use others")
                raise InputError(cause)
            if sum(placement.resources.get(name, 0) for placement in placements) > total:
                return False
        return True

    def _check_stall(self) -> None:
        if not self._running or any(entry.began for entry in self._running.values()):
            self._stalled_since = None
            return
        self._stalled_since = self._stalled_since or time.monotonic()
        seconds = time.monotonic() - self._stalled_since
        if seconds < min(_PLACING_SECONDS, self._wait_seconds) or not self._runtime.can_grow():
            return
        if shortfall := self._runtime.shortfall([next(iter(self._running.values())).placement]):
            if seconds > self._wait_seconds:
                raise TrainingError(f"no room for a run after {self._wait_seconds:g} s (ray.wait_seconds): {shortfall}")
            if not self._has_warned:
                log.warning("Waiting up to %g s (ray.wait_seconds) for room: %s", self._wait_seconds, shortfall)
            self._has_warned = True

    def _take_news(self) -> None:
        if not self._running:
            time.sleep(_LISTEN_SECONDS)
        if (call := self._runtime.wait(list(self._running), _LISTEN_SECONDS)) is None:
            return
        entry = self._running.pop(call)
        try:
            news = self._runtime.get(call).result
        except CallError:
            self._runtime.find_cut_off()  # so that the retry starts elsewhere
            if self._signals.received is not None and not self._is_stopping:  # the same signal may have ended Ray
                self._running[call] = entry
                return
            news = LOST
        if isinstance(news, TrialOutcome):
            self._runtime.kill(entry.actor)
            self._end(entry, news)
            return
        if isinstance(news, TrialStart):
            entry.began = news
        elif isinstance(news, Evaluation):
            self._runtime.call(entry.actor, TrialHost.tell, self._lags_behind(entry.trial, news))
        self._running[self._runtime.call(entry.actor, TrialHost.listen, _LISTEN_SECONDS)] = entry

    def _end(self, entry: Entry, outcome: TrialOutcome) -> None:
        if outcome.is_retryable and self._signals.received is not None:
            return  # it has saved, and goes on next time
        if not outcome.is_retryable or entry.retries >= entry.most_retries:
            self._on_ended(entry.trial, outcome)
            return
        log.warning("%s will be resumed: %s", entry.trial.folder, outcome.error)
        entry.not_before = time.monotonic() + _RETRY_SECONDS * 2**entry.retries
        entry.retries += 1
        self._waiting.append(entry)

    def _stop_all(self) -> None:
        """Each trial saves. A scheduler ends the whole job as soon as this process is gone, so it waits for them."""
        self._is_stopping = True
        begun = [entry for entry in self._running.values() if entry.began is not None]
        if begun:
            log.info("Saving the %d runs that are training", len(begun))
        if self._signals.received == signal.SIGTERM and self._runtime.is_shutting_down():
            for began in filter(None, (entry.began for entry in begun)):
                with suppress(psutil.Error):
                    if began.machine == socket.gethostname():
                        _await_exit(psutil.Process(began.process_id))
            return
        self._running = {call: entry for call, entry in self._running.items() if entry in begun}
        for entry in begun:
            self._runtime.call(entry.actor, TrialHost.interrupt)
            entry.most_retries = entry.retries + 1  # being stopped is no failure
        while self._running:
            self._take_news()


def _await_exit(process: psutil.Process) -> None:
    """Its parent is gone, and in a container there may be nobody to reap it."""
    while process.status() != psutil.STATUS_ZOMBIE:
        time.sleep(_LISTEN_SECONDS)
