"""Faults on three Ray nodes that share no network stack and no files: `nodes.py [FLOW ...]`. Prints a Markdown table.

Each node has namespaces of its own, joined by a bridge. This needs root and iproute2, and must itself run in a
network that has nothing but loopback, as under `unshare --net`. The driver is on the head, and the learner on
one of the others.
"""

import itertools
import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from common import ROOT
from watched import CARTPOLE, WatchedRun, actors

RESULTS = ROOT / "benchmarks/results/nodes.json"
FLOWS = {
    "dqn": ["algorithm=dqn"],
    "a3c": ["algorithm=a3c"],
    "ppo": ["algorithm=ppo"],
    "replicas": ["algorithm=dqn", "learner.replicas=2", "learner.updates_per_call=32"],
}
SETTINGS = [*CARTPOLE, "checkpoint.every_seconds=5", "faults.timeout_seconds=10", "resources.learner.away=1"]
BRIEF_CUT_SECONDS = 4
HEAD = "10.77.0.1:6379"
TOKEN = secrets.token_hex()


def ip(*words, prefix=()):
    subprocess.run([*prefix, "ip", *map(str, words)], check=True)


class Node:
    numbers = itertools.count(1)

    def __init__(self, home):
        number = next(self.numbers)
        self.link, address = f"link{number}", f"10.77.0.{number}"
        setup = (
            f"mount -t tmpfs none {home} && mount -t tmpfs none /dev/shm && echo {{}} >{home}/ray_bootstrap_config.yaml"
        )
        isolated = ["unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
        self.holder = psutil.Popen(
            [*isolated, "sh", "-c", f"{setup} && echo && sleep infinity"],
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self.holder.stdout.readline()
        (self.init,) = self.holder.children()
        self.enter = ["nsenter", f"--target={self.init.pid}", "--net", "--mount", "--pid", f"--wd={ROOT}"]
        self.environment = {**os.environ, "HOME": home, "TMPDIR": home, "RAY_TMPDIR": home, "RAY_AUTH_TOKEN": TOKEN}
        self.environment |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1", "RAY_USAGE_STATS_ENABLED": "0"}
        ip("link", "add", self.link, "master", "bridge0", "type", "veth", "peer", "eth0", "netns", self.init.pid)
        ip("address", "add", f"{address}/24", "dev", "eth0", prefix=self.enter)
        for device in ("lo", "eth0"):
            ip("link", "set", device, "up", prefix=self.enter)
        self.connect(True)
        role = (
            ["--head", "--include-dashboard=false"] if number == 1 else [f"--address={HEAD}", '--resources={"away": 1}']
        )
        command = [*self.enter, Path(sys.executable).with_name("ray"), "start", *role, f"--node-ip-address={address}"]
        command += ["--num-cpus=1", "--object-store-memory=200000000"]
        subprocess.run(command, env=self.environment, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def connect(self, is_connected):
        """Without the bridge, packets vanish and nothing tells the node why."""
        ip("link", "set", self.link, *(["master", "bridge0", "up"] if is_connected else ["nomaster"]))

    def destroy(self):
        with suppress(psutil.Error):
            self.init.kill()
        self.holder.wait()


def faults(flow, others, home):
    """Each is caused before it is yielded, with whether an actor must be replaced, and cleared up after."""
    roles = ["worker", "learner", "evaluator", *["replay"] * (flow == "dqn")] if flow != "replicas" else ["learner"]
    for role in roles:
        victim = actors(psutil.Process(), role)[-1]
        victim.suspend()
        yield f"a frozen {role}", True
        with suppress(psutil.Error):
            victim.kill()
    actors(psutil.Process(), "learner")[-1].kill()
    yield "a killed learner", True

    def learners_node():
        return next(node for node in others if actors(node.init, "learner"))

    node = learners_node()
    node.connect(False)
    time.sleep(BRIEF_CUT_SECONDS)
    node.connect(True)
    yield f"the learner's link cut for {BRIEF_CUT_SECONDS} s", False
    for name, is_cut in (("the learner's link cut for good", True), ("the learner's node lost", False)):
        if flow == "replicas":  # they need two nodes besides the head
            others.append(Node(home))
        node = learners_node()
        node.connect(False) if is_cut else node.destroy()
        yield name, True
        node.destroy()
        others.remove(node)
        if flow != "replicas":
            others.append(Node(home))


def stalls(flow, head, others, home):
    settings = [*SETTINGS, *FLOWS[flow], f"ray.address={HEAD}", f"output={home}/{flow}"]
    run = WatchedRun(settings, head.enter, head.environment)
    try:
        before = run.until(lambda row: row["train_seconds"] > 6)
        for name, is_replaced in faults(flow, others, home):
            since = time.monotonic() - (0 if is_replaced else BRIEF_CUT_SECONDS)
            run.until(lambda row, restarts=before["restarts"] + is_replaced: row["restarts"] >= restarts, 300)
            for _ in range(8):
                run.until_it_learns()
            yield name, round(run.longest_stall(since), 1)
            time.sleep(6)  # for a checkpoint, and for replacements that the run did not wait for
            before = run.until_it_learns()
    finally:
        for process in run.process.children():
            process.terminate()
        run.process.wait()


def measure(flows, results):
    if set(psutil.net_if_addrs()) - {"lo"}:
        sys.exit("this network has more than loopback; run it under `unshare --net`")
    ip("link", "add", "bridge0", "up", "type", "bridge")
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        head, others = Node(home), []
        try:
            others += [Node(home), Node(home)]
            for flow in flows:
                results[flow] = {}
                for name, seconds in stalls(flow, head, others, home):
                    print(flow, name, seconds, file=sys.stderr, flush=True)
                    results[flow][name] = seconds
                    RESULTS.write_text(json.dumps(results, indent=1) + "\n")
        finally:
            for node in [head, *others]:
                node.destroy()


if __name__ == "__main__":
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    measure(sys.argv[1:] or FLOWS, results)
    print("| longest stall, s | " + " | ".join(results) + " |\n" + "| --- " * (1 + len(results)) + "|")
    for name in dict.fromkeys(name for each in results.values() for name in each):
        print(f"| {name} | " + " | ".join(str(each.get(name, "")) for each in results.values()) + " |")
