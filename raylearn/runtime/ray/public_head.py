"""Starting a private Ray with public options alone, for the releases that CI does not run."""

import ipaddress
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any

import psutil
import ray

from raylearn.core.logging import log
from raylearn.runtime.ray.nodes import address_of, live_nodes
from raylearn.runtime.ray.releases import IMPORT_SWITCHES


class PublicHead:
    """A Ray on this machine, as `ray.init` starts it: with an autoscaler, and only once its dashboard has loaded."""

    def __init__(
        self, surroundings: Callable[[], AbstractContextManager[None]], on_dashboard: Callable[[str], None] | None
    ) -> None:
        """Ray's processes are launched within the `surroundings`. Without `on_dashboard` there is no dashboard."""
        self._surroundings = surroundings
        self._on_dashboard = on_dashboard
        self._dashboard_address: str | None = None
        self._services: list[psutil.Process] = []

    def start(self, **options: Any) -> None:
        # With True, a dashboard that fails would fail the run. Ray's default goes on without it.
        if self._on_dashboard is None:
            options["include_dashboard"] = False
        earlier_children = set(psutil.Process().children())
        with self._surroundings():
            context = ray.init("local", dashboard_host="127.0.0.1", **options)
            self._services = [child for child in set(psutil.Process().children()) - earlier_children if _is_rays(child)]
        self._dashboard_address = context.dashboard_url
        _warn_unless_on_loopback()

    def open_dashboard(self) -> None:
        """It has loaded already, so this only announces it."""
        if self._on_dashboard is None:
            return
        if self._dashboard_address:
            self._on_dashboard(self._dashboard_address)
        else:
            log.warning("Training goes on without Ray's dashboard, which could not start")

    def stop(self) -> None:
        """Ray ends its services. Their own children are shielded from SIGTERM, and some would linger for a minute."""
        workers = []
        for service in self._services:
            with suppress(psutil.Error):
                workers += service.children()
        ray.shutdown()
        for worker in workers:
            with suppress(psutil.Error):
                worker.kill()


def _is_rays(process: psutil.Process) -> bool:
    """Another thread of the user's program may have started a process meanwhile."""
    package = os.path.dirname(ray.__file__) + os.sep
    try:
        return any(word.startswith(package) for word in process.cmdline())
    except psutil.Error:
        return False


def _warn_unless_on_loopback() -> None:
    for node in live_nodes():
        host, _ = address_of(node)
        if not _is_loopback(host):
            switches = " ".join(f"{name}={value}" for name, value in IMPORT_SWITCHES.items())
            log.warning(
                "Ray %s listens on %s, where other machines may reach it. To keep it on loopback, set %s before Ray is "
                "imported, or install a release that raylearn is tested with",
                ray.__version__,
                host,
                switches,
            )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
