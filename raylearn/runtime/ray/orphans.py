"""Ending an actor whose Ray is gone."""

import os
import threading
import time

_LOOK_SECONDS = 0.5


def end_with_parent() -> None:
    """Ray ends an actor once no process has its raylet's id. In a container without an init nobody reaps a dead raylet,
    so that id stays for good. The actor gets another parent at once, however."""
    threading.Thread(target=_exit_without, args=(os.getppid(),), daemon=True).start()


def _exit_without(parent_id: int) -> None:
    while os.getppid() == parent_id:
        time.sleep(_LOOK_SECONDS)
    os._exit(1)
