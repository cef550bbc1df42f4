"""Beginning with another run's weights, or with demonstrations."""

import warnings
from pathlib import Path

import numpy as np
import pytest

import raylearn
from raylearn.core import nest
from raylearn.exploration.distributions import from_outputs
from raylearn.learning.demonstrations import DemonstrationSettings
from raylearn.records.messages import Clock
from raylearn.replay.shard import ReplaySample
from raylearn.runtime.calls import Payload
from raylearn.spaces.actions import ActionSpec
from raylearn.spaces.observations import ObservationSpec
from raylearn.training.recording import record
from tests.applied_envs import Sign, sign_rule
from tests.helpers import ROOT, applied, fresh_mean, make_plan, matching, resume, toy, weights_of, work
from tests.toy_envs import Matching

RULES = "tests.applied_envs"
IMITATING = ["demonstrations.steps=600", "demonstrations.updates=200", "deterministic=true", "stop.steps=64"]


class Scores(raylearn.Callback):
    def __init__(self):
        self.means = []

    def on_evaluation(self, evaluation):
        self.means.append(evaluation["mean"])


def contents(run):
    return {path: path.read_bytes() for path in Path(run).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("first", "second", "env", "overrides"),
    [
        ("dqn", None, applied("Sign", offset=1e3, prize=50), ["model.hidden=[9]", "dqn.quantiles=2"]),
        ("ppo", "a3c", applied("Sign", offset=1e3, prize=50), ["env.frame_stack=2"]),
        ("a3c", "impala", applied("Sign"), ["learner.normalize_returns=false", "model.lstm=4"]),
        ("sac", None, matching("box"), []),
    ],
)
def test_a_new_run_starts_as_the_other_ended(train, capsys, first, second, env, overrides):
    source = train(
        env, "stop.steps=1000", "learner.gamma=0.99", "rollout.paired_envs=1", *overrides, algorithm=first
    ).path
    before, named = contents(source), {"algorithm": second} if second else {}
    frozen = ["learner.lr=0", "stop.steps=200", "evaluation.every_steps=1e6", "learner.gamma=0.99"]
    result = train(env, *frozen, "seed=5", init_from=source, **named)
    assert contents(source) == before
    assert result.summary["steps"] < 500
    assert "no effect" not in capsys.readouterr().err
    old, new = raylearn.load_policy(source), raylearn.load_policy(result.path, "latest")
    observation, _ = old.make_env().reset(seed=0)
    assert new.value(observation) == pytest.approx(old.value(observation), rel=0.1, abs=0.05)
    np.testing.assert_allclose(new.act(observation), old.act(observation), atol=0.05)
    source.rename(source.with_name("gone"))
    assert resume(result, "stop.steps=600").summary["steps"] >= 600


@pytest.mark.parametrize("name", ["v1/dqn", "v1/a3c/checkpoints/best.safetensors"])
def test_a_run_of_the_first_release_can_be_started_from(train, name):
    source = ROOT / "tests/stored_runs" / name
    run = train("CartPole-v1", "learner.lr=0", "stop.steps=200", init_from=source).path
    old, new = (raylearn.load_policy(each) for each in (ROOT / "tests/stored_runs" / name[:6], run))
    assert new.value([0.1, -0.2, 0.05, 0.3]) == pytest.approx(old.value([0.1, -0.2, 0.05, 0.3]), rel=0.05)


def test_a_run_may_lie_in_a_folder_called_checkpoints(train):
    (train.folder / "checkpoints").mkdir()
    source = train(applied("Sign"), "stop.steps=200").path.rename(train.folder / "checkpoints/mine")
    for location in (source, source / "checkpoints/latest"):
        assert train(applied("Sign"), "stop.steps=200", init_from=location).summary["steps"] >= 200


def test_what_does_not_fit_is_refused_by_name(train):
    source = train(applied("Sign"), "stop.steps=200").path
    for override, message in {
        "model.hidden=[3]": r"model.hidden: is \[3\], but the weights in .* need \[64, 64\]",
        "algorithm=ppo": "ppo cannot use the weights of dqn",
        "dqn.dueling=false": "dqn.dueling",
        "env.kwargs.shape=[3]": "observation space",
        "learner.normalize_returns=false": "learner.normalize_returns",
        f"init_from={source}/checkpoints/none": "init_from: .* is missing",
        f"init_from={source}/none": "init_from: .* is not a run folder",
    }.items():
        with pytest.raises(raylearn.InputError, match=message):
            train(applied("Sign"), override, init_from=source)
    assert [path.name for path in train.folder.iterdir()] == ["run-0"]


@pytest.mark.parametrize(
    ("algorithm", "env", "rule", "overrides", "lowest"),
    [
        *((name, applied("Sign", prize=1e3), "sign_rule", [], 1e4) for name in ("dqn", "a3c", "ppo", "impala")),
        (f"{ROOT}/examples/pqn.py:PQN", applied("Sign"), "sign_rule", [], 10),
        ("dqn", applied("Sign"), "sign_rule", ["env.frame_stack=3"], 10),
        (
            "dqn",
            toy("MaskedCue"),
            "cue_rule",
            ["model.lstm=8", "dqn.sequence_steps=4", "demonstrations.updates=600"],
            1,
        ),
        ("ppo", toy("MaskedCue"), "cue_rule", ["model.lstm=8"], 1),
        ("ppo", matching("box"), "dial_rule", [], -0.3),
        ("sac", matching("box"), "dial_rule", [], -0.3),
    ],
)
def test_every_algorithm_first_imitates(train, algorithm, env, rule, overrides, lowest):
    scores, source = Scores(), f"demonstrations.source={RULES}:{rule}"
    result = train(env, *IMITATING, *overrides, source, algorithm=algorithm, callbacks=[scores])
    assert scores.means[0] >= lowest
    assert fresh_mean(result.path, 20) >= lowest
    assert resume(result, "stop.steps=400").summary["updates"] > 0


def test_dqn_passes_a_bad_teacher(train):
    scores, source = Scores(), f"demonstrations={RULES}:wrong_sign_rule"
    train(applied("Sign"), *IMITATING, source, "stop.steps=4000", callbacks=[scores])
    assert scores.means == [0, 10]


def test_their_share_of_each_minibatch_stays_while_their_margin_fades():
    plan = make_plan(applied("Sign"), "learner.batch_size=10", "replay.capacity=100")
    learner, seen = plan.make_learner(0), []
    learner.keep(*record(plan.tasks, DemonstrationSettings(source=sign_rule, steps=500, share=0.3, fade_steps=100)))
    update = learner.engine.update
    learner.engine.update = lambda batch, rows, clock: seen.append((batch, rows)) or update(batch, rows, clock)
    items = nest.take(work(plan.make_worker(0, 0), weights_of(learner), 200).block.content.items, np.arange(40))
    for step in (0, 50, 100):
        (errors,) = learner.learn(
            [Payload(ReplaySample(0, np.arange(40), items, np.ones(40)))], [], Clock(step)
        ).errors.content
        assert (seen[-1][1] >= 40).sum(1).tolist() == [3] * 4
        assert len(errors.ids) == len(errors.errors) == 4 * 7
    (full, rows), (half, _), (none, _) = seen
    assert np.array_equal(full.teaching.weights[rows] > 0, rows >= 40)
    assert np.array_equal(half.teaching.weights, full.teaching.weights / 2)
    assert none.teaching is None


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    env, episodes = Sign(), []
    for seed in range(30):
        observations, actions = [env.reset(seed=seed)[0]], []
        for _ in range(10):
            actions.append(sign_rule(observations[-1], {}))
            observations.append(env.step(actions[-1])[0])
        ends = {"terminations": np.arange(10) == 9, "truncations": np.zeros(10, bool)}
        columns = {"observations": np.array(observations), "actions": np.array(actions), "rewards": np.ones(10)}
        episodes.append(minari.data_collector.EpisodeBuffer(**columns, **ends, infos={}))
    with warnings.catch_warnings(action="ignore"):
        spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
        minari.create_dataset_from_buffers("sign/right-v0", episodes, **spaces)
    return "sign/right-v0"


def test_a_minari_dataset_teaches_and_one_that_does_not_fit_is_refused(train, dataset, tmp_path, capsys):
    for source in (dataset, tmp_path / "minari" / dataset):
        run = train(Sign, *IMITATING, "env.frame_stack=2", f"demonstrations.source={source}").path
        assert "300 steps of" in capsys.readouterr().err
        assert fresh_mean(run) == 10
    with pytest.raises(raylearn.InputError, match="sign/right-v0 has the observation space"):
        train("CartPole-v1", f"demonstrations.source={dataset}")
    with pytest.raises(raylearn.InputError, match="minari download sign/left-v0"):
        train(Sign, "demonstrations.source=sign/left-v0")


@pytest.mark.parametrize(
    ("env", "rule", "message"),
    [
        (applied("Sign"), "last_action", r"is not in Discrete\(2\): 2"),
        (toy("Masked"), "last_action", "the mask forbids"),
        (applied("Sign"), "failing_rule", "KeyError: 'missing'"),
        (applied("Sign"), "np", "should be a function"),
    ],
)
def test_a_function_that_cannot_teach_is_refused_before_the_start(train, env, rule, message):
    with pytest.raises(raylearn.InputError, match=f"demonstrations.source: .*{message}"):
        train(env, f"demonstrations.source={RULES}:{rule}")
    assert not list(train.folder.iterdir())


@pytest.mark.parametrize("joint", [False, True])
@pytest.mark.parametrize("kind", Matching.SPACES)
def test_an_envs_action_is_read_back_as_the_models(kind, joint):
    spec = ActionSpec(Matching.SPACES[kind], ObservationSpec(Sign().observation_space), joint=joint)
    outputs = np.random.default_rng(0).uniform(0, 1, (9, spec.logits + 2 * spec.reals)).astype(np.float32)
    actions = from_outputs(spec.model_space, outputs).mode()
    one_by_one = [spec.conform(nest.take(spec.to_env(actions), row))[0] for row in range(9)]
    found = spec.from_env(nest.concatenate(one_by_one))
    nest.map_leaves(lambda own, other: np.testing.assert_allclose(own, other, atol=1e-4), actions, found)
