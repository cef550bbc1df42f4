"""What the defaults may know about a run, and the algorithm of a run that names none."""

from dataclasses import replace
from typing import NamedTuple

from gymnasium import spaces

from raylearn.algorithms.base import Facts
from raylearn.algorithms.built_in import DEFAULT_ALGORITHM, FRUGAL_ALGORITHM, GENERAL_ALGORITHM, LOGS_ALGORITHM
from raylearn.envs.layout import View
from raylearn.models.set_costs import gradient_bytes
from raylearn.rollout.pairing import FEWEST_PAIRED_STEPS
from raylearn.spaces.actions import ActionSpec, TooManyActionsError
from raylearn.spaces.leaves import looks_like_grid
from raylearn.spaces.observations import ObservationSpec
from raylearn.spaces.structure import leaf_spaces
from raylearn.trial.allowance import RunSize
from raylearn.trial.info import Measurements
from raylearn.trial.inputs import settings_for

_FEW_STEPS = 250_000
_CLEAR_LUCK = 0.2
_REPLAYED_STEP_SECONDS = 2e-4  # about what SAC spends on learning from a step


class AlgorithmChoice(NamedTuple):
    name: str
    reason: str


def chosen_algorithm(size: RunSize) -> AlgorithmChoice | None:
    """The algorithm for a run that names none, unless that is the default one."""
    config, info = size.config, size.info
    if "algorithm" in config.model_fields_set:
        return None
    if not config.has_env:
        return AlgorithmChoice(LOGS_ALGORITHM, "the run has logs and no env")
    has_settings_for_dqn = bool(config.dqn.model_fields_set or config.replay.model_fields_set)
    if info.env.layout.has_agents and not has_settings_for_dqn:
        return AlgorithmChoice(GENERAL_ALGORITHM, "the env has several agents")
    view = info.env.policy_views[0]
    observations = ObservationSpec(view.observation_space)
    if _has_continuous_actions(view):
        actions = ActionSpec(view.action_space, observations, joint=False, ranges=info.ranges[0].as_setting)
        has_settings_for_ppo = bool(config.model.lstm or config.ppo.model_fields_set)
        is_possible = actions.is_bounded and not actions.sizes and not has_settings_for_ppo
        if is_possible and (reason := _reason_to_replay(size, has_images=bool(observations.images))):
            return AlgorithmChoice(FRUGAL_ALGORITHM, f"the env has continuous actions and {reason}")
        return AlgorithmChoice(GENERAL_ALGORITHM, f"{DEFAULT_ALGORITHM} cannot take continuous actions")
    if config.model.critic_only and not has_settings_for_dqn:
        return AlgorithmChoice(GENERAL_ALGORITHM, "some of the observation is for a critic")
    if config.model.choose_from and not has_settings_for_dqn:
        return AlgorithmChoice(GENERAL_ALGORITHM, "the action picks a row of a set")
    if _has_shared_luck(size) and not has_settings_for_dqn:
        return AlgorithmChoice(GENERAL_ALGORITHM, "much of the reward is luck that paired envs can cancel")
    try:
        ActionSpec(view.action_space, observations, joint=True)
    except TooManyActionsError:
        return AlgorithmChoice(GENERAL_ALGORITHM, f"{DEFAULT_ALGORITHM} cannot take so many combinations of actions")
    return None


def _has_shared_luck(size: RunSize) -> bool:
    """Episodes stay paired best where they are equally long. PPO also needs more steps than DQN does."""
    timing, rollout = size.info.timing, size.config.rollout
    is_possible = rollout.vector == "inline" and rollout.envs_per_worker >= 4 and size.budget_steps >= _FEW_STEPS
    return is_possible and timing.shared_luck > _CLEAR_LUCK and not timing.actions_decide_length


def _reason_to_replay(size: RunSize, has_images: bool) -> str:
    """SAC needs several times fewer steps than PPO, and spends more time on each. So the dearer a step is, the larger
    is the budget up to which SAC is ahead."""
    if size.config.env.is_costly:
        return "costly steps"
    if size.info.env.layout.has_goals:
        return "goals, which replay can learn from in hindsight"
    if has_images or size.info.env.layout.steps_together:
        return ""
    if size.budget_steps <= _FEW_STEPS * (1 + size.step_seconds / _REPLAYED_STEP_SECONDS):
        return "too few steps for ppo"
    return ""


def facts_of(size: RunSize) -> Facts:
    """The defaults are one for all policies, and suit the one with the largest inputs."""
    each = [_facts_of_policy(size, view) for view in size.info.env.policy_views]
    return replace(
        max(each, key=lambda facts: (facts.pixels, facts.feature_width)),
        can_standardize=any(facts.can_standardize for facts in each),
        has_continuous_actions=any(facts.has_continuous_actions for facts in each),
        can_be_compiled=all(facts.can_be_compiled for facts in each),
    )


def _facts_of_policy(size: RunSize, view: View) -> Facts:
    config, env = size.config, size.info.env
    measured = size.info.measured or Measurements(step_seconds=0.0)
    if config.deterministic:
        measured = replace(measured, moving_share=0.0)
    model = settings_for(config.model, view)
    observations = model.packer(view).observations
    stated_rollout = config.rollout.given()
    may_pair_envs = not env.layout.has_agents and size.budget_steps >= FEWEST_PAIRED_STEPS
    return Facts(
        steps=size.learning_steps,
        budget_steps=size.budget_steps,
        episode_steps=size.episode_steps,
        is_slow=config.env.is_costly,
        step_seconds=size.step_seconds,
        moving_share=measured.moving_share,
        has_images=bool(observations.images),
        has_grids_only=bool(observations.images) and all(map(looks_like_grid, observations.images)),
        has_plain_convolutions=bool(observations.images) and not model.encoder and not model.residual,
        has_own_encoder=bool(model.encoder),
        pixels=sum(leaf.size for leaf in observations.images),
        can_standardize=observations.has_numbers and not model.encoder,
        feature_width=observations.feature_width,
        set_bytes=measured.set_sizes.packed_bytes,
        set_gradient_bytes=gradient_bytes(model, measured.set_sizes),
        has_continuous_actions=_has_continuous_actions(view),
        is_recurrent=bool(model.lstm),
        can_be_compiled=model.can_be_compiled(observations),
        cores=size.cores,
        workers=stated_rollout.get("workers"),
        envs_per_worker=stated_rollout.get("envs_per_worker"),
        shards=config.replay.shards,
        starts_trained=bool(config.init_from or config.demonstrations.source),
        normalizes_returns=config.learner.normalize_returns,
        is_batched=env.layout.steps_together,
        has_agents=env.layout.has_agents,
        has_shared_luck=size.info.timing.shared_luck > _CLEAR_LUCK and may_pair_envs,
        has_goals=env.layout.has_goals and not (model.lstm or config.rollout.ready_envs or config.env.frame_stack > 1),
        choices=ActionSpec(view.action_space, observations, joint=False).logits,
        logged_steps=size.info.log.learned_steps if size.info.log else 0,
        is_competitive=env.roster.is_competitive,
        has_hidden_information=bool(config.agents.hidden_information),
    )


def _has_continuous_actions(view: View) -> bool:
    return any(isinstance(part, spaces.Box) for _, part in leaf_spaces(view.action_space, "action"))
