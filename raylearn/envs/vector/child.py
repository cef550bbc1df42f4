"""The program that a `ProcessHost` runs."""

import os
import select
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection

from raylearn.envs.vector.hosts import CLOSE_SECONDS, eager_poll
from raylearn.envs.vector.remote import RemoteGroup
from raylearn.process import heartbeat


def _die_with_parent(lifeline: int) -> None:
    os.read(lifeline, 1)  # returns only when the parent's end closes, as it does even on SIGKILL
    time.sleep(CLOSE_SECONDS)  # an env that is not stuck gets to close
    os._exit(1)


def _publish(beats_file: int, beats: int) -> None:
    os.pwrite(beats_file, beats.to_bytes(8), 0)


def main(requests: int, lifeline: int, beats_file: int, has_core: int) -> None:
    os.set_inheritable(requests, False)  # an env's own children would hide this process's death
    threading.Thread(target=_die_with_parent, args=(lifeline,), daemon=True).start()
    heartbeat.watch(partial(_publish, beats_file))
    connection, remote = Connection(requests), RemoteGroup()
    poller = select.poll()
    poller.register(requests, select.POLLIN)
    with suppress(EOFError, OSError):
        while eager_poll(poller, None, bool(has_core)):
            with heartbeat.in_call():
                connection.send_bytes(remote.serve(connection.recv_bytes()))
    if remote.group is not None:
        remote.group.close()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
