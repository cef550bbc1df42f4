"""The right to write a run at a URI. Object stores have no locks, so the writer keeps changing a lease file, and one
that stops changing was left by a process that died."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from raylearn.core.errors import InputError
from raylearn.core.logging import log

LEASE = ".lease"
_RENEW_SECONDS = 3.0


class BusyError(InputError):
    """Another process is writing the run."""

    def __init__(self, location: object) -> None:
        super().__init__(f"another process is writing the run {location}")


class Lease:
    """A holder that is cut off for long loses it to whoever resumes the run, and must not write afterwards."""

    def __init__(self, system: Any, root: str, uri: str) -> None:
        self._system = system
        self._path = f"{root}/{LEASE}"
        self._uri = uri
        self._holder = uuid.uuid4().hex.encode()
        self._is_lost = False
        self._is_taken = False
        self._lock = threading.Lock()

    def take(self) -> None:
        if (lease := self._read()) is not None:
            log.info("%s has a lease; watching whether its holder is alive", self._uri)
            for _ in range(8):  # twice in each of four renewals
                time.sleep(_RENEW_SECONDS / 2)
                if self._read() not in (lease, None):
                    raise BusyError(self._uri)
        try:
            self._write()
        except FileNotFoundError as error:
            raise InputError(f"cannot use {self._uri}: {error}; raylearn creates no bucket") from error
        self._is_taken = True

    def is_lost(self) -> bool:
        """Asks the store. A lease that is gone was released by a later holder, and an empty one tells nothing."""
        with self._lock:
            if self._is_taken and not self._is_lost:
                lease = self._read()
                self._is_lost = lease is None or (bool(lease) and not lease.startswith(self._holder))
            return self._is_lost

    @contextmanager
    def renewed(self) -> Iterator[None]:
        released = threading.Event()

        def renew() -> None:
            while not released.wait(_RENEW_SECONDS):
                with suppress(Exception):  # the next upload reports an outage
                    if not self.is_lost():
                        self._write()

        renewer = threading.Thread(target=renew, daemon=True)
        renewer.start()
        try:
            yield
        finally:
            released.set()
            renewer.join(_RENEW_SECONDS)
            with suppress(Exception):
                if not renewer.is_alive() and not self.is_lost():
                    self._system.rm_file(self._path)
            self._is_taken = False

    def _read(self) -> bytes | None:
        self._system.invalidate_cache()
        try:
            return bytes(self._system.cat_file(self._path))
        except FileNotFoundError:
            return None
        except PermissionError:  # with rights to a prefix only, that is how S3 says that a file is missing
            if self._is_taken:
                return b""
            return None

    def _write(self) -> None:
        with self._lock:
            self._system.pipe_file(self._path, self._holder + b" " + uuid.uuid4().hex.encode())
