import threading

import pytest

import raylearn
from tests.helpers import applied, make_plan, resume, rows

BRIEF = ["stop.steps=2000", "evaluation.episodes=2", "evaluation.every_steps=500", "deterministic=true"]
BRIEF += ["evaluation.confirm_steps=16"]


@pytest.mark.parametrize("algorithm", ["dqn", "a3c", "ppo", "impala"])
def test_a_schedule_reaches_the_training_envs_alone(train, algorithm):
    schedules = {"level": {"points": [[0, -3], [600, -3], [700, 5]]}, "size": {"start": 2, "end": 9, "steps": 999}}
    result = train({**applied("Staged"), "schedules": schedules}, *BRIEF, algorithm=algorithm)
    logged = rows(result.path)
    assert (logged[-1]["train_score"], logged[-1]["train_info/size"], logged[-1]["schedule/level"]) == (10, 9, 5)
    assert {row["evaluation_score"] for row in logged if "evaluation_score" in row} == {0}
    resume(result, "stop.steps=2064")
    assert rows(result.path)[-1]["train_info/first_level"] == 5


class Promoter(raylearn.Callback):
    def on_training_start(self, control):
        self.control, self.at_start = control, control.env_attrs
        if not control.steps:
            control.call_env_method("note", 10, times=2)

    def on_evaluation(self, evaluation):
        if self.control.env_attrs.get("level", 0) < 2:
            self.control.set_env_attr("level", self.control.env_attrs.get("level", 0) + 1)
            self.control.call_env_method("note", 1)


@pytest.mark.parametrize("backend", ["inline", "subprocess"])
def test_what_a_callback_changed_lasts_through_a_resume(train, backend):
    settings = [f"rollout.vector={backend}", "evaluation.episodes=1", "rollout.workers=2", "rollout.envs_per_worker=2"]
    result = train(applied("Staged"), *BRIEF, *settings, callbacks=[Promoter()])
    for callbacks in ([], [], [Promoter()]):
        last = rows(result.path)[-1]
        assert (last["train_score"], last["train_info/notes"], last["evaluation_info/notes"]) == (4, 22, 0)
        resume(result, f"stop.steps={last['steps'] + 64}", callbacks=callbacks)
    assert callbacks[0].at_start == {"level": 2}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["env.schedules.levle=1"], "env.schedules.levle: .* did you mean 'level'"),
        (["env.schedules.name=1"], "is a str in the env"),
        (["env.schedules.level=fast"], "should be a finite number or a schedule"),
        (["env.id=CartPole-v1", "env.schedules.length=1", "rollout.vector=native"], "native"),
    ],
)
def test_a_schedule_that_cannot_work_is_refused(overrides, message):
    with pytest.raises(raylearn.InputError, match=message):
        make_plan("tests.applied_envs:Staged", *overrides)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [("levle", 1, "did you mean 'level'"), ("level", threading.Lock(), "cannot hold"), ("size", 1, "env.schedules")],
)
def test_a_change_that_cannot_work_is_refused(train, name, value, message):
    class Setter(raylearn.Callback):
        def on_training_start(self, control):
            control.set_env_attr(name, value)

    with pytest.raises(raylearn.InputError, match=message):
        train(applied("Staged"), "env.schedules.size=2", callbacks=[Setter()])


def test_an_attribute_of_an_old_gym_env_is_really_set():
    import gym

    from raylearn.envs.legacy import LegacyEnv

    inner = gym.make("CartPole-v1")
    raylearn.envs.make_env(lambda: LegacyEnv(inner), max_episode_steps=5).set_wrapper_attr("gravity", 1.5)
    assert inner.unwrapped.gravity == 1.5
