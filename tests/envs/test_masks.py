"""A mask is used or refused, never guessed at or dropped."""

import gymnasium
import numpy as np
import onnxruntime
import pytest

import raylearn
from raylearn.__main__ import main
from raylearn.policy.scoring import score_run
from tests.case_envs import Slots
from tests.helpers import BRIEFEST, case, rows


@pytest.mark.parametrize("where", ["info", "observation"])
@pytest.mark.parametrize("form", ["additive", "indices"])
def test_a_mask_that_is_not_flags_is_refused(train, where, form):
    with pytest.raises(raylearn.InputError, match="mask"):
        train(case("Slots", where=where, form=form), *BRIEFEST)


@pytest.mark.parametrize("where", ["info", "observation"])
@pytest.mark.parametrize("key", ["action_masks", "mask", "legal_actions"])
def test_a_mask_of_another_name_is_used_or_named(train, where, key):
    env = case("Slots", where=where, key=key)
    if key != "action_masks":
        with pytest.raises(raylearn.InputError, match=f"set env.mask_key={key}"):
            train(env, *BRIEFEST)
        # Play is random, since a learner would soon read the flags from the observation, mask or not.
        unmasked = train(env, *BRIEFEST, "stop.steps=800", "env.mask_key=null", "exploration.type=random")
        assert abs(rows(unmasked.path)[-1]["train_score"]) < 4
        env["mask_key"] = key
    run = train(env, *BRIEFEST, "stop.steps=800").path
    assert rows(run)[-1]["train_score"] == score_run(str(run), max_steps=20).mean == 20
    policy, bare = raylearn.load_policy(run), Slots(where, key)
    assert all(bare.step(policy.act(*bare.reset(seed=seed)))[1] == 1 for seed in range(20))


class Forgetful(Slots):
    def info(self):
        return {} if self.t == 3 else super().info()


class Late(Slots):
    def info(self):
        return super().info() if self.t else {}


class LateByAnotherName(Slots):
    def info(self):
        return {"legal_actions": self.encoded()} if self.t else {}


class WithMethod(Slots):
    def info(self):
        return {}

    def get_valid_actions(self):
        return self.encoded()


class WithBoth(Slots):
    def info(self):
        return {"action_mask": np.where(self.free, 0, -np.inf), "legal": self.free}


@pytest.mark.parametrize(("env", "key"), [(WithMethod, "get_valid_actions"), (WithBoth, "legal")])
def test_the_mask_that_is_named_is_the_one_in_use(train, env, key):
    with pytest.raises(raylearn.InputError, match="mask"):
        train(env, *BRIEFEST)
    assert rows(train(env, *BRIEFEST, "stop.steps=800", f"env.mask_key={key}").path)[-1]["train_score"] == 20


def hidden_mask():
    return gymnasium.wrappers.FlattenObservation(Slots(where="observation"))


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Forgetful, "gave no action_mask"),
        (Late, "first reset's had none"),
        (LateByAnotherName, "has 'legal_actions'"),
        (hidden_mask, "a wrapper hides"),
    ],
)
def test_a_mask_that_cannot_be_used_throughout_is_refused(train, env, message):
    with pytest.raises(raylearn.InputError, match=message):
        train(env, *BRIEFEST)


def test_a_policy_does_not_act_without_its_mask(train, tmp_path):
    run = train(case("Slots"), *BRIEFEST).path
    policy, (observation, info) = raylearn.load_policy(run), Slots().reset(seed=0)
    for act in (lambda: policy.act(observation), lambda: policy.act_batch(observation[None])):
        with pytest.raises(raylearn.InputError, match="trained with an action mask"):
            act()
    with pytest.raises(raylearn.InputError, match="-inf"):
        policy.act(observation, {"action_mask": np.where(info["action_mask"], 0, -np.inf)})
    assert main(["export", str(run), "--onnx", str(tmp_path / "policy.onnx")]) == 0
    assert "action_mask" in [each.name for each in onnxruntime.InferenceSession(tmp_path / "policy.onnx").get_inputs()]
