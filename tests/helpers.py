"""What many tests need."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import psutil

import raylearn
from raylearn.config.layers import Layers
from raylearn.planning.placement import Machine
from raylearn.planning.planner import resolve
from raylearn.records.messages import Clock
from raylearn.runtime.calls import Payload
from raylearn.store.checkpoints import Checkpoints
from raylearn.training.preparing import prepare
from raylearn.trial.trying import look_at_env

ROOT = Path(__file__).parent.parent
BRIEFEST = ["stop.steps=200", "replay.warmup=0", "evaluation.episodes=1", "evaluation.confirm_steps=0"]
BRIEFEST += ["evaluation.max_episode_steps=20"]
"""For a test that needs a run, and not what it has learned."""


def toy(name):
    return f"tests.toy_envs:{name}"


def untidy(name, /, **kwargs):
    return {"id": f"tests.untidy_envs:{name}", "kwargs": kwargs}


def case(name, /, **kwargs):
    return {"id": f"tests.case_envs:{name}", "kwargs": kwargs}


def applied(name, /, **kwargs):
    return {"id": f"tests.applied_envs:{name}", "kwargs": kwargs}


def resume(result, *overrides, **options):
    config = raylearn.load_config(result.path / "config.yaml", *overrides)
    return raylearn.run(config, resume=True, **options)


def make_config(env, *overrides, **values):
    return raylearn.load_config({"env": env, "runtime": "local", **values}, *overrides)


def make_plan(env, *overrides, **values):
    return planned(make_config(env, *overrides, **values)).plan


def planned(config, cores=2, **found):
    """The resolved config, without playing the env. `found` stands in for what that would add to its `EnvInfo`."""
    return resolve(config, replace(look_at_env(config), **found), Machine(cores))


def tried(env, *overrides, **values):
    """The resolved config, after a trial of the env."""
    with ExitStack() as stack:
        return prepare(Layers().add(make_config(env, *overrides, **values)), None, 2, stack).resolved


def weights_of(learner):
    return learner.weights().weights.content


def work(worker, weights, steps):
    (result,) = worker.work([Payload(weights)], steps, Clock(0))
    return result


def recorded(worker):
    """A list that gets each experience of the worker's first policy from now on."""
    played, collect = [], worker.collect

    def recording(*arguments, **options):
        each = collect(*arguments, **options)
        played.append(each[0])
        return each

    worker.collect = recording
    return played


def teach(learner, *worked):
    return learner.learn([each.block for each in worked], [each.stats for each in worked], Clock(0))


def matching(kind):
    return {"id": toy("Matching"), "kwargs": {"kind": kind}}


def latest(run):
    return Checkpoints(Path(run)).latest()


def rows(run):
    return [json.loads(line) for line in (Path(run) / "metrics.jsonl").read_text().splitlines()]


def fresh_mean(run, episodes=50, **options):
    from raylearn.policy.scoring import score_run

    return score_run(str(run), episode_count=episodes, **options).mean


def child_environment(**variables):
    return {**os.environ, "PYTHONPATH": str(ROOT), **variables}


def python(*arguments, cwd, **variables):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=child_environment(**variables), capture_output=True, text=True)


def _heed_terminal_signals():
    """Under nohup, or as a shell's background job, the tests would pass on that these are ignored."""
    for number in (signal.SIGHUP, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)


@contextmanager
def background(*arguments, cwd, **variables):
    """A Python process in its own group, whose output goes to `cwd/log`. Killed at the end, with its children."""
    with open(Path(cwd) / "log", "w") as log:
        process = psutil.Popen(
            [sys.executable, *map(str, arguments)],
            cwd=cwd,
            env=child_environment(**variables),
            stdout=log,
            stderr=log,
            start_new_session=True,
            preexec_fn=_heed_terminal_signals,
        )
    try:
        yield process
    finally:
        with suppress(psutil.Error):
            for member in [*process.children(recursive=True), process]:
                with suppress(psutil.Error):
                    member.kill()
        process.wait()


def until(condition, process=None):
    """Poll for a condition; the test's own timeout bounds the wait."""
    while not (value := condition()):
        assert process is None or process.poll() is None, "the process ended early"
        time.sleep(0.05)
    return value


def is_alive(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def actor_processes():
    """Process ids by actor name, without the run's prefix."""
    import ray

    alive = [actor for actor in ray._private.state.actors().values() if actor["State"] == "ALIVE"]
    return {actor["Name"].partition("/")[2]: actor["Pid"] for actor in alive}


def kill_actor(name):
    os.kill(until(lambda: actor_processes().get(name)), signal.SIGKILL)


class Killer(raylearn.Callback):
    """After each checkpoint at which the run has recovered and learned more, kills the next victim."""

    def __init__(self, kill, *victims, at_least_steps=0):
        self.kill, self.victims, self.at_least_steps = kill, list(victims), at_least_steps
        self.kills, self.row, self.recovered_at = 0, {}, None

    def on_metrics(self, row):
        self.row = row

    def on_checkpoint(self, path):
        if self.row.get("restarts", -1) < self.kills or self.row["steps"] < self.at_least_steps:
            return False
        self.recovered_at = self.recovered_at or self.row["samples"]
        if self.row["samples"] <= self.recovered_at or not self.victims:
            return not self.victims and self.row["samples"] > self.recovered_at
        self.kill(self.victims.pop(0))
        self.kills, self.recovered_at = self.row["restarts"] + 1, None
        return False


def most_blocks_behind_a_stalled_replay(workers):
    """Each call that waits at the shard has emptied its mailbox, which then fills once more."""
    waiting_calls = 3  # two draws, and one delivery while the learner was busy
    full_mailbox = workers + (workers + 1)  # the most at which workers are still called, and their calls in flight
    return (waiting_calls + 1) * full_mailbox


def require_resumable(run):
    saved = latest(run)
    steps = saved["steps"] + 2048
    summary = raylearn.run({"output": run, "runtime": "local", "stop.steps": steps}, resume=True).summary
    assert summary["steps"] >= steps
    assert summary["updates"] > saved["learners"][0]["weights"]["version"] > 0


def has_learned(run):
    with suppress(OSError, ValueError):
        return any(row["updates"] for row in rows(run))
    return False
