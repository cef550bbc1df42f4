import itertools

import pytest

import raylearn
from tests.helpers import make_config


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Ray lowers its workers' priority, so a test beside them would starve them."""
    for item in items:
        values = item.callspec.params.values() if hasattr(item, "callspec") else ()
        if item.path.parent.name == "runtime" or "private_ray" in item.fixturenames or "ray" in map(str, values):
            item.add_marker("alone")


@pytest.fixture(autouse=True)
def _no_outside_cluster(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)


@pytest.fixture(scope="module")
def private_ray():
    """One Ray for a module's tests, started as quietly as a run starts its own."""
    from raylearn.runtime.ray.cluster import connected
    from raylearn.runtime.settings import RaySettings

    with connected(RaySettings(address="local", dashboard=False, object_store_bytes=100_000_000)):
        yield


@pytest.fixture
def train(tmp_path):
    """Run in a new folder, on the local runtime unless told otherwise."""
    numbers = itertools.count()

    def run(env, *overrides, callbacks=(), **values):
        config = make_config(env, *overrides, output=tmp_path / f"run-{next(numbers)}", **values)
        return raylearn.run(config, callbacks=callbacks)

    run.folder = tmp_path
    return run
