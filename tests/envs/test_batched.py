import itertools
import json
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from PIL import Image

import raylearn
from raylearn.__main__ import main
from raylearn.learning.demonstrations import DemonstrationSettings
from raylearn.training.recording import record
from tests.batched_envs import MODES, Uneven
from tests.helpers import BRIEFEST, make_plan, rows, teach, weights_of, work


def batched(name, /, **kwargs):
    return {"id": f"tests.batched_envs:{name}", "kwargs": kwargs}


def experience_of(env, *overrides, steps=120):
    plan = make_plan(env, *overrides)
    worker = plan.make_worker(0, 0)
    worker.explorers[0].load(weights_of(plan.make_learner(0)))
    return worker.collect(steps, 0)[0], worker.explorers[0].take_report(0)[0]


@pytest.mark.parametrize("mode", MODES)
def test_no_step_links_two_episodes(mode):
    experience, report = experience_of(batched("Uneven", mode=mode))
    before, after = (each["observation"] for each in (experience.observations, experience.next_observations))
    assert (after - before == [0, 0, 1]).all() and (experience.rewards == 1).all()
    assert (experience.ended == (after[:, 2] == 2 + after[:, 0])).all()
    assert (experience.terminated == (experience.ended & (after[:, 0] % 2 == 1))).all()
    assert sorted({(score, length, *numbers.values()) for score, length, numbers in report.episodes}) == [
        (length, length, length, length % 2) for length in range(2, 6)
    ]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("words", ["dqn", "ppo", "ppo model.lstm=16", "impala", "a3c", "dqn model.lstm=16"])
def test_known_values_come_out_with_uneven_time_limits(train, words, mode):
    algorithm, *overrides = words.split()
    overrides += ["learner.gamma=0.5", "learner.lr=1e-2", "model.hidden=[16]", "evaluation.episodes=0"]
    steps = {"a3c": 24_000, "impala": 12_000}.get(algorithm, 4000)
    result = train(
        batched("KnownValues", mode=mode), *overrides, f"stop.steps={steps}", algorithm=algorithm, deterministic=True
    )
    policy = raylearn.load_policy(result.path, "latest")
    assert [policy.value(0), policy.value(1)] == pytest.approx([2, 1], abs=0.05)


@pytest.mark.parametrize("lstm", [None, 16])
def test_padding_never_reaches_a_loss(lstm):
    """Whatever it holds, on both paths. A huge ε makes Adam's step proportional to the gradient."""
    settings = {"ppo.rollout_steps": 8, "ppo.epochs": 1, "model.lstm": lstm, "learner.optimizer_epsilon": 1}
    plans = [
        make_plan(batched("Uneven", mode="NextStep"), algorithm="ppo", **settings, **{"model.compiled": each})
        for each in (True, False)
    ]
    result = work(plans[0].make_worker(0, 0), weights_of(plans[0].make_learner(0)), 64)
    sequences = result.block.content.sequences
    assert not sequences.valid.all()
    moved = [teach(plans[0].make_learner(0), result).weights.content["parameters"]]
    played = sequences.trajectories
    for values in (played.rewards, played.acting_log_probs, sequences.observations["observation"]):
        values[~sequences.valid] = 50
    moved += [teach(plan.make_learner(0), result).weights.content["parameters"] for plan in plans]
    np.testing.assert_array_equal(moved[0], moved[1])
    np.testing.assert_allclose(moved[0], moved[2], atol=1e-6)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("where", ["action_mask", "action_masks", "method", "legal"])
def test_masks_hold(mode, where):
    experience, _ = experience_of(
        batched("Masked", mode=mode, where=where), *["env.mask_key=legal"] * (where == "legal")
    )
    assert (experience.mask.sum(1) == 1).all()
    final = experience.next_observations["action_mask"][experience.ended & ~experience.terminated]
    assert (final == ([1, 1] if (mode, where) == ("SameStep", "method") else [1, 0])).all()


@pytest.mark.parametrize("mode", MODES)
def test_wrappers_and_history_see_final_observations(mode):
    wrappers = [{"type": "TransformObservation", "kwargs": {"func": lambda x: 2 * x}}, "RecordEpisodeStatistics"]
    env = batched("Uneven", mode=mode) | {"wrappers": wrappers}
    experience, _ = experience_of(env, "env.frame_stack=2", "env.previous_action=true", "env.previous_reward=true")
    before, after = experience.observations, experience.next_observations
    times = before["observation"][:, 1, 2] / 2
    assert (after["observation"][:, :, 2] / 2 == times[:, None] + [0, 1]).all()
    assert (before["observation"][:, 0, 2] / 2 == np.maximum(times - 1, 0)).all()
    assert (before["previous_reward"][:, 0] == (times > 0)).all()
    assert (after["previous_action"].argmax(1) == experience.actions).all()


@pytest.mark.parametrize("mode", MODES)
def test_copies_of_single_envs_are_reached(mode):
    env = batched("of_single_envs", name="Taxi-v4", mode=mode) | {"schedules": {"fickle_step": 0}}
    experience, _ = experience_of(env, steps=630)
    assert (experience.ended.sum(), experience.rewards.min()) == (3, -1)  # an illegal action costs 10


@pytest.mark.parametrize("mode", MODES)
def test_a_run_from_its_curriculum_to_its_rivals(train, mode, capsys):
    rule = "tests.batched_envs:parity"
    env = batched("Masked", mode=mode) | {"schedules": {"pay": 3}}
    teaching = [f"demonstrations.source={rule}", "demonstrations.steps=60", "demonstrations.updates=0"]
    run = train(env, *BRIEFEST, "evaluation.episodes=4", *teaching).path
    assert rows(run)[-1]["train_score"] == pytest.approx(3 * rows(run)[-1]["episode_length"])
    assert rows(run)[-1]["evaluation_score"] == 3.5
    capsys.readouterr()
    assert main(["evaluate", str(run), "--episodes", "6", "--against", rule, "--against", "random", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [each["scores"] for each in (report, *report["against"].values())] == [[2, 3, 4, 5] * 2] * 3
    policy = raylearn.load_policy(run)
    simulator = policy.make_env()
    observations, infos = simulator.reset(seed=0)
    for _ in range(0 if mode == "Disabled" else 12):
        observations, *_, infos = simulator.step(policy.act_batch(observations, infos).actions)
    assert simulator.metadata["autoreset_mode"].value == mode


def test_a_registration_may_have_only_a_batched_simulator(monkeypatch):
    spec = EnvSpec("Only-v0", vector_entry_point=Uneven, kwargs={"mode": "SameStep"})
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    assert make_plan("Only-v0").task.rollout.envs_per_worker == 4


def test_a_wrapper_of_ones_own_is_not_reset_at_each_episodes_end():
    experience, _ = experience_of(batched("Uneven", mode="SameStep"), "env.wrappers=[tests.batched_envs:Elapsed]")
    assert experience.rewards[::4].tolist() == list(range(1, 31))


def test_a_mask_is_not_asked_for_after_the_end():
    _, report = experience_of(batched("of_single_envs", name="tests.batched_envs:Walk", mode="NextStep"))
    assert set(report.scores) == {1}


def test_an_untidy_simulator_gives_what_a_clean_one_does(train):
    env = batched("Untidy", mode="Disabled")
    experience, _ = experience_of(env, "env.previous_action=true")
    assert (experience.next_observations["previous_action"].argmax(1) == experience.actions).all()
    plan = make_plan(env)
    taught = record(plan.tasks, DemonstrationSettings(source="tests.batched_envs:scribbling", steps=9, updates=0))[
        0
    ].steps
    assert taught.observations["observation"].min() == 0
    run = train(env, *BRIEFEST, "evaluation.episodes=4").path
    assert main(["evaluate", str(run), "--gif", str(run)]) == 0
    assert Image.open(run / "game-2.gif").size == (16, 12)


def test_a_terminal_observation_may_be_anything():
    experience, _ = experience_of(batched("Broken", fault="nan at the end", mode="NextStep"))
    assert experience.terminated.any()


def test_an_exception_is_a_fault_that_the_run_survives(train, capsys):
    result = train(
        batched("Broken", fault="raises"),
        "stop.steps=200",
        "faults.max_restarts=99",
        "evaluation.episodes=0",
        "replay.warmup=0",
    )
    assert result.summary["restarts"] and "the pump broke" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("env", "overrides", "message"),
    [
        (batched("Broken", fault="undeclared"), [], "does not say when it resets"),
        (batched("Uneven", mode="SameStep", declared="NextStep"), [], "declares AutoresetMode.NEXT_STEP"),
        (batched("Uneven", mode="Disabled", declared="next_step"), [], "declares AutoresetMode.NEXT_STEP"),
        (batched("Broken", fault="resets all", mode="Disabled"), [], "must reset only those"),
        (batched("Broken", fault="resets all", mode="Disabled"), ["env.frame_stack=2"], "must reset only those"),
        (batched("normalized_elsewhere"), ["env.read_action_masks=false", "env.mask_key=null"], "keeps statistics"),
        (batched("Broken", fault="one reward"), [], "4 rewards, one for each copy"),
        (batched("Broken", fault="rows"), [], r"in a batch of 4, .* shape \(2, 3\)"),
        (batched("Broken", fault="late mask"), [], "like an action mask"),
        (batched("Broken", fault="size"), ["rollout.envs_per_worker=8"], "is 8, but .* has 4 copies"),
        (batched("Masked", mode="SameStep", where="legal_actions"), [], "looks like an action mask"),
        (batched("Uneven", mode="SameStep"), ["rollout.vector=subprocess"], "steps its copies itself"),
        (batched("Uneven", mode="SameStep"), ["env.wrappers=[TimeLimit]"], "wraps a single env"),
        (batched("Uneven", mode="SameStep"), ["env.max_episode_steps=3"], "has to take max_episode_steps"),
    ],
)
def test_a_mistake_gets_one_message_before_anything_starts(train, env, overrides, message):
    with pytest.raises(raylearn.InputError, match=message):
        train(env, *overrides)
    assert list(train.folder.iterdir()) == []


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("words", ["ppo", "dqn", "dqn model.lstm=16 env.frame_stack=2"])
def test_no_python_loop_runs_over_the_copies(words, mode):
    def lines_run(copies):
        algorithm, *overrides = words.split()
        plan = make_plan(
            batched("Uneven", mode=mode),
            f"rollout.envs_per_worker={copies}",
            *overrides,
            algorithm=algorithm,
            deterministic=True,
        )
        worker, weights, lines = plan.make_worker(0, 0), weights_of(plan.make_learner(0)), itertools.count()
        work(worker, weights, 16 * copies)

        def trace(frame, event, argument):
            next(lines)
            return trace

        sys.settrace(trace)
        try:
            work(worker, weights, 16 * copies)
        finally:
            sys.settrace(None)
        return next(lines)

    assert lines_run(2000) < 1.05 * lines_run(1000)


@pytest.mark.parametrize("copies", [16, 1024])
def test_the_defaults_follow_the_number_of_copies(copies):
    env, budget = batched("Uneven", mode="SameStep", num_envs=copies), "stop.steps=1e6"
    ppo, dqn = (make_plan(env, budget, algorithm=name) for name in ("ppo", "dqn"))
    round_steps = ppo.make_parts().steps_at_once(ppo)
    assert 1e6 / round_steps > 60 and 16 <= round_steps / ppo.learner.batch_size <= 32
    assert dqn.replay.capacity >= 500 * copies and dqn.replay.warmup >= 16 * copies
