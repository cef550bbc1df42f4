"""Rendering frames on a machine that has no screen."""

import os
import sys
from ctypes.util import find_library

_MUJOCO_BACKENDS = {"osmesa": "OSMesa", "egl": "EGL"}
MUJOCO_CURE = "without a display MuJoCo needs OSMesa, as in `apt-get install libosmesa6`, or EGL with MUJOCO_GL=egl"


def draw_without_display() -> None:
    """Frames need no display, but pygame and MuJoCo would look for one."""
    for name in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):
        os.environ.setdefault(name, "dummy")
    is_headless = sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))
    if is_headless and "mujoco" in sys.modules and "MUJOCO_GL" not in os.environ:
        found = (backend for backend, library in _MUJOCO_BACKENDS.items() if find_library(library))
        os.environ["MUJOCO_GL"] = next(found, "osmesa")
