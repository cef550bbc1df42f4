"""Finding the settings that the user has changed, and that do not apply to this run."""

from collections.abc import Iterator

from raylearn.algorithms.parts import Parts, Plan
from raylearn.config.schema import Config
from raylearn.core.errors import SettingError
from raylearn.planning.placement import reserved_gpus
from raylearn.settings.base import Settings
from raylearn.settings.needs import Needs


def check_needs(written: Config, config: Config, plan: Plan) -> list[str]:
    """Returns a warning for each setting whose need this run does not meet, or raises SettingError for it."""
    is_met = _met_needs(config, plan)
    warnings = []
    for key, need in _changed_settings(written):
        if is_met[need]:
            continue
        cause = need.value.format(env=plan.task.env.name)
        if need.is_refused:
            raise SettingError(key, cause)
        warnings.append(f"{key} {cause}")
    return warnings


def _met_needs(config: Config, plan: Plan) -> dict[Needs, bool]:
    env = plan.task.env
    inputs = []
    if not config.model.encoder:
        inputs = [task.model.observations for task in plan.tasks]
    sets = [leaf for own in inputs for leaf in own.sets]
    # `fire_first` is filled in for any env, and whoever turns the preprocessing off has an Atari game.
    is_atari_untouched = not config.env.atari.model_dump(exclude_defaults=True, exclude={"fire_first"})
    return {
        Needs.EVALUATION: config.evaluation.episodes > 0,
        Needs.HOSTED_ENVS: config.rollout.is_hosted,
        Needs.ENVS_ON_RAY: config.rollout.vector == "ray",
        Needs.READY_ENVS: config.rollout.ready_envs is not None,
        Needs.OWN_ENCODER: bool(config.model.encoder),
        Needs.IMAGES: any(own.images for own in inputs),
        Needs.SEVERAL_AGENTS: env.layout.has_agents,
        Needs.SELF_PLAY: bool(config.agents.self_play),
        Needs.SET: bool(sets),
        Needs.GRAPH: any(leaf.layout.edges for leaf in sets),
        Needs.ATARI: env.is_atari or not config.env.atari.preprocess or is_atari_untouched,
        Needs.DEMONSTRATIONS: "source" in config.demonstrations.model_fields_set,
        Needs.LOGS: config.logs.source is not None,
        Needs.EVALUATION_IN_TRAINING: config.evaluation.episodes > 0,
        Needs.RAY: config.runtime == "ray",
        Needs.RAY_RESOURCES: config.runtime == "ray",
    }


def _changed_settings(settings: Settings, prefix: str = "") -> Iterator[tuple[str, Needs]]:
    """The keys that do not have the schema's default, each with a need that it declares."""
    changed = settings.model_dump(exclude_defaults=True)
    for name, field in type(settings).model_fields.items():
        if name not in changed or changed[name] == {}:
            continue
        value = getattr(settings, name)
        for need in field.metadata:
            if need is Needs.SEVERAL_AGENTS and isinstance(value, Settings):  # its message has to name one key
                yield f"{prefix}{name}.{next(iter(changed[name]))}", need
            elif isinstance(need, Needs):
                yield prefix + name, need
        if isinstance(value, Settings):
            yield from _changed_settings(value, f"{prefix}{name}.")


def unused_by_algorithm(written: Config, config: Config, plan: Plan, parts: Parts, ignored: list[str]) -> list[str]:
    """Returns a warning for each setting that the user wrote, and that the algorithm has no use for."""
    given = written.given()
    warnings = [f"{key} has no effect on {plan.algorithm_name}" for key in sorted(ignored) if _is_written(given, key)]
    if reserved_gpus(config) and (parts.learns_in_workers or config.learner.device == "cpu"):
        warnings.append("resources.learner.GPU has no effect on learning, which this run does on CPUs")
    if (plan.learner.threads or 1) > 1 and parts.objective.is_compiled(plan.task, plan.learner):
        cure = "model.compiled=false uses PyTorch and its threads"
        warnings.append(f"learner.threads has no effect on compiled kernels; {cure}")
    return warnings


def _is_written(given: object, key: str) -> bool:
    for name in key.split("."):
        if not isinstance(given, dict):
            return False
        given = given.get(name)
    return given not in (None, {})
