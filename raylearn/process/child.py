"""Starting a child process, talking to it, watching it and ending it.

The parent holds a `ChildProcess`, and the child's program a `ParentLink`. Three descriptors join them: a socket for
messages, a file that holds the child's count of heartbeats, and a lifeline. That is a pipe to which nothing is written,
and which closes when the parent ends, even by SIGKILL. Messages are bytes, so their format is up to the two programs.
"""

import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection

from raylearn.process import heartbeat
from raylearn.process.machine import nameless_file

_SPIN_SECONDS = 0.0003
_COUNT_BYTES = 8


class DisconnectedError(Exception):
    """The process at the other end has closed its socket, or has died."""


class Channel:
    """One end of the socket between a parent and its child."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._connection = Connection(descriptor)

    def send(self, message: bytes) -> None:
        try:
            self._connection.send_bytes(message)
        except OSError as error:
            raise DisconnectedError from error

    def receive(self) -> bytes:
        """Waits for the next message."""
        try:
            return self._connection.recv_bytes()
        except (EOFError, OSError) as error:
            raise DisconnectedError from error

    def disconnect(self) -> None:
        self._connection.close()


class Listener:
    """Waits for a message on any of some channels.

    Waking a sleeping core takes longer than a light env's step, so with `spins` it polls for a moment before it sleeps.
    Any other process that wants the core gets it meanwhile. Processes that share their cores should not spin, since
    they would only keep each other from working.
    """

    def __init__(self, channels: Iterable[Channel], spins: bool = False) -> None:
        self._spins = spins
        self._poller = select.poll()
        for channel in channels:
            self._poller.register(channel.descriptor, select.POLLIN)

    def wait(self, timeout_seconds: float | None = None) -> dict[int, int]:
        """Returns the poll events by descriptor, for the channels on which `receive` would not wait."""
        if self._spins and timeout_seconds != 0:
            deadline = time.perf_counter() + _SPIN_SECONDS
            while time.perf_counter() < deadline:
                if events := self._poller.poll(0):
                    return dict(events)
                os.sched_yield()
        if timeout_seconds is None:
            return dict(self._poller.poll())
        return dict(self._poller.poll(timeout_seconds * 1000))


class ChildProcess(Channel):
    """Runs `python -m program` with this process's import path, or a whole command, with `environment` for its
    variables.

    It is a fresh interpreter rather than a fork, which can deadlock once OpenMP has started threads. It has its own
    session, so that Ctrl-C reaches only the parent. Ray kills an actor's own children with it, so a child that
    `outlives_actor` is started through a shell.
    """

    def __init__(
        self,
        program: str | Sequence[str],
        environment: Mapping[str, str],
        *,
        arguments: Sequence[str] = (),
        shared_descriptors: Sequence[int] = (),
        outlives_actor: bool = False,
    ) -> None:
        our_socket, their_socket = socket.socketpair()
        their_lifeline, our_lifeline = os.pipe()
        self._lifeline = open(our_lifeline, "wb")  # noqa: SIM115
        self._beats_file = nameless_file()
        self._has_shell = outlives_actor
        descriptors = [their_socket.fileno(), their_lifeline, self._beats_file.fileno()]
        if isinstance(program, str):
            program = [sys.executable, "-m", program]
            environment = {**environment, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        command = [*program, *map(str, descriptors), *arguments]
        if self._has_shell:
            command = ["/bin/sh", "-c", '"$@"; exit $?', "raylearn-child", *command]
        try:
            self._process = subprocess.Popen(
                command,
                pass_fds=[*descriptors, *shared_descriptors],
                env=environment,
                stdin=subprocess.DEVNULL,
                start_new_session=True,
            )
        finally:
            their_socket.close()
            os.close(their_lifeline)
        super().__init__(our_socket.detach())

    @property
    def pid(self) -> int:
        """The id of the child, or of its shell if it has one."""
        return self._process.pid

    def beats(self) -> int:
        """Grows while the child makes progress."""
        return int.from_bytes(os.pread(self._beats_file.fileno(), _COUNT_BYTES, 0), "big")

    def has_exited(self) -> bool:
        return self._process.poll() is not None

    def wait(self, timeout_seconds: float) -> int | None:
        """Returns the exit status, which is negative after a signal, or None if the child still runs by then."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout_seconds)
        return self._process.returncode

    def cut_lifeline(self) -> None:
        """The child ends as if this process had died, but can still send messages meanwhile."""
        self._lifeline.close()

    def kill(self) -> None:
        if self._has_shell:  # only their process group names both
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        else:
            self._process.kill()
        self._process.wait()

    def close(self) -> None:
        """Frees the descriptors. A child that still runs is left to end by itself."""
        self.cut_lifeline()
        self.disconnect()
        self._beats_file.close()


class ParentLink(Channel):
    """The child's end, which it reads from its command line. From now on the parent sees this process's heartbeats."""

    def __init__(self) -> None:
        descriptors = [int(word) for word in sys.argv[1:4]]
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)  # a simulator's own children would hide this process's death
        socket_descriptor, self._lifeline, self._beats_descriptor = descriptors
        super().__init__(socket_descriptor)
        self.arguments = sys.argv[4:]
        threading.Thread(target=self._keep_publishing_beats, daemon=True).start()

    def end_with_parent(self, grace_seconds: float, warning: signal.Signals | None = None) -> None:
        """Once the lifeline is cut, this process gets the `warning` signal, and has `grace_seconds` left to exit."""

        def await_cut() -> None:
            os.read(self._lifeline, 1)
            if warning is not None:
                os.kill(os.getpid(), warning)
            time.sleep(grace_seconds)
            os._exit(1)

        threading.Thread(target=await_cut, daemon=True).start()

    def _keep_publishing_beats(self) -> None:
        while True:
            time.sleep(heartbeat.WATCH_SECONDS)
            os.pwrite(self._beats_descriptor, heartbeat.beats().to_bytes(_COUNT_BYTES, "big"), 0)
