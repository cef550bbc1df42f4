"""Actions whose parts depend on each other: rows of several sets, a row and a bid, and a table of legal pairs."""

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

import raylearn
from raylearn.exploration.distributions import from_outputs
from raylearn.policy.onnx_export import export_onnx
from raylearn.policy.scoring import score_run
from raylearn.spaces.actions import RowWithReals
from tests.choice_envs import JobAndMachine, RowAndBid, RowAndLevel
from tests.helpers import fresh_mean, make_config, resume, tried

HERE = "tests.choice_envs"
BOTH = "model.choose_from=[jobs,machines]"


def as_inputs(env, observation, names):
    """Each set is padded to the size of its part."""
    inputs = {}
    for name in set(observation) - {"action_mask"}:
        rows = observation[name]
        size = dict(zip(("jobs", "machines"), getattr(env, "sizes", ()))).get(name, len(rows) + 2)
        inputs[name] = np.pad(rows, [(0, size - len(rows)), (0, 0)])[None]
        inputs[f"{name}/present"] = np.arange(size)[None] < len(rows)
    if "action_mask" in names:
        inputs["action_mask"] = env.legal[None]
    return {name: inputs[name.removeprefix("observation/")] for name in names}


def assert_onnx_acts_alike(run, env):
    signature = export_onnx(str(run), run / "policy.onnx", sample=False)
    session, policy = onnxruntime.InferenceSession(run / "policy.onnx"), raylearn.load_policy(run)
    observation, info = env.reset(seed=0)
    for _ in range(19):
        action = policy.act(observation, info, sample=False)
        leaves = [action[key] for key in env.action_space] if isinstance(action, dict) else [action]
        names = [name for name in signature.outputs if name.startswith("action")]
        for exported, own in zip(
            session.run(names, as_inputs(env, observation, signature.inputs)), leaves, strict=True
        ):
            np.testing.assert_allclose(exported[0], own, atol=1e-4)
        observation, _, _, _, info = env.step(action)


@pytest.mark.parametrize(
    ("kind", "setting", "larger", "least_when_larger"),
    [
        (JobAndMachine, BOTH, {"jobs": 10, "machines": 8}, 18),
        (RowAndBid, "model.choose_from={offer: offers}", {"offers": 10}, 19),
        (RowAndLevel, "model.choose_from={offer: offers}", {"offers": 10}, 19),
    ],
)
def test_it_learns_resumes_and_plays_on_larger_sets(tmp_path, kind, setting, larger, least_when_larger):
    config = make_config(f"{HERE}:{kind.__name__}", setting, "stop.steps=20000", output=tmp_path, deterministic=True)
    assert resume(raylearn.run(config), "stop.steps=24000").summary["steps"] >= 24000
    assert fresh_mean(tmp_path, 50) >= 19
    overrides = [f"env.kwargs.{name}={size}" for name, size in larger.items()]
    assert score_run(str(tmp_path), episode_count=50, overrides=overrides).mean >= least_when_larger
    assert_onnx_acts_alike(tmp_path, kind(**larger))


@pytest.mark.parametrize(
    ("mask", "padded", "algorithm"),
    [
        ("table", False, "dqn"),
        ("tuple", False, "impala"),
        ("observed table", True, "a3c"),
        ("observed tuple", False, "ppo"),
    ],
)
def test_a_mask_of_any_form_holds_at_any_size(tmp_path, mask, padded, algorithm):
    """The env asserts that each action is legal."""
    settings = [BOTH, f"env.kwargs={{mask: {mask}, padded: {padded}}}", f"algorithm={algorithm}", "stop.steps=1500"]
    raylearn.run(make_config(f"{HERE}:JobAndMachine", *settings, output=tmp_path))
    assert_onnx_acts_alike(tmp_path, JobAndMachine(7, 3, mask, padded))


@pytest.mark.parametrize("settings", [["algorithm=ppo"], ["algorithm=dqn", "learner.gamma=0.5"]])
def test_a_table_of_pairs_is_kept(tmp_path, settings):
    """In so few steps, the noise of long returns would hide the gaps between DQN's twelve values."""
    config = make_config(f"{HERE}:Pairs", *settings, "stop.steps=8000", output=tmp_path, deterministic=True)
    resume(raylearn.run(config), "stop.steps=10000")
    assert fresh_mean(tmp_path, 50) >= 19
    export_onnx(str(tmp_path), tmp_path / "policy.onnx")
    inputs = {"observation": np.zeros((12, 2), np.float32), "action_mask": np.eye(12, dtype=np.int8)}
    (actions,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(["action"], inputs)
    assert actions.tolist() == [[job, machine] for job in range(3) for machine in range(4)]


def test_the_useful_range_of_a_bid_is_searched_for():
    resolved = tried(f"{HERE}:RowAndBid", "model.choose_from=offers", "env.kwargs.highest_bid=1e6")
    ((_, highest),) = resolved.plan.task.model.action_range
    assert highest < 10


@pytest.mark.parametrize("mask", ["table", "tuple"])
def test_a_loaded_policy_takes_masks_in_batches_and_no_flat_one_of_another_size(tmp_path, mask):
    raylearn.run(
        make_config(f"{HERE}:JobAndMachine", BOTH, f"env.kwargs.mask={mask}", "stop.steps=300", output=tmp_path)
    )
    policy = raylearn.load_policy(tmp_path)
    rows = {"jobs": np.ones((3, 1)), "machines": np.ones((2, 1))}
    jobs, machines = np.eye(3), np.eye(2)[[1, 0, 1]]
    masks = jobs[:, :, None] * machines[:, None] if mask == "table" else (jobs, machines)
    batch = policy.act_batch({name: (own,) * 3 for name, own in rows.items()}, {"action_mask": masks})
    assert batch.actions.tolist() == [[0, 1], [1, 0], [2, 1]]
    with pytest.raises(raylearn.InputError, match="for each part"):
        policy.act(rows, {"action_mask": np.ones(6)})


def test_the_density_of_a_row_and_its_reals_is_that_rows():
    space = RowWithReals([spaces.Discrete(9), spaces.Box(-1, 1, (2,))])
    logits, means, log_stds = np.log([1, 3, 5]), [1, 2, 3, 4, 5, 6], np.log([0.5, 2])
    policy = from_outputs(space, np.float32([[*logits, *means, *log_stds, 99]]), np.array([[True, True, False]]))
    row, reals = policy.mode()
    assert (row.tolist(), reals.tolist()) == ([1], [[3, 4]])
    one_deviation_off = policy.log_prob((np.array([0]), np.float32([[1.5, 4]])))
    np.testing.assert_allclose(one_deviation_off, np.log(1 / 4) - 1 - np.log(2 * np.pi), rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("JobAndMachine", ["model.choose_from=jobs"], "whose discrete parts number 2"),
        ("JobAndMachine", ["model.choose_from=[null,null]"], "Name a leaf for each"),
        ("JobAndMachine", ["model.choose_from=[jobs,jobs]"], "equally many choices"),
        ("JobAndMachine", [BOTH, "env.kwargs={jobs: 1000, machines: 101}"], "101,000 combinations"),
        ("RowAndBid", ["model.choose_from={ofer: offers}"], "no discrete leaf 'ofer'; did you mean 'offer'"),
        ("RowAndBid", ["model.choose_from={offer: [offers, offers]}"], "which has 1"),
    ],
)
def test_a_setting_that_does_not_fit_is_named(name, settings, message):
    with pytest.raises(raylearn.InputError, match=message):
        tried(f"{HERE}:{name}", *settings)
