"""The GPU's tests, and three workloads beside Stable-Baselines3: `gpu.py [--peers PYTHON]`, from the checkout's root.

It needs the `dev` extra and `pip install stable-baselines3`, and no network. Each part has a time limit, and the limits
add up to under eight minutes. `--device cpu --scale 0.1` tries the script itself on a machine without a GPU.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time

import torch

ROOT = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
PONG = "PongNoFrameskip-v4"
TEST_LIMIT_SECONDS, START_SECONDS = 100, 25
TRAINING_SECONDS = {"pong-ppo": 60, "pong-dqn": 20, "sac": 10}


def ours(workload, device, seconds):
    """On Pong these are the defaults that a user gets. Only PPO is evaluated, until it reaches +20."""
    from common import trained

    sac = "algorithm=sac model.hidden=[256,256] learner.batch_size=256 replay.samples_per_insert=256 replay.warmup=256"
    env, settings = {
        "pong-ppo": (PONG, "algorithm=ppo stop.steps=3e6 stop.score=20 evaluation.every_steps=1e5"),
        "pong-dqn": (PONG, "algorithm=dqn stop.steps=3e6 evaluation.episodes=0"),
        "sac": ("Pendulum-v1", f"{sac} rollout.block_steps=64 evaluation.episodes=0"),
    }[workload]
    settings += f" learner.device={device} stop.seconds={seconds} evaluation.max_episode_steps=2500"
    with trained({"env": env}, *settings.split()) as result:
        summary = result.summary
    rates = {f"{name}_per_second": round(summary[name] / summary["train_seconds"]) for name in ("steps", "updates")}
    return rates | {name: summary[name] for name in ("best_score", "train_seconds", "startup_seconds", "busy")}


def stable_baselines3(workload, device, seconds):
    """With a process for each core's env, and the sizes of minibatch that raylearn takes on a GPU."""
    import stable_baselines3 as sb3
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack

    if workload == "sac":
        model = sb3.SAC("MlpPolicy", "Pendulum-v1", device=device)
    else:
        count, forked = len(os.sched_getaffinity(0)), {"start_method": "fork"}
        envs = VecFrameStack(
            make_atari_env(f"ale_py:{PONG}", count, 0, vec_env_cls=SubprocVecEnv, vec_env_kwargs=forked), 4
        )
        if workload == "pong-ppo":
            model = sb3.PPO("CnnPolicy", envs, 5e-4, n_steps=128, batch_size=64 * count, n_epochs=4, device=device)
        else:
            sizes = {"batch_size": 256, "train_freq": max(1, 32 // count), "gradient_steps": max(1, count // 32)}
            model = sb3.DQN("CnnPolicy", envs, 5e-4, buffer_size=100_000, device=device, **sizes)
    began_at = time.monotonic()
    model.learn(10**9, lambda *_: time.monotonic() < began_at + seconds)
    scores = [episode["r"] for episode in model.ep_info_buffer][-10:]
    steps_per_second = round(model.num_timesteps / (time.monotonic() - began_at))
    model.env.close()
    return {"steps_per_second": steps_per_second, "training_score": sum(scores) / len(scores) if scores else None}


def last_line(command, limit_seconds):
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=ROOT, start_new_session=True) as process:
        try:
            printed = process.communicate(timeout=limit_seconds)[0]
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            return f"FAILED: cut off after {limit_seconds:g} s"
    return f"FAILED:\n{printed}" if process.returncode else printed.splitlines()[-1]


def compare(arguments):
    chosen = ["-m", "gpu"] if arguments.device == "cuda" else ["-k", "graphs and cpu"]
    tests = [sys.executable, "-m", "pytest", "-q", "-n", "auto", "tests/test_gpu.py", *chosen]
    lines = [f"tests: {last_line(tests, TEST_LIMIT_SECONDS)}"]
    print(lines[-1], flush=True)
    for workload, seconds in TRAINING_SECONDS.items():
        for side, python in (("ours", sys.executable), ("stable_baselines3", arguments.peers)):
            command = [python, __file__, "--one", side, workload, "--device", arguments.device]
            limit_seconds = seconds + START_SECONDS * (1.5 if side == "ours" else 1)
            lines.append(f"{workload}, {side}: {last_line([*command, '--scale', str(arguments.scale)], limit_seconds)}")
            print(lines[-1], flush=True)
    return any("FAILED" in line for line in lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", default=sys.executable, help="a Python that has Stable-Baselines3")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--scale", type=float, default=1.0, help="the share of the training times to use")
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.one:
        side, workload = arguments.one
        measure = {"ours": ours, "stable_baselines3": stable_baselines3}[side]
        print(json.dumps(measure(workload, arguments.device, TRAINING_SECONDS[workload] * arguments.scale)))
    elif arguments.device == "cuda" and not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU")
    else:
        sys.exit(compare(arguments))
