"""What the benchmarks share."""

import logging
import tempfile
from contextlib import contextmanager
from pathlib import Path

import raylearn
from raylearn.runtime.ray.cluster import connected
from raylearn.runtime.settings import RaySettings

ROOT = Path(__file__).resolve().parent.parent
logging.getLogger("raylearn").setLevel(logging.WARNING)


def one_ray():
    """The Ray that a run would start, dashboard included, kept for many runs."""
    return connected(RaySettings(address="local"))


@contextmanager
def trained(source, *overrides, callbacks=()):
    with tempfile.TemporaryDirectory() as folder:
        yield raylearn.run(raylearn.load_config(source, *overrides, f"output={folder}/run"), callbacks=callbacks)
