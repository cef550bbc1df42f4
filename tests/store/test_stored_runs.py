"""Run folders that earlier versions wrote. Never write these again: a new format adds a folder of its own."""

import json
import shutil

import numpy as np
import pytest

import raylearn
from raylearn.core import nest
from raylearn.store.checkpoints import Checkpoints
from tests.helpers import ROOT, latest, rows
from tests.stored_runs import record

FOLDER = ROOT / "tests/stored_runs"
OBSERVATION = [0.1, -0.2, 0.05, 0.3]
# The action and the value that each gave for that observation when it was written.
STORED = {"v1/dqn": (1, 1.3490016), "v1/a3c": (0, 0.0970621)}
RECORDED = sorted(str(path.relative_to(FOLDER).with_suffix("")) for path in FOLDER.glob("*/*.json"))


def recorded(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


@pytest.mark.parametrize("checkpoint", ["best", "latest"])
@pytest.mark.parametrize("name", STORED)
def test_the_policy_is_the_same(name, checkpoint):
    policy = raylearn.load_policy(FOLDER / name, checkpoint)
    assert (policy.act(OBSERVATION), policy.value(OBSERVATION)) == pytest.approx(STORED[name], rel=1e-4)


# DQN's 160 new steps earn 40 updates, less up to 8 for n-step windows that are still open.
@pytest.mark.parametrize(("name", "updates"), [("v1/dqn", range(89 + 32, 89 + 41)), ("v1/a3c", [3 + 1])])
def test_it_resumes_whole(tmp_path, capsys, name, updates):
    run = shutil.copytree(FOLDER / name, tmp_path / "run")
    rows_before = rows(run)
    summary = raylearn.run({"output": run, "stop": {"steps": 640}}, resume=True).summary
    assert "Warning" not in capsys.readouterr().err
    assert summary["steps"] == latest(run)["learners"][0]["observations"]["count"] == 640
    assert summary["updates"] in updates
    assert summary.get("replay_size") == {"v1/dqn": 200, "v1/a3c": None}[name]
    assert rows(run)[: len(rows_before)] == rows_before


@pytest.mark.parametrize("checkpoint", ["best", "latest"])
@pytest.mark.parametrize("name", RECORDED)
def test_the_policy_plays_as_it_did(name, checkpoint):
    np.testing.assert_allclose(record.behaviour(FOLDER / name, checkpoint), recorded(name)[checkpoint], atol=1e-5)


@pytest.mark.parametrize("name", RECORDED)
def test_a_resume_keeps_its_state_and_goes_on_learning(tmp_path, capsys, name):
    run = shutil.copytree(FOLDER / name, tmp_path / "run")
    before, replay_before = latest(run), replay_of(run)
    raylearn.run({"output": run}, resume=True)  # nothing is left to do, so what it saves is what it loaded
    after, replay_after = latest(run), replay_of(run)
    for part in ("learners", "workers", "flow"):
        assert_holds(after[part], before[part])
    assert_holds(replay_after, replay_before)
    # Its last evaluation may have found that sampling plays better.
    np.testing.assert_allclose(record.behaviour(run, "latest", before["samples"]), recorded(name)["latest"], atol=1e-5)
    summary = raylearn.run({"output": run, "stop.steps": record.RESUMED_STEPS}, resume=True).summary
    assert "Warning" not in capsys.readouterr().err.replace("Warning: There is nothing to learn from", "")
    assert summary["updates"] == recorded(name)["resumed_updates"]
    assert not np.allclose(
        latest(run)["learners"][0]["weights"]["parameters"], before["learners"][0]["weights"]["parameters"]
    )


def replay_of(run):
    """Its pieces, with their items from the oldest on."""
    pieces = list(Checkpoints(run).snapshots.load(0))
    for header in pieces[:1]:  # how it is cut is no state
        header.pop("piece_rows", None)
    for piece in (piece for piece in pieces if "ids" in piece):
        piece |= nest.take({key: piece[key] for key in ("ids", "items", "priorities")}, np.argsort(piece["ids"]))
    return pieces


def assert_holds(new, old, path=""):
    """A later release may store more, and fills in what an earlier one left open."""
    if isinstance(old, dict | list):
        for key in old if isinstance(old, dict) else range(len(old)):
            assert_holds(new[key], old[key], f"{path}/{key}")
    elif np.asarray(old).dtype.kind == "f":
        np.testing.assert_allclose(new, old, rtol=1e-5, err_msg=path)
    elif old is not None:
        np.testing.assert_array_equal(new, old, err_msg=path)


def test_a_limit_of_version_3_stays_on_the_last_step(tmp_path):
    run = shutil.copytree(FOLDER / "v3/dqn-limits", tmp_path / "run")
    summary = raylearn.run({"output": run}, resume=True).summary
    assert latest(run)["config"]["evaluation"]["require"]["speeding"]["over"] == "last"
    assert summary["limits_kept"] and not [*run.glob("checkpoints/best-until-*")]
