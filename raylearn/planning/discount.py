"""The default discount, which follows the episodes so that what is learned is what is scored."""

from raylearn.algorithms.base import Facts
from raylearn.trial.timing import Timing

# These are horizons, 1 / (1 − γ), as multiples of an episode's steps.
_WHERE_ACTIONS_DECIDE_LENGTH = 10.0
_WHERE_THE_END_PAYS = 2.0
_FOR_A_RATE = 0.1
_LONGEST_STEPS = 2000
_LONGEST_STEPS_FOR_A_RATE = 500


def default_gamma(usual_gamma: float, facts: Facts, timing: Timing, steps_per_horizon_step: int) -> float:
    """It is for each unit of the env's time, and never looks less far ahead than the algorithm's `usual_gamma`."""
    gamma = usual_gamma
    # Values from pictures are too rough to look far ahead, and a goal is reached soonest with a short horizon.
    if facts.episode_steps and not facts.has_images and not facts.has_goals:
        affordable_steps = facts.steps / steps_per_horizon_step
        horizon_steps = max(1.0, min(_horizon_steps(facts.episode_steps, timing), affordable_steps))
        gamma = max(usual_gamma, 1 - float(f"{1 / horizon_steps:.1g}"))
    return gamma ** (1 / timing.mean_elapsed)


def _horizon_steps(episode_steps: int, timing: Timing) -> float:
    """Where the actions decide how many steps there are, even a mild discount favours a few large rewards over many
    small ones, and a policy's episodes may be far longer than random ones. Where they do not, the best score is the
    best reward rate. For that it is enough to see an action's consequences, and looking further only adds noise."""
    if timing.terminates and timing.actions_decide_length:
        return min(_WHERE_ACTIONS_DECIDE_LENGTH * episode_steps, _LONGEST_STEPS)
    if timing.terminates and timing.pays_at_end:
        return min(_WHERE_THE_END_PAYS * episode_steps, _LONGEST_STEPS)
    return min(_FOR_A_RATE * episode_steps, _LONGEST_STEPS_FOR_A_RATE)
