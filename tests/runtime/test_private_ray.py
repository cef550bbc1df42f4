"""The command as a user runs it, with the Ray that it starts for itself."""

import ipaddress
import json
import os
import re
import signal
import socket
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import raylearn
from tests.helpers import (
    ROOT,
    background,
    child_environment,
    has_learned,
    is_alive,
    latest,
    python,
    require_resumable,
    toy,
    until,
)

TRAIN = ["-m", "raylearn.train"]


def addresses(processes):
    found = set()
    for process in processes:
        with suppress(psutil.Error):
            found |= {end.ip for each in process.net_connections() for end in (each.laddr, each.raddr) if end}
    return {getattr(ip := ipaddress.ip_address(text), "ipv4_mapped", None) or ip for text in found}


def test_ray_is_private_and_ctrl_c_leaves_a_resumable_run(tmp_path, tmp_path_factory):
    home, ray_temp = tmp_path / "home", tmp_path_factory.getbasetemp().parent
    home.mkdir()
    (ray_temp / "ray").mkdir(exist_ok=True)
    (ray_temp / "ray/ray_current_cluster").write_text("127.0.0.1:1")
    variables = {"HOME": str(home), "RAY_TMPDIR": str(ray_temp), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"}
    words = ["--env", toy("Witness"), f"env.kwargs.folder={tmp_path}", "output=run", "stop.steps=1e9"]
    with background(
        *TRAIN, *words, "rollout.vector=shared_memory", "evaluation.episodes=0", cwd=tmp_path, **variables
    ) as driver:
        until(lambda: has_learned(tmp_path / "run"), driver)
        until(lambda: "dashboard: http" in (tmp_path / "log").read_text(), driver)
        family = [driver, *driver.children(recursive=True)]
        assert all(address.is_loopback for address in addresses(family))
        url, token = re.search(
            r"dashboard: (http://127.0.0.1:\d+) \(its token is in (.*)\)", (tmp_path / "log").read_text()
        ).groups()
        with pytest.raises(urllib.error.HTTPError, match="401"):
            urllib.request.urlopen(f"{url}/api/jobs/")
        with open(token) as file:
            urllib.request.urlopen(
                urllib.request.Request(f"{url}/api/jobs/", headers={"Authorization": f"Bearer {file.read().strip()}"})
            )
        # Ray asks for its cloud provider only where its home lacks this file.
        (dashboard,) = [
            process for process in family if any(word.endswith("dashboard.py") for word in process.cmdline())
        ]
        assert os.path.isfile(os.path.join(dashboard.environ()["HOME"], "ray_bootstrap_config.yaml"))
        os.killpg(driver.pid, signal.SIGINT)
        assert driver.wait() == 130
        until(lambda: not any(map(is_alive, family)))
    assert list(home.iterdir()) == []
    assert {path.read_text().split()[0] for path in tmp_path.glob("witness-*")} == {str(home)}
    assert "Traceback" not in (tmp_path / "log").read_text()
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert (summary["stopped_by"], summary["steps"]) == ("signal", latest(tmp_path / "run")["steps"])
    resumed = raylearn.run(
        {"output": tmp_path / "run", "runtime": "local", "stop": {"steps": summary["steps"] + 2048}}, resume=True
    )
    assert resumed.summary["updates"] > summary["updates"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_other_signals_leave_a_resumable_run_and_nothing_else(tmp_path, number):
    shared_before = set(os.listdir("/dev/shm"))
    words = [
        ROOT / "configs/cartpole_a3c.yaml",
        "a3c.sharing=memory",
        "output=run",
        "stop.score=null",
        "stop.steps=1e9",
    ]
    words += ["ray.dashboard=false", *["checkpoint.every_seconds=0.01"] * (number == signal.SIGKILL)]
    with background(*TRAIN, *words, cwd=tmp_path) as driver:
        until(lambda: has_learned(tmp_path / "run"), driver)
        if number == signal.SIGKILL:
            until(lambda: list(tmp_path.glob("run/checkpoints/step-*")), driver)
        family = driver.children(recursive=True)
        # After SIGKILL, Ray's own agents take a minute to notice.
        agents = {process for process in family if number == signal.SIGKILL and "Agent" in process.cmdline()[0]}
        if number == signal.SIGHUP:  # a closed terminal sends it to all
            os.killpg(driver.pid, number)
        elif number == signal.SIGTERM:  # Slurm and systemd send it to every process, in no particular order
            for process in [*family, driver]:
                with suppress(psutil.NoSuchProcess):
                    process.terminate()
        else:
            driver.send_signal(number)
        assert driver.wait() == (-9 if number == signal.SIGKILL else 128 + number)
        until(lambda: not any(map(is_alive, set(family) - agents)))
        for agent in filter(is_alive, agents):
            agent.kill()
    assert "did not answer" not in (tmp_path / "log").read_text()
    assert set(os.listdir("/dev/shm")) <= shared_before
    require_resumable(tmp_path / "run")


def test_sigterm_while_ray_starts(tmp_path):
    with background(*TRAIN, "--env", "CartPole-v1", "output=run", cwd=tmp_path) as driver:
        until(lambda: any(child.name() == "gcs_server" for child in driver.children()), driver)
        family = driver.children(recursive=True)
        driver.terminate()
        assert driver.wait() == 143
        until(lambda: not any(map(is_alive, family)))
    assert "Traceback" not in (tmp_path / "log").read_text()
    assert not (tmp_path / "run").exists()


def test_under_uv_run_and_taskset_it_uses_this_environment_and_one_core(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "mine"\nversion = "1"\n')
    command = ["taskset", "-c", str(min(os.sched_getaffinity(0))), Path(sys.executable).with_name("uv"), "run"]
    command += ["--offline", "--no-project", "--python", sys.executable, "python", *TRAIN]
    command += ["--env", "tests.case_envs:Restarter"]  # whose helper must not inherit an actor's signal mask
    command += [
        "algorithm=a3c",
        "stop.steps=160",
        "evaluation.episodes=0",
        "ray.dashboard=false",
        "ray.wait_seconds=60",
    ]
    done = subprocess.run(command, cwd=tmp_path, env=child_environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Workers: 1." in done.stderr


@pytest.mark.slow
def test_the_dashboard_comes_after_ray_would_have_given_up_on_it(tmp_path):
    """Busy cores make it miss Ray's two deadlines. Here both have passed before it begins."""
    deadlines = {"RAY_DASHBOARD_STARTUP_TIMEOUT_S": "0", "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT": "0"}
    script = """if True:
        import signal
        from raylearn.core.logging import show_messages
        from raylearn.runtime.ray.cluster import connected
        from raylearn.runtime.settings import RaySettings

        show_messages()
        with connected(RaySettings(address="local", object_store_bytes=100_000_000)) as head:
            head.open_dashboard()
            while True:
                signal.pause()
        """
    log = tmp_path / "log"
    with background("-c", script, cwd=tmp_path, **deadlines) as driver:
        until(lambda: re.search("Ray dashboard: |could not start", log.read_text()), driver)
    assert "Ray dashboard: http://127.0.0.1" in log.read_text()


def test_a_temp_folder_that_is_too_deep_gets_the_cure(tmp_path):
    (deep := tmp_path / ("x" * 100)).mkdir()
    done = python(*TRAIN, "--env", "CartPole-v1", cwd=tmp_path, TMPDIR=str(deep))
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert "set RAY_TMPDIR to a short path" in done.stderr


def test_a_script_trains_its_own_classes_after_a_big_tensor_operation(tmp_path):
    (tmp_path / "script.py").write_text(
        """if True:
        import gymnasium, raylearn, torch
        from raylearn.policy.scoring import score_run
        from tests.toy_envs import Bandit

        class Mine(Bandit):
            pass

        class Greedy(raylearn.exploration.EpsilonGreedy):
            pass

        class OwnDQN(raylearn.algorithms.DQN):
            class Settings(raylearn.algorithms.DQN.Settings):
                note: str = ""

        torch.ones(1000, 1000) @ torch.ones(1000, 1000)  # starts OpenMP's threads
        gymnasium.register("Mine-v0", entry_point="__main__:Mine")
        shared = {"stop.steps": 4000, "ray.dashboard": False, "rollout.workers": 1, "evaluation.episodes": 0}
        for config in (
            {"env": "Mine-v0", "algorithm": OwnDQN, "exploration": "__main__:Greedy", "rollout.block_steps": 256},
            {"env": Mine, "algorithm": "a3c", "learner.lr": 0.01, "rollout.vector": "shared_memory"},
        ):
            result = raylearn.run({**shared, **config})
            print(score_run(str(result.path), checkpoint="latest").mean, result.summary["restarts"])
        """
    )
    done = python("script.py", cwd=tmp_path)
    assert done.stdout.splitlines() == ["1.0 0"] * 2, done.stderr


def test_too_many_cpus_and_a_dead_address_are_refused_quickly(tmp_path):
    done = python(*TRAIN, "--env", "CartPole-v1", "resources.worker.CPU=999", "ray.dashboard=false", cwd=tmp_path)
    assert done.returncode == 2
    assert re.search(r"resources.worker: with worker-0, the actors need 999 CPU, and Ray has \d+ CPU", done.stderr)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        done = python(*TRAIN, "--env", "CartPole-v1", f"ray.address=127.0.0.1:{unused.getsockname()[1]}", cwd=tmp_path)
    assert (done.returncode, "cannot join the Ray cluster" in done.stderr) == (2, True)
    assert list(tmp_path.glob("runs/*")) == []
