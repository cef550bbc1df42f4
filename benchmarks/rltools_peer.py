"""One measurement of RLtools: `rltools_peer.py NAME THREADS` prints its rate. Runs in the peers' environment.

It is apart from the other peers, since it cannot share a process with PyTorch. It needs g++ and OpenBLAS.
"""

import os
import sys
import time
from functools import partial

import gymnasium
import numpy as np
from tasks import pendulum, serve


class Torque(gymnasium.ActionWrapper):
    """RLtools acts within ±1. This costs less than Gymnasium's RescaleAction."""

    def __init__(self):
        super().__init__(pendulum())
        self.action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)

    def step(self, action):
        return self.env.step(2 * action)


def rate(algorithm, steps_per_call, first_calls, calls, **settings):
    """Compiling and the first calls are not timed."""
    import rltools

    build = getattr(rltools, algorithm)
    state = build(Torque, enable_evaluation=False, enable_blas=True, EPISODE_STEP_LIMIT=200, **settings).State(0)
    for _ in range(first_calls):
        state.step()
    started = time.perf_counter()
    for _ in range(calls):
        state.step()
    return calls * steps_per_call / (time.perf_counter() - started)


PPO = {"N_ENVIRONMENTS": 16, "ON_POLICY_RUNNER_STEPS_PER_ENV": 128, "N_EPOCHS": 10, "BATCH_SIZE": 64}
WIDE = {"ACTOR_HIDDEN_DIM": 256, "CRITIC_HIDDEN_DIM": 256, "ACTOR_BATCH_SIZE": 256, "CRITIC_BATCH_SIZE": 256}
MEASUREMENTS = {
    "rltools-ppo-pendulum": partial(rate, "PPO", 16 * 128, 2, 150, TOTAL_STEP_LIMIT=10**6, **PPO),
    # 64×64, a batch of 100 and an update a step are its defaults.
    "rltools-sac-small": partial(rate, "SAC", 1, 200, 25_000, STEP_LIMIT=100_000),
    "rltools-sac-wide": partial(rate, "SAC", 1, 600, 1500, STEP_LIMIT=100_000, **WIDE),
}

if __name__ == "__main__":
    os.environ["OPENBLAS_NUM_THREADS"] = sys.argv[2]
    serve(MEASUREMENTS)
