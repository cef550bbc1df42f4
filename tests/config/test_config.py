import sys

import pytest

import raylearn
from raylearn import train as train_command
from raylearn.config.reference import settings_reference
from tests.helpers import ROOT, make_config, planned, python, toy

ENV = "env: {id: CartPole-v1}\n"
BOMB = "a: &a [1, 1, 1, 1, 1, 1, 1, 1, 1]\n" + "".join(
    f"{name}: &{name} [{', '.join(['*' + previous] * 9)}]\n" for previous, name in zip("abcdefghij", "bcdefghijk")
)


@pytest.fixture
def refused(tmp_path, monkeypatch, capsys):
    """Run the command where Ray cannot be imported, and return its one message."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "raylearn.runtime.ray.runtime", None)

    def run(text, *words):
        (tmp_path / "mine.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        assert train_command.main(["mine.yaml", *words]) == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert [path.name for path in tmp_path.iterdir()] == ["mine.yaml"]
        return line

    return run


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_configs_as_people_type_them(tmp_path, encoding):
    text = "algorithm: DQN\nenv: CartPole-v1\nseed: 010\nmodel:\nlearner:\n  lr: 1e-4\t\nstop: {steps: 1e6}\n"
    text += "replay.capacity: 100_000\nevaluation:\n\u00a0\u00a0episodes: '5'\nexploration: Soft-Q\ndqn: {double: no}\n"
    (tmp_path / "c.yaml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    config = raylearn.load_config(tmp_path / "c.yaml", "model.hidden=[8, 1e1]", "env.kwargs.x=2e-3", "env.wrappers=")
    assert (config.algorithm, config.seed, config.learner.lr(0), config.stop.steps) == ("dqn", 10, 1e-4, 10**6)
    assert (config.replay.capacity, config.evaluation.episodes, config.dqn.double) == (100_000, 5, False)
    assert (config.model.hidden, config.env.kwargs, config.exploration.type) == ([8, 10], {"x": 0.002}, "soft_q")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ENV + "learner: {gama: 1}", "learner.gama: unknown key; did you mean 'gamma'?"),
        (ENV + "lr: 0.1", "lr: unknown key; did you mean 'learner.lr'?"),
        ("enviroment: CartPole-v1", "enviroment: unknown key"),
        ("env: {id: Cartpole-v1}", "env.id: unknown environment 'Cartpole-v1'; did you mean 'CartPole-v1'?"),
        ("env: no_such_module:Thing", "env.id: cannot import 'no_such_module'"),
        ("env: tests.toy_envs:Bandid", "did you mean 'Bandit'?"),
        ("env: {id: CartPole-v1, kwargs: {colour: 1}}", "could not be made: TypeError"),
        ("env: {id: CartPole-v1, wrappers: [TimeLimt]}", "env.wrappers: unknown name 'TimeLimt'; did you mean"),
        ("", "env.id: is required"),
        (ENV + "stop:\n  steps: 1\n  steps: 2", "line 4: stop.steps: duplicate key, first on line 3"),
        (ENV + "stop: {steps: many}", "stop.steps: should be a valid integer"),
        (ENV + "stop: {steps: 1.5}", "stop.steps: should be a valid integer"),
        (ENV + "seed: true", "seed: should be a number"),
        (ENV + "learner: {gamma: 1.5}", "learner.gamma: should be less than or equal to 1, got 1.5"),
        (ENV + "learner: {lr: .nan}", "learner.lr: should be a finite number"),
        (ENV + "learner: 3", "learner: should be a section"),
        ("env: 5", "env: should be a section"),
        (ENV + "replay: {capacity: 500, warmup: 600}", "replay.warmup: 600 is above replay.capacity (500)"),
        (ENV + "replay: {capacity: 1e11}", "replay.capacity: a replay capacity of 100,000,000,000"),
        ("env: Pendulum-v1\nalgorithm: dqn", "algorithm: dqn needs discrete actions"),
        (ENV + "algorithm: muzero", "the choices are dqn, a3c, ppo, impala"),
        (ENV + "algorithm: ppo\nppo: {clip: 0}", "ppo.clip: should be above 0"),
        (ENV + "algorithm: ppo\nruntime: local\nlearner: {replicas: 2}", "learner.replicas: replicas work at"),
        (ENV + "algorithm: impala\nmodel: {lstm: 8, separate_value: true}", "model.separate_value: policy and"),
        ("env: Pendulum-v1\nmodel: {lstm: 8}\nalgorithm: sac", "model.lstm: sac's critics have no memory"),
        (ENV + "learner: {device: 'cuda:7'}\nruntime: local", "learner.device: PyTorch finds no cuda:7"),
        (ENV + "algorithm: a3c\na3c: {sharing: memory}\ndeterministic: true", "a3c.sharing: updates without locks"),
        (ENV + "exploration: {type: soft_q, temperatur: 1}", "exploration.temperatur: unknown key; did you mean"),
        (ENV + "exploration: {type: rnd, inner: {type: rando}}", "exploration.inner.type: unknown name 'rando'"),
        (ENV + "exploration: {framework: jax}", "exploration.framework: unknown framework 'jax'"),
        (ENV + "stop: {score: 1}\nevaluation: {episodes: 0}", "stop.score: needs evaluation"),
        (ENV + "rollout: {ready_envs: 2}", "rollout.ready_envs: needs rollout.vector"),
        (ENV + "format_version: 99", "format_version 99 is newer"),
        (ENV + "stop:\n\tsteps: 1", "line 3: is not valid YAML: tabs"),
        (ENV + "x: !!python/object/apply:os.getcwd []", "is not valid YAML"),
        ("- a\n- b", "should hold keys and values"),
        (b"env: caf\xe9", "line 1: is not UTF-8"),
        pytest.param("#" * 1_000_001, "at most 1 MB", id="huge"),
        pytest.param("a: " + "[" * 50_000, "nested more than 32", id="deep"),
        pytest.param(BOMB, "more than 20,000 values", id="aliases"),
        ("a: &a [*a]", "contains itself"),
    ],
)
def test_bad_input_gets_one_message_before_ray_starts(refused, text, message):
    line = refused(text)
    assert line.startswith("error: mine.yaml")
    assert message in line


def test_an_override_is_blamed_on_the_command_line(refused):
    assert "command line: learner.lr: should be at least 0" in refused(ENV + "learner: {lr: 1}", "learner.lr=-1")
    assert "mine.yaml: learner.gamma" in refused(ENV + "learner: {gamma: 2}", "learner.lr=1")
    assert "should be key.path=value" in refused(ENV, "seed")


def test_another_strategy_does_not_inherit_the_old_ones_settings():
    config = make_config("CartPole-v1", "exploration.type=soft_q", exploration={"type": "ez_greedy", "mu": 3})
    assert config.exploration.model_extra == {}


@pytest.mark.parametrize("algorithm", ["dqn", "a3c", "ppo", "impala"])
def test_the_stored_config_is_complete_and_valid_input(train, algorithm):
    schedule = "learner.lr={type: exponential, start: 1e-3, end: 1e-5, steps: 99}"
    result = train(toy("Bandit"), schedule, "stop.steps=200", algorithm=algorithm, exploration="rnd")
    config = raylearn.load_config(result.path / "config.yaml")
    on_two, on_many = (planned(config, cores).stored_config for cores in (2, 64))
    assert on_two == on_many == raylearn.config.yaml_reader.read_file(result.path / "config.yaml")
    assert planned(config).warnings == []


def test_settings_without_effect_get_a_warning(train, capsys):
    idle = ["replay.alpha=1", "ray.dashboard=false", "resources.learner.GPU=1", "env.atari.size=42"]
    train(toy("Bandit"), *idle, "stop.steps=200", algorithm="a3c")
    said = capsys.readouterr().err
    assert "replay has no effect on a3c" in said
    assert all(f"Warning: {key} has no effect" in said for key in ("ray", "resources", "env.atari"))


def test_the_reference_in_the_docs_is_current():
    assert settings_reference() in (ROOT / "docs/configuration.md").read_text(), "run: make docs"


def test_the_driver_loads_no_slow_library_before_it_checks_the_input(tmp_path):
    script = "import sys, raylearn; raylearn.run, raylearn.load_config({'env': 'CartPole-v1'})\n"
    script += "print({'numba', 'tensorboard'} & set(sys.modules))"
    assert python("-c", script, cwd=tmp_path).stdout == "set()\n"


def test_importing_is_light(tmp_path):
    script = "import sys, raylearn; raylearn.replay.SumTree, raylearn.envs, raylearn.exploration, raylearn.run\n"
    script += "for algorithm in ('dqn', 'a3c', 'ppo', 'impala'):  # nor does the compiled path load them\n"
    script += "    raylearn.run(raylearn.load_config({'algorithm': algorithm, 'env': 'CartPole-v1'}, *sys.argv[1:]))\n"
    script += "print({'ray', 'torch', 'tensorflow'} & set(sys.modules))"
    assert (
        python("-c", script, "runtime=local", "learner.device=cpu", "stop.steps=200", cwd=tmp_path).stdout == "set()\n"
    )


def test_only_another_kind_of_strategy_drops_its_neighbours():
    env = {"id": "CartPole-v1", "kwargs": {"type": "a", "size": 8}}
    config = make_config(
        env, "env.kwargs.type=b", "exploration.type=EZ-Greedy", exploration={"type": "ez_greedy", "mu": 3}
    )
    assert (config.env.kwargs, config.exploration.model_extra) == ({"type": "b", "size": 8}, {"mu": 3})
