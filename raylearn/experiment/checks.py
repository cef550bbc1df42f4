"""Refusing combinations of settings that cannot work, before anything expensive starts."""

import numpy as np

from raylearn.algorithms.base import Algorithm, Plan
from raylearn.core.errors import SettingError, blaming
from raylearn.envs.vector.native import NativeVectorEnv
from raylearn.experiment.config import Config
from raylearn.exploration.base import Exploration
from raylearn.replay.storage import require_memory
from raylearn.rollout.gif import check_rendering


def check_combinations(config: Config, plan: Plan) -> None:
    rollout, model, observations = config.rollout, config.model, plan.task.model.observations
    evaluates, is_hosted = config.evaluation.episodes, rollout.vector not in ("inline", "native")
    needs_evaluation = "needs evaluation, but evaluation.episodes is 0"
    needs_host = "needs rollout.vector: subprocess, shared_memory or ray"
    # A key, whether it is in use, whether it can work, and why not.
    rules = [
        ("stop.score", config.stop.score is not None, evaluates, needs_evaluation),
        ("evaluation.video", config.evaluation.video, evaluates, needs_evaluation),
        (
            "model.normalize_observations",
            model.normalize_observations,
            observations.numbers and not model.encoder,
            "applies to numeric leaves that are no images, under the built-in encoder; there are none",
        ),
        (
            "model.conv",
            model.conv is not None,
            observations.images and not model.encoder,
            "applies to images under the built-in encoder; there are none",
        ),
        ("model.encoder_kwargs", model.encoder_kwargs, model.encoder, "needs model.encoder"),
        ("rollout.processes", rollout.processes, is_hosted, needs_host),
        ("rollout.ready_envs", rollout.ready_envs, is_hosted, needs_host),
        (
            "rollout.ready_envs",
            rollout.ready_envs,
            (rollout.ready_envs or 0) <= rollout.envs_per_worker,
            f"is above envs_per_worker ({rollout.envs_per_worker})",
        ),
        ("deterministic", config.deterministic, not rollout.ready_envs, "rollout.ready_envs reads the clock"),
        ("rollout.ready_timeout_seconds", rollout.ready_timeout_seconds, rollout.ready_envs, "needs ready_envs"),
        ("resources.env", config.resources.env, rollout.vector == "ray", "needs rollout.vector: ray"),
        ("rollout.vector", rollout.vector == "ray", config.runtime == "ray", "ray needs runtime: ray"),
    ]
    for key, is_used, can_work, cause in rules:
        if is_used and not can_work:
            raise SettingError(key, cause)


def check_exploration(config: Config, plan: Plan, algorithm: Algorithm) -> Exploration:
    """Returns an instance of the strategy."""
    with blaming("exploration"):
        # A framework that the user named is loaded now, to find a missing extra.
        strategy = plan.task.make_exploration(0 if config.exploration.framework else None)
        if config.model.lstm and strategy.perturb(np.zeros(1, np.float32)) is not None:
            raise SettingError("type", "perturbed weights would need an LSTM state of their own")
        algorithm.check_exploration(strategy)
    return strategy


def check_by_trying(config: Config, plan: Plan, algorithm: Algorithm, on_this_machine: bool) -> None:
    """The checks that are slow, or that hold only if the actors will run on this machine."""
    if config.model.encoder or config.model.conv:
        from raylearn.models.model import Model

        Model(plan.task.model)
    if config.evaluation.video:
        with blaming("evaluation.video"):
            check_rendering(plan.task.env)
    if config.rollout.vector == "native":
        with blaming("rollout.vector"):
            NativeVectorEnv(plan.task.env, 1).close()
    if on_this_machine and "replay" not in algorithm.ignores:
        with blaming("replay.capacity"):
            require_memory(config.replay.capacity, plan.transition_bytes)
    if on_this_machine and config.learner.device not in ("auto", "cpu"):
        from raylearn.algorithms.dqn.torch_updater import choose_device

        choose_device(config.learner.device)
