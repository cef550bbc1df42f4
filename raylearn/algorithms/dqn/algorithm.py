"""DQN's defaults, limits and parts."""

from functools import partial
from typing import Any

from raylearn.algorithms.base import Algorithm, Plan, Situation
from raylearn.algorithms.dqn.learner import DQNLearner
from raylearn.algorithms.dqn.settings import DQNSettings
from raylearn.algorithms.dqn.worker import DQNWorker
from raylearn.core.errors import SettingError
from raylearn.dataflow.flow import Flow, Setting
from raylearn.dataflow.replayed import ReplayFlow, Sizes
from raylearn.models.spec import Head
from raylearn.replay.shard import ReplayShard

_BLOCK_BYTES = 32 << 20


class DQN(Algorithm):
    section = "dqn"
    Settings = DQNSettings
    default_exploration = "per_worker_epsilon_greedy"
    ignores = ("model.separate_value",)

    def head(self, own: DQNSettings) -> Head:
        return "dueling_q" if own.dueling else "q"

    def defaults(self, situation: Situation) -> dict[str, dict[str, Any]]:
        workers = situation.workers or min(32, max(1, situation.cores - 3))
        rollout = {"workers": workers, "envs_per_worker": max(2, 16 // workers)}
        if situation.observations.images:
            return {
                "rollout": {**rollout, "block_steps": 128},
                "model": {"hidden": [512]},
                "learner": {"lr": 1e-4, "batch_size": 32, "updates_per_call": 8},
                "replay": {"samples_per_insert": 8},
                "dqn": {"target_every": 1000},
            }
        minibatch_bytes = 64 * 2 * 4 * situation.observations.feature_width
        updates = min(256 if situation.is_perceptron else 64, max(1, _BLOCK_BYTES // minibatch_bytes))
        return {
            "rollout": {**rollout, "block_steps": min(1024, max(128, 2048 // workers))},
            "learner": {"updates_per_call": updates},
        }

    def check(self, plan: Plan, runtime: str) -> None:
        task, replay, learner = plan.task, plan.replay, plan.learner
        if task.model.actions.reals:
            cause = f"dqn needs discrete actions, but {task.env.name} has {task.model.action_space}"
            raise SettingError("algorithm", f"{cause}; use a3c")
        if task.model.settings.lstm:
            raise SettingError("model.lstm", "DQN replays single transitions, so it cannot train an LSTM; use a3c")
        for key, value in (("replay.warmup", replay.warmup), ("learner.batch_size", learner.batch_size)):
            if value > replay.capacity:
                cause = f"{value:,} is above replay.capacity ({replay.capacity:,}), so learning could never start"
                raise SettingError(key, cause)
        if replay.shards > replay.capacity:
            raise SettingError("replay.shards", f"is above replay.capacity ({replay.capacity:,})")
        if task.stacks_frames and replay.shards > task.rollout.workers:
            cause = "a worker's stacked frames all go to one shard, so there must be at least as many workers"
            raise SettingError("replay.shards", cause)
        if learner.replicas > learner.batch_size:
            raise SettingError("learner.replicas", f"is above learner.batch_size ({learner.batch_size})")
        if learner.replicas > 1 and runtime != "ray":
            raise SettingError("learner.replicas", "replicas work at the same time, which needs runtime: ray")

    def make_flow(self, plan: Plan, setting: Setting) -> Flow:
        task, learner = plan.task, plan.learner
        sizes = Sizes(
            workers=task.rollout.workers,
            replicas=learner.replicas,
            block_steps=task.block_steps(),
            batch_size=learner.batch_size,
            updates_per_call=learner.updates_per_call,
            pin_workers=task.stacks_frames,
        )
        shard = partial(ReplayShard, plan.replay, task.model.observations, task.stacks_frames)
        return ReplayFlow(setting, partial(DQNWorker, plan), partial(DQNLearner, plan), shard, plan.replay, sizes)
