"""Writing checkpoints and replay snapshots while training goes on.

Each job is a generator that yields whenever it would have to wait, for an actor or for the thread that writes.
"""

import logging
import math
import time
from collections.abc import Callable, Generator
from concurrent import futures
from pathlib import Path
from typing import Any, TypeVar, TypeVarTuple

import numpy as np

from raylearn.config.schema import CheckpointSettings
from raylearn.core.errors import TrainingError
from raylearn.core.interfaces import State
from raylearn.dataflow.crew import MemberLostError
from raylearn.dataflow.flow import Capture, Flow
from raylearn.dataflow.member import Member
from raylearn.replay.shard import ReplayShard
from raylearn.store.run_folder import RunFolder

log = logging.getLogger("raylearn")
Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")
Waiting = Generator[futures.Future[Any] | None, None, Result]

_FIRST_CAPTURE_SECONDS = 1.0
_PROMPT_SECONDS = 1.5  # half of what `ray job stop` allows
_PATIENCE_SECONDS = 10.0


class Saver:
    def __init__(
        self,
        flow: Flow[Any, Any],
        folder: RunFolder,
        settings: CheckpointSettings,
        describe: Callable[[], State],
        on_saved: Callable[[Path, int], None],
    ) -> None:
        """`describe` gives the driver's part of a checkpoint."""
        self._flow, self._crew, self._folder, self._settings = flow, flow.crew, folder, settings
        self._describe, self._on_saved = describe, on_saved
        self._writer = futures.ThreadPoolExecutor(1)
        self._checkpointing: Waiting[Any] | None = None
        self._snapshotting: Waiting[Any] | None = None
        self._next_save_seconds = settings.every_seconds
        self._next_capture_seconds = _FIRST_CAPTURE_SECONDS
        self._uploader = futures.ThreadPoolExecutor(1)
        self._uploading = self._uploader.submit(folder.upload)

    def advance(self, seconds: float) -> None:
        """Do what can be done without waiting."""
        if self._checkpointing is None:
            if seconds >= self._next_save_seconds:
                self._checkpointing = self._checkpoint()
                self._next_save_seconds, self._next_capture_seconds = seconds + self._settings.every_seconds, math.inf
            elif seconds >= self._next_capture_seconds:
                # Only into the driver's memory, so that a learner which is lost early keeps its optimizer's state.
                self._checkpointing = self._await(self._flow.begin_capture(), math.inf)
                self._next_capture_seconds = 3 * seconds
        if self._checkpointing is not None and _is_done(self._checkpointing):
            self._checkpointing = None
        if self._snapshotting is not None and _is_done(self._snapshotting):
            self._snapshotting = None

    def save_last(self) -> bool:
        """The learner comes first: after SIGTERM there may be no time for the replay. Returns whether it answered."""
        self._abandon()
        self._crew.runtime.interrupt(self._flow.learners[0].actor)  # other replicas are left waiting for it
        has_answered = self._complete(self._last_checkpoint())
        self._complete(self._snapshot(_PATIENCE_SECONDS))
        return has_answered

    def close(self) -> None:
        self._abandon()
        self._writer.shutdown()
        self._uploader.shutdown(cancel_futures=True)

    def _upload(self) -> None:
        self._uploading = self._uploader.submit(self._folder.upload)

    def _abandon(self) -> None:
        for job in filter(None, (self._checkpointing, self._snapshotting)):
            job.close()
        self._checkpointing = self._snapshotting = None

    def _complete(self, job: Waiting[Result]) -> Result:
        try:
            while True:
                if (writing := next(job)) is None:
                    self._crew.take_side_call()
                else:
                    futures.wait([writing])
        except StopIteration as stop:
            return stop.value
        finally:
            job.close()

    def _checkpoint(self) -> Waiting[None]:
        description, capture = self._describe(), self._flow.begin_capture()
        if (yield from self._await(capture, math.inf)):
            state = {**capture.state, **description}
        else:
            state = {**self._flow.state_without_learner(), **self._describe()}
        path = yield from self._write_checkpoint(state)
        if self._snapshotting is None and self._uploading.done():  # or none might ever arrive whole
            self._snapshotting = self._snapshot(math.inf)
        self._upload()
        self._on_saved(path, state["steps"])

    def _last_checkpoint(self) -> Waiting[bool]:
        description, capture = self._describe(), self._flow.begin_capture()
        has_answered = yield from self._await(capture, _PROMPT_SECONDS)
        if not has_answered:
            state = self._flow.state_without_learner()
            path = yield from self._write_checkpoint({**state, **description})
            has_answered = yield from self._await(capture, _PATIENCE_SECONDS - _PROMPT_SECONDS)
        if has_answered:
            state = capture.state
            path = yield from self._write_checkpoint({**state, **description})
        else:
            cause = "The learner did not answer, so %s keeps its weights of update %d with an older optimizer state"
            log.warning(cause, path.name, state["learner"]["weights"]["version"])
        self._flow.settle(state)
        self._upload()
        self._on_saved(path, description["steps"])
        return has_answered

    def _await(self, capture: Capture, seconds: float) -> Waiting[bool]:
        deadline = time.monotonic() + seconds
        while not capture.is_complete and not capture.is_lost and time.monotonic() < deadline:
            yield None
        return capture.is_complete

    def _write_checkpoint(self, state: State) -> Waiting[Path]:
        if not np.isfinite(state["learner"]["weights"]["parameters"]).all():
            raise TrainingError("the weights turned NaN or infinite. The checkpoints from before are intact")
        return (yield from self._write(self._folder.checkpoints.save, state, self._settings.keep))

    def _snapshot(self, patience_seconds: float) -> Waiting[None]:
        shards, snapshots = self._flow.shards, self._folder.checkpoints.snapshots
        if not (self._settings.replay and shards and all(shard.ready for shard in shards)):
            return
        incarnations, headers, is_whole = [shard.incarnation for shard in shards], [], False
        folder = yield from self._write(snapshots.begin)
        try:
            self._flow.deliver()
            for number, shard in enumerate(shards):
                header = yield from self._ask(
                    shard, incarnations[number], patience_seconds, ReplayShard.snapshot_header
                )
                headers.append(header)
                for index in range(header["pieces"]):
                    piece = yield from self._ask(
                        shard, incarnations[number], patience_seconds, ReplayShard.snapshot_piece, header, index
                    )
                    yield from self._write(snapshots.write_piece, folder, number, index, piece)
            finishing = self._writer.submit(snapshots.finish, folder, headers)
            is_whole = True
            yield from _result_of(finishing)
            self._upload()
        except MemberLostError as error:
            log.warning("A replay snapshot was left out, because %s did not answer; the one before stays", error)
        finally:
            if not is_whole:
                self._writer.submit(snapshots.remove, folder)

    def _ask(
        self,
        shard: Member[ReplayShard],
        incarnation: int,
        patience_seconds: float,
        method: Callable[[ReplayShard, *Arguments], State],
        *arguments: *Arguments,
    ) -> Waiting[State]:
        answers: list[State] = []
        deadline = time.monotonic() + patience_seconds

        def is_there() -> bool:
            return shard.ready and shard.incarnation == incarnation and time.monotonic() < deadline

        if is_there():
            self._crew.call(shard, method, *arguments, then=answers.append, ordered=False)
        while not answers:
            if not is_there():
                raise MemberLostError(shard.name)
            yield None
        return answers[0]

    def _write(self, function: Callable[[*Arguments], Result], *arguments: *Arguments) -> Waiting[Result]:
        return _result_of(self._writer.submit(function, *arguments))


def _result_of(writing: futures.Future[Result]) -> Waiting[Result]:
    while not writing.done():
        yield writing
    return writing.result()


def _is_done(job: Waiting[Any]) -> bool:
    try:
        next(job)
    except StopIteration:
        return True
    return False
