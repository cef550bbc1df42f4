"""One measurement of raylearn: `ours.py NAME` prints its figures."""

from functools import partial

from common import trained
from tasks import serve

from raylearn import Callback

WARM_UP_SECONDS, TIMED_SECONDS = 5, 10
"""Ray's dashboard loads during the warm-up, which is not timed. Neither are the peers' first steps."""


class Timing(Callback):
    """Steps arrive in blocks, so it keeps only the rows that show a new one."""

    def __init__(self):
        self.rows, self.steps = [], 0

    def on_metrics(self, row):
        is_over = row["train_seconds"] >= WARM_UP_SECONDS + TIMED_SECONDS
        if row["train_seconds"] >= WARM_UP_SECONDS and row["steps"] > self.steps and not is_over:
            self.rows.append(row)
        self.steps = row["steps"]
        return is_over

    def growth(self, name):
        return self.rows[-1][name] - self.rows[0][name]


def training(env, overrides):
    source = {"env": env, "evaluation.episodes": 0, "stop.steps": 5e6}
    with trained(source, *overrides.split(), callbacks=[timing := Timing()]) as result:
        return {
            "rate": timing.growth("steps") / timing.growth("train_seconds"),
            "samples_per_insert": timing.growth("samples") / timing.growth("steps"),
            "busy": result.summary["busy"],
        }


DQN = "rollout.workers=1 rollout.envs_per_worker=16 replay.samples_per_insert=16"
DQN += " replay.warmup=1000 dqn.target_every=100 dqn.munchausen=false model.layer_norm=false"
SHORT_BLOCKS = "rollout.block_steps=1024 learner.updates_per_call=256"
"""The defaults of a run with fewer than 500,000 steps."""
A3C = "algorithm=a3c rollout.envs_per_worker=8 a3c.rollout_steps=5 model.activation=tanh"
PPO = "algorithm=ppo rollout.workers=2 rollout.envs_per_worker=8 ppo.rollout_steps=128"
PPO += " ppo.epochs=10 learner.batch_size=64"
RECURRENT = "model.lstm=64 model.hidden=[64] rollout.block_steps=1024 learner.batch_size=128"
SAC = "algorithm=sac sac.n_step=1 rollout.envs_per_worker=16 replay.warmup=0"
SAC += " rollout.block_steps=256 learner.updates_per_call=256"
SAC_SMALL = f"{SAC} model.hidden=[64,64] learner.batch_size=100 replay.samples_per_insert=100"
SAC_WIDE = f"{SAC} model.hidden=[256,256] learner.batch_size=256 replay.samples_per_insert=256"
NATURE = "model.conv=[[32,8,4],[64,4,2],[64,3,1]] model.hidden=[512] model.normalize_images=false"
DQN_PONG = "rollout.workers=1 rollout.envs_per_worker=8 dqn.double=false replay.capacity=20000 replay.warmup=32"
DQN_PONG += f" rollout.block_steps=128 dqn.target_every=1000 learner.batch_size=32 replay.samples_per_insert=8 {NATURE}"
cartpole, pendulum = partial(partial, training, "CartPole-v1"), partial(partial, training, "Pendulum-v1")
MEASUREMENTS = {
    "dqn-small": cartpole(DQN),
    "dqn-small-short-blocks": cartpole(f"{DQN} {SHORT_BLOCKS}"),
    "dqn-small-pytorch": cartpole(f"{DQN} model.compiled=false"),
    "dqn-wide": cartpole(f"{DQN} {SHORT_BLOCKS} model.hidden=[256,256]"),
    "dqn-pixels": partial(training, "PongNoFrameskip-v4", DQN_PONG),
    "a3c-small-memory": cartpole(f"{A3C} a3c.sharing=memory"),
    "a3c-small-learner": cartpole(A3C),
    "ppo-pendulum": pendulum(f"{PPO} model.activation=relu"),
    "ppo-recurrent": cartpole(f"{PPO} {RECURRENT}"),
    "sac-small": pendulum(SAC_SMALL),
    "sac-wide": pendulum(SAC_WIDE),
}

if __name__ == "__main__":
    serve(MEASUREMENTS)
