"""Runs under abuse: `survival.py chaos|sigkill|sigterm|soak`."""

import random
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import ray
from common import ROOT, proportional_bytes, trained
from ray.cluster_utils import Cluster

import raylearn
from raylearn.policy.scoring import score_run
from raylearn.runtime.ray.cluster import environment, private_variables
from raylearn.runtime.ray.internals import private_imports
from raylearn.store.checkpoints import Checkpoints
from raylearn.store.rows import read_rows

CARTPOLE = ROOT / "configs/cartpole_dqn.yaml"
NODE = {"num_cpus": 2, "object_store_memory": 200_000_000}
chance = random.Random(0)


@contextmanager
def cluster():
    with environment(private_variables()[0]), private_imports():
        nodes = Cluster(initialize_head=True, head_node_args=NODE)
        try:
            ray.init(nodes.address, logging_level="error")
            yield nodes
        finally:
            ray.shutdown()
            nodes.shutdown()


class Chaos(raylearn.Callback):
    """Every 2,000 steps, kills a random actor or the second node. Only evaluations of weights from
    after the last kill may end the run."""

    def __init__(self, nodes):
        self.nodes, self.second, self.kills, self.last_step = nodes, nodes.add_node(**NODE), [], 0

    def on_metrics(self, row):
        if len(self.kills) == 20 or row["steps"] < self.last_step + 2000:
            return
        alive = {
            a["Name"].partition("/")[2]: a["Pid"] for a in ray._private.state.actors().values() if a["State"] == "ALIVE"
        }
        victim = chance.choice([*sorted(alive), "node"])
        if victim == "node":
            self.nodes.remove_node(self.second, allow_graceful=False)
            self.second = self.nodes.add_node(**NODE)
        else:
            try:
                psutil.Process(alive[victim]).kill()
            except psutil.NoSuchProcess:
                return  # Ray has yet to notice an earlier kill, and this one does not count
        self.kills.append(victim.partition(".")[0])
        self.last_step = row["steps"]

    def on_evaluation(self, evaluation):
        return len(self.kills) == 20 and evaluation["steps"] > self.last_step and evaluation["mean"] == 500


def chaos():
    with cluster() as nodes:
        monkey = Chaos(nodes)
        settings = ["rollout.workers=2", "checkpoint.every_seconds=1", "stop.score=null", "stop.steps=3e6"]
        with trained(CARTPOLE, *settings, callbacks=[monkey]) as result:
            summary, score = result.summary, score_run(str(result.path), episode_count=100).mean
    print(f"killed: {', '.join(monkey.kills)}; the last at step {monkey.last_step:,}")
    print(f"{summary['restarts']} restarts, {summary['steps']:,} steps; the best scores {score}")


def newest_step(run):
    return max((int(path.stem.partition("-")[2]) for path in run.glob("checkpoints/step-*.safetensors")), default=0)


def sigkill():
    """The driver saves twenty times a second, so many kills land inside a save."""
    good = 0
    with cluster() as nodes, tempfile.TemporaryDirectory() as folder:
        run, saved_steps = Path(folder, "run"), 0
        command = [
            sys.executable,
            "-m",
            "raylearn.train",
            CARTPOLE,
            "--resume-if-exists",
            f"output={run}",
            f"ray.address={nodes.address}",
        ]
        command += ["stop.score=null", "stop.steps=1e9", "checkpoint.every_seconds=0.05"]
        for number in range(21):
            driver = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
            lines = []
            for line in driver.stderr:
                lines.append(line)
                if "steps/s" in line:
                    break
            while driver.poll() is None and newest_step(run) <= saved_steps:
                time.sleep(0.05)
            time.sleep(chance.random())
            driver.send_signal(signal.SIGKILL)
            was_running = driver.wait() == -signal.SIGKILL
            steps, text = [row["steps"] for row in read_rows(run)], "".join(lines)
            resumed = f"Resuming from step {saved_steps:,}:" in text and "Warning" not in text
            before, saved_steps = saved_steps, Checkpoints(run).latest()["steps"]
            checks = [was_running, resumed, saved_steps > before, steps == sorted(set(steps))]
            good += bool(number and all(checks))
            if number and not all(checks):
                print(f"resume {number}: running, resumed, went on, clean curves: {checks}\n{text}")
    print(f"{good} of 20 resumes began at the last checkpoint, warned of nothing, went on, and kept clean curves")


def sigterm():
    """As Slurm and systemd send it: to every process of the job, Ray's included, in no particular order."""
    algorithms = [["algorithm=" + name] for name in ("dqn", "a3c", "ppo", "impala")]
    algorithms += [["algorithm=dqn", "model.lstm=16"], ["algorithm=sac", "env.id=Pendulum-v1"]]
    good, longest_seconds = 0, 0.0
    for number in range(20):
        with tempfile.TemporaryDirectory() as folder:
            run, settings = Path(folder, "run"), algorithms[number % len(algorithms)]
            command = [
                sys.executable,
                "-m",
                "raylearn.train",
                "--env",
                "CartPole-v1",
                "stop.steps=1e9",
                f"output={run}",
            ]
            driver = psutil.Popen([*command, *settings], stderr=subprocess.PIPE, text=True)
            next(line for line in driver.stderr if line.startswith("Training"))
            time.sleep(chance.uniform(0, 6))
            job = [driver, *driver.children(recursive=True)]
            chance.shuffle(job)
            signalled_at = time.monotonic()
            for process in job:
                with suppress(psutil.NoSuchProcess):
                    process.terminate()
            said = driver.communicate(timeout=60)[1]
            longest_seconds = max(longest_seconds, time.monotonic() - signalled_at)
            saved = Checkpoints(run).latest()
            more = {"output": run, "runtime": "local", "stop.steps": saved["steps"] + 20_000, "evaluation.episodes": 0}
            has_learned_on = raylearn.run(more, resume=True).summary["updates"] > saved["learner"]["weights"]["version"]
            checks = [driver.returncode == 143, "Warning" not in said, has_learned_on]
            good += all(checks)
            if not all(checks):
                print(f"{settings}: status 143, no warning, learned on: {checks}\n{said}")
    print(f"{good} of 20 were saved whole and resumed; the slowest exit took {longest_seconds:.1f} s")


class Memory(raylearn.Callback):
    """The heaps and shared memory of the driver and all under it, Ray's own processes included. Mapped
    files are left out: their share changes with whatever else on the machine uses the same libraries."""

    def __init__(self):
        self.readings = []

    def on_metrics(self, row):
        if row.get("replay_size", 0) >= 100_000 and row["train_seconds"] < 899:
            total = proportional_bytes(psutil.Process(), ("Pss_Anon:", "Pss_Shmem:"))
            self.readings.append((row["train_seconds"], total))


def soak():
    memory = Memory()
    with trained(CARTPOLE, "stop.score=null", "stop.steps=null", "stop.seconds=900", callbacks=[memory]) as result:
        print(f"{result.summary['steps']:,} steps")
    (first_seconds, first), (_, last) = memory.readings[0], memory.readings[-1]
    print(
        f"{first / 1e6:,.0f} MB once replay was full (at {first_seconds:.0f} s), "
        f"{last / 1e6:,.0f} MB at the end: {last / first - 1:+.1%}"
    )
    print("MB by minute:", *{int(seconds // 60): round(total / 1e6) for seconds, total in memory.readings}.values())


if __name__ == "__main__":
    {"chaos": chaos, "sigkill": sigkill, "sigterm": sigterm, "soak": soak}[sys.argv[1]]()
