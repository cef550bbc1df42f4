"""From resolved settings to the task of each policy, with its model and its exploration strategy."""

from typing import Any

from raylearn.algorithms.parts import Parts
from raylearn.config.schema import Config
from raylearn.core.errors import blaming
from raylearn.core.seeding import derive_seed
from raylearn.exploration.base import Exploration, strategy_class
from raylearn.exploration.wrapper import Wrapper
from raylearn.models.heads import ActorCriticHead
from raylearn.models.spec import ModelSpec
from raylearn.planning.bounds import bounds_of, stretches_of
from raylearn.planning.placement import Machine, shares_gpu
from raylearn.planning.sizes import check_sizes
from raylearn.process.machine import allowed_threads, usable_cores
from raylearn.rollout.task import Task
from raylearn.settings import plugins
from raylearn.trial.info import EnvInfo
from raylearn.trial.inputs import model_for

Section = dict[str, Any]
"""An `exploration` section, or that of a strategy inside a wrapper."""


def make_tasks(
    config: Config, info: EnvInfo, parts: Parts, exploration: Section, machine: Machine, learner_device: str, steps: int
) -> list[Task]:
    models = _models(config, info, parts)
    rollout = config.rollout
    if rollout.device == "auto" and not shares_gpu(config, learner_device):
        rollout = rollout.model_copy(update={"device": "cpu"})
    if pairing_obstacle(config, parts, info.env.layout.has_agents):
        rollout = rollout.model_copy(update={"paired_envs": 1})
    sparring_rule = None
    if config.demonstrations.has_rule and info.env.roster.is_competitive:
        sparring_rule = plugins.portable(config.demonstrations.source, "demonstrations.source")
    usual_framework = "torch"
    if models[0].is_compiled:
        usual_framework = "numpy"
    wait_seconds = pool_share = 0.0
    if machine.can_grow:
        wait_seconds = config.ray.wait_seconds
    if config.agents.self_play:
        pool_share = config.agents.pool_share
    seeds = [config.seed, *(derive_seed(config.seed, "policy", number) for number in range(1, len(models)))]
    return [
        Task(
            policy=name,
            env=info.env,
            model=model,
            rollout=rollout,
            exploration=exploration,
            framework=config.exploration.framework or usual_framework,
            gamma=config.learner.gamma,
            normalizes_returns=config.learner.normalize_returns,
            seed=seed,
            deterministic=config.deterministic,
            cores=min(machine.cores, usable_cores()),
            most_threads=min(machine.cores, allowed_threads()),
            resources_per_env=config.resources.env,
            timeout_seconds=config.faults.timeout_seconds,
            wait_seconds=wait_seconds,
            pool_share=pool_share,
            sparring_rule=sparring_rule,
            bounds=bounds_of(config.evaluation.require, info.limits.sightings),
            stretches=stretches_of(config, info, steps),
            elapsed_key=config.env.elapsed_key,
        )
        for name, model, seed in zip(info.env.roster.policies, models, seeds)
    ]


def pairing_obstacle(config: Config, parts: Parts, has_agents: bool) -> str:
    """Says where `rollout.paired_envs` cannot work, if this run is such a case."""
    if not isinstance(parts.head, ActorCriticHead):
        return "without policy gradients"
    if has_agents:
        return "with several agents"
    if config.rollout.vector != "inline":
        return "unless rollout.vector is inline"
    return ""


def _models(config: Config, info: EnvInfo, parts: Parts) -> list[ModelSpec]:
    settings = config.model.model_copy(update={"encoder": plugins.portable(config.model.encoder, "model.encoder")})
    models = []
    for view, ranges in zip(info.env.policy_views, info.ranges):
        model = model_for(settings, view, parts.head, ranges.as_setting)
        with blaming("env.id"):
            parts.check_actions(model)
        check_sizes(config, model)
        models.append(model)
    return models


def chosen_exploration(config: Config, own_strategy: str | Section, own_defaults: Section) -> Section:
    """The algorithm's `own_defaults` hold only for its own strategy."""
    written = {"type": config.exploration.type, **(config.exploration.model_extra or {})}
    if written["type"] in (None, own_strategy):
        written = own_defaults | written
    if isinstance(own_strategy, str):
        own_strategy = {"type": own_strategy}
    with blaming("exploration"):
        return _completed(written, own_strategy)


def _completed(exploration: object, own_strategy: Section) -> Section:
    """Fills in the algorithm's own strategy, inside wrappers too, and makes the classes portable."""
    if not isinstance(exploration, dict):
        return _completed({"type": exploration}, own_strategy)
    if not exploration.get("type"):
        exploration = {**own_strategy, **exploration, "type": own_strategy["type"]}
    completed = {**exploration, "type": plugins.portable(exploration["type"], "type")}
    if issubclass(strategy_class(exploration["type"]), Wrapper):
        with blaming("inner"):
            completed["inner"] = _completed(exploration.get("inner"), own_strategy)
    return completed


def described_exploration(exploration: Section, strategy: Exploration) -> Section:
    """With every setting that the strategy uses, for the stored config."""
    described = {"type": plugins.name_of(exploration["type"]), **strategy.settings.model_dump()}
    if isinstance(strategy, Wrapper):
        described["inner"] = described_exploration(exploration["inner"], strategy.inner)
    return described
