"""What checkpoints with 1 GB of replay cost a run: the longest pause in its steps, and the driver's memory."""

import os
import tempfile
import threading
import time
from pathlib import Path

import gymnasium
import numpy as np
import psutil
from common import trained

import raylearn

WIDTH, CAPACITY = 5000, 100_000  # two observations of bytes in each transition
SNAPSHOTS, EVERY_SECONDS = 3, 30


class Stamping(gymnasium.Env):
    """The first copy writes down when it is stepped."""

    observation_space = gymnasium.spaces.Box(0, 255, (WIDTH,), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, stamps, env_index):
        self.file = None if env_index else os.open(stamps, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.noise = self.np_random.integers(256, size=WIDTH, dtype=np.uint8)
        return self.noise, {}

    def step(self, action):
        if self.file:
            os.write(self.file, f"{time.monotonic()}\n".encode())
        return self.noise, float(action), self.np_random.random() < 0.02, False, {}


class Watch(raylearn.Callback):
    """From the first checkpoint until the last snapshot is whole."""

    def __init__(self):
        self.folder = self.calm_until = self.full_at = self.began_at = self.ended_at = self.bytes_before = None
        self.peak_bytes, self.snapshot_bytes = 0, 0
        threading.Thread(target=self._read_memory, daemon=True).start()

    def _read_memory(self):
        while self.ended_at is None:
            self.peak_bytes = max(self.peak_bytes, psutil.Process().memory_info().rss)
            time.sleep(0.01)

    def on_metrics(self, row):
        if self.began_at is None and row["train_seconds"] < EVERY_SECONDS - 1:
            self.full_at = self.full_at or (row["replay_size"] == CAPACITY and time.monotonic())
            self.calm_until, self.bytes_before = time.monotonic(), psutil.Process().memory_info().rss
        if self.folder and (last := self.folder / f"replay-{SNAPSHOTS:06d}" / "manifest.safetensors").exists():
            self.ended_at = self.ended_at or time.monotonic()
            self.snapshot_bytes = sum(path.stat().st_size for path in last.parent.iterdir())
        return self.ended_at is not None

    def on_checkpoint(self, path):
        self.folder, self.began_at = path.parent, self.began_at or time.monotonic()


if __name__ == "__main__":
    watch = Watch()
    with tempfile.TemporaryDirectory() as folder:
        stamps = Path(folder, "stamps")
        settings = [
            f"replay.capacity={CAPACITY}",
            "replay.samples_per_insert=1",
            "model.hidden=[16]",
            "stop.steps=1e12",
        ]
        settings += [f"checkpoint.every_seconds={EVERY_SECONDS}", "checkpoint.replay=true", "evaluation.episodes=0"]
        settings += ["rollout.workers=1", "rollout.block_steps=256"]
        with trained({"env": {"id": Stamping, "kwargs": {"stamps": str(stamps)}}}, *settings, callbacks=[watch]):
            times = np.loadtxt(stamps)
    assert watch.full_at, "replay was not full before the first checkpoint"
    for name, start, end in (
        ("before any", watch.full_at, watch.calm_until),
        ("with", watch.calm_until, watch.ended_at),
    ):
        within = times[(times > start) & (times < end)]
        print(f"longest pause {name} checkpoints: {np.diff([start, *within, end]).max():.2f} s")
    print(f"{SNAPSHOTS} snapshots of {watch.snapshot_bytes / 1e6:,.0f} MB")
    print(f"the driver grew by at most {(watch.peak_bytes - watch.bytes_before) / 1e6:.0f} MB")
