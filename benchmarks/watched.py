"""A run in a process of its own, whose rows another can watch. As a program: `watched.py key=value ...`."""

import json
import subprocess
import sys
import threading
import time
from contextlib import suppress

import psutil

ALGORITHMS = ("dqn", "a3c", "ppo", "impala")
CARTPOLE = ["env.id=CartPole-v1", "stop.steps=1e12", "rollout.workers=2", "evaluation.every_steps=5000"]


class WatchedRun:
    def __init__(self, settings, prefix=(), environment=None):
        command = [*prefix, sys.executable, __file__, *settings]
        self.process = psutil.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment
        )
        self.rows, self.messages = [], []
        self.reader = threading.Thread(target=self._read, daemon=True)
        self.reader.start()

    def _read(self):
        for line in self.process.stdout:
            if line.startswith('{"steps"'):
                with suppress(ValueError):
                    self.rows.append({**json.loads(line), "seen_at": time.monotonic()})
            else:
                self.messages.append(line)

    def until(self, condition, seconds=120):
        deadline = time.monotonic() + seconds
        while not (self.rows and condition(self.rows[-1])):
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError("the run ended or stood still:\n" + "".join(self.messages[-30:]))
            time.sleep(0.05)
        return self.rows[-1]

    def until_it_learns(self):
        before = self.until(lambda row: True)
        return self.until(lambda row: row["samples"] > before["samples"] and row["steps"] > before["steps"])

    def longest_stall(self, since):
        """In seconds, between rows that show both new steps and new samples."""
        rows = [row for row in self.rows if row["seen_at"] >= since]
        last, longest = {**rows[0], "seen_at": since}, 0.0
        for row in rows:
            if row["steps"] > last["steps"] and row["samples"] > last["samples"]:
                last, longest = row, max(longest, row["seen_at"] - last["seen_at"])
        return longest


def actors(root, role):
    """The running processes of a role, under this one."""
    found = []
    for process in root.children(recursive=True):
        with suppress(psutil.Error):
            is_running = process.status() not in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
            if is_running and " ".join(process.cmdline()).startswith(f"ray::{role.capitalize()}"):
                found.append(process)
    return found


def main():
    import raylearn
    from raylearn._command import exit_status

    class Printer(raylearn.Callback):
        def on_metrics(self, row):
            print(json.dumps(row), flush=True)

    config = raylearn.load_config({}, *sys.argv[1:])
    return exit_status(lambda: raylearn.run(config, callbacks=[Printer()], resume="if_exists"))


if __name__ == "__main__":
    sys.exit(main())
