"""A policy that picks a row, at other sizes than it was trained on."""

import numpy as np
import onnxruntime
import pytest

import raylearn
from raylearn.policy.onnx_export import export_onnx
from raylearn.policy.scoring import score_run
from tests.set_envs import Offers, offers

BRIEF = ["stop.steps=256", "evaluation.episodes=1", "evaluation.confirm_steps=0", "evaluation.sample=false"]
LARGE = {"slots": 200, "counts": (150, 200)}
OWN_ENCODER = "model.encoder=tests.set_encoders:Prices"


def padded(each, length, dtype):
    batch, present = (
        np.full((len(each), length, *np.shape(each[0])[1:]), -7, dtype),
        np.zeros((len(each), length), bool),
    )
    for row, values in enumerate(each):
        batch[row, : len(values)], present[row, : len(values)] = values, True
    return batch, present


def onnx_feed(observations, infos, layout):
    prefix = "observation/" * bool(infos[0])
    sets = [observation["offers"] for observation in observations]
    feed = {key: np.stack([each[key] for each in observations]) for key in observations[0] if key != "offers"}
    length = max(1, *(len(each.nodes if layout == "graph" else each) for each in sets))
    if layout == "graph":
        feed["offers/nodes"], feed["offers/present"] = padded([each.nodes for each in sets], length, np.float32)
        feed["offers/edges"], feed["offers/edges_present"] = padded([each.edges for each in sets], length + 2, int)
        feed["offers/edge_links"], _ = padded([each.edge_links for each in sets], length + 2, int)
    elif layout == "stacked":
        feed["offers"], feed["offers/present"] = padded(sets, length, np.float32)
    else:
        feed["offers"] = np.stack(sets)
    masks = {"action_mask": np.stack([info["action_mask"] for info in infos])} if infos[0] else {}
    return {prefix + name: values for name, values in feed.items()} | masks


@pytest.mark.parametrize(
    ("layout", "forbids", "overrides"),
    [
        ("graph", True, ["algorithm=dqn", "model.set_encoder=attention", "replay.warmup=64"]),
        ("columns", False, ["algorithm=ppo"]),
        ("stacked", False, ["algorithm=ppo", OWN_ENCODER]),
    ],
)
def test_evaluate_load_policy_and_onnx_agree_at_any_size(train, tmp_path, layout, forbids, overrides):
    settings = offers(layout, forbids=forbids)
    run = train(settings.pop("env"), *BRIEF, *overrides, **settings).path
    policy = raylearn.load_policy(run)
    export_onnx(str(run), tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    for sizes in (LARGE, {}, {"counts": (0, 0)}):
        env = Offers(layout, forbids=forbids, steps=1, **sizes)
        observations, infos = zip(*(env.reset(seed=seed) for seed in range(8)))
        actions, values = session.run(["action", "value"], onnx_feed(observations, infos, layout))
        assert actions.tolist() == [*map(policy.act, observations, infos)]
        np.testing.assert_allclose(values, [*map(policy.value, observations, infos)], rtol=1e-3, atol=1e-4)

    env, by_hand = Offers(layout, forbids=forbids, steps=1, **LARGE), []
    for seed in range(8):
        by_hand.append(env.step(policy.act(*env.reset(seed=seed)))[1])
    larger = ["env.kwargs.slots=200", "env.kwargs.counts=[150,200]", "env.kwargs.steps=1"]
    assert score_run(str(run), episode_count=8, overrides=larger).scores == by_hand


def test_a_batch_of_sets_acts_as_each_does_alone(train):
    settings = offers("records")
    policy = raylearn.load_policy(train(settings.pop("env"), *BRIEF, algorithm="ppo", **settings).path)
    each = [Offers("records", counts=(0, 30), slots=30).reset(seed=seed)[0] for seed in range(9)]
    batch = {"offers": tuple(one["offers"] for one in each), "sign": [one["sign"] for one in each]}
    assert policy.act_batch(batch).actions.tolist() == [*map(policy.act, each)]
    with pytest.raises(raylearn.InputError, match="'offers' should be a list or array with rows of"):
        policy.act({"offers": 3, "sign": [1]})


@pytest.mark.parametrize(("counts", "is_needed"), [((1, 1), False), ((2, 5), True)])
def test_a_mask_is_needed_only_if_it_has_said_more_than_the_rows(train, counts, is_needed):
    settings = offers(forbids=True, counts=counts)
    policy = raylearn.load_policy(train(settings.pop("env"), *BRIEF, algorithm="ppo", **settings).path)
    observation, _ = Offers(**LARGE).reset(seed=0)
    if is_needed:
        with pytest.raises(raylearn.InputError, match="trained with an action mask"):
            policy.act(observation)
    else:
        assert policy.act(observation) == policy.act(observation, {"action_mask": np.ones(200)})
    with pytest.raises(raylearn.InputError, match="rows, and the action space has only 6 actions"):
        policy.act(observation, {"action_mask": np.ones(6)})
