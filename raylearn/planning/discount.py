"""The default discount, which follows the episodes so that what is learned is what is scored."""

from raylearn.algorithms.base import Facts
from raylearn.trial.timing import Timing

# These are horizons, 1 / (1 − γ), as multiples of an episode's steps.
_WHERE_LENGTHS_VARY = 10.0
_WHERE_LENGTH_IS_FIXED = 2.0
_WITHOUT_END = 0.1
_LONGEST_STEPS = 2000
_LONGEST_STEPS_WITHOUT_END = 500
_LONGEST_FINITE_EPISODE_STEPS = 1000
_BUDGET_STEPS_PER_HORIZON_STEP = 100


def default_gamma(usual_gamma: float, facts: Facts, timing: Timing) -> float:
    """It is for each unit of the env's time, and never looks less far ahead than the algorithm's `usual_gamma`."""
    gamma = usual_gamma
    if facts.episode_steps and not facts.has_images:  # values from pictures are too rough to look far ahead
        affordable_steps = facts.steps / _BUDGET_STEPS_PER_HORIZON_STEP
        horizon_steps = max(1.0, min(_horizon_steps(facts.episode_steps, timing), affordable_steps))
        gamma = max(usual_gamma, 1 - float(f"{1 / horizon_steps:.1g}"))
    return gamma ** (1 / timing.mean_elapsed)


def _horizon_steps(episode_steps: int, timing: Timing) -> float:
    """Where the actions decide how many steps there are, even a mild discount favours a few large rewards over many
    small ones, and a policy's episodes may be far longer than random ones. Without an end, the aim is the reward rate,
    for which it is enough to see the consequences of an action."""
    if timing.terminates and timing.lengths_vary:
        return min(_WHERE_LENGTHS_VARY * episode_steps, _LONGEST_STEPS)
    if timing.terminates and episode_steps <= _LONGEST_FINITE_EPISODE_STEPS:
        return _WHERE_LENGTH_IS_FIXED * episode_steps
    return min(_WITHOUT_END * episode_steps, _LONGEST_STEPS_WITHOUT_END)
