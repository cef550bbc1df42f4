"""evaluate, export and plot."""

import json
import re
from functools import partial

import numpy as np
import onnxruntime
import pytest
from PIL import Image, ImageSequence
from scipy import stats
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import raylearn
from raylearn.__main__ import main
from raylearn.core import nest
from raylearn.policy import scoring
from raylearn.store import curves, tensor_file
from tests.helpers import ROOT, make_config, matching, python, toy
from tests.toy_envs import Matching

UNTRAINED = ["stop.steps=200", "evaluation.episodes=1", "evaluation.max_episode_steps=3", "evaluation.confirm_steps=0"]
UNTRAINED += ["evaluation.sample=false"]


def scramble(run):
    """Give the best checkpoint weights whose actions depend strongly on the observation."""
    path = run / "checkpoints/best.safetensors"
    state = tensor_file.load(path)
    parameters = state["learners"][0]["weights"]["parameters"]
    state["learners"][0]["weights"]["parameters"] = np.float32(np.random.default_rng(0).normal(0, 0.3, len(parameters)))
    tensor_file.save(path, state)
    return str(run)


@pytest.mark.parametrize("sample", [False, True])
def test_playing_side_by_side_changes_nothing(train, monkeypatch, sample):
    run = scramble(train("CartPole-v1", *UNTRAINED, "model.lstm=8", algorithm="a3c").path)
    together = scoring.score_run(run, episode_count=20, seed=3, max_steps=500, sample=sample).episodes
    monkeypatch.setattr("raylearn.rollout.task.MAX_SIDE_BY_SIDE", 1)
    assert scoring.score_run(run, episode_count=20, seed=3, max_steps=500, sample=sample).episodes == together
    assert len({episode.length for episode in together}) > 2


def test_json_is_alone_on_standard_output_and_needs_no_ray(train, tmp_path):
    run = train(toy("Endless"), *UNTRAINED, "rollout.workers=32").path
    (tmp_path / "ray.py").write_text("raise ImportError")
    words = [run, "--json", "--episodes", 2, "--max-episode-steps", 7, "env.kwargs.chatty=true"]
    done = python("-m", "raylearn.evaluate", *words, cwd=tmp_path)
    report = json.loads(done.stdout)
    assert (report["mean"], report["scores"], report["lengths"]) == (7, [7, 7], [7, 7])
    assert "2 of the episodes were capped at 7 steps" in done.stderr


def test_the_report_has_each_episode_and_an_interval(train, capsys):
    run = str(train(toy("Bandit"), *UNTRAINED).path)
    capsys.readouterr()
    assert main(["evaluate", run, "--episodes", "4", "--checkpoint", "latest", "--sample"]) == 0
    *episodes, last = capsys.readouterr().out.splitlines()
    scores = [float(line.split()[3].rstrip(",")) for line in episodes]
    lowest = stats.binomtest(int(sum(scores)), 4).proportion_ci().low
    mean, low = re.match(r"mean (\S+) over 4 episodes, 95% confidence interval (\S+) to", last).groups()
    assert (float(mean), float(low)) == pytest.approx((np.mean(scores), lowest), abs=1e-3)


def test_evaluate_refuses_what_cannot_work(train, capsys, tmp_path):
    run = str(train(toy("Bandit"), *UNTRAINED).path)
    for words, message in (
        (["env.id=CartPole-v1"], "the env's observation space is Box("),
        (["seed=1"], "only env.* can be changed"),
        (["--gif", str(tmp_path / "gifs")], "Bandit cannot render"),
    ):
        assert main(["evaluate", run, *words]) == 2
        assert message in capsys.readouterr().err


def test_gifs_have_the_envs_colours_and_rate_and_a_cap(train, tmp_path, monkeypatch, capsys):
    run = str(train(toy("Endless"), *UNTRAINED).path)
    monkeypatch.setattr(scoring, "MAX_GIF_FRAMES", 30)
    assert main(["evaluate", run, "--gif", str(tmp_path / "gifs"), "--max-episode-steps", "50"]) == 0
    assert "game-3.gif (capped at 30 frames)" in capsys.readouterr().out
    with Image.open(tmp_path / "gifs/game-2.gif") as gif:
        frames = [
            (frame.info["duration"], frame.convert("RGB").getpixel((0, 0))) for frame in ImageSequence.Iterator(gif)
        ]
    assert sum(duration for duration, _ in frames) == 1000
    assert [colour for _, colour in frames] == [(step, 0, 200) for step in range(30)]


def test_training_puts_a_clip_in_tensorboard(train):
    run = train("CartPole-v1", *UNTRAINED, "evaluation.video=true").path
    (clip,) = EventAccumulator(str(run / "tensorboard")).Reload().Images("evaluation_clip")
    assert (clip.encoded_image_string[:6], clip.width) == (b"GIF89a", 320)


@pytest.mark.parametrize(
    ("algorithm", "env", "overrides"),
    [
        ("dqn", toy("NestedBandit"), ["dqn.dueling=false"]),
        ("dqn", toy("PixelBandit"), ["model.images=[observation]", "model.hidden=[8]", "env.frame_stack=2"]),
        ("dqn", "Taxi-v4", []),
        ("dqn", matching("multi_discrete"), []),
        ("dqn", toy("MaskedCue"), ["model.lstm=8", "dqn.quantiles=3", "dqn.stream_width=4", "dqn.rescale_values=true"]),
        ("dqn", toy("PixelBandit"), ["model.residual=[2]", "model.layer_norm=true", "exploration=noisy_nets"]),
        ("sac", matching("boxes"), []),
        ("impala", toy("MaskedCue"), ["model.lstm=8"]),
        (f"{ROOT}/examples/pqn.py:PQN", "CartPole-v1", []),
        ("a3c", toy("PixelBandit"), ["model.images=[observation]", "model.hidden=[8]", "model.lstm=8"]),
        ("ppo", matching("mixed"), []),
    ],
)
def test_onnxruntime_alone_acts_like_the_policy(train, tmp_path, algorithm, env, overrides):
    run = scramble(train(env, *UNTRAINED, "stop.steps=600", "learner.threads=1", *overrides, algorithm=algorithm).path)
    assert main(["export", run, "--onnx", str(tmp_path / "policy.onnx")]) == 0
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    for batch in (1, 5):
        policies = [raylearn.load_policy(run) for _ in range(batch)]
        envs = [policy.make_env() for policy in policies]
        memory = {"lstm_state": np.zeros((batch, 2, 8), np.float32)} if "model.lstm=8" in overrides else {}
        for step in range(4):
            seen = [each.reset(seed=10 * step + row) for row, each in enumerate(envs)]
            whole = [
                {"observation": o, "action_mask": info["action_mask"]} if "action_mask" in info else o
                for o, info in seen
            ]
            inputs = nest.map_leaves(lambda *rows: np.stack(rows), *map(policies[0]._spec.observations.conform, whole))
            names = [output.name for output in session.get_outputs() if output.name != "familiar"]
            outputs = session.run(names, {**inputs, **memory})
            memory = memory and {"lstm_state": outputs.pop()}
            for row, (policy, arguments) in enumerate(zip(policies, seen)):
                value = policy.value(*arguments)
                expected = [*(leaf for _, leaf in nest.leaves(policy.act(*arguments))), value]
                for output, wanted in zip(outputs, expected, strict=True):
                    np.testing.assert_allclose(output[row], wanted, rtol=1e-4, atol=1e-4)


def test_plot_draws_seeds_as_one_band(train, tmp_path, capsys):
    runs = [
        str(train("CartPole-v1", "stop.steps=2048", change).path) for change in ("seed=0", "seed=1", "dqn.n_step=1")
    ]
    for against in ("steps", "time"):
        assert main(["plot", *runs, "--output", str(tmp_path / "curves.svg"), "--against", against]) == 0
    drawn = (tmp_path / "curves.svg").read_text()
    assert "CartPole-v1 dqn dqn.n_step=3 (2 seeds)" in drawn
    assert "training time (s)" in drawn
    assert main(["plot", *runs, "--metric", "los"]) == 2
    assert "did you mean 'loss'?" in capsys.readouterr().err
    grid, values = curves.band([np.array([[0, 10], [0, 1]]), np.array([[0, 20], [5, 7]])])
    assert (grid[-1], values[:, -1].tolist()) == (20, [1, 7])


def test_a_run_of_a_partial_is_exported_and_plotted_from_a_uri(tmp_path):
    run = f"memory://{tmp_path.name}/run"
    raylearn.run(make_config(partial(Matching, "discrete"), *UNTRAINED, output=run))
    assert main(["export", run, "--onnx", str(tmp_path / "policy.onnx")]) == 0
    assert main(["plot", run, "--output", str(tmp_path / "curves.svg")]) == 0
    assert "Matching dqn" in (tmp_path / "curves.svg").read_text()
