"""Writing checkpoints and replay snapshots while training goes on.

Each job is a generator that yields whenever it would have to wait, for an actor or for the thread that writes.
"""

import math
import time
from collections.abc import Callable, Generator
from concurrent import futures
from pathlib import Path
from typing import Any, TypeVar, TypeVarTuple

import numpy as np

from raylearn.config.schema import CheckpointSettings
from raylearn.core.errors import DivergenceError, StorageError
from raylearn.core.logging import log
from raylearn.dataflow.actor_group import ActorLostError
from raylearn.dataflow.flow import Capture, Flow
from raylearn.dataflow.managed_actor import ManagedActor
from raylearn.records.messages import State
from raylearn.replay.shard import ReplayShard
from raylearn.store.run_folder import RunFolder

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")
Waiting = Generator[futures.Future[Any] | None, None, Result]

_FIRST_SAVE_SECONDS = 5.0
_FIRST_CAPTURE_SECONDS = 1.0
_CAPTURE_SECONDS = 2.0
# The most of the run's time during which each may be under way.
_CAPTURE_SHARE = 0.02
_SNAPSHOT_SHARE = 0.2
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
        self._flow = flow
        self._actor_group = flow.actor_group
        self._folder = folder
        self._settings = settings
        self._describe = describe
        self._on_saved = on_saved
        self._writer = futures.ThreadPoolExecutor(1)
        self._checkpointing: Waiting[Any] | None = None
        self._snapshotting: Waiting[Any] | None = None
        self._next_save_seconds = settings.every_seconds
        self._next_capture_seconds = _FIRST_CAPTURE_SECONDS
        self._next_snapshot_at = 0.0
        self._has_warned_of_disk = False
        self._has_policy = False
        self._last_saved: State | None = None
        self._uploader = futures.ThreadPoolExecutor(1)
        self._uploading = self._uploader.submit(folder.upload)

    def advance(self, seconds: float) -> None:
        """Do what can be done without waiting."""
        if self._uploading.done():
            self._uploading.result()  # raises if the run has lost its lease
        if self._checkpointing is None:
            if self._is_first_due(seconds) or seconds >= self._next_save_seconds:
                self._has_policy = True
                self._checkpointing = self._checkpoint()
                self._next_save_seconds = seconds + self._settings.every_seconds
            elif seconds >= self._next_capture_seconds:
                self._checkpointing = self._capture(seconds)
        if self._checkpointing is not None and _is_done(self._checkpointing):
            self._checkpointing = None
        if self._snapshotting is not None and _is_done(self._snapshotting):
            self._snapshotting = None

    def _is_first_due(self, seconds: float) -> bool:
        """A run that has learned something should have a policy to show, also long before its first evaluation."""
        if self._has_policy or seconds < _FIRST_SAVE_SECONDS or not self._flow.updates:
            return False
        self._has_policy = self._folder.checkpoints.best_path.exists() or self._folder.checkpoints.has_any()
        return not self._has_policy

    def save_held(self) -> None:
        """Saves what the driver has in its own memory, without a call to the runtime, which may be going down."""
        self._abandon()
        state = {**self._flow.held_state(), **self._describe()}
        path = self._complete(self._write_checkpoint(state))
        self._upload()
        if self._actor_group.runtime.is_shutting_down():
            self._actor_group.is_cut_off = True
            self._flow.settle(state)
            self._on_saved(path, state["steps"])
            self._warn_of_unsaved_replay(state["steps"], "Ray's processes were stopped too")

    def amend_last(self, changes: State) -> None:
        if self._last_saved is not None and any(self._last_saved[key] != value for key, value in changes.items()):
            self._complete(self._write_checkpoint({**self._last_saved, **changes}))

    def save_last(self) -> bool:
        """The learner comes first: after SIGTERM there may be no time for the replay. Returns whether it answered."""
        self._abandon()
        for group in self._flow.groups:
            self._actor_group.runtime.interrupt(group.first.actor)  # other replicas are left waiting for it
        has_answered = self._complete(self._last_checkpoint())
        steps = self._flow.steps
        self._complete(self._snapshot(_PATIENCE_SECONDS))
        self._warn_of_unsaved_replay(steps, "no last snapshot could be written")
        return has_answered

    def make_up_for_lost_replay(self) -> None:
        """Call it on a resume whose replay still fits. Learning from the little that is left would undo the policy."""
        if not self._settings.replay:
            return
        lost = self._unsaved_replay(self._flow.steps)
        missing = self._flow.await_refill()
        wait = ""
        if missing:
            wait = f". Learning waits for {missing:,} new transitions, or for half of the remaining budget at most"
        if lost:
            log.warning("%s was not saved when the run stopped%s", lost, wait)
        elif missing:  # the cause, such as a damaged snapshot, has had its own warning
            log.info("Replay is not as full as it was%s", wait)

    def _warn_of_unsaved_replay(self, steps: int, cause: str) -> None:
        if lost := self._unsaved_replay(steps):
            log.warning("%s is lost, because %s. A resume lets replay fill before it learns", lost, cause)

    def _unsaved_replay(self, steps: int) -> str | None:
        """In words, what the newest snapshot lacks of the steps up to this one. None if it lacks nothing."""
        if not (self._settings.replay and self._flow.shards):
            return None
        saved_steps = self._folder.checkpoints.snapshots.steps()
        if saved_steps is None or saved_steps >= steps:
            return None
        return f"The replay of steps {saved_steps:,} to {steps:,}"

    def close(self) -> None:
        self._abandon()
        self._writer.shutdown()
        self._uploader.shutdown(cancel_futures=True)

    def _upload(self) -> None:
        self._uploading = self._uploader.submit(self._folder.upload)

    def _abandon(self) -> None:
        for job in (self._checkpointing, self._snapshotting):
            if job is not None:
                job.close()
        self._checkpointing = self._snapshotting = None

    def _complete(self, job: Waiting[Result]) -> Result:
        try:
            while True:
                writing = next(job)
                if writing is None:
                    self._actor_group.take_side_call()
                else:
                    futures.wait([writing])
        except StopIteration as stop:
            return stop.value
        finally:
            job.close()

    def _capture(self, seconds: float) -> Waiting[None]:
        """Copies the state into the driver's memory, so that little is lost with the learner. When the driver's node of
        a cluster shuts down, Ray may end the driver within milliseconds, so there it goes to the disk too."""
        began_at = time.monotonic()
        description = self._describe()
        capture = self._flow.begin_capture()
        is_exposed = self._actor_group.runtime.can_grow() and isinstance(self._folder.location, Path)
        has_answered = yield from self._await(capture, math.inf)
        if has_answered and is_exposed and _is_finite(capture.state):
            yield from self._write(self._folder.checkpoints.save_interim, {**capture.state, **description})
        self._next_capture_seconds = seconds + max(_CAPTURE_SECONDS, (time.monotonic() - began_at) / _CAPTURE_SHARE)

    def _checkpoint(self) -> Waiting[None]:
        description = self._describe()
        capture = self._flow.begin_capture()
        has_answered = yield from self._await(capture, math.inf)
        if has_answered:
            state = {**capture.state, **description}
        else:
            state = {**self._flow.state_without_learner(), **self._describe()}
        path = yield from self._write_checkpoint(state)
        is_due = self._snapshotting is None and time.monotonic() >= self._next_snapshot_at
        if is_due and self._uploading.done():  # or none might ever arrive whole
            self._snapshotting = self._snapshot(math.inf)
        self._upload()
        self._on_saved(path, state["steps"])

    def _last_checkpoint(self) -> Waiting[bool]:
        description = self._describe()
        capture = self._flow.begin_capture(is_last=True)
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
            log.warning(cause, path.name, state["learners"][0]["weights"]["version"])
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
        if not _is_finite(state):
            raise DivergenceError("the weights turned NaN or infinite. The checkpoints from before are intact")
        self._last_saved = state
        return (yield from self._write(self._folder.checkpoints.save, state, self._settings.keep))

    def _snapshot(self, patience_seconds: float) -> Waiting[None]:
        shards = self._flow.shards
        began_at = time.monotonic()
        if not (self._settings.replay and shards and all(shard.ready for shard in shards)):
            return
        try:
            yield from self._write_snapshot(patience_seconds)
        except ActorLostError as error:
            log.warning("A replay snapshot was left out, because %s did not answer; the one before stays", error)
        except StorageError as error:
            if not self._has_warned_of_disk:
                log.warning("Replay snapshots are left out while they do not fit (%s). Checkpoints go on", error)
            self._has_warned_of_disk = True
        seconds = time.monotonic() - began_at
        if seconds > _PATIENCE_SECONDS:  # a small one goes with every checkpoint, however close those are
            self._next_snapshot_at = began_at + seconds / _SNAPSHOT_SHARE

    def _write_snapshot(self, patience_seconds: float) -> Waiting[None]:
        shards = self._flow.shards
        snapshots = self._folder.checkpoints.snapshots
        incarnations = [shard.incarnation for shard in shards]
        headers = []
        is_whole = False
        folder = yield from self._write(snapshots.begin)
        try:
            self._flow.deliver()
            steps = self._flow.steps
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
            finishing = self._writer.submit(snapshots.finish, folder, headers, steps)
            is_whole = True
            yield from _result_of(finishing)
            self._upload()
        finally:
            if not is_whole:
                self._writer.submit(snapshots.remove, folder)

    def _ask(
        self,
        shard: ManagedActor[ReplayShard],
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
            self._actor_group.call(shard, method, *arguments, then=answers.append, ordered=False)
        while not answers:
            if not is_there():
                raise ActorLostError(shard.name)
            yield None
        return answers[0]

    def _write(self, function: Callable[[*Arguments], Result], *arguments: *Arguments) -> Waiting[Result]:
        return _result_of(self._writer.submit(function, *arguments))


def _is_finite(state: State) -> bool:
    return all(np.isfinite(learner["weights"]["parameters"]).all() for learner in state["learners"])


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
