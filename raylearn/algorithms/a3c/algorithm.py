"""A3C's defaults, limits and parts."""

import math
import sys
from functools import partial
from typing import Any

from raylearn.algorithms.a3c.learner import A3CLearner
from raylearn.algorithms.a3c.settings import A3CSettings
from raylearn.algorithms.a3c.worker import A3CWorker
from raylearn.algorithms.base import Algorithm, Plan, Situation
from raylearn.core.errors import SettingError
from raylearn.dataflow.flow import Flow, Setting
from raylearn.dataflow.gradients import GradientFlow
from raylearn.exploration.base import Exploration
from raylearn.exploration.wrapper import Wrapper
from raylearn.models.spec import Head


class A3C(Algorithm):
    section = "a3c"
    Settings = A3CSettings
    default_exploration = "stochastic_sampling"
    learns_in_workers = True
    ignores = ("replay", "checkpoint.replay", "resources.replay", "learner.batch_size", "learner.updates_per_call")

    def head(self, own: A3CSettings) -> Head:
        return "actor_critic"

    def defaults(self, situation: Situation) -> dict[str, dict[str, Any]]:
        workers = situation.workers or min(16, situation.cores)
        learner = {"lr": 7e-4, "optimizer_epsilon": 1e-5, "max_grad_norm": 0.5}
        a3c = {"max_staleness": max(64, 16 * workers)}
        in_memory = situation.own.sharing == "memory"
        if situation.observations.images:
            return {
                "rollout": {"workers": workers, "block_steps": 1024 if in_memory else 1},
                "model": {"hidden": [512]},
                "learner": learner,
                "a3c": {**a3c, "entropy_weight": 0.01},
            }
        return {
            "rollout": {"workers": workers, "block_steps": 2048 if in_memory else 160},
            "model": {"activation": "tanh", "separate_value": not situation.is_recurrent},
            "learner": learner,
            "a3c": a3c,
        }

    def check(self, plan: Plan, runtime: str) -> None:
        task, model = plan.task, plan.task.model.settings
        if plan.own.sharing == "memory":
            if task.deterministic:
                cause = "updates without locks race each other, so they cannot be deterministic; use learner"
                raise SettingError("a3c.sharing", cause)
            if sys.platform != "linux":
                raise SettingError("a3c.sharing", "memory needs Linux; use learner")
        if plan.learner.replicas > 1:
            raise SettingError("learner.replicas", "A3C's workers compute the gradients; add workers instead")
        if plan.learner.device not in ("auto", "cpu"):
            raise SettingError("learner.device", "A3C's workers compute the gradients, on their CPUs")
        if task.rollout.ready_envs:
            raise SettingError("rollout.ready_envs", "A3C's rollouts need a worker's envs to step together")
        if model.lstm and model.separate_value:
            raise SettingError("model.separate_value", "policy and value share the LSTM; leave this out")

    def check_exploration(self, strategy: Exploration) -> None:
        if not strategy.covers_policy(math.inf):
            while isinstance(strategy, Wrapper):
                strategy = strategy.inner
            raise SettingError(
                "type",
                f"{type(strategy).__name__} gives some of the policy's actions no chance, so no importance "
                "weight can make A3C's gradient valid; use it with dqn, or choose another strategy",
            )

    def make_flow(self, plan: Plan, setting: Setting) -> Flow:
        rollout, in_memory = plan.task.rollout, plan.own.sharing == "memory"
        steps = plan.task.block_steps(plan.own.rollout_steps)
        worker, learner = partial(A3CWorker, plan), partial(A3CLearner, plan)
        # Weights that lack several of a worker's own gradients would have it make the same corrections twice.
        sends_several = not in_memory and steps > plan.own.rollout_steps * rollout.envs_per_worker
        return GradientFlow(setting, worker, learner, rollout.workers, steps, in_memory, 0 if sends_several else 2)
