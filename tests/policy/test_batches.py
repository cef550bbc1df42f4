import numpy as np
import onnxruntime
import pytest

import raylearn
from raylearn.__main__ import main
from raylearn.core import nest
from tests.helpers import matching, toy


def stacked(rows):
    return nest.map_leaves(lambda *leaves: np.stack(leaves), *rows)


@pytest.mark.parametrize(
    ("env", "overrides"),
    [
        (toy("Episodic"), ["model.lstm=4"]),
        (toy("Episodic"), ["algorithm=ppo", "model.lstm=4", "env.frame_stack=2", "env.previous_reward=true"]),
        (matching("mixed"), []),
    ],
)
def test_each_row_of_a_batch_acts_as_a_policy_of_its_own(train, env, overrides):
    run = train(env, "stop.steps=600", "evaluation.episodes=0", *overrides).path
    batched, *singles = (raylearn.load_policy(run, "latest") for _ in range(4))
    envs = [policy.make_env() for policy in singles]
    seen, state = [each.reset(seed=row) for row, each in enumerate(envs)], batched.initial_state(3)
    for _ in range(20):
        actions, values, state = batched.act_batch(*map(stacked, zip(*seen)), state=state)
        for row, (policy, each) in enumerate(zip(singles, envs)):
            assert values[row] == pytest.approx(policy.value(*seen[row]), abs=1e-5)
            action = policy.act(*seen[row])
            nest.map_leaves(lambda *both: np.testing.assert_allclose(*both, atol=1e-5), nest.take(actions, row), action)
            observation, _, terminated, truncated, info = each.step(action)
            seen[row] = observation, info
            if terminated or truncated:
                seen[row] = each.reset()
                policy.reset()
                if state is not None:
                    state[row] = 0


@pytest.mark.parametrize(
    ("observations", "rows", "message"),
    [(np.ones((2, 1)), None, "initial_state"), (np.ones((2, 3)), 2, "takes batches"), ([[1], [np.nan]], 2, "row 1")],
)
def test_a_wrong_batch_is_refused(train, observations, rows, message):
    policy = raylearn.load_policy(train(toy("Bandit"), "stop.steps=600", "model.lstm=2").path)
    with pytest.raises(raylearn.InputError, match=message):
        policy.act_batch(observations, state=rows and policy.initial_state(rows))


def test_the_onnx_file_takes_a_boolean_mask_on_request(train, tmp_path, capsys):
    run = train(toy("Masked"), "stop.steps=200").path
    assert main(["export", str(run), "--onnx", str(tmp_path / "a.onnx"), "--bool-mask"]) == 0
    assert "action_mask: bool [batch, 3]" in capsys.readouterr().out
    inputs = {"observation": np.zeros((3, 1), np.float32), "action_mask": np.eye(3, dtype=bool)}
    assert onnxruntime.InferenceSession(tmp_path / "a.onnx").run(["action"], inputs)[0].tolist() == [0, 1, 2]
