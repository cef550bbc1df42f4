"""Refusing combinations of settings that cannot work, before anything expensive starts."""

import cloudpickle

from raylearn.algorithms.built_in import BUILT_IN
from raylearn.algorithms.logged import Logged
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
from raylearn.settings import plugins
from raylearn.settings.needs import Needs


def check_source_of_steps(config: Config, parts: Parts, logged_steps: int) -> None:
    name = plugins.name_of(config.algorithm)
    if isinstance(parts, Logged) and config.has_env:
        raise SettingError("algorithm", f"{name} learns from logs alone. To go on in an env, use init_from")
    if not config.has_env and not isinstance(parts, Logged):
        raise SettingError("algorithm", f"{name} needs an env to try its actions in; leave this out for logs alone")
    if not config.has_env and config.replay.capacity < logged_steps:
        raise SettingError(
            "replay.capacity", f"should be at least {logged_steps:,}, the steps of the log to learn from"
        )


def check_combinations(config: Config, plan: Plan) -> None:
    """These are the conflicts that no single field can declare as its `Needs`."""
    rollout, model = config.rollout, config.model
    inputs = [task.model.observations for task in plan.tasks]
    if model.normalize_observations and (model.encoder or not any(own.has_numbers for own in inputs)):
        cause = "applies to numeric leaves that are no images, under the built-in encoder; there are none"
        raise SettingError("model.normalize_observations", cause)
    if model.normalize_images and (model.encoder or not any(own.images for own in inputs)):
        raise SettingError("model.normalize_images", Needs.IMAGES.value)
    if model.residual is not None and model.conv is not None:
        raise SettingError("model.residual", "applies to images under the built-in encoder, in place of model.conv")
    if config.env.schedules and plan.task.steps_native_twin:
        raise SettingError("env.schedules", "cannot reach into a native vector env")
    if config.env.previous_action and model.choose_from:
        cause = "would be a row's number, which means nothing to model.choose_from; mark that row by a feature"
        raise SettingError("env.previous_action", cause)
    if (rollout.ready_envs or 0) > rollout.envs_per_worker:
        raise SettingError("rollout.ready_envs", f"is above envs_per_worker ({rollout.envs_per_worker})")
    if config.deterministic and rollout.ready_envs:
        raise SettingError("deterministic", "rollout.ready_envs reads the clock")
    if config.runtime == "local" and rollout.vector == "ray":
        raise SettingError("rollout.vector", "ray needs runtime: ray")
    if config.runtime == "local" and config.learner.replicas > 1:
        raise SettingError("learner.replicas", "replicas work at the same time, which needs runtime: ray")


def check_exploration(config: Config, plan: Plan, parts: Parts) -> Exploration:
    """Returns an instance of the strategy."""
    with blaming("exploration"):
        if config.exploration.framework:  # a worker's instance loads it, which finds a missing extra
            strategy = plan.task.make_exploration(worker=0)
        else:
            strategy = plan.task.make_exploration(worker=None)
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
        if config.model.conv:
            for leaf in task.model.observations.images:
                conv_geometries(leaf, config.model.conv)
        if config.model.encoder:
            from raylearn.models.model import Model

            Model(task.model)
    if config.algorithm not in BUILT_IN:
        _try_loss(plan, parts)
    if config.evaluation.video:
        with blaming("evaluation.video"):
            check_rendering(plan.task.env, EnvIdentity())
    if plan.task.steps_native_twin:
        with blaming("rollout.vector"):
            checked(make_native(plan.task.env, 1)).close()
    if on_this_machine and parts.has_replay:
        with blaming("replay.capacity" if config.has_env else "logs.source"):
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
