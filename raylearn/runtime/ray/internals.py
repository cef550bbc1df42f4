"""What raylearn takes from Ray's private modules. Import this only where `is_tested_release()` holds.

tests/runtime/test_private_ray.py shows when a new release moves one of the names.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

import psutil
import ray
from ray._private import ray_constants, services
from ray._private.node import Node
from ray._private.state import available_resources_per_node
from ray._private.worker import global_worker
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from raylearn.core.errors import describe
from raylearn.core.logging import log
from raylearn.process.machine import environment

_DASHBOARD_NICENESS = 19  # Ray gives its actors 15, and they come first
# On busy cores it loads for as long as the actors leave it no time. This is about the longest that `poll` can wait.
_DASHBOARD_PATIENCE_SECONDS = 2_000_000
_DASHBOARD_VARIABLES = {"RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT": str(_DASHBOARD_PATIENCE_SECONDS)}
"""With these, the dashboard waits that long for each of its own modules."""
_LOOK_SECONDS = 0.01
_SETTLE_SECONDS = 1.0
_JOIN_SECONDS = 10


def gpus_at_start() -> list[str] | None:
    """In an actor: the GPUs that CUDA_VISIBLE_DEVICES named before Ray narrowed it, or None if it was not set."""
    return global_worker.original_visible_accelerator_ids.get("GPU")


def free_resources(node_id: str) -> dict[str, float]:
    return available_resources_per_node().get(node_id, {})


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    usual = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, usual)


@contextmanager
def private_imports() -> Iterator[None]:
    """Ray read its switches on import, and it caches the first token that it sees. Under `uv run` it would
    build the environment anew for workers that have it already."""
    with ExitStack() as stack:
        stack.callback(AuthenticationTokenLoader.instance().reset_cache)
        stack.enter_context(_replaced(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False))
        stack.enter_context(_replaced(ray_constants, "ENABLE_RAY_CLUSTER", False))
        AuthenticationTokenLoader.instance().reset_cache()
        yield


def _start_and_await_node(node: Any, start: Callable[[Node], None] = Node.start_ray_processes) -> None:
    """Ray itself looks only once a second whether the node has joined. It explains a failure, if there is one."""
    start(node)
    deadline = time.monotonic() + _JOIN_SECONDS
    while not (node.get_gcs_client().get_all_node_info(_JOIN_SECONDS) or node.dead_processes()):
        if time.monotonic() > deadline:
            return
        time.sleep(_LOOK_SECONDS)


class PatchedHead:
    """A Ray on this machine that starts and stops sooner than one of `ray.init` alone.

    It has no autoscaler, since it never grows. Its dashboard takes seconds of CPU time to load, so that is left until
    the actors have started, and nothing waits for it.
    """

    def __init__(
        self, surroundings: Callable[[], AbstractContextManager[None]], on_dashboard: Callable[[str], None] | None
    ) -> None:
        """Ray's processes are launched within the `surroundings`. `on_dashboard` gets the dashboard's address once that
        answers. Without it there is no dashboard."""
        self._surroundings = surroundings
        self._on_dashboard = on_dashboard
        self._dashboard: psutil.Process | None = None
        self._dashboard_has_settled = threading.Event()
        self._is_stopping = threading.Event()

    def start(self, **options: Any) -> None:
        with (
            self._surroundings(),
            _replaced(Node, "start_monitor", lambda node: None),
            _replaced(Node, "start_api_server", lambda node, **options: None),
            _replaced(Node, "start_ray_processes", _start_and_await_node),
        ):
            ray.init("local", **options)

    def open_dashboard(self) -> None:
        if self._on_dashboard is not None:
            with self._surroundings(), environment(_DASHBOARD_VARIABLES):
                self._launch_dashboard(ray._private.worker._global_node, self._on_dashboard)

    def stop(self) -> None:
        """Ray would wait a second for each of its processes to heed a SIGTERM. They hold nothing that is to last."""
        node: Any = ray._private.worker._global_node
        workers = []
        self._stop_dashboard()
        if node is not None:
            kill_all = node.kill_all_processes
            node.kill_all_processes = lambda **options: kill_all(**options | {"allow_graceful": False})
            for started in (each for processes in node.all_processes.values() for each in processes):
                with suppress(psutil.Error):
                    workers += psutil.Process(started.process.pid).children()
        ray.shutdown()
        for worker in workers:
            with suppress(psutil.Error):
                worker.kill()

    def _launch_dashboard(self, node: Any, on_dashboard: Callable[[str], None]) -> None:
        """Returns once its process exists, so that it has the environment of this moment."""
        driver = psutil.Process()
        others = set(driver.children())
        threading.Thread(target=self._keep_dashboard, args=(node, on_dashboard), daemon=True).start()
        while not self._dashboard_has_settled.wait(_LOOK_SECONDS):
            for child in set(driver.children()) - others:
                with suppress(psutil.Error):
                    if any(word.endswith("dashboard.py") for word in child.cmdline()):
                        self._dashboard = child
                        child.nice(_DASHBOARD_NICENESS)
                        return

    def _keep_dashboard(self, node: Node, on_dashboard: Callable[[str], None]) -> None:
        try:
            with _replaced(ray_constants, "RAY_DASHBOARD_STARTUP_TIMEOUT_S", _DASHBOARD_PATIENCE_SECONDS):
                node.start_api_server(include_dashboard=True, raise_on_failure=True)
            on_dashboard(node.webui_url)
        except Exception as error:
            if not self._is_stopping.is_set():
                log.warning("Training goes on without Ray's dashboard, which could not start: %s", describe(error))
        finally:
            self._dashboard_has_settled.set()
        self._is_stopping.wait()  # Linux ends the dashboard with the thread that started it

    def _stop_dashboard(self) -> None:
        """Ray learns of its process only once that answers, which a short run does not wait for."""
        family = []
        if self._dashboard is not None:
            with suppress(psutil.Error):
                family = [self._dashboard, *self._dashboard.children(recursive=True)]
        self._is_stopping.set()
        with _replaced(services.logger, "disabled", True):
            for process in family:
                with suppress(psutil.Error):
                    process.kill()
            if family:
                self._dashboard_has_settled.wait(_SETTLE_SECONDS)  # its thread would wait for a head that has died
