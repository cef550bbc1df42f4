import numpy as np
import onnxruntime
import pandas
import pytest

import raylearn
from raylearn.core.errors import InputError
from raylearn.policy.onnx_export import export_onnx
from raylearn.policy.scoring import score_run
from tests.helpers import latest
from tests.logged_plants import COLUMNS, RealTank, Tank, half_right, logged, never_varied, too_low

TANK = "tests.logged_plants:Tank"


def learn(output, table, steps=800, logs=COLUMNS, **settings):
    source = {"logs": {"source": table, **logs}, "output": output, "runtime": "local", "stop.steps": steps}
    return raylearn.run(source | settings)


def score(run, env=TANK):
    return score_run(str(run.path), overrides=[f"env.id={env}"], episode_count=30).mean


@pytest.fixture(scope="module")
def improved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    logged(Tank(), half_right, days=200).to_csv(folder / "log.csv")
    return learn(folder / "run", folder / "log.csv")


def test_it_leaves_a_controller_where_the_log_shows_a_better_choice(improved):
    """The controller scores 20 × (0.3 + 0.4 / 3), and its clone 10."""
    low, high = improved.summary["estimated_lead_interval"]
    assert 0 < low < score(improved) - 20 * (0.3 + 0.4 / 3) < high
    assert score(improved) > 19
    assert "where level is above" in improved.summary["log_verdict"][1]
    assert improved.summary["simulator_calls"] == 0


def test_the_latest_checkpoint_is_the_clone_and_the_best_one_exports(improved, tmp_path):
    assert raylearn.load_policy(improved.path, "latest").act([0.5, 0]) == 1
    assert raylearn.load_policy(improved.path).act({"Noise": 0, "level": 0.5, "other": 7}) == 2
    export_onnx(str(improved.path), tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    assert session.run(["action"], {"observation": np.float32([[0.5, 0], [-0.5, 0]])})[0].tolist() == [2, 0]


def test_without_a_simulator_evaluate_asks_for_one(improved):
    with pytest.raises(InputError, match="name a simulator"):
        score_run(str(improved.path))


@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_init_from_goes_on_in_a_simulator_and_resumes(improved, tmp_path, algorithm):
    source = {"env": TANK, "init_from": improved.path, "algorithm": algorithm, "runtime": "local", "output": tmp_path}
    summary = raylearn.run(source | {"stop.steps": 3000, "demonstrations": {"steps": 2000, "updates": 400}}).summary
    assert summary["best_score"] > 18.5 < summary["rule_score"]
    assert raylearn.run({"output": tmp_path, "stop.steps": 4000}, resume=True).summary["rule_score"] > 18.5


def test_reals_move_the_right_way_within_the_controllers_noise_in_any_units(tmp_path):
    table = logged(RealTank(), too_low, days=300)
    run = learn(tmp_path, table.assign(level=1e9 + 100 * table["level"], profit=1e6 * table["profit"]))
    policy = raylearn.load_policy(run.path)
    shifts = [policy.act([1e9 + 100 * level, 0])[0] - (level - 0.3) for level in (-0.5, 0, 0.5)]
    assert min(shifts) > 0.1 and max(shifts) < 0.45
    assert run.summary["estimated_lead_interval"][0] > 1e6


def test_a_controller_that_never_varied_is_cloned_with_no_claim_and_labels_come_back(tmp_path, capsys):
    table = logged(Tank(), never_varied)
    table = table.assign(valve=table["valve"].map({0: "shut", 1: "open"}), noise=np.where(table["noise"] > 0, "a", "b"))
    run = learn(tmp_path, table)
    assert (run.summary["is_clone"], run.summary["estimated_lead"]) == (True, None)
    assert "hardly ever varied its action" in capsys.readouterr().err
    assert raylearn.load_policy(run.path).act({"level": 0.5, "noise": "B"}) == "open"
    careful = raylearn.load_policy(run.path, fallback=lambda row, info: "ask")
    assert [careful.act(row) for row in (["0,5", "a"], [0.5, "c"], [None, "a"], ["", "a"])] == ["open", *["ask"] * 3]
    assert not careful.is_familiar([0.5, "c"])
    with pytest.raises(InputError, match=r"logs\.source: was a DataFrame"):
        raylearn.run({"output": tmp_path}, resume=True)


def test_no_lead_is_claimed_where_the_actions_do_not_matter(tmp_path):
    table = logged(Tank(), half_right, days=200)
    luck = np.random.default_rng(1).normal(size=len(table))
    low, high = learn(tmp_path, table.assign(profit=table["level"] + luck)).summary["estimated_lead_interval"]
    assert low < 0 < high


def test_a_quick_gain_that_shortens_the_episodes_is_not_taken(tmp_path):
    """Choice 1 pays a little more, and wears the machine out, which ends the episode long afterwards."""
    random, rows = np.random.default_rng(0), []
    for day in range(100):
        choices = random.random(400) < 0.3
        length = np.searchsorted(np.cumsum(1 + 2 * choices), 400)
        rows += [(day, *random.random(2), int(choice), 1 + 0.5 * choice) for choice in choices[:length]]
    table = pandas.DataFrame(rows, columns=["day", "level", "noise", "valve", "profit"])
    assert raylearn.load_policy(learn(tmp_path, table).path).act([0.5, 0.5]) == 0


def test_a_resume_reads_the_log_again_and_keeps_its_statistics(tmp_path):
    logged(Tank(), half_right).to_csv(tmp_path / "log.csv")
    learn(tmp_path / "run", tmp_path / "log.csv", steps=100, **{"replay.shards": 2})
    summary = raylearn.run({"output": tmp_path / "run", "stop.steps": 230}, resume=True).summary
    assert (summary["updates"], summary["best_steps"], summary["replay_size"]) == (230, 230, 1600)
    assert latest(tmp_path / "run")["learners"][0]["observations"]["count"] == 1600


def test_ray_learns_the_same_weights(tmp_path, private_ray):
    table = logged(Tank(), half_right)
    runs = [learn(tmp_path / name, table, 200, runtime=name, deterministic=True) for name in ("ray", "local")]
    np.testing.assert_array_equal(*(latest(run.path)["learners"][0]["weights"]["parameters"] for run in runs))


def test_beside_an_env_logs_are_demonstrations(tmp_path, capsys):
    table = logged(Tank(), lambda x, random: 2 * int(x[0] > 0))
    run = learn(tmp_path, table, steps=100, env=TANK, algorithm="ppo", **{"demonstrations.updates": 400})
    assert run.summary["best_score"] > 19
    assert "Demonstrations: 2,000 steps of the DataFrame" in capsys.readouterr().err


def test_a_minari_dataset_needs_no_columns(tmp_path, monkeypatch):
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    ends = {"terminations": np.arange(20) == 19, "truncations": np.zeros(20, bool)}
    episodes = [
        minari.data_collector.EpisodeBuffer(observations=x, actions=2 * (x[:-1, 0] > 0), rewards=np.ones(20), **ends)
        for x in np.random.default_rng(0).uniform(-1, 1, (30, 21, 2)).astype(np.float32)
    ]
    with pytest.warns(UserWarning):
        spaces = {"observation_space": Tank.observation_space, "action_space": Tank.action_space}
        minari.create_dataset_from_buffers("tank/rule-v0", episodes, **spaces)
    assert score(learn(tmp_path / "run", "tank/rule-v0", steps=400, logs={})) > 19


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algorithm": "sac"}, "sac needs an env"),
        ({"replay.capacity": 1000}, "at least 1,600"),
        ({"env.frame_stack": 2}, "env.frame_stack: needs an env"),
        ({"evaluation.episodes": 3}, "evaluation.episodes: needs an env"),
        ({"env": "CartPole-v1"}, "the log has 2 observation columns"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        learn(tmp_path, logged(Tank(), half_right), steps=5000, **settings)


def test_a_log_that_cannot_fit_is_refused_before_the_run_begins(tmp_path, monkeypatch):
    monkeypatch.setattr("raylearn.replay.storage.usable_memory_bytes", lambda: 10_000)
    with pytest.raises(InputError, match=r"logs\.source: .* of memory"):
        learn(tmp_path / "run", logged(Tank(), half_right))
    assert not (tmp_path / "run").exists()
