"""Run folders that earlier versions wrote. Never write these again: a new format adds a folder of its own."""

import shutil

import pytest

import raylearn
from tests.helpers import ROOT, latest, rows

OBSERVATION = [0.1, -0.2, 0.05, 0.3]
# The action and the value that each gave for that observation when it was written.
STORED = {"v1/dqn": (1, 1.3490016), "v1/a3c": (0, 0.0970621)}


@pytest.mark.parametrize("checkpoint", ["best", "latest"])
@pytest.mark.parametrize("name", STORED)
def test_the_policy_is_the_same(name, checkpoint):
    policy = raylearn.load_policy(ROOT / "tests/stored_runs" / name, checkpoint)
    assert (policy.act(OBSERVATION), policy.value(OBSERVATION)) == pytest.approx(STORED[name], rel=1e-4)


# DQN's 160 new steps earn 40 updates, less up to 8 for n-step windows that are still open.
@pytest.mark.parametrize(("name", "updates"), [("v1/dqn", range(89 + 32, 89 + 41)), ("v1/a3c", [3 + 1])])
def test_it_resumes_whole(tmp_path, capsys, name, updates):
    run = shutil.copytree(ROOT / "tests/stored_runs" / name, tmp_path / "run")
    rows_before = rows(run)
    summary = raylearn.run({"output": run, "stop": {"steps": 640}}, resume=True).summary
    assert "Warning" not in capsys.readouterr().err
    assert summary["steps"] == latest(run)["learner"]["weights"]["normalizer"]["count"] == 640
    assert summary["updates"] in updates
    assert summary.get("replay_size", 200) == 200
    assert rows(run)[: len(rows_before)] == rows_before
