"""One setting changes one thing, a value means what was written, and config.yaml says what ran."""

from pathlib import Path

import pytest

import raylearn
from raylearn.__main__ import main
from raylearn.algorithms import PPO
from raylearn.envs.constructing import EnvIdentity
from raylearn.envs.factory import EnvFactory
from raylearn.envs.probe import probe
from raylearn.learning.kept_demonstrations import KeptDemonstrations
from raylearn.planning import planner
from raylearn.records.messages import Clock
from tests.helpers import BRIEFEST, ROOT, applied, make_config, planned, toy


def stored(env, *overrides):
    config = planned(make_config(env, *overrides)).stored_config
    return {
        f"{section}.{name}": value
        for section, values in config.items()
        for name, value in (values.items() if isinstance(values, dict) else ())
    }


@pytest.mark.parametrize(
    ("algorithm", "override"),
    [
        ("ppo", "learner.lr=1e-5"),
        ("dqn", "learner.lr=1e-5"),
        ("a3c", "a3c.entropy_weight=0.5"),
        ("dqn", "dqn.huber_delta=2"),
        ("dqn", "replay.epsilon=0.5"),
        ("dqn", "env.reward_scale=0.1"),
        ("dqn", "env.clip_rewards=true"),
        ("a3c", "a3c.value_weight=0.1"),
        ("dqn", "learner.max_grad_norm=3"),
    ],
)
def test_nothing_else_changes(algorithm, override):
    before, after = (stored("CartPole-v1", f"algorithm={algorithm}", *words) for words in ([], [override]))
    changed = {key for key in before if before[key] != after[key]}
    assert changed - {"learner.in_reward_units"} == {override.partition("=")[0]}


def test_a_schedule_is_not_decayed_again():
    def last_rate(*overrides):
        config = planned(make_config("CartPole-v1", "algorithm=ppo", *overrides)).config
        return config.learner.rule(Clock(900, progress=0.9)).lr

    assert last_rate("learner.lr=1") == pytest.approx(0.1)
    assert last_rate("learner.lr={start: 2, end: 1, steps: 10}") == 1


def test_a_weight_in_the_rewards_units_follows_the_scale():
    config = planned(make_config("CartPole-v1", "algorithm=a3c", "a3c.entropy_weight=0.5")).config
    assert config.learner.normalize_returns
    assert config.learner.on_scale(config.a3c, reward_unit=100).entropy_weight(0) == pytest.approx(0.005)


def test_the_fade_in_use_is_the_one_in_the_file(train, monkeypatch):
    in_use, keep = [], KeptDemonstrations.__init__

    def spy(kept, *arguments):
        keep(kept, *arguments)
        in_use.append(kept._settings.fade_steps)

    monkeypatch.setattr(KeptDemonstrations, "__init__", spy)
    words = ["demonstrations=tests.applied_envs:sign_rule", "demonstrations.steps=20", "demonstrations.updates=2"]
    run = train(applied("SlowSign"), *words, "stop.steps=8", "evaluation.episodes=0").path
    assert in_use == [raylearn.load_config(run / "config.yaml").demonstrations.fade_steps]


@pytest.mark.parametrize("text", ["{country: NO}", "{mode: [off]}", "{on: 1}", "{serial: 007}"])
def test_an_ambiguous_argument_is_refused(tmp_path, text):
    (tmp_path / "mine.yaml").write_text(f"env:\n  id: x\n  wrappers: [{{type: y, kwargs: {text}}}]")
    with pytest.raises(raylearn.InputError, match=r"line 3: .*kwargs.* is ambiguous; write '\w+' in quotes"):
        raylearn.load_config(tmp_path / "mine.yaml")
    with pytest.raises(raylearn.InputError, match="ambiguous"):
        make_config("x", f"evaluation.env.kwargs={text}")


def test_what_is_not_ambiguous_is_taken():
    config = make_config("x", "env.kwargs={a: 'NO', b: false, c: 0.5, d: 0}", "deterministic=yes")
    assert (config.env.kwargs, config.deterministic) == ({"a": "NO", "b": False, "c": 0.5, "d": 0}, True)


def test_threads_stay_within_the_users_limit(monkeypatch):
    def threads():
        config = make_config(toy("Bandit"), "model.hidden=[2048,2048]")
        return planned(config, 4).placements["learner"].threads

    for module in ("process.machine", "planning.tasks"):
        monkeypatch.setattr(f"raylearn.{module}.usable_cores", lambda: 4)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert threads() == 4
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert threads() == 1
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")  # in a job, that limit is Ray's own
    assert threads() == 4


@pytest.mark.parametrize(("timeout_seconds", "heartbeat_seconds"), [(300, 3), (3000, 30), (3, 0.2)])
def test_heartbeats_follow_the_timeout(timeout_seconds, heartbeat_seconds):
    resolved = planned(make_config(toy("Bandit"), f"faults.timeout_seconds={timeout_seconds}"))
    assert resolved.placements["worker"].heartbeat_seconds == pytest.approx(heartbeat_seconds)


def test_a_dry_run_says_where_each_value_came_from(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("mine.yaml").write_text("env: CartPole-v1\ndqn: {target_tau: 0.1}")
    assert main(["train", "mine.yaml", "--dry-run", "seed=3"]) == 0
    printed = capsys.readouterr()
    lines = {line.split()[0]: " ".join(line.split()[1:]) for line in printed.out.splitlines()}
    assert lines["seed"] == "3 command line" and lines["dqn.target_tau"] == "0.1 mine.yaml"
    assert lines["dqn.target_every"] == "1 follows from dqn.target_tau"
    assert lines["learner.batch_size"].startswith("64 dqn's default") and lines["learner.lr_decay"] == "true default"
    assert lines["env.step_seconds"].endswith("measured in the trial")
    assert "dqn.target_every is 1, which follows from dqn.target_tau" in printed.err
    assert [path.name for path in tmp_path.iterdir()] == ["mine.yaml"]
    for mistake in (f"output={ROOT}/tests/stored_runs/v1/dqn", "demonstrations.source=no_such:rule"):
        assert main(["train", "mine.yaml", "--dry-run", mistake]) == 2


def test_a_stated_cost_of_a_step_sizes_a_deterministic_run():
    quick, slow = (stored("CartPole-v1", "deterministic=true", f"env.step_seconds={each}") for each in (0, 1))
    assert slow["replay.samples_per_insert"] > quick["replay.samples_per_insert"]


def test_an_ordinary_run_resolves_its_settings_once(train, monkeypatch):
    calls, resolve_defaults = [], planner.resolve_defaults
    monkeypatch.setattr(planner, "resolve_defaults", lambda *given: calls.append(1) or resolve_defaults(*given))
    train("CartPole-v1", *BRIEFEST)
    assert len(calls) == 1


def test_a_probe_leaves_its_factory_as_it_was():
    factory = EnvFactory(make_config(toy("Masked")).env)
    before = dict(vars(factory))
    assert probe(factory, EnvIdentity(), 60).mask.width == 3
    assert vars(factory) == before and not factory.mask.width


class Generous(PPO):
    class Settings(PPO.Settings):
        halves: int | None = None

    def defaults(self, settings, facts):
        return super().defaults(settings, facts) | {"ppo": {"halves": 8}, "evaluation": {"episodes": 50}}

    def parts(self, settings):
        assert settings.halves == 8
        return super().parts(settings)


@pytest.mark.parametrize(("step_seconds", "is_kept"), [(0, True), (1, False)])
def test_an_algorithms_defaults_reach_its_parts_and_yield_to_the_budget(step_seconds, is_kept):
    config = make_config("CartPole-v1", f"env.step_seconds={step_seconds}", "stop.steps=50000", algorithm=Generous)
    assert (planned(config).config.evaluation.episodes == 50) == is_kept
