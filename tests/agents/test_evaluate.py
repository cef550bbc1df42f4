"""The evaluate command with several agents."""

import json

import pytest

import raylearn
from raylearn.__main__ import main
from tests.agent_envs import agents
from tests.helpers import make_config

PERFECT = "tests.agent_envs:perfect_nim"


@pytest.fixture(scope="module")
def nim(tmp_path_factory):
    overrides = ["stop.steps=8000", "evaluation.confirm_steps=0", "algorithm=dqn", "deterministic=true"]
    return str(raylearn.run(make_config(agents("Nim"), *overrides, output=tmp_path_factory.mktemp("nim") / "run")).path)


def report(capsys, *words):
    capsys.readouterr()
    assert main(["evaluate", *words, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_every_seat_meets_every_opponent_equally_often(nim, capsys):
    found = report(capsys, nim, "--against", PERFECT, "--against", nim, "--episodes", "9", "--opening-moves", "0")
    assert (len(found["scores"]), found["mean"], found["identical"]) == (12, 0, True)
    for record in found["opponents"].values():
        assert [record[key] for key in ("wins", "draws", "losses")] == [3, 0, 3]
        assert (record["as"]["first"]["wins"], record["as"]["second"]["losses"]) == (3, 3)


def test_random_openings_vary_the_games_and_favour_nobody(nim, capsys):
    found = report(capsys, nim, "--against", PERFECT, "--episodes", "60")
    assert (found["mean"], found["identical"]) == (0, False)
    assert 0 < found["opponents"][PERFECT]["as"]["second"]["wins"] < 30


def test_the_default_opponent_is_random_and_games_are_filmed(nim, tmp_path, capsys):
    from PIL import Image

    assert main(["evaluate", nim, "--gif", str(tmp_path), "--opening-moves", "0"]) == 0
    printed = capsys.readouterr().out
    assert "against random: mean" in printed
    lengths = [int(line.split()[-1]) for line in printed.splitlines() if line.startswith("episode")]
    assert [Image.open(tmp_path / f"game-{number}.gif").n_frames for number in range(1, 5)] == [n + 1 for n in lengths]


def test_a_game_is_cut_off_and_an_opponent_that_fails_is_named(nim, capsys):
    assert all(report(capsys, nim, "--max-episode-steps", "2")["capped"])
    assert main(["evaluate", nim, "--against", "tests.agent_envs:Stillborn"]) != 0
    assert "no book of openings" in capsys.readouterr().err
