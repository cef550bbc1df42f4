import gc
import itertools
import math

import pytest

import raylearn
from raylearn.rollout.task import Task
from tests.helpers import ROOT, make_config

PATIENT_FOLDERS = {
    "agents",
    "api",
    "evaluation",
    "core",
    "dataflow",
    "exploration",
    "learning",
    "logs",
    "models",
    "policy",
    "replay",
}
PATIENT_FILES = {"test_atari.py", "test_defaults.py", "test_family.py", "test_outliers.py", "test_datasets.py"}
PATIENT_FILES |= {"test_batched.py", "test_foreign.py", "test_simulation.py"}
SLOW = tuple(f"tests/{line}" for line in (ROOT / "tests/slow.txt").read_text().splitlines() if line[0] != "#")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Ray lowers its workers' priority, so any but an idle test would starve them. Those that share a Ray come last,
    since it lives to the end."""
    for item in items:
        if item.nodeid.startswith(SLOW):
            item.add_marker("slow")
        if item.path.parent.name == "runtime" or shares_ray(item):
            item.add_marker("ray")
        elif item.path.parent.name in PATIENT_FOLDERS or item.path.name in PATIENT_FILES:
            item.add_marker("patient")
    items.sort(key=shares_ray)


def pytest_collection_finish():
    """TensorFlow and PyTorch bring millions of objects, which every full collection of garbage would walk."""
    gc.freeze()


def shares_ray(item):
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return "private_ray" in item.fixturenames or any(isinstance(value, str) and value == "ray" for value in values)


@pytest.fixture(autouse=True)
def _no_outside_cluster(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)


@pytest.fixture(autouse=True)
def _whole_calls_at_idle_priority(request, monkeypatch):
    """A worker that waits for a core would take its env for slow, and return with fewer steps than it was asked for."""
    if request.node.get_closest_marker("patient"):
        monkeypatch.setattr(Task, "call_seconds", math.inf)


@pytest.fixture(autouse=True)
def _no_first_checkpoint_by_the_clock(monkeypatch):
    monkeypatch.setattr("raylearn.training.saving._FIRST_SAVE_SECONDS", math.inf)


@pytest.fixture(autouse=True)
def _no_budget_by_the_clock(monkeypatch):
    """On a busy machine, a run would put off its evaluations."""
    monkeypatch.setattr("raylearn.evaluation.budget.Budget.seconds_by", lambda *_: math.inf)


@pytest.fixture(scope="session")
def private_ray():
    """One Ray for all tests that can share it, started as quietly as a run starts its own."""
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


@pytest.fixture
def sweeps_locally(monkeypatch):
    from raylearn.runtime.local import LocalRuntime

    monkeypatch.setattr("raylearn.sweeps.sweeping._start_ray", lambda *_: LocalRuntime())
