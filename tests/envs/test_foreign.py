import sys

import numpy as np
import onnxruntime
import psutil
import pytest

import raylearn
from raylearn.core.errors import InputError
from raylearn.envs import make_env
from raylearn.envs.foreign.hosted import GuestError
from raylearn.policy.onnx_export import export_onnx
from raylearn.policy.scoring import score_run
from tests.foreign_envs import guest_file
from tests.helpers import fresh_mean, make_config, resume, tried

HERE = "tests.foreign_envs"
BEST = dict.fromkeys(["TorchGates", "NoLastLook", "PlainGates-v0", "VecEnv", "MultiAgentEnv", "InTuples-v0"], 20)
BEST |= {"InLists": 20, "Trend": 20, "Privileged": 13.7}


@pytest.mark.parametrize("name", BEST)
def test_it_learns_resumes_and_exports(tmp_path, name):
    run = raylearn.run(make_config(f"{HERE}:{name}", "stop.steps=20000", output=tmp_path, deterministic=True))
    assert resume(run, "stop.steps=24000").summary["steps"] >= 24000
    assert 0.95 * BEST[name] <= fresh_mean(tmp_path, 100) <= 1.05 * BEST[name]
    signature = export_onnx(str(tmp_path), tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    if name == "Privileged":
        assert list(signature.inputs) == ["policy"]
        assert session.run(["action"], {"policy": np.float32([[2], [-2], [3]])})[0].tolist() == [1, 0, 1]
        policy = raylearn.load_policy(tmp_path)
        assert [policy.act({"policy": [2]}), policy.act({"policy": [2], "critic": [np.nan]})] == [1, 1]
    if name == "Trend":
        prices = np.float32([[0.1, 0.5, 0.5, 0.9], [0.9, 0.5, 0.5, 0.1]])[..., None]
        inputs = dict(zip(signature.inputs, [prices, np.ones((2, 4), bool)]))
        assert session.run(["action"], inputs)[0].tolist() == [1, 0]


def test_without_a_last_observation_the_next_episodes_first_is_not_taken_for_it():
    env = make_env(f"{HERE}:NoLastLook")
    env.reset(seed=0)
    for _ in range(19):
        before, *_ = env.step(np.zeros(16, int))
    first, _, _, truncated, infos = env.step(np.zeros(16, int))
    assert truncated.all() and (first != before).all()
    np.testing.assert_array_equal(infos["final_obs"], before)


@pytest.mark.parametrize("algorithm", ["dqn", "ppo"])
def test_without_a_last_observation_the_known_values_come_out(tmp_path, algorithm):
    """Ending the return at the limit, or going on into the next episode, would give far less than 10."""
    settings = [f"algorithm={algorithm}", "learner.gamma=0.9", "stop.steps=30000", "evaluation.episodes=0"]
    raylearn.run(make_config(f"{HERE}:Rents", *settings, output=tmp_path, deterministic=True))
    policy = raylearn.load_policy(tmp_path, "latest")
    np.testing.assert_allclose([policy.value([0]), policy.value([1])], [0, 10], atol=0.5)


@pytest.mark.parametrize(
    ("name", "setting", "message"),
    [
        ("Privileged", "model.critic_only=[critik]", "no key 'critik'; did you mean 'critic'"),
        ("Privileged", "model.critic_only=[critic,policy]", "leave the policy an input"),
        ("Privileged", "model.ordered=[policy]", "no Sequence 'policy'"),
        ("Trend", "env.python=no-such-python", "there is no interpreter"),
    ],
)
def test_a_wrong_setting_is_named(name, setting, message):
    with pytest.raises(InputError, match=message):
        tried(f"{HERE}:{name}", setting)


@pytest.mark.parametrize("runtime", ["local", "ray"])
def test_a_simulator_and_its_rule_run_under_another_interpreter(tmp_path, request, capfd, runtime):
    if runtime == "ray":
        request.getfixturevalue("private_ray")
    file = guest_file(tmp_path)
    settings = {"runtime": runtime, "output": tmp_path / "run", "algorithm": "ppo", "stop.steps": 500}
    settings |= {"demonstrations": {"source": f"{file}:rule", "steps": 1000, "updates": 300}}
    settings |= {"rollout": {"workers": 1, "envs_per_worker": 2}, "evaluation.episodes": 2}
    summary = raylearn.run({"env": {"id": f"{file}:Plant", "python": sys.executable}, **settings}).summary
    assert summary["rule_score"] == 20
    scores = score_run(str(tmp_path / "run"), episode_count=2, rivals=[f"{file}:rule"])
    assert scores.mean >= 18
    assert "Traceback" not in capfd.readouterr().err
    assert not [child for child in psutil.Process().children() if "guest.py" in " ".join(child.cmdline())]


def test_its_seeds_and_attributes_reach_it_and_its_death_is_an_error(tmp_path):
    env = make_env(f"{guest_file(tmp_path)}:Plant", python=sys.executable, kwargs={"dies_at": 2})
    assert env.reset(seed=1)[0]["level"] == env.reset(seed=1)[0]["level"] != env.reset(seed=2)[0]["level"]
    env.set_wrapper_attr("bonus", 10)
    _, reward, _, _, info = env.step(0)
    assert reward >= 10 and (info["t"], info["itself"]) == (1, "<Plant>")
    with pytest.raises(GuestError, match="ended with status 7"):
        env.step(0)
    env.close()


def test_a_conflict_of_versions_names_the_setting(tmp_path):
    (tmp_path / "old.py").write_text("import numpy\nnumpy.float_\n")
    with pytest.raises(InputError, match=r"set env\.python"):
        tried(f"{tmp_path}/old.py:Plant")
