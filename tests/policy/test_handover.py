import json
import runpy

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

import raylearn
from raylearn import export, report, sweep
from raylearn.policy.scoring import score_run
from raylearn.reporting.page import public
from tests.case_envs import Side
from tests.helpers import ROOT, make_config
from tests.logged_plants import COLUMNS, Tank, half_right, logged

HERE = "tests.policy.test_handover"
NAME = "<script>'$x$\n"


class Tanks(Side):
    """Say whether two tanks together hold over 1,000 litres. The last choice is never legal. Best 20."""

    observation_space = spaces.Dict({NAME: spaces.Box(0, 1000, (2,)), "class": spaces.Discrete(2)})
    action_space = spaces.Discrete(3, start=1)

    def __init__(self, is_reversed=False, password=""):
        self.is_reversed = is_reversed

    def look(self):
        self.x = self.np_random.uniform(0, 1000, 2).astype(np.float32)
        return {NAME: self.x.copy(), "class": int(self.np_random.integers(2))}

    def pay(self, action):
        assert action < 3
        return float(action - 1 == ((self.x.sum() > 1000) != self.is_reversed))

    def info(self):
        return {"action_mask": np.array([1, 1, 0]), "cost": 0.0}


class Follow(Side):
    action_space = spaces.Box(-2, 2, (1,))

    def pay(self, action):
        return -abs(float(action[0] - self.x[0]))


def rule(observation, info):
    return 1 + int(observation[NAME][0] > 500)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = {"output": tmp_path_factory.mktemp("private") / "run", "algorithm": "ppo", "deterministic": True}
    env = {"id": f"{HERE}:Tanks", "kwargs": {"password": "hunter2hunter2"}}
    return raylearn.run(
        make_config(env, "stop.steps=20000", "evaluation.require={cost: {at_most: 1}}", **settings)
    ).path


@pytest.fixture(autouse=True)
def _short_lessons(monkeypatch):
    monkeypatch.setattr("raylearn.distilling.distiller._MOST_STEPS", 600)


def seen(first):
    return {NAME: np.float32([first, 900]), "class": 0}, {"action_mask": np.array([1, 1, 0])}


def test_an_input_far_outside_training_is_named_once(run, capsys):
    policy = raylearn.load_policy(run)
    assert [policy.is_familiar(seen(x)[0]) for x in (0, 1400, 1600, -600, np.nan)] == [True, True, False, False, False]
    policy.act(*seen(500))
    assert "training saw only" not in capsys.readouterr().err
    assert [policy.act(*seen(500_000)) for _ in range(2)] == [2, 2]
    assert capsys.readouterr().err.count("[0] is 500,000, and training saw only") == 1


def test_the_fallback_acts_just_there(run):
    policy = raylearn.load_policy(run, fallback=lambda observation, info: "fallback")
    assert [policy.act(*seen(x)) for x in (900, 5000, np.nan, 900)] == [2, "fallback", "fallback", 2]
    assert raylearn.load_policy(run, fallback=f"{HERE}:rule").act(*seen(-5000)) == 1


def test_an_earlier_releases_policy_has_no_ranges():
    assert raylearn.load_policy(ROOT / "tests/stored_runs/v1/dqn").is_familiar([1e6] * 4)


def test_the_exported_file_knows_the_same(run, tmp_path):
    assert export.main([str(run), "--onnx", str(tmp_path / "policy.onnx")]) == 0
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    levels = np.float32([[0, 900], [1400, 900], [1600, 900], [np.nan, 900]])
    inputs = dict(zip((own.name for own in session.get_inputs()), [levels, np.zeros(4, int), np.ones((4, 3), np.int8)]))
    assert session.run(["familiar"], inputs)[0].tolist() == [True, True, False, False]


def test_a_tree_of_two_leaves_finds_the_sum_and_plays_as_any_rule(run, tmp_path, capsys):
    file = tmp_path / "tree.py"
    assert export.main([str(run), "--rule", str(file), "--leaves", "2"]) == 0
    assert "a tree with 2 leaves" in capsys.readouterr().out
    assert "raylearn" not in file.read_text()
    assert score_run(str(run), episode_count=30, rivals=[f"{file}:rule"]).rivals[f"{file}:rule"].mean > 19
    assert runpy.run_path(str(file))["rule"](seen(900)[0], {"action_mask": [1, 0, 0]}) == 1


def test_a_tree_gives_reals(tmp_path):
    raylearn.run(make_config(f"{HERE}:Follow", "stop.steps=3000", output=tmp_path / "run", deterministic=True))
    assert export.main([str(tmp_path / "run"), "--rule", str(tmp_path / "tree.py")]) == 0
    act = runpy.run_path(str(tmp_path / "tree.py"))["rule"]
    assert act([0.5, 0], {}) == pytest.approx([0.5], abs=0.2)


def test_the_report_tells_where_the_policy_wins_and_loses_and_keeps_secrets(run):
    words = [str(run), "--against", f"{HERE}:rule", "--vary", "env.kwargs.is_reversed=false,true", "--episodes", "30"]
    assert report.main(words) == 0
    page = (run / "report.html").read_text()
    first_screen = page.partition("</header>")[0]
    assert "The policy does better than the rule." in first_screen
    assert "behind or breaks a limit with is_reversed=true." in first_screen
    assert "Kept: " in first_screen
    assert '<tr class="bad"><td>is_reversed=true' in page and '<tr class=""><td>is_reversed=false' in page
    assert "share of the lead kept" in page and "&lt;script&gt;" in page
    for private in ("<script", "hunter2", str(run.parent), str(ROOT), "://"):
        assert private not in page


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--vary", "learner.lr=1,2"], "should be like env.kwargs"),
        (["--vary", "env.kwargs.nothing=1"], "nothing"),
        (["--against", "no_such.py:rule"], "there is no file"),
        (["--output", "/no/such/folder/report.html"], "cannot write"),
    ],
)
def test_a_wrong_request_is_refused_before_any_episode(run, capsys, words, message):
    assert report.main([str(run), *words]) == 2
    errors = capsys.readouterr().err
    assert message in errors and "Playing" not in errors


class OneDay(Side):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=0)


def test_a_simulator_that_plays_one_case_earns_no_general_claim(tmp_path):
    raylearn.run(make_config(f"{HERE}:OneDay", "stop.steps=2000", output=tmp_path))
    assert report.main([str(tmp_path), "--episodes", "3", "--no-trees"]) == 0
    page = (tmp_path / "report.html").read_text()
    assert "in the one case that the simulator plays" in page and "may have trained on the same" in page


def test_paths_go_and_other_slashes_stay():
    assert public("in /home/a b/plant.py:rule and s3://bucket/x/log.csv") == "in plant.py:rule and log.csv"
    assert public("camera/left is 1/2 in ALE/Pong-v5") == "camera/left is 1/2 in ALE/Pong-v5"


@pytest.mark.parametrize(
    ("env", "sentence"), [("examples/pickers.py:Pickers", "Its lead is"), ("examples/connect4.py:Connect4", "it won")]
)
def test_teams_and_games_get_what_applies(tmp_path, capsys, env, sentence):
    raylearn.run(make_config(f"{ROOT}/{env}", "stop.steps=3000", "evaluation.episodes=2", output=tmp_path))
    assert report.main([str(tmp_path), "--against", "random", "--episodes", "4"]) == 0
    page = (tmp_path / "report.html").read_text()
    assert sentence in page and "What it does" not in page
    assert export.main([str(tmp_path), "--rule", str(tmp_path / "tree.py")]) == 2
    assert "one agent" in capsys.readouterr().err


def test_a_run_from_logs_is_reported_with_and_without_a_simulator(tmp_path):
    logs = {"source": logged(Tank(), half_right), **COLUMNS}
    raylearn.run({"logs": logs, "output": tmp_path, "runtime": "local", "stop.steps": 200})
    assert report.main([str(tmp_path)]) == 0
    page = (tmp_path / "report.html").read_text()
    assert "has never acted" in page and "<td>level</td>" in page
    assert report.main([str(tmp_path), "env.id=tests.logged_plants:Tank", "--episodes", "3"]) == 0
    assert "One episode over time" in (tmp_path / "report.html").read_text()


def test_a_sweep_is_reported_by_its_best_run(tmp_path):
    words = ["--env", "CartPole-v1", "runtime=local", "stop.steps=1500", "learner.lr=1e-3,1e-4"]
    assert sweep.main([*words, f"output={tmp_path}"]) == 0
    assert report.main([str(tmp_path), "--episodes", "3", "--no-trees"]) == 0
    page = (tmp_path / "report.html").read_text()
    assert all(trial["folder"] in page for trial in json.loads((tmp_path / "sweep.json").read_text())["trials"])
