"""Joining a Ray cluster, or starting a private one."""

import json
import logging
import os
import signal
import site
import socket
import stat
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlsplit

import ray

from raylearn.core.errors import InputError, Interrupted, SettingError, TrainingError
from raylearn.core.logging import log
from raylearn.process.handlers import is_main_thread
from raylearn.process.machine import environment, set_variable, usable_cores
from raylearn.runtime.ray.public_head import PublicHead
from raylearn.runtime.ray.releases import is_tested_release, wanted_address
from raylearn.runtime.settings import RaySettings

_QUIET: dict[str, Any] = {"logging_level": logging.ERROR}
_CONNECT_SECONDS = 5
# Set in a private Ray's processes, for actors to put the user's values back.
_USER_PREFIX = "RAYLEARN_USER_"
_BORROWED = ("HOME", "PYTHONUSERBASE")


class Head(Protocol):
    """The head of a private Ray."""

    def start(self, **options: Any) -> None:
        """The `options` are those of `ray.init`."""

    def open_dashboard(self) -> None: ...

    def stop(self) -> None: ...


@contextmanager
def connected(settings: RaySettings) -> Iterator[Head | None]:
    """Yields the head of a private Ray, if it has started one. A connection that the caller made is left as it is."""
    if ray.is_initialized():
        yield None
        return
    address = wanted_address(settings)
    with ExitStack() as stack:
        if is_main_thread():  # ray.init replaces this handler
            stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        head = None
        try:
            if address == "local":
                head = _start_private(settings, stack)
            else:
                _join(address, stack)
        except SystemExit:  # from Ray's own handler
            raise Interrupted(signal.SIGTERM) from None
        yield head


def _join(address: str, stack: ExitStack) -> None:
    try:
        if address != "auto":  # Ray itself would retry a dead address for minutes
            url = address
            if "://" not in url:
                url = f"//{url}"
            parts = urlsplit(url)
            socket.create_connection((parts.hostname, parts.port or 6379), _CONNECT_SECONDS).close()
        stack.callback(ray.shutdown)
        ray.init(address, **_QUIET)
    except ray.exceptions.AuthenticationError as error:
        cure = "put the head's token, which `ray get-auth-token` prints there, in RAY_AUTH_TOKEN"
        raise SettingError(
            "ray.address", f"cannot join the Ray cluster at {address} without its token; {cure}"
        ) from error
    except (OSError, ValueError) as error:
        raise SettingError("ray.address", f"cannot join the Ray cluster at {address}: {error}") from error


def joining_variables() -> dict[str, str]:
    """With them, a new driver joins the Ray that is connected, and has the same job's files."""
    context = ray.get_runtime_context()
    job_config = json.dumps({"runtime_env": dict(context.runtime_env), "metadata": {}})
    return {"RAY_ADDRESS": context.gcs_address, "RAY_JOB_CONFIG_JSON_ENV_VAR": job_config}


def _start_private(settings: RaySettings, stack: ExitStack) -> Head:
    variables, token_file = private_variables()
    token_place = str(token_file)
    if "RAY_AUTH_TOKEN" in os.environ:
        token_place = "RAY_AUTH_TOKEN"

    def announce_dashboard(address: str) -> None:
        log.info("Ray dashboard: http://%s (its token is in %s)", address, token_place)

    @contextmanager
    def surroundings() -> Iterator[None]:
        with environment(variables), _shielded_from_signals():
            yield

    on_dashboard = announce_dashboard if settings.dashboard else None
    head: Head
    if is_tested_release():
        from raylearn.runtime.ray import internals  # its imports may fail on any other release

        stack.enter_context(internals.private_imports())
        head = internals.PatchedHead(surroundings, on_dashboard)
    else:
        head = PublicHead(surroundings, on_dashboard)
    stack.callback(head.stop)
    with _explaining_failure():
        head.start(num_cpus=usable_cores(), object_store_memory=settings.object_store_bytes, **_QUIET)
    return head


@contextmanager
def _shielded_from_signals() -> Iterator[None]:
    """Ray's processes inherit this. They outlive a closed terminal, and a scheduler's SIGTERM to every process of the
    job, for as long as saving takes. They end with the driver all the same."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP, signal.SIGTERM])
    try:
        yield
    finally:
        # `ray.init` puts a native handler before Python's, which aborts a process that takes over 3 s to stop.
        handler = signal.getsignal(signal.SIGTERM)
        if is_main_thread() and handler is not None:
            signal.signal(signal.SIGTERM, handler)
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def _explaining_failure() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        if "AF_UNIX path" in cause:
            cure = "set RAY_TMPDIR to a short path, such as /tmp"
            raise InputError(f"the temp folder's path is too long for Ray's sockets; {cure}") from error
        cure = "If the machine is busy, try again; runtime=local needs no Ray"
        raise TrainingError(f"Ray could not start: {cause.rstrip('.')}. {cure}") from error


def private_variables() -> tuple[dict[str, str], Path]:
    """The environment in which Ray starts on loopback alone, and the file of its token.

    It has a home of its own: Ray asks cloud metadata addresses for its provider unless the home has a
    bootstrap file, and it would write its token there.
    """
    home = _private_home()
    variables = {
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        **{_USER_PREFIX + name: os.environ.get(name, "") for name in _BORROWED},
    }
    token = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray" / "auth_token")
    if token.is_file():
        return {**variables, "RAY_AUTH_TOKEN_PATH": str(token)}, token
    return variables, home / ".ray" / "auth_token"


def _private_home() -> Path:
    home = Path(tempfile.gettempdir()) / f"raylearn-{os.getuid()}"
    home.mkdir(mode=0o700, exist_ok=True)
    status = home.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise TrainingError(f"{home} would hold Ray's token, but is not private to you; remove it or set TMPDIR")
    with tempfile.NamedTemporaryFile("w", dir=home, delete=False) as bootstrap:
        bootstrap.write("{}")
    os.replace(bootstrap.name, home / "ray_bootstrap_config.yaml")
    return home


def restore_user_environment() -> None:
    """In an actor: undo what starting a private Ray changed, but leave its token where a child can find it."""
    if f"{_USER_PREFIX}HOME" in os.environ and (token := Path.home() / ".ray" / "auth_token").is_file():
        os.environ.setdefault("RAY_AUTH_TOKEN_PATH", str(token))
    for name in _BORROWED:
        if _USER_PREFIX + name in os.environ:
            set_variable(name, os.environ.pop(_USER_PREFIX + name))


def cluster_cores() -> int:
    return max(1, int(ray.cluster_resources().get("CPU", 1)))
