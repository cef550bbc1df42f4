"""Runs whose observations are sets or graphs."""

import logging
import pickle

import numpy as np
import pytest
from gymnasium import spaces

import raylearn
from raylearn.envs import make_vector_env
from tests.helpers import fresh_mean, latest, make_plan, resume, weights_of, work
from tests.set_envs import LAYOUTS, Offers, offers

QUIET = ["evaluation.episodes=0"]
BRIEF = ["stop.steps=256", "evaluation.episodes=1", "evaluation.confirm_steps=0"]
ROWS = np.zeros((2, 2))


def run(train, settings, *overrides, **values):
    settings = dict(settings)
    return train(settings.pop("env"), *overrides, **settings | values)


def plan(settings, *overrides, **values):
    settings = dict(settings)
    return make_plan(settings.pop("env"), *overrides, **settings | values)


@pytest.mark.parametrize(
    ("algorithm", "layout", "steps"),
    [("dqn", "masked", 3000), ("ppo", "graph", 3000), ("a3c", "records", 12_000), ("impala", "padded", 12_000)],
)
def test_each_algorithm_learns_which_row_to_pick(train, algorithm, layout, steps):
    """Random choices score 0.38, and taking the highest price whatever the sign 0.5."""
    result = run(
        train,
        offers(layout, counts=(2, 4), steps=1),
        f"stop.steps={steps}",
        *QUIET,
        algorithm=algorithm,
        deterministic=True,
    )
    assert fresh_mean(result.path, 200, checkpoint="latest", sample=False) > 0.75


@pytest.mark.parametrize(("variant", "steps"), [("quick", 2000), ("xqc", 600)])
def test_sac_reads_a_set(train, variant, steps):
    """Always acting 0 scores −0.37."""
    overrides = [f"sac.variant={variant}", f"stop.steps={steps}", "model.hidden=[32, 32]", *QUIET]
    result = train("tests.set_envs:Centre", *overrides, algorithm="sac", deterministic=True)
    assert fresh_mean(result.path, 100, checkpoint="latest", sample=False) > -0.25


@pytest.mark.parametrize("layout", LAYOUTS)
def test_rows_are_standardized_without_their_padding(layout):
    made = plan(offers(layout), algorithm="ppo")
    worker, learner = made.make_worker(0, 0), made.make_learner(0)
    seen = work(worker, weights_of(learner), 400).stats.content.observations
    (price,) = np.flatnonzero(seen["mean"] > 50)
    assert seen["mean"][price] == pytest.approx(100, abs=1.5)
    assert seen["variance"][price] == pytest.approx(100, rel=0.2)


@pytest.mark.parametrize("algorithm", ["dqn", "ppo"])
@pytest.mark.parametrize("layout", ["stacked", "masked"])
def test_a_block_costs_what_its_rows_cost(algorithm, layout):
    def block_bytes(**sizes):
        made = plan(offers(layout, steps=50, **sizes), algorithm=algorithm, deterministic=True)  # whole calls
        block = work(made.make_worker(0, 0), weights_of(made.make_learner(0)), 256).block.content
        return len(pickle.dumps(block)) / 256

    few = block_bytes(counts=(4, 4), slots=6)
    assert block_bytes(counts=(4, 4), slots=2000) == pytest.approx(few, rel=0.02)
    # A row has 8 bytes of features and two indices, and a transition shares its sets with its neighbours.
    assert block_bytes(counts=(104, 104), slots=2000) - few == pytest.approx(100 * 16, rel=0.2)


@pytest.mark.parametrize("overrides", [[], ["model.lstm=16", "dqn.sequence_steps=4", "dqn.burn_in_steps=2"]])
def test_replay_of_sets_survives_a_resume(train, overrides):
    settings = offers("graph", forbids=True, steps=9)
    first = run(train, settings, *BRIEF, "replay.warmup=200", *overrides, algorithm="dqn")
    # Without the stored replay, these few steps would not end the warm-up.
    assert resume(first, f"stop.steps={first.summary['steps'] + 100}").summary["updates"] > first.summary["updates"]


def test_stored_sets_come_back_the_same(tmp_path):
    from raylearn.store import tensor_file

    strings = np.array([b"", b"a\0", b"\0\0", b"xyz" * 50_000], object).reshape(2, 2)
    tensor_file.save(tmp_path / "file", {"sets": strings}, compresses=True)
    assert tensor_file.load(tmp_path / "file")["sets"].tolist() == strings.tolist()


@pytest.mark.parametrize("algorithm", ["dqn", "ppo"])
def test_a_rule_teaches_and_a_larger_env_starts_from_that(train, algorithm):
    teaching = {"demonstrations": {"source": "tests.set_envs:best_offer", "steps": 1000, "updates": 300}}
    taught = run(train, offers(steps=1), *BRIEF, algorithm=algorithm, deterministic=True, **teaching)
    larger = train(
        offers(steps=1, slots=9, counts=(2, 7))["env"], *BRIEF, init_from=str(taught.path), deterministic=True
    )
    assert fresh_mean(larger.path, 100, sample=False) > 0.7


@pytest.mark.parametrize(
    "overrides",
    [
        ["algorithm=ppo", "model.lstm=16", "env.previous_reward=true", "exploration.type=rnd"],
        ["algorithm=dqn", "exploration.type=noisy_nets", "dqn.quantiles=3", "replay.warmup=64"],
        ["algorithm=ppo", "env.id=tests.set_envs:batched_offers", "env.previous_reward=true"],
        ["algorithm=ppo", "evaluation.env.kwargs={slots: 50, counts: [40, 50]}"],
        [
            "algorithm=impala",
            "rollout.vector=shared_memory",
            "rollout.workers=1",
            "rollout.envs_per_worker=2",
            "rollout.ready_envs=1",
        ],
    ],
)
def test_sets_go_with_other_features(train, overrides):
    summary = run(train, offers("graph"), *BRIEF, *overrides).summary
    assert summary["updates"]
    assert not summary["restarts"]
    assert summary["best_score"] is not None


@pytest.mark.parametrize("algorithm", ["dqn", "ppo"])
def test_ray_gives_the_same_weights_as_one_process(train, private_ray, algorithm):
    overrides = ["stop.steps=400", "rollout.workers=1", "replay.warmup=64", *QUIET]
    each = [
        run(train, offers("graph"), *overrides, algorithm=algorithm, deterministic=True, runtime=runtime)
        for runtime in ("local", "ray")
    ]
    first, second = (latest(result.path)["learners"][0]["weights"] for result in each)
    assert first["version"]
    np.testing.assert_array_equal(first["parameters"], second["parameters"])


def test_vector_envs_give_each_envs_own_set():
    envs = make_vector_env("tests.set_envs:Offers", 3, "shared_memory", processes=1)
    try:
        observations, _ = envs.reset(seed=5)
    finally:
        envs.close()
    assert [each.tolist() for each in observations["offers"]] == [
        Offers().reset(seed=5 + env)[0]["offers"].tolist() for env in range(3)
    ]


@pytest.mark.parametrize(
    ("kwargs", "overrides", "message"),
    [
        ({"value": np.zeros((5, 2))}, [], "has 5 rows, and the action space has only 4 actions"),
        ({"value": np.zeros((5, 2)), "after": 3}, [], "has 5 rows, and the action space has only 4 actions"),
        ({"value": np.zeros((10_001, 2))}, ["model.choose_from=null"], "has 10,001 rows, and the limit is 10,000"),
        ({"value": np.zeros((1001, 2))}, ["model.set_encoder=attention"], "has 1,001 rows, and the limit is 1,000"),
        ({"value": np.zeros((2, 3))}, [], r"has shape \(2, 3\), but its space has shape \(2,\)"),
        ({"value": None}, [], "should be a list or array with rows of"),
        ({"value": (ROWS, [1], [[0, 2]]), "is_graph": True}, [], "an edge from node 0 to node 2, but only 2 nodes"),
        ({"value": (ROWS, [1], [[-1, 0]]), "is_graph": True}, [], "an edge from node -1 to node 0"),
        ({"value": (ROWS, [1], [[0, 1], [1, 0]]), "is_graph": True}, [], "has 1 edges, but 2 edge_links"),
        ({"value": (ROWS, [1] * 3, [[0, 1, 0], [1, 0, 1]]), "is_graph": True}, [], r"should be \[edges, 2\]"),
        ({"value": ROWS}, ["model.choose_from=jobs"], "has no leaf 'jobs'"),
        ({"value": ROWS}, ["env.frame_stack=2", "model.choose_from=null"], "cannot stack sets"),
        ({"value": ROWS}, ["env.previous_action=true"], "would be a row's number"),
        ({"value": ROWS}, ["model.sets={observation: observation}"], "is a set already"),
    ],
)
def test_bad_sets_get_one_message_before_anything_starts(train, kwargs, overrides, message):
    env = {"id": "tests.set_envs:Broken", "kwargs": kwargs}
    with pytest.raises(raylearn.InputError, match=message):
        train(env, "model.choose_from=observation", *overrides)
    assert not [*train.folder.iterdir()]


def test_a_set_that_outgrows_the_actions_later_ends_the_run_with_that_message(train):
    env = {"id": "tests.set_envs:Broken", "kwargs": {"value": np.zeros((5, 2)), "after": 60}}
    with pytest.raises(raylearn.TrainingError, match="has 5 rows, and the action space has only 4 actions"):
        train(env, "model.choose_from=observation", "algorithm=ppo", "stop.steps=5000", *QUIET)


@pytest.mark.parametrize(
    ("layout", "overrides", "message"),
    [
        ("padded", ["model.sets={offers: sign}"], "'sign' should have a flag for each of the 6 rows of 'offers'"),
        ("padded", ["model.choose_from=sign"], "needs a row for each of 6 actions"),
        ("masked", ["model.choose_from=action_mask"], "names the action mask"),
        ("info_masked", ["env.frame_stack=6"], "cannot stack sets"),
        (
            "stacked",
            ["env.id=tests.set_envs:Centre", "env.kwargs=null", "model.choose_from=observation"],
            "needs a Discrete action",
        ),
    ],
)
def test_settings_that_do_not_fit_the_spaces_are_refused(train, layout, overrides, message):
    with pytest.raises(raylearn.InputError, match=message):
        run(train, offers(layout), *overrides)


def test_the_run_says_when_it_could_choose_from_a_set(train, caplog):
    with caplog.at_level(logging.INFO, "raylearn"):
        train(offers(forbids=True, counts=(1, 4))["env"], *BRIEF, algorithm="ppo")
    assert "If an action picks a row of 'offers', set model.choose_from=offers" in caplog.text
    with pytest.raises(raylearn.TrainingError, match=r"there is no offer.*set model.choose_from=offers"):
        train(offers(counts=(1, 1), slots=1000)["env"])


def test_ppo_is_the_default_unless_dqn_has_settings():
    assert plan(offers()).algorithm_name == "ppo"
    assert plan(offers(), "replay.capacity=5000").algorithm_name == "dqn"


def test_sets_within_sets_are_refused():
    from raylearn.spaces.observations import ObservationSpec

    with pytest.raises(raylearn.InputError, match="hold a set or a graph of their own"):
        ObservationSpec(spaces.Sequence(spaces.Dict(inner=spaces.Sequence(spaces.Discrete(2)))))
