"""What the defaults may know about a run: its inputs, its actions and its budget."""

import math
from dataclasses import replace

from gymnasium import spaces

from raylearn.algorithms.base import Facts
from raylearn.algorithms.sizing import within
from raylearn.config.schema import DEFAULT_STEPS, Config
from raylearn.core.actions import ActionSpec, TooManyActionsError
from raylearn.core.errors import SettingError, suggest
from raylearn.core.observations import ObservationSpec, looks_like_grid, looks_like_picture
from raylearn.core.spaces import leaf_spaces
from raylearn.envs.probe import EnvDescription
from raylearn.envs.trial import TrialResult

_SLOW_STEP_SECONDS = 0.005
_USUAL_STEPS_PER_SECOND = 10_000
_FIRST_MINUTES_SECONDS = 600
_USUAL_MOST_WORKERS = 8
_FEWEST_STEPS_PER_ENV = 4000


def with_images(config: Config, description: EnvDescription) -> Config:
    """With `model.images` checked, or else chosen."""
    model, by_shape = config.model, ObservationSpec(description.observation_space)
    if model.conv is None and model.residual is None:
        images = [*filter(looks_like_picture, by_shape.images)] or filter(looks_like_grid, by_shape.images)
        model = model.with_defaults(images=[leaf.name for leaf in images])
    shapes = {leaf.name: leaf.space.shape for leaf in (*by_shape.numbers, *by_shape.images)}
    for name in model.images or ():
        if name not in shapes:
            raise SettingError("model.images", f"the observation has no numeric leaf {name!r}{suggest(name, shapes)}")
        if not 2 <= len(shapes[name]) <= 4:
            raise SettingError("model.images", f"{name!r} has the shape {shapes[name]}; an image has 2 to 4 axes")
    return config.model_copy(update={"model": model})


def obstacle_to_default(config: Config, description: EnvDescription) -> str:
    """If no algorithm was named: what keeps the default one from this run, in words."""
    if "algorithm" in config.model_fields_set:
        return ""
    if _has_continuous_actions(description):
        return "continuous actions"
    try:
        ActionSpec(description.action_space, ObservationSpec(description.observation_space), joint=True)
    except TooManyActionsError:
        return "so many combinations of actions"
    return ""


def default_steps(config: Config) -> int:
    """The budget of a run that has none. Each of many envs should still get through some episodes."""
    return max(DEFAULT_STEPS, _FEWEST_STEPS_PER_ENV * config.rollout.envs_per_worker)


def facts_of(config: Config, description: EnvDescription, cores: int, trial: TrialResult) -> Facts:
    step_seconds, moving_share = config.env.step_seconds or 0.0, 0.0 if config.deterministic else trial.moving_share
    rollout, model, stop = config.rollout, config.model, config.stop
    observations = ObservationSpec(description.observation_space, model.images)
    timed_steps = stop.seconds and stop.seconds * _USUAL_STEPS_PER_SECOND * within(1, rollout.envs_per_worker / 100, 10)
    facts = Facts(
        steps=math.ceil(min(filter(None, (stop.steps, timed_steps)), default=default_steps(config))),
        is_slow=step_seconds > _SLOW_STEP_SECONDS,
        step_seconds=step_seconds,
        moving_share=moving_share,
        has_images=bool(observations.images),
        has_grids_only=bool(observations.images) and all(map(looks_like_grid, observations.images)),
        has_plain_convolutions=bool(observations.images) and not model.encoder and not model.residual,
        has_own_encoder=bool(model.encoder),
        pixels=sum(leaf.size for leaf in observations.images),
        can_standardize=bool(observations.numbers) and not model.encoder,
        feature_width=observations.feature_width,
        has_continuous_actions=_has_continuous_actions(description),
        is_recurrent=bool(model.lstm),
        can_be_compiled=model.can_be_compiled(observations),
        cores=cores,
        workers=rollout.workers if "workers" in rollout.model_fields_set else None,
        starts_trained=bool(config.init_from or config.demonstrations.source),
        shards=config.replay.shards,
        envs_per_worker=rollout.envs_per_worker if "envs_per_worker" in rollout.model_fields_set else None,
        is_batched=bool(description.batched_copies),
    )
    if not facts.is_slow:
        return facts
    at_once = 1 if config.runtime == "local" else facts.workers or min(cores, _USUAL_MOST_WORKERS)
    seconds = min(stop.seconds or math.inf, _FIRST_MINUTES_SECONDS)
    return replace(facts, steps=min(facts.steps, math.ceil(at_once * seconds / step_seconds)))


def _has_continuous_actions(description: EnvDescription) -> bool:
    return any(isinstance(part, spaces.Box) for _, part in leaf_spaces(description.action_space, "action"))
