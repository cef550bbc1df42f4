"""Which releases of Ray raylearn may reach into, and how it imports the others. Importing this does not import Ray."""

import importlib
import importlib.metadata
import os
import sys

from raylearn.process.machine import environment
from raylearn.runtime.settings import RaySettings

TESTED_RELEASES = ("2.61.0",)
"""The releases that CI runs: the pin in constraints.txt, and the lower bound in pyproject.toml."""
IMPORT_SWITCHES = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
"""Ray reads these only when it is imported. The first keeps it on loopback, on Linux too. The second stops it from
building the environment of `uv run` anew, for workers that have it already."""


def is_tested_release() -> bool:
    if "ray" in sys.modules:
        return sys.modules["ray"].__version__ in TESTED_RELEASES
    try:
        return importlib.metadata.version("ray") in TESTED_RELEASES
    except importlib.metadata.PackageNotFoundError:
        return False


def wanted_address(settings: RaySettings) -> str:
    """The address of the cluster to join, or "local" for a private Ray."""
    return settings.address or os.environ.get("RAY_ADDRESS") or "local"


def import_ray(settings: RaySettings) -> None:
    """Call this before importing any module that imports Ray. On an untested release, it is the only chance to keep a
    private Ray on loopback."""
    if wanted_address(settings) == "local" and not is_tested_release():
        with environment(IMPORT_SWITCHES):
            importlib.import_module("ray")
