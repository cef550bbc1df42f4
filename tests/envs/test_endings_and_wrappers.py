"""Last observations that mean nothing, and wrappers that would make training and evaluation differ."""

import gymnasium
import pytest
from gymnasium import wrappers

import raylearn
from raylearn.__main__ import main
from tests.case_envs import Sign
from tests.helpers import BRIEFEST, case, fresh_mean, python


@pytest.mark.parametrize("algorithm", ["dqn", "ppo"])
@pytest.mark.parametrize(
    ("env", "lowest"), [(case("GameOver"), 17), (case("GameOver", last="none"), 17), (case("Walker"), -5)], ids=str
)
def test_the_observation_after_termination_may_be_anything(train, env, lowest, algorithm):
    result = train(env, "stop.steps=8000", "evaluation.episodes=0", algorithm=algorithm, deterministic=True)
    assert result.summary["restarts"] == 0
    assert fresh_mean(result.path, 10, max_steps=50) >= lowest


def test_a_native_vector_env_does_not_skip_registered_wrappers(train):
    spec = gymnasium.spec("CartPole-v1")
    entry_points = {"entry_point": spec.entry_point, "vector_entry_point": spec.vector_entry_point}
    clipping = wrappers.ClipReward.wrapper_spec(min_reward=0, max_reward=0.5)
    gymnasium.register("HalfPole-v0", **entry_points, additional_wrappers=(clipping,))
    with pytest.raises(raylearn.InputError, match=r"rollout.vector: .*a registration's included"):
        train("HalfPole-v0", *BRIEFEST, "rollout.vector=native")


def test_an_error_without_words_gets_its_place(train):
    class Asserting(Sign):
        def __init__(self):
            raise AssertionError

    with pytest.raises(raylearn.InputError, match=r"AssertionError in .*wrappers.py, line \d+: raise AssertionError"):
        train(Asserting)


def test_mujoco_draws_without_a_display_or_names_the_cure(train, tmp_path, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL"):
        monkeypatch.delenv(name, raising=False)
    run = train("InvertedPendulum-v5", *BRIEFEST, algorithm="ppo").path
    done = python("-m", "raylearn.evaluate", run, "--gif", "gifs", "--episodes", 1, cwd=tmp_path)
    assert (tmp_path / "gifs/game-1.gif").exists() if done.returncode == 0 else "libosmesa6" in done.stderr, done.stderr
    assert "error: " not in done.stderr or "Traceback" not in done.stderr.partition("error: ")[0]


def test_export_to_a_read_only_folder_names_it(train, tmp_path, monkeypatch, capsys):
    run = train(case("Sign"), *BRIEFEST).path
    monkeypatch.setattr("os.access", lambda *_: False)  # root may write anywhere
    assert main(["export", str(run), "--onnx", str(tmp_path / "policy.onnx")]) == 2
    assert f"{tmp_path}/policy.onnx: its folder is read-only" in capsys.readouterr().err
