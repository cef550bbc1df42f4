"""What the defaults may know about a run: its inputs, its actions and its budget."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from gymnasium import spaces

from raylearn.algorithms.base import Facts
from raylearn.algorithms.built_in import DEFAULT_ALGORITHM, FRUGAL_ALGORITHM, GENERAL_ALGORITHM
from raylearn.algorithms.sizing import within
from raylearn.config.schema import DEFAULT_STEPS, Config
from raylearn.core.errors import SettingError, suggest
from raylearn.envs.probe import EnvDescription
from raylearn.envs.trial import TrialResult
from raylearn.models.heads import Head
from raylearn.models.set_costs import gradient_bytes
from raylearn.models.spec import ModelSettings, ModelSpec
from raylearn.spaces.actions import ActionSpec, Ranges, TooManyActionsError
from raylearn.spaces.leaves import looks_like_grid, looks_like_picture
from raylearn.spaces.observations import ObservationSpec
from raylearn.spaces.structure import leaf_spaces

_TELLING_TRIAL_STEPS = 500
_YEAR_STEPS = 50_000
_USUAL_STEPS_PER_SECOND = 10_000
_FIRST_MINUTES_SECONDS = 600
_USUAL_MOST_WORKERS = 8
FEWEST_STEPS_PER_ENV = 4000


def leaves_by_shape(config: Config, description: EnvDescription) -> ObservationSpec:
    """The model's inputs, if all that have an image's axes were images."""
    return config.model.model_copy(update={"images": None}).packer(description).observations


def with_images(config: Config, descriptions: Sequence[EnvDescription]) -> Config:
    """With `model.images` checked, or else chosen."""
    model, each = config.model, [leaves_by_shape(config, description) for description in descriptions]
    if model.conv is None and model.residual is None:
        images = [[*filter(looks_like_picture, own.images)] or filter(looks_like_grid, own.images) for own in each]
        model = model.with_defaults(images=[*dict.fromkeys(leaf.name for own in images for leaf in own)])
    shapes = {leaf.name: leaf.space.shape for own in each for leaf in own.numbers}
    shapes |= {leaf.name: leaf.space.shape for own in each for leaf in own.images}
    for name in model.images or ():
        if name not in shapes:
            raise SettingError("model.images", f"the observation has no numeric leaf {name!r}{suggest(name, shapes)}")
        if not 2 <= len(shapes[name]) <= 4:
            raise SettingError("model.images", f"{name!r} has the shape {shapes[name]}; an image has 2 to 4 axes")
    return config.model_copy(update={"model": model})


def settings_for(model: ModelSettings, description: EnvDescription) -> ModelSettings:
    """The settings are one for all policies. This leaves out those for inputs that only other policies have."""
    if not description.is_of_agent:
        return model
    leaves = ObservationSpec(description.observation_space, ()).numbers
    own = model.images and [leaf.name for leaf in leaves if leaf.name in model.images and len(leaf.shape) > 1]
    inputs = model.model_copy(update={"images": own}).packer(description).observations
    changes = {"images": own, "normalize_observations": model.normalize_observations and inputs.has_numbers}
    no_images = {"normalize_images": False, "conv": None, "residual": None}
    return model.model_copy(update=changes | ({} if inputs.images else no_images))


def model_for(model: ModelSettings, description: EnvDescription, head: Head, ranges: Ranges | None) -> ModelSpec:
    spaces = description.observation_space, description.action_space
    return ModelSpec(settings_for(model, description), *spaces, head, ranges, description.state_size)


class AlgorithmChoice(NamedTuple):
    name: str
    reason: str


def chosen_algorithm(config: Config, description: EnvDescription, ranges: Ranges | None) -> AlgorithmChoice | None:
    """The algorithm for a run that names none, unless that is the default one."""
    if "algorithm" in config.model_fields_set:
        return None
    has_settings_for_dqn = bool(config.dqn.model_fields_set or config.replay.model_fields_set)
    if description.is_of_agent and not has_settings_for_dqn:
        return AlgorithmChoice(GENERAL_ALGORITHM, "the env has several agents")
    observations = ObservationSpec(description.observation_space)
    if _has_continuous_actions(description):
        actions = ActionSpec(description.action_space, observations, joint=False, ranges=ranges)
        has_settings_for_ppo = bool(config.model.lstm or config.ppo.model_fields_set)
        if config.env.is_costly and actions.is_bounded and not actions.sizes and not has_settings_for_ppo:
            return AlgorithmChoice(FRUGAL_ALGORITHM, "the env has continuous actions and costly steps")
        return AlgorithmChoice(GENERAL_ALGORITHM, f"{DEFAULT_ALGORITHM} cannot take continuous actions")
    if config.model.choose_from and not has_settings_for_dqn:
        return AlgorithmChoice(GENERAL_ALGORITHM, "the action picks a row of a set")
    try:
        ActionSpec(description.action_space, observations, joint=True)
    except TooManyActionsError:
        return AlgorithmChoice(GENERAL_ALGORITHM, f"{DEFAULT_ALGORITHM} cannot take so many combinations of actions")
    return None


def default_steps(config: Config) -> int:
    """The budget of a run that has none. Each of many envs should still get through some episodes."""
    return max(DEFAULT_STEPS, FEWEST_STEPS_PER_ENV * config.rollout.envs_per_worker)


def facts_of(config: Config, description: EnvDescription, cores: int, trial: TrialResult) -> Facts:
    step_seconds, moving_share = config.env.step_seconds or 0.0, 0.0 if config.deterministic else trial.moving_share
    rollout, model, stop = config.rollout, settings_for(config.model, description), config.stop
    observations = model.packer(description).observations
    timed_steps = stop.seconds and stop.seconds * _USUAL_STEPS_PER_SECOND * within(1, rollout.envs_per_worker / 100, 10)
    steps = math.ceil(min(filter(None, (stop.steps, timed_steps)), default=default_steps(config)))
    outlasted_trial = not trial.has_ended and trial.episode_steps >= _TELLING_TRIAL_STEPS
    facts = Facts(
        steps=steps,
        is_slow=config.env.is_costly,
        step_seconds=step_seconds,
        moving_share=moving_share,
        has_images=bool(observations.images),
        has_grids_only=bool(observations.images) and all(map(looks_like_grid, observations.images)),
        has_plain_convolutions=bool(observations.images) and not model.encoder and not model.residual,
        has_own_encoder=bool(model.encoder),
        pixels=sum(leaf.size for leaf in observations.images),
        can_standardize=observations.has_numbers and not model.encoder,
        feature_width=observations.feature_width,
        set_bytes=trial.set_sizes.packed_bytes,
        set_gradient_bytes=gradient_bytes(model, trial.set_sizes),
        has_continuous_actions=_has_continuous_actions(description),
        is_recurrent=bool(model.lstm),
        can_be_compiled=model.can_be_compiled(observations),
        cores=cores,
        workers=rollout.workers if "workers" in rollout.model_fields_set else None,
        starts_trained=bool(config.init_from or config.demonstrations.source),
        shards=config.replay.shards,
        envs_per_worker=rollout.envs_per_worker if "envs_per_worker" in rollout.model_fields_set else None,
        is_batched=bool(description.batched_copies),
        normalizes_returns=config.learner.normalize_returns,
        budget_steps=steps,
        episode_steps=config.env.episode_steps or (max(_YEAR_STEPS, trial.episode_steps) if outlasted_trial else None),
    )
    if not facts.is_slow:
        return facts
    at_once = 1 if config.runtime == "local" else facts.workers or min(cores, _USUAL_MOST_WORKERS)
    steps = math.ceil(min(steps, at_once * (stop.seconds or math.inf) / step_seconds))
    first_steps = math.ceil(at_once * _FIRST_MINUTES_SECONDS / step_seconds)
    return replace(facts, steps=min(steps, first_steps), budget_steps=steps)


def joint_facts(each: Sequence[Facts]) -> Facts:
    """The defaults are one for all policies, and suit the one with the largest inputs."""
    largest = max(each, key=lambda facts: (facts.pixels, facts.feature_width))
    return replace(
        largest,
        can_standardize=any(facts.can_standardize for facts in each),
        has_continuous_actions=any(facts.has_continuous_actions for facts in each),
        can_be_compiled=all(facts.can_be_compiled for facts in each),
    )


def _has_continuous_actions(description: EnvDescription) -> bool:
    return any(isinstance(part, spaces.Box) for _, part in leaf_spaces(description.action_space, "action"))
