"""Teams and rivals are claimed only where the rewards prove them."""

import shlex

import numpy as np
import onnxruntime
import pytest

import raylearn
from raylearn.policy.onnx_export import export_onnx
from raylearn.policy.scores import as_json, in_words
from raylearn.policy.scoring import score_run
from raylearn.sweep import main as sweep
from raylearn.trial.agents.alliances import find_alliances
from tests.helpers import fresh_mean, resume, tried
from tests.verdict_envs import verdict

NAMES = tuple("abcd")
ALONE = [(name,) for name in NAMES]
QUICK = ["deterministic=true", "learner.lr=0.01", "evaluation.confirm_steps=500", "model.hidden=[16]"]


def found(rewards):
    games = np.split(np.asarray(rewards, float), 10)
    return find_alliances(NAMES[: games[0].shape[1]], games, games)[:2]


@pytest.mark.parametrize("seed", range(20))
def test_what_follows_from_the_rewards(seed):
    random = np.random.default_rng(seed)
    own, shared = random.normal(size=(500, 4)), random.normal(size=(500, 1))
    assert found(shared * [1, 1, 1, 1]) == ([NAMES], False)
    assert found(own) == found(3 * shared + own) == found(3 * shared * [1, -1, 1, -1] + own) == (ALONE, False)
    assert found(own - own.mean(1, keepdims=True)) == found(np.eye(4)[own.argmax(1)]) == (ALONE, True)
    assert found(shared * [1, 1, 1, -1]) == ([("a", "b", "c"), ("d",)], True)
    assert found(own[:, [0, 0, 1, 1]]) == ([("a", "b"), ("c", "d")], False)
    caught, strayed = 10.0 * (random.random((2, 500)) < [[0.1], [0.2]])
    assert found(np.stack([caught, caught, -caught - strayed], 1)) == ([("a", "b"), ("c",)], True)


def test_a_few_rewards_prove_nothing():
    rewards = np.zeros((500, 4))
    rewards[:3] = [1, 1, -1, -1]
    assert found(rewards) == found(0 * rewards) == found(rewards - 0.01) == (ALONE, False)


@pytest.mark.parametrize("kwargs", [{"count": 6, "length": 1000}, {"count": 200}])
def test_a_free_for_all_has_no_alliances(kwargs):
    settings = tried(verdict("Gathering", pay="contest", **kwargs), "env.step_seconds=0.004").config.agents
    assert (len(settings.teams), settings.opposed) == (kwargs["count"], True)


def test_agents_with_their_own_rewards_play_for_themselves_and_the_line_to_paste_works():
    env = verdict("Gathering", pay="own")
    resolved = tried(env, "stop.steps=1000")
    assert (resolved.config.agents.opposed, resolved.config.agents.self_play) == (False, False)
    (notice,) = (notice for notice in resolved.notices if "plays for itself" in notice)
    as_one, as_rivals = (shlex.split(part.partition("; if")[0])[0] for part in notice.split(", add ")[1:])
    assert tried(env, "stop.steps=1000", as_one).config.agents.teams == [["bot_0", "bot_1"]]
    assert tried(env, "stop.steps=1000", as_rivals).config.agents.opposed


def test_nothing_leads_over_a_rule_that_nothing_beats(train):
    """Two policies that both bid low earn more than two truthful bidders, but only from each other."""
    result, rule = train(verdict("Bidders"), *QUICK, "stop.steps=4000"), "tests.verdict_envs:truthful"
    scores = score_run(str(result.path), episode_count=100, rivals=[rule])
    assert max(scores.leads[rule].each) <= 1e-6 and scores.leads[rule].mean < 0
    assert [*as_json(scores)["teams"]] == ["bot_0", "bot_1"] and "wins" not in "".join(in_words(scores))


def test_sides_that_see_the_same_are_told_apart(train, tmp_path):
    result = train(verdict("Rope"), *QUICK, "stop.steps=8000")
    assert fresh_mean(result.path, 400) > 9.3
    with pytest.raises(raylearn.InputError, match="must know its side; give agent= one of bot_0, bot_1"):
        raylearn.load_policy(result.path)
    for pull, agent in enumerate(["bot_0", "bot_1"]):
        policy, file, ropes = (
            raylearn.load_policy(result.path, agent=agent),
            tmp_path / "p.onnx",
            np.zeros((2, 1), "f4"),
        )
        export_onnx(str(result.path), file, sample=False, agent=agent)
        exported = onnxruntime.InferenceSession(file).run(["action"], {"observation": ropes})[0]
        assert policy.act([0.0], sample=False) == pull
        assert policy.act_batch(ropes, sample=False).actions.tolist() == exported.tolist() == [pull, pull]
    assert abs(fresh_mean(result.path, 20, rivals=[str(result.path)], sample=False)) < 1
    assert resume(result, "stop.steps=8500").summary["best_score"] > 8
    assert train(verdict("Rope"), *QUICK, "stop.steps=500", init_from=str(result.path)).summary["best_score"] > 8


def test_an_encoder_of_ones_own_gets_a_policy_for_each_side():
    settings = tried(verdict("Rope"), "model.encoder=examples.own_encoder:FourierFeatures").config.agents
    assert ([*settings.policies.values()], settings.tell_side) == ([["bot_0"], ["bot_1"]], False)


@pytest.mark.parametrize(
    ("env", "best"),
    [(verdict("Couriers"), 9), (verdict("Couriers", stay_listed=True), 9), (verdict("EndsForAll"), 10)],
)
def test_a_busy_agent_lives_on_and_one_flag_may_end_all(train, env, best):
    assert 0.95 * best < train(env, *QUICK, "stop.steps=8000").summary["best_score"] <= best


@pytest.mark.usefixtures("sweeps_locally")
def test_a_sweep_ranks_together_only_runs_that_faced_the_same(tmp_path, capsys):
    arguments = ["--env", "tests.verdict_envs:Gathering", "env.kwargs.pay=contest", "stop.steps=600", *QUICK]
    arguments += ["agents.fixed.bot_1=tests.verdict_envs:wrong,tests.verdict_envs:right"]
    assert sweep([*arguments, f"output={tmp_path / 'apart'}"]) == 0
    assert "No best run is named" in capsys.readouterr().out
    same = ["agents.teams=[[bot_0], [bot_1]]", "evaluation.opponents=[random]"]
    assert sweep([*arguments, *same, f"output={tmp_path / 'together'}"]) == 0
    assert "Best run:" in capsys.readouterr().out
