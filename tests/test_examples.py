"""The examples that no other test runs."""

import re
import runpy
import sys

import pytest

from raylearn.__main__ import main
from raylearn.runtime.ray.cluster import private_variables
from tests.helpers import ROOT, fresh_mean, python

EXAMPLES = ROOT / "examples"


@pytest.fixture
def output_of(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(name, *words):
        monkeypatch.setattr(sys, "argv", [name, *words])
        capsys.readouterr()
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.mark.alone
def test_own_environment(tmp_path):
    done = python(EXAMPLES / "own_environment.py", cwd=tmp_path)
    assert done.stdout == "when cold: 1 when hot: -1\n", done.stderr


def test_replay_alone(output_of):
    assert float(output_of("replay_alone.py").split()[-1]) < 0.01


def test_tracker_callback(output_of):
    assert float(re.fullmatch(r"stopped by callback; .* (\S+)\n", output_of("tracker_callback.py"))[1]) >= 100


def test_own_encoder_and_serving_it_with_onnx(train, output_of):
    encoder = f"model.encoder={EXAMPLES}/own_encoder.py:FourierFeatures"
    result = train("CartPole-v1", encoder, "stop.score=100", "learner.lr=2e-3", algorithm="a3c", deterministic=True)
    assert main(["export", str(result.path), "--onnx", "policy.onnx"]) == 0
    assert output_of("serve_onnx.py", "policy.onnx", "CartPole-v1") == f"score: {fresh_mean(result.path, 1):g}\n"


@pytest.mark.alone
def test_tune_sweep(tmp_path):
    done = python(EXAMPLES / "tune_sweep.py", cwd=tmp_path, RAY_ADDRESS="local", **private_variables()[0])
    assert "best: {'lr': 0.001}" in done.stdout, done.stderr


def test_the_own_strategy_is_short():
    assert len((EXAMPLES / "own_strategy.py").read_text().splitlines()) < 30
