"""Every count has a limit, and a run beyond one is refused at once."""

import resource
import subprocess
import sys

import pytest

from raylearn import InputError
from raylearn.config.schema import Config
from raylearn.planning.planner import with_free_gpus
from raylearn.process import machine
from raylearn.settings.base import LARGEST_COUNT
from tests.helpers import child_environment, make_config, planned

# Nothing is allocated or repeated in proportion to these.
OPEN_ENDED = {"seed", "stop.steps", "checkpoint.keep", "faults.max_restarts", "replay.warmup", "a3c.max_staleness"}
OPEN_ENDED |= {"agents.snapshot_steps"}
OPEN_ENDED |= {"env.max_episode_steps", "evaluation.max_episode_steps", "evaluation.every_steps", "dqn.target_every"}
REFUSED = {
    "dqn.n_step=1e9": "at most 1,000",
    "evaluation.episodes=1e9": "at most 100,000",
    "algorithm=a3c a3c.rollout_steps=1e9": "at most 100,000",
    "rollout.envs_per_worker=1e9": "at most 65,536",
    "replay.samples_per_insert=1e9": "at most 100,000",
    "rollout.workers=1e5": "at most 10,000",
    "rollout.workers=1e4": "actors need",
    "rollout.workers=100 rollout.envs_per_worker=6e4": "the limit is 1,000,000",
    "rollout.envs_per_worker=6e4 rollout.vector=subprocess rollout.processes=6e4": "processes for envs need",
    "algorithm=ppo ppo.rollout_steps=1e5 rollout.envs_per_worker=6e4": "steps that one call holds",
    "model.hidden=[1e6,1e6]": "at most 65,536",
    "model.hidden=[6e4,6e4]": "the limit is 1,000,000,000",
    "env.id=huge.py:Observations": "the limit is 10,000,000",
    "env.id=huge.py:Actions": "the limit is 1,000,000",
}
HUGE = """
from gymnasium.spaces import Discrete
from tests.toy_envs import Toy

class Observations(Toy):
    observation_space = Discrete(10**13)

class Actions(Toy):
    action_space = Discrete(10**13)
"""


def counts(kind, prefix=""):
    for name, field in kind.model_fields.items():
        if name in kind.sections():
            yield from counts(kind.sections()[name], f"{prefix}{name}.")
        elif field.annotation is int or str(field.annotation).startswith("typing.Optional[typing.Annotated[int"):
            yield prefix + name, [rule.le for rule in field.metadata if hasattr(rule, "le")]


def test_every_count_has_a_limit():
    limits = dict(counts(Config))
    assert {"rollout.processes", "model.lstm", "env.atari.size"} <= limits.keys()
    unlimited = {key for key, found in limits.items() if min(found, default=LARGEST_COUNT) == LARGEST_COUNT}
    assert unlimited - {"format_version", "ray.object_store_bytes"} == OPEN_ENDED


def test_too_much_is_refused_within_a_cap_on_time_and_memory(tmp_path):
    def cap():
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))

    (tmp_path / "huge.py").write_text(HUGE)
    script = "import sys; from raylearn.train import main; "
    script += "print([main(['--env', 'CartPole-v1', *line.split()]) for line in sys.argv[1:]], 'ray' in sys.modules)"
    command = [sys.executable, "-c", script, *REFUSED]
    done = subprocess.run(
        command, cwd=tmp_path, env=child_environment(), capture_output=True, text=True, preexec_fn=cap
    )
    assert done.stdout.strip() == f"{[2] * len(REFUSED)} False", done.stderr
    for line, expected in zip(done.stderr.splitlines(), REFUSED.values(), strict=True):
        assert expected in line


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step", {"job/cpu.max": "50000 100000", "job/step/cpu.max": "max 100000", "job/memory.max": "1000"}),
        (
            "3:cpu,cpuacct:/job\n2:memory:/job",
            {
                "cpu/cpu.cfs_quota_us": "-1",
                "cpu/cpu.cfs_period_us": "100000",
                "cpu/job/cpu.cfs_quota_us": "100000",
                "cpu/job/cpu.cfs_period_us": "100000",
                "memory/job/memory.limit_in_bytes": "1000",
            },
        ),
    ],
)
def test_control_groups_of_both_versions_are_read(tmp_path, monkeypatch, membership, files):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    assert (machine.usable_cores(), machine.usable_memory_bytes()) == (1, 1000)


def resolved(*overrides, gpus=1):
    return with_free_gpus(planned(make_config("CartPole-v1", "runtime=ray", *overrides)), lambda: gpus)


@pytest.mark.parametrize(
    ("overrides", "gpus", "device", "reserved"),
    [
        ([], 1, "cpu", 0),
        (["model.hidden=[1024,1024]"], 1, "auto", 1),
        (["model.hidden=[1024,1024]"], 0, "cpu", 0),
        (["model.hidden=[1024,1024]", "deterministic=true"], 1, "cpu", 0),
        (["resources.learner.GPU=0.5", "resources.worker.CPU=1.5"], 0, "auto", 0.5),
    ],
)
def test_which_device_the_learner_asks_for(overrides, gpus, device, reserved):
    run = resolved(*overrides, gpus=gpus)
    assert (run.plan.learner.device, run.placements["learner"].resources.get("GPU", 0)) == (device, reserved)


def test_a_gpu_that_pytorch_cannot_use_leaves_the_compiled_path(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    assert resolved("resources.learner.GPU=1").plan.make_learner(0).path() == "compiled"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["learner.device=cuda:1"], "only the GPU that it reserves"),
        (["learner.replicas=2", "resources.learner.GPU=0.5"], "each replica needs a whole GPU"),
        (["learner.replicas=2", "learner.device=mps"], "cannot sum over replicas on mps"),
        (["learner.device=cuda", "deterministic=true"], "do not repeat exactly"),
        (["resources.learner.GPU=1.5"], "fractions of a device only below 1"),
    ],
)
def test_what_would_fail_late_on_a_device_is_refused(overrides, message):
    with pytest.raises(InputError, match=message):
        resolved(*overrides)
