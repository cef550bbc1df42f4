import json
import signal

import pytest

import raylearn
from raylearn.__main__ import main
from raylearn.config.layers import Layers
from raylearn.sweeps.search import Search
from tests.helpers import ROOT, background, latest, rows, until

STAGED = ["--env", f"{ROOT}/tests/applied_envs.py:Staged", "evaluation.episodes=2", "evaluation.confirm_steps=0"]


def trials(folder):
    return json.loads((folder / "sweep.json").read_text())["trials"]


def test_grids_and_ranges():
    def points(*words, samples=None):
        return Search.parse(Layers(), words, samples).points

    assert points("a.b=[1,2],[3]", "c=x.py:A,null", "d=[1,2]", "e={f: 1, g: 2}")[1:3] == [
        {"a.b": [1, 2], "c": None},
        {"a.b": [3], "c": "x.py:A"},
    ]
    drawn = points("a=loguniform(1e-4, 1)", "b=uniform(1,3)", "c=x,y", samples=400)
    assert drawn[:5] == points("a=loguniform(1e-4, 1)", "b=uniform(1,3)", "c=x,y", samples=5)
    assert sum(point["a"] < 1e-2 for point in drawn) == pytest.approx(200, abs=40)
    assert {point["b"] for point in drawn} == {1, 2, 3}
    assert len(points("a=1,2", samples=9)) == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["learner.lr=1e-3,fast"], "learner.lr"),
        (["learner.rl=1,2"], "unknown key"),
        (["learner.lr=loguniform(0,1)"], "above 0"),
        (["seed=1,2"], "--seeds"),
        (["env.kwargs.levle=1,2"], "could not be made"),
        (["--early-stop"], "needs stop.steps"),
    ],
)
def test_bad_input_is_refused_before_ray_starts(tmp_path, capsys, words, message):
    assert main(["sweep", *STAGED, *words, f"output={tmp_path}/sweep"]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_an_interrupted_sweep_goes_on(tmp_path):
    command = ["-m", "raylearn.sweep", *STAGED, "stop.steps=100,40000", "checkpoint.every_seconds=0.1", "output=sweep"]
    command += ["ray.dashboard=false"]
    folder = tmp_path / "sweep"
    with background(*command, cwd=tmp_path) as process:
        until(lambda: list(folder.glob("001*/checkpoints/step-*")) and trials(folder)[0]["status"] != "open", process)
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 143
    short, long = (folder / trial["folder"] for trial in trials(folder))
    finished, reached = (short / "summary.json").read_text(), latest(long)["steps"]
    kept = [row for row in rows(long) if row["steps"] < reached]
    with background(*command, cwd=tmp_path) as process:
        assert process.wait() == 0, (tmp_path / "log").read_text()
    assert (short / "summary.json").read_text() == finished
    assert "no effect" not in (tmp_path / "log").read_text()
    assert (rows(long)[: len(kept)], latest(long)["steps"]) == (kept, 40_000)


def test_it_ranks_and_outlives_failures(private_ray, tmp_path, capsys):
    words = ["sweep", *STAGED, "stop.steps=200", "env.kwargs.level=1,3,.nan", f"output={tmp_path}"]
    assert main([*words, "--seeds", "2"]) == 0
    ranking = (tmp_path / "ranking.md").read_text()
    assert ranking in capsys.readouterr().out
    first, second, failed = (line.split("|") for line in ranking.splitlines()[2:])
    assert [cell.strip() for cell in first[1:6]] == ["1", "3", "6", "6 to 6", "2 finished"]
    assert (second[3].strip(), failed[5].strip()) == ("2", "2 failed")
    assert raylearn.load_config(tmp_path / "best.yaml").env.kwargs == {"level": 3}
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert [latest(run)["config"]["seed"] for run in sorted(tmp_path.glob("*level_3*"))] == [0, 1]
    assert main([*words, "stop.steps=400"]) == 2
    assert "other fixed settings" in capsys.readouterr().err


def test_runs_that_lag_are_stopped_early_and_stay_usable_at_a_uri(private_ray, tmp_path):
    words = ["stop.steps=40000", "evaluation.every_steps=2000", "env.kwargs.level=9,8,1", "algorithm=impala"]
    assert main(["sweep", *STAGED, *words, "--early-stop", f"output=local://{tmp_path}"]) == 0
    assert raylearn.load_config(tmp_path / "best.yaml").env.kwargs == {"level": 9}
    best, _, worst = trials(tmp_path)
    assert (best["status"], worst["status"], worst["scores"][0]) == ("finished", "stopped early", 2)
    assert latest(tmp_path / worst["folder"])["steps"] < 40_000
