"""A scheduler's SIGTERM to a whole cluster that a run has joined."""

from contextlib import suppress

import psutil
import pytest

import raylearn
from tests.helpers import background, is_alive, latest, toy, until

CLUSTER = """
import signal, subprocess, sys
from ray.cluster_utils import Cluster
from raylearn.runtime.ray.cluster import environment, private_variables
from raylearn.runtime.ray.internals import private_imports

with environment(private_variables()[0]), private_imports():
    node = {"num_cpus": 2, "object_store_memory": 100_000_000, "include_dashboard": False}
    cluster = Cluster(initialize_head=True, head_node_args=node)
    subprocess.run([sys.executable, "-m", "raylearn.train", f"ray.address={cluster.address}", *sys.argv[1:]])
    signal.pause()
"""


@pytest.mark.slow
def test_the_resume_says_what_the_stop_has_lost_and_fills_replay_again(tmp_path, capsys):
    words = ["--env", toy("Slow"), "env.kwargs.seconds=0.0005", "algorithm=dqn", "stop.steps=1e9", "output=run"]
    words += ["rollout.workers=1", "evaluation.episodes=0", "replay.warmup=100", "replay.samples_per_insert=1"]
    words += ["checkpoint.every_seconds=1e6"]  # so that only interim ones come, which have no snapshot
    run = tmp_path / "run"
    with background("-c", CLUSTER, *words, cwd=tmp_path) as launcher:
        until(lambda: any(int(path.stem[5:]) > 1000 for path in run.glob("checkpoints/step-*.safetensors")), launcher)
        family = launcher.children(recursive=True)
        (driver,) = (member for member in launcher.children() if "raylearn.train" in member.cmdline())
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.terminate()
        until(lambda: not is_alive(driver))
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    steps = latest(run)["steps"]
    raylearn.run({"output": run, "runtime": "local", "stop.steps": steps + 400, "ray.address": None}, resume=True)
    assert f"to {steps:,} was not saved when the run stopped. Learning waits for" in capsys.readouterr().err
