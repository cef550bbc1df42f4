"""One measurement of raylearn: `ours.py NAME` prints its figures."""

from functools import partial

from common import trained
from tasks import serve


def training(env, overrides):
    with trained({"env": env, "evaluation": {"episodes": 0}}, *overrides.split()) as result:
        summary = result.summary
    return {
        "rate": summary["steps"] / summary["train_seconds"],
        "samples_per_insert": summary.get("samples_per_insert"),
        "busy": summary["busy"],
    }


DQN = "rollout.workers=1 rollout.envs_per_worker=16 rollout.block_steps=1024 replay.samples_per_insert=16"
DQN += " replay.warmup=1000 dqn.target_every=100 dqn.munchausen=false model.layer_norm=false"
LONG_BLOCKS = "rollout.block_steps=4096 learner.updates_per_call=1024"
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
    "dqn-small": cartpole(f"{DQN} stop.steps=4e5"),
    "dqn-small-long-blocks": cartpole(f"{DQN} {LONG_BLOCKS} stop.steps=4e5"),
    "dqn-small-pytorch": cartpole(f"{DQN} stop.steps=4e4 model.compiled=false"),
    "dqn-wide": cartpole(f"{DQN} stop.steps=6e4 model.hidden=[256,256]"),
    "dqn-pixels": partial(training, "PongNoFrameskip-v4", f"{DQN_PONG} stop.steps=3000"),
    "a3c-small-memory": cartpole(f"{A3C} stop.steps=3e5 a3c.sharing=memory"),
    "a3c-small-learner": cartpole(f"{A3C} stop.steps=1.5e5"),
    "ppo-pendulum": pendulum(f"{PPO} model.activation=relu stop.steps=512000"),
    "ppo-recurrent": cartpole(f"{PPO} {RECURRENT} stop.steps=102400"),
    "sac-small": pendulum(f"{SAC_SMALL} stop.steps=4e4"),
    "sac-wide": pendulum(f"{SAC_WIDE} stop.steps=3072"),
}

if __name__ == "__main__":
    serve(MEASUREMENTS)
