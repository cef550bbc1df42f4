"""Refusing combinations of settings that cannot work, before anything expensive starts."""

import cloudpickle

from raylearn.algorithms.built_in import BUILT_IN
from raylearn.algorithms.parts import Parts, Plan
from raylearn.config.schema import Config
from raylearn.core.errors import SettingError, blaming, blaming_code, describe
from raylearn.envs.batched.making import checked
from raylearn.envs.constructing import EnvIdentity
from raylearn.envs.vector.native import make_native
from raylearn.evaluation.gif import check_rendering
from raylearn.exploration.base import Exploration
from raylearn.learning.objective import make_engine
from raylearn.models.pictures import conv_geometries
from raylearn.planning.sizes import check_memory
from raylearn.process.machine import keeping_directory
from raylearn.records.messages import Clock
from raylearn.replay.storage import require_memory


def check_combinations(config: Config, plan: Plan) -> None:
    rollout, model, inputs = config.rollout, config.model, [task.model.observations for task in plan.tasks]
    has_numbers, has_images = any(each.has_numbers for each in inputs), any(each.images for each in inputs)
    evaluates, is_hosted = config.evaluation.episodes, rollout.is_hosted
    needs_evaluation = "needs evaluation, but evaluation.episodes is 0"
    needs_host = "needs rollout.vector: subprocess, shared_memory or ray"
    # A key, whether it is in use, whether it can work, and why not.
    rules = [
        ("stop.score", config.stop.score is not None, evaluates, needs_evaluation),
        ("evaluation.require", config.evaluation.require, evaluates, needs_evaluation),
        ("evaluation.video", config.evaluation.video, evaluates, needs_evaluation),
        (
            "model.normalize_observations",
            model.normalize_observations,
            has_numbers and not model.encoder,
            "applies to numeric leaves that are no images, under the built-in encoder; there are none",
        ),
        (
            "model.conv",
            model.conv is not None,
            has_images and not model.encoder,
            "applies to images under the built-in encoder; there are none",
        ),
        (
            "model.normalize_images",
            model.normalize_images,
            has_images and not model.encoder,
            "applies to images under the built-in encoder; there are none",
        ),
        (
            "model.residual",
            model.residual is not None,
            has_images and not model.encoder and model.conv is None,
            "applies to images under the built-in encoder, in place of model.conv",
        ),
        (
            "env.schedules",
            config.env.schedules,
            rollout.vector != "native" or plan.task.env.is_batched,
            "cannot reach into a native vector env",
        ),
        (
            "env.previous_action",
            config.env.previous_action,
            not model.choose_from,
            "would be a row's number, which means nothing to model.choose_from; mark that row by a feature",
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
        (
            "learner.replicas",
            config.learner.replicas > 1,
            config.runtime == "ray",
            "replicas work at the same time, which needs runtime: ray",
        ),
    ]
    for key, is_used, can_work, cause in rules:
        if is_used and not can_work:
            raise SettingError(key, cause)


def check_exploration(config: Config, plan: Plan, parts: Parts) -> Exploration:
    """Returns an instance of the strategy."""
    with blaming("exploration"):
        # A framework that the user named is loaded now, to find a missing extra.
        strategy = plan.task.make_exploration(0 if config.exploration.framework else None)
        parts.check_exploration(strategy)
    return strategy


def check_budget(config: Config, plan: Plan, parts: Parts) -> None:
    """Refuses a new run that is too short to learn anything. Imitating demonstrations is learning too."""
    first, steps = parts.first_update(plan), config.stop.steps
    # Every env plays the last step, so a run may end a little later than it was told to.
    overshoot = config.rollout.workers * config.rollout.envs_per_worker - 1
    if steps is None or config.demonstrations.source is not None:
        return
    if not parts.head.can_learn_from(plan.task.make_exploration(None), steps + overshoot):
        cause = f"is {steps:,}, and nothing would be learned, since all of it is the warm-up of the exploration"
        raise SettingError("stop.steps", f"{cause}; raise it, or lower exploration.random_steps")
    if steps + overshoot < first.fewest_steps:
        cause = f"is {steps:,}, and nothing would be learned, since the first update needs {first.steps:,} steps"
        raise SettingError("stop.steps", f"{cause}; raise it, or {first.cure}")


def check_portable(config: Config, plan: Plan) -> None:
    """What a script or a notebook has defined reaches other processes only as a pickle."""
    if config.runtime == "local" and not config.rollout.is_hosted:
        return
    sent: dict[str, object] = {f"env.kwargs.{name}": value for name, value in config.env.kwargs.items()}
    sent |= {"env.wrappers": config.env.wrappers, "env.id": plan.task.env, "evaluation.env": config.evaluation.env}
    sent |= {"model.encoder": plan.task.model, "exploration": plan.task.exploration, "algorithm": plan}
    for key, value in sent.items():
        try:
            cloudpickle.dumps(value)
        except Exception as error:
            cure = "Create that part in the constructor, or move the code to a file and name it as file.py:Name"
            raise SettingError(key, f"cannot be sent to other processes ({describe(error)}). {cure}") from error


@keeping_directory()
def check_by_trying(config: Config, plan: Plan, parts: Parts, on_this_machine: bool) -> None:
    """The checks that are slow, or that hold only if the actors will run on this machine."""
    if on_this_machine:
        check_memory(config, plan, parts)
    for task in plan.tasks:
        for leaf in task.model.observations.images if config.model.conv else ():
            conv_geometries(leaf, config.model.conv)
        if config.model.encoder:
            from raylearn.models.model import Model

            Model(task.model)
    if config.algorithm not in BUILT_IN:
        _try_loss(plan, parts)
    if config.evaluation.video:
        with blaming("evaluation.video"):
            check_rendering(plan.task.env, EnvIdentity())
    if config.rollout.vector == "native" and not plan.task.env.is_batched:
        with blaming("rollout.vector"):
            checked(make_native(plan.task.env, 1)).close()
    if on_this_machine and parts.has_replay:
        with blaming("replay.capacity"):
            require_memory(config.replay.capacity, sum(_replay_step_bytes(own, parts) for own in plan.by_policy))
    for key, device in (("learner.device", config.learner.device), ("rollout.device", config.rollout.device)):
        if on_this_machine and device not in ("auto", "cpu"):
            from raylearn.models.devices import choose_device  # loads PyTorch

            choose_device(device, key)


def _replay_step_bytes(plan: Plan, parts: Parts) -> int:
    """A set counts once, since a step mostly shares it with the one that led to it."""
    step_bytes = parts.replay_layout(plan).least_bytes_each
    if plan.task.model.observations.sets:
        step_bytes += plan.set_bytes
    return step_bytes


def _try_loss(plan: Plan, parts: Parts) -> None:
    settings = plan.learner.model_copy(update={"device": "cpu", "replicas": 1})
    with blaming_code("algorithm", "its loss fails on a trial batch"):
        metrics = make_engine(plan.task, settings, parts.objective).rehearse(
            parts.trial_batch(plan.task), settings.rule(Clock(0))
        )
    parts.check_metrics(metrics)
