"""The examples that no other test runs."""

import itertools
import json
import re
import runpy
import shlex
import shutil
import sys
from importlib.metadata import version

import numpy as np
import onnxruntime
import pytest

from raylearn.__main__ import main
from raylearn.policy.scoring import score_run
from tests.helpers import ROOT, fresh_mean, rows

EXAMPLES = ROOT / "examples"
SHORTER = ["stop.steps=2000", "demonstrations.steps=200", "demonstrations.updates=20", "evaluation.confirm_steps=0"]


@pytest.fixture
def output_of(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(name, *words):
        monkeypatch.setattr(sys, "argv", [name, *words])
        capsys.readouterr()
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_own_environment(private_ray, output_of):
    assert output_of("own_environment.py") == "when cold: 1 when hot: -1\n"


def test_replay_alone(output_of):
    assert float(output_of("replay_alone.py").split()[-1]) < 0.01


def test_tracker_callback(output_of):
    assert float(re.fullmatch(r"stopped by callback; .* (\S+)\n", output_of("tracker_callback.py"))[1]) >= 100


def test_own_encoder_and_serving_it_with_onnx(train, output_of):
    encoder = f"model.encoder={EXAMPLES}/own_encoder.py:FourierFeatures"
    result = train("CartPole-v1", encoder, "stop.score=100", "learner.lr=2e-3", algorithm="a3c", deterministic=True)
    assert main(["export", str(result.path), "--onnx", "policy.onnx"]) == 0
    assert output_of("serve_onnx.py", "policy.onnx", "CartPole-v1") == f"score: {fresh_mean(result.path, 1):g}\n"


def test_the_commands_of_the_guide_from_a_rule(sweeps_locally, tmp_path, monkeypatch, capsys):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/guides/rule-of-thumb.md").read_text(), re.DOTALL)
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    for block in blocks:
        _, _, module, *words = shlex.split(block.replace("\\\n", ""))
        # The sweep repeats the first command's training four times, so a part of it does.
        words += {"raylearn.train": ["runtime=local"], "raylearn.sweep": SHORTER}.get(module, [])
        words += ["stop.steps=18000", "evaluation.confirm_steps=0"] * ("output=runs/busy" in words)
        assert main([*module.split(".")[1:], *words]) == 0
    printed = capsys.readouterr()
    assert float(re.search(r"lead over rule: \S+ 95% confidence interval (\S+)", printed.out)[1].replace(",", "")) > 0
    assert "Warning" not in printed.err
    assert re.search(r"^\| 2 +\| (dqn|ppo) .* 2 finished", printed.out, re.MULTILINE)
    assert rows("runs/busy")[-1]["schedule/demand_scale"] == pytest.approx(1.33)

    shelves = {"stock": np.float32([[0], [600]]), "coming": np.zeros((2, 2), np.float32), "weekday": np.array([2, 2])}
    inputs = {f"observation/{name}": leaf for name, leaf in shelves.items()} | {"action_mask": np.ones((2, 8), bool)}
    session = onnxruntime.InferenceSession("runs/busy.onnx")
    for_empty, for_full = session.run(["action"], inputs)[0]
    assert for_empty > for_full
    told = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    summary = json.loads((tmp_path / "runs/busy/summary.json").read_text())
    assert (told["raylearn.steps"], told["raylearn.samples"]) == (summary["best_steps"], summary["best_samples"])
    assert told["raylearn.inputs"].keys() == inputs.keys() and told["raylearn.outputs"]["action"] == "int64 [batch]"
    assert told["raylearn.release"] == version("raylearn")


def test_an_encoders_own_logits_pick_the_nearest_pair(train):
    file = EXAMPLES / "own_logits.py"
    overrides = [f"model.encoder={file}:PairScores", "stop.steps=3000", "evaluation.episodes=0"]
    result = train(f"{file}:Fetching", *overrides, algorithm="ppo", deterministic=True)
    assert fresh_mean(result.path, 200, checkpoint="latest") > -0.25


def test_routes_are_learned_from_the_edges_and_hold_on_larger_networks(train):
    """Random moves score about −32 there, and the shortest paths −5.5."""
    overrides = ["model.choose_from=network", "stop.steps=4000", "ppo.epochs=4", "evaluation.episodes=0"]
    result = train(f"{EXAMPLES}/routing.py:Routing", *overrides, deterministic=True)
    assert fresh_mean(result.path, 50, checkpoint="latest", overrides=["env.kwargs.junctions=[24,36]"]) > -12


def test_the_pickers_rule_has_the_score_that_its_file_states(train):
    file = EXAMPLES / "pickers.py"
    result = train(f"{file}:Pickers", "stop.steps=200", "evaluation.episodes=0")
    scores = score_run(str(result.path), checkpoint="latest", episode_count=100, rivals=[f"{file}:rule"])
    assert scores.rivals[f"{file}:rule"].mean == pytest.approx(32.7, abs=0.05)


def test_connect_four_is_played_in_the_terminal(train, output_of, monkeypatch):
    result = train(f"{EXAMPLES}/connect4.py:Connect4", "stop.steps=200", "evaluation.confirm_steps=0")
    answers = itertools.cycle("x1234567")
    monkeypatch.setattr("builtins.input", lambda prompt: next(answers))
    printed = output_of("connect4.py", str(result.path))
    assert "Choose one of 1, 2, 3" in printed
    assert printed.endswith(("You win.\n", "It is a draw.\n", "You lose.\n"))


def test_the_own_strategy_is_short():
    assert len((EXAMPLES / "own_strategy.py").read_text().splitlines()) < 30
