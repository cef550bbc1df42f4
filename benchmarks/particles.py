"""Two of mpe2's tasks, beside RLlib's PPO: `particles.py PEERS_PYTHON`.

RLlib trains for a fixed time from its command. raylearn's command then gets `stop.seconds`, so that it ends within a
third of that time, and its best checkpoint plays the same fresh games.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time

from common import ROOT, quiet_ray_environment

from raylearn.policy.scoring import score_run

TASKS = ["simple_spread_v4", "simple_speaker_listener_v4"]
GAMES = 200
START_AND_END_SECONDS = 29


def peer(python, task, seed, seconds):
    command = [python, ROOT / "benchmarks/rllib_agents.py", task, str(seed), str(seconds)]
    done = subprocess.run(command, env=quiet_ray_environment(), capture_output=True, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def ours(task, seed, seconds):
    with tempfile.TemporaryDirectory() as folder:
        words = [f"stop.seconds={seconds - START_AND_END_SECONDS}", f"seed={seed}", f"output={folder}/run"]
        command, began_at = [sys.executable, "-m", "raylearn.train", "--env", f"mpe2.{task}:parallel_env"], time.time()
        subprocess.run([*command, *words], capture_output=True, check=True)
        line = {"seconds": round(time.time() - began_at, 1)}
        scores = score_run(f"{folder}/run", episode_count=GAMES)
        return line | {"steps": scores.checkpoint_steps, "score": scores.mean}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("--tasks", nargs="*", default=TASKS)
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2])
    parser.add_argument("--seconds", type=float, default=120, help="RLlib's time")
    arguments = parser.parse_args()
    for task in arguments.tasks:
        for seed in arguments.seeds:
            theirs = peer(arguments.python, task, seed, arguments.seconds)
            print(
                f"{task}, seed {seed}: RLlib {theirs}, raylearn {ours(task, seed, arguments.seconds / 3)}", flush=True
            )
