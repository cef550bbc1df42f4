"""Sharing out the simulator's calls. On a costly env, all that is not training adds at most a third to the budget."""

import math

from raylearn.algorithms.base import Facts
from raylearn.algorithms.parts import Defaults
from raylearn.algorithms.sizing import within
from raylearn.config.schema import Config
from raylearn.core.interfaces import LONG_EPISODE_STEPS
from raylearn.envs.trial import TrialResult
from raylearn.learning.demonstrations import FUNCTION_STEPS, DemonstrationSettings

# On a costly env, these are shares of the training's steps.
_EXTRA_SHARE = 0.33
_TRIAL_SHARE = 0.02
_SEARCH_SHARE = 0.06
_DEMONSTRATION_SHARE = 0.1

_CHEAP_TRIAL_SECONDS = 3.0
_MOST_TRIAL_CALLS = 60_000  # more than a year of ten-minute steps
_CHEAP_SEARCH_CALLS = 30_000
_USUAL_EPISODES = 10
_USUAL_IMITATION_UPDATES = DemonstrationSettings.model_fields["updates"].default
_USUAL_EVALUATION_STEPS = 50_000
_FEW_EPISODES = 3
_PARTS = 10
_SHORTEST_PART_STEPS = 100
_STEPS_BETWEEN_PARTS = 25_000


def trial_calls(facts: Facts) -> int:
    """The most that the trial spends on seeing an episode end."""
    if facts.is_slow:
        return min(int(_TRIAL_SHARE * facts.budget_steps), 2 * LONG_EPISODE_STEPS)
    affordable = _CHEAP_TRIAL_SECONDS / facts.step_seconds if facts.step_seconds else math.inf
    return int(min(affordable, facts.budget_steps / 2, _MOST_TRIAL_CALLS))


def search_calls(facts: Facts) -> int:
    """The most that is spent on finding the actions' useful ranges."""
    if facts.is_slow:
        return min(int(_SEARCH_SHARE * facts.budget_steps), _CHEAP_SEARCH_CALLS)
    return _CHEAP_SEARCH_CALLS * ((facts.envs_per_worker or 1) if facts.is_batched else 1)


def call_defaults(
    config: Config, facts: Facts, longest_steps: int | None, ways: int, spent_calls: int, trial: TrialResult
) -> Defaults:
    """The sizes of demonstrations and evaluations. No episode should have more than `longest_steps`, if that is known.
    An evaluation plays each episode in so many `ways`, and `spent_calls` have gone into the trial and the search."""
    if not facts.is_slow:
        return _for_cheap_steps(facts)
    defaults: Defaults = {}
    calls = _EXTRA_SHARE * facts.budget_steps - spent_calls
    early_evaluations = int(facts.starts_trained)
    if config.demonstrations.has_rule:
        steps = within(1, _DEMONSTRATION_SHARE * facts.budget_steps, FUNCTION_STEPS)
        defaults["demonstrations"] = {"steps": steps, "updates": within(500, 5 * steps, _USUAL_IMITATION_UPDATES)}
        calls, early_evaluations = calls - steps, early_evaluations + 1
    copies = (facts.envs_per_worker or 1) if facts.is_batched else 1  # which all step, whichever are scored
    # A part's score cannot be held against that of an episode, and a part may lack a number that has a limit.
    needs_whole = config.stop.score is not None or bool(trial.numbers_at_end_only & config.evaluation.require.keys())
    count, episodes, part_steps = _evaluations(
        calls / ways / copies, early_evaluations, longest_steps, facts, needs_whole
    )
    defaults["evaluation"] = {
        "every_steps": math.ceil(1.02 * facts.budget_steps / count),  # the last one is that of the final weights
        "episodes": episodes * copies if copies < _USUAL_EPISODES else copies,
        "part_steps": part_steps and part_steps * (episodes if copies >= _USUAL_EPISODES else 1),
        "confirm_steps": 0,
    }
    return defaults


def _for_cheap_steps(facts: Facts) -> Defaults:
    episode_steps = facts.episode_steps or 0
    if episode_steps * _USUAL_EPISODES <= _USUAL_EVALUATION_STEPS or facts.is_batched:
        return {}
    episodes = within(2, _USUAL_EVALUATION_STEPS / episode_steps, _USUAL_EPISODES)
    every_steps = max(within(10_000, facts.steps / 20, _USUAL_EVALUATION_STEPS), episode_steps // 2)
    return {"evaluation": {"episodes": episodes, "every_steps": every_steps}}


def _evaluations(
    steps: float, early: int, longest_steps: int | None, facts: Facts, needs_whole: bool
) -> tuple[int, int, int | None]:
    """How many evaluations follow the `early` ones, their episodes, and the steps of each that may be played. Whole
    episodes come first, since a part may miss what matters."""
    most = max(_USUAL_EPISODES, 2 * facts.budget_steps // facts.steps)
    whole = int(steps // longest_steps) if longest_steps else 0
    if whole >= 2 + early or needs_whole:
        count = within(2, whole / _FEW_EPISODES - early, most) if longest_steps else _USUAL_EPISODES
        episodes = within(1, whole / (count + early), _USUAL_EPISODES) if longest_steps else _FEW_EPISODES
    else:  # a few parts say little of a whole episode, so evaluations are rather few and broad
        count = within(2, facts.budget_steps / _STEPS_BETWEEN_PARTS, most)
        episodes = within(1, steps / (count + early) / _SHORTEST_PART_STEPS, _PARTS)
    return count, episodes, None if needs_whole else max(1, int(steps / (count + early) / episodes))
