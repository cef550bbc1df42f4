import pytest

from raylearn.__main__ import main
from raylearn.config.layers import Layers
from raylearn.sweeps.early_stopping import lags_behind
from raylearn.sweeps.host import Evaluation
from raylearn.sweeps.ledger import Trial
from raylearn.sweeps.ranking import ranked, table
from raylearn.sweeps.search import Search


def points(*words, samples=None):
    return Search.parse(Layers(), words, samples).points


def test_grids_and_ranges():
    assert points("a.b=[1,2],[3]", "c=x.py:A,null", "d=[1,2]", "e={f: 1, g: 2}")[1:3] == [
        {"a.b": [1, 2], "c": None},
        {"a.b": [3], "c": "x.py:A"},
    ]
    drawn = points("a=loguniform(1e-4, 1)", "b=uniform(1,3)", "c=x,y", samples=400)
    assert drawn[:5] == points("a=loguniform(1e-4, 1)", "b=uniform(1,3)", "c=x,y", samples=5)
    assert sum(point["a"] < 1e-2 for point in drawn) == pytest.approx(200, abs=40)
    assert {point["b"] for point in drawn} == {1, 2, 3}
    assert len(points("a=1,2", samples=9)) == 2
    assert len(points("a=5000,5e3")) == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["learner.lr=1e-3,fast"], "learner.lr"),
        (["learner.rl=1,2"], "unknown key"),
        (["learner.lr=loguniform(0,1)"], "above 0"),
        (["seed=1,2"], "--seeds"),
        (["--seeds", "1e6"], "1,000,000 runs, and the limit"),
        (["env.kwargs.levle=1,2"], "could not be made"),
        (["env.kwargs.level=on,off"], "ambiguous"),
        (["stop.steps=10,20"], "nothing would be learned"),
        (["--early-stop"], "needs stop.steps"),
    ],
)
def test_bad_input_is_refused_before_ray_starts(tmp_path, capsys, words, message):
    assert main(["sweep", "--env", "tests.applied_envs:Staged", *words, f"output={tmp_path}/sweep"]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_failing_never_improves_a_rank():
    quitter = Trial("quitter", {"x": 0}, 0, scores=[-1, -1, -1, -1], failed_games=[1, 2, 3])
    finisher = Trial("finisher", {"x": False}, 0, scores=[-2, -2, -2, -9])
    standings = ranked([quitter, finisher])
    assert [standing.best.folder for standing in standings] == ["finisher", "quitter"]
    assert "3 episodes failed" in table(standings)


def test_a_trial_is_compared_once_at_each_rung():
    trials = [Trial(str(number), {}, 0) for number in range(3)]
    reports = [(0, 29, 5), (0, 30, 5), (1, 35, 9), (2, 31, 6), (2, 40, 0), (1, 60, 1), (0, 70, 0), (2, 100, 0)]
    verdicts = [lags_behind(trials[trial], Evaluation(steps, score), trials, 100) for trial, steps, score in reports]
    assert verdicts == [False, False, False, True, False, False, True, False]
