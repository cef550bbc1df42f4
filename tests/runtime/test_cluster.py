"""Several Ray nodes on loopback, and jobs submitted to them."""

import json
import os
import re
import shutil
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import ray
from ray.cluster_utils import Cluster
from ray.job_submission import JobStatus, JobSubmissionClient
from ray.util.state import list_actors

import raylearn
from raylearn.runtime.ray.cluster import environment, private_variables
from raylearn.runtime.ray.internals import private_imports
from raylearn.runtime.ray.runtime import EXPORTED_METRICS
from tests.helpers import ROOT, fresh_mean, has_learned, require_resumable, toy, until

NODE = {"num_cpus": 1, "object_store_memory": 100_000_000}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    variables = {name: value for name, value in private_variables()[0].items() if name.startswith("RAY_")}
    variables |= {"HOME": str(home), "RAY_metrics_report_interval_ms": "500"}
    with environment(variables), private_imports():
        nodes = Cluster(initialize_head=True, head_node_args={**NODE, "include_dashboard": True, "dashboard_port": 0})
        try:
            nodes.url, nodes.home = "http://" + ray.init(nodes.address).dashboard_url, home
            yield nodes
        finally:
            ray.shutdown()
            nodes.shutdown()


def alive():
    actors = list_actors(filters=[("state", "=", "ALIVE")], limit=1000)
    return {actor.name.partition("/")[2]: actor for actor in actors if "/" in actor.name}


@pytest.fixture
def extra_nodes(cluster):
    """Nodes on one machine share a temp folder, where they would delete each other's copy of a job's files."""
    yield
    for node in list(cluster.worker_nodes):
        cluster.remove_node(node, allow_graceful=False)


def test_a_run_starts_with_the_workers_there_grows_and_survives_a_lost_node(cluster, extra_nodes, train):
    class Story(raylearn.Callback):
        """Each chapter runs once per row of metrics, until it returns True."""

        def __init__(self):
            self.chapters = [self.grow, self.look, self.recover]

        def on_metrics(self, row):
            if self.chapters and self.chapters[0](row):
                self.chapters.pop(0)
            return not self.chapters

        def grow(self, row):
            if row["updates"] and list(self.folder.glob("run-0/checkpoints/replay-*/manifest*")):
                assert sum(name.startswith("worker") for name in alive()) == 1
                cluster.add_node(**NODE)
                return True
            return False

        def look(self, row):
            actors = alive()
            if len(actors) < 5:
                return False
            assert {actor.class_name for actor in actors.values()} == {"Worker", "Learner", "Replay", "Evaluator"}
            assert actors["worker-0"].node_id != actors["worker-1"].node_id
            assert actors["learner"].node_id == actors["replay"].node_id == self.learners_node.node_id
            token = Path(os.environ.get("RAY_AUTH_TOKEN_PATH", cluster.home / ".ray/auth_token")).read_text().strip()
            port = cluster.head_node.metrics_export_port
            request = urllib.request.Request(
                f"http://127.0.0.1:{port}/metrics", headers={"Authorization": f"Bearer {token}"}
            )
            exported = set(
                re.findall(r'ray_raylearn_(\w+){[^}]*run="run-0"', urllib.request.urlopen(request).read().decode())
            )
            if exported != set(EXPORTED_METRICS):
                return False
            cluster.remove_node(self.learners_node, allow_graceful=False)
            self.samples = row["samples"]
            cluster.add_node(num_cpus=0, resources={"learning": 1}, object_store_memory=100_000_000)
            return True

        def recover(self, row):
            return row["restarts"] >= 2 and row["samples"] > self.samples + 20_000

    story = Story()
    story.folder = train.folder
    story.learners_node = cluster.add_node(num_cpus=0, resources={"learning": 1}, object_store_memory=100_000_000)
    resources = {"worker": {"CPU": 1}, "learner": {"learning": 1}}
    overrides = ["runtime=ray", "rollout.workers=2", "checkpoint.every_seconds=1", "stop.steps=1e9"]
    env = {"id": toy("Slow"), "kwargs": {"seconds": 0.001}}  # which leaves the cores to the nodes that are starting
    result = train(
        env,
        *overrides,
        "evaluation.confirm_steps=0",
        "evaluation.every_steps=1000",
        resources=resources,
        callbacks=[story],
    )
    assert fresh_mean(result.path, checkpoint="latest") == 1


def test_jobs_share_a_cluster_outlive_their_folder_and_tell_how_they_ended(cluster, tmp_path):
    shutil.copy(ROOT / "tests/toy_envs.py", tmp_path / "my_env.py")
    raylearn.run({"env": toy("Bandit"), "runtime": "local", "stop.steps": 1100, "output": tmp_path / "old_run"})
    client = JobSubmissionClient(cluster.url)

    def submit(name, *words, module="raylearn.train"):
        command = [Path(sys.executable).with_name("ray"), "job", "submit", "--address", cluster.url, "--no-wait"]
        command += ["--submission-id", name, "--working-dir", ".", "--", sys.executable, "-m", module]
        subprocess.run([*command, f"output=runs/{name}", "rollout.workers=1", *words], cwd=tmp_path, check=True)
        return cluster.home / "raylearn/runs" / name

    def ending(name):
        return until(lambda: (status := client.get_job_status(name)).is_terminal() and status)

    idling = [
        "--env",
        "my_env:Slow",
        "env.kwargs.seconds=0.001",
        "evaluation.episodes=0",
        "replay.samples_per_insert=1",
    ]
    endless = submit("endless", *idling, "stop.steps=1e9")
    until(lambda: has_learned(endless))
    good = submit("good", "--env", "my_env.py:Bandit", "stop.steps=4000")
    assert ending("good") == JobStatus.SUCCEEDED
    assert f"Run folder: {good}" in client.get_job_logs("good")
    assert json.loads((good / "summary.json").read_text())["best_score"] == 1
    uploaded = {
        path.name for path in Path(cluster.head_node.get_runtime_env_dir_path()).rglob("working_dir_files/*/**/*.*")
    }
    assert "my_env.py" in uploaded
    assert "config.yaml" not in uploaded
    client.stop_job("endless")
    assert ending("endless") == JobStatus.STOPPED
    shutil.copytree(endless, tmp_path / "stopped")
    config = tmp_path / "stopped/config.yaml"
    config.write_text(config.read_text().replace("my_env:", "tests.toy_envs:"))
    require_resumable(tmp_path / "stopped")
    words = ["--env", "my_env:Faulty", "env.kwargs.fault=raise", "faults.max_restarts=0", "evaluation.episodes=0"]
    submit("bad", *words, "runtime=local")
    assert ending("bad") == JobStatus.FAILED
    assert "the simulator broke" in client.get_job_logs("bad")
    words = ["--env", "my_env.py:Limited", "env.max_episode_steps=4", "algorithm=a3c", "stop.steps=200"]
    swept = submit("swept", *words, module="raylearn.sweep")
    assert ending("swept") == JobStatus.SUCCEEDED, client.get_job_logs("swept")
    assert [trial["scores"][0] for trial in json.loads((swept / "sweep.json").read_text())["trials"]] == [4]
    until(lambda: not alive())


def test_envs_wait_for_the_node_that_has_their_resources(cluster, extra_nodes, train, capsys):
    settings = ["runtime=ray", "rollout.vector=ray", "rollout.workers=1", "rollout.envs_per_worker=1", "stop.steps=32"]
    settings += ["algorithm=a3c"]
    with ThreadPoolExecutor() as pool:
        running = pool.submit(train, toy("Bandit"), *settings, "evaluation.episodes=0", "resources.env.simulator=1")
        until(lambda: running.done() or "for the cluster to grow" in capsys.readouterr().err)
        cluster.add_node(num_cpus=0, resources={"simulator": 1}, object_store_memory=100_000_000)
        summary = running.result().summary
    assert (summary["steps"], summary["restarts"]) == (32, 0)


def test_a_node_without_cpus_stays_free(cluster, extra_nodes, train):
    class Looker(raylearn.Callback):
        def on_training_start(self, control):
            self.nodes = {actor.node_id for actor in alive().values()}

    for _ in range(2):
        cluster.add_node(num_cpus=0, object_store_memory=100_000_000)
    settings = ["runtime=ray", "algorithm=a3c", "rollout.workers=2", "stop.steps=200", "evaluation.episodes=0"]
    train(toy("Bandit"), *settings, callbacks=[looker := Looker()])
    assert looker.nodes == {cluster.head_node.node_id}


def test_the_grafana_dashboard_queries_the_exported_names():
    dashboard = json.loads((ROOT / "deploy/grafana_dashboard.json").read_text())
    queries = " ".join(target["expr"] for panel in dashboard["panels"] for target in panel["targets"])
    assert set(re.findall(r"ray_raylearn_(\w+)", queries)) == set(EXPORTED_METRICS)
