"""Sharing out the simulator's calls between trials, demonstrations and evaluations."""

import math
from typing import NamedTuple

from raylearn.algorithms.base import Facts
from raylearn.algorithms.parts import Defaults
from raylearn.algorithms.sizing import within
from raylearn.config.schema import Config
from raylearn.evaluation.budget import FREE_SECONDS, FREE_SECONDS_WITH_GOAL, Budget, free_calls
from raylearn.evaluation.player import MOST_REHEARSAL_STEPS
from raylearn.learning.demonstrations import FUNCTION_STEPS, DemonstrationSettings
from raylearn.records.messages import LONG_EPISODE_STEPS

# These are shares of the training's steps.
_TRIAL_SHARE = 0.02
_SEARCH_SHARE = 0.06
_DEMONSTRATION_SHARE = 0.1

_MOST_TRIAL_CALLS = 60_000  # more than a year of ten-minute steps
_RARE_EVENT_CALLS = 2000
_MOST_SEARCH_CALLS = 30_000
_REHEARSAL_SHARE = 0.05  # of the evaluations' calls
_REHEARSED_TRACES = 4
_FEWEST_REHEARSAL_STEPS = 2
_USUAL_EPISODES = 10
_USUAL_BATCHED_EPISODES = 128
_USUAL_IMITATION_UPDATES = DemonstrationSettings.model_fields["updates"].default
_USUAL_EVALUATION_STEPS = 50_000
_AMPLE_EVALUATIONS = 8
_FEW_EPISODES = 3
_PARTS = 10
_SHORTEST_PART_STEPS = 100
_STEPS_BETWEEN_PARTS = 25_000


class EvaluationNeeds(NamedTuple):
    longest_steps: int | None
    """No episode should be longer, if that is known."""
    ways: int
    """In how many ways an evaluation plays each episode: greedily, sampling, or both."""
    needs_whole: bool
    """Parts of episodes would be of no use."""
    copies: int
    """How many copies a batched simulator steps at once, and else 1."""
    has_fixed_copies: bool
    deal_size: int
    """With several teams, how many games are played with each seed."""


def budget_of(config: Config, facts: Facts, calls_before: int = 0) -> Budget:
    seconds = FREE_SECONDS if config.stop.score is None else FREE_SECONDS_WITH_GOAL
    calls = free_calls(facts.step_seconds, facts.is_batched, seconds)
    return Budget(facts.budget_steps, config.evaluation.budget_share, calls, calls_before, seconds)


def trial_calls(facts: Facts) -> int:
    """The most that a trial spends on seeing episodes end."""
    if facts.is_slow:
        return min(int(_TRIAL_SHARE * facts.budget_steps), 2 * LONG_EPISODE_STEPS)
    affordable = max(_TRIAL_SHARE * facts.budget_steps, _free_calls(facts) / 2)
    return int(min(affordable, facts.budget_steps / 2, _MOST_TRIAL_CALLS))


def limit_trial_calls(facts: Facts, has_seen_end: bool) -> int:
    """The most that is spent on looking for the numbers that have limits. One may come only at an episode's end, so
    there is room for an episode wherever that is not dear."""
    episode_steps = facts.episode_steps or 0
    calls = min(trial_calls(facts), _RARE_EVENT_CALLS + 2 * episode_steps)
    is_episode_affordable = has_seen_end or episode_steps <= _TRIAL_SHARE * facts.budget_steps
    return max(calls, 2 * episode_steps) if is_episode_affordable else calls


def search_calls(facts: Facts) -> int:
    """The most that is spent on finding the actions' useful ranges."""
    affordable = _SEARCH_SHARE * facts.budget_steps
    if facts.is_slow:
        return int(min(affordable, _MOST_SEARCH_CALLS))
    copies = (facts.envs_per_worker or 1) if facts.is_batched else 1
    return int(min(max(affordable, _free_calls(facts) / 2), _MOST_SEARCH_CALLS * copies))


def rehearsal_steps(budget: Budget, copies: int) -> int:
    """How far an env is played to find its habits."""
    affordable = _REHEARSAL_SHARE * budget.calls / _REHEARSED_TRACES / copies
    return within(_FEWEST_REHEARSAL_STEPS, affordable, MOST_REHEARSAL_STEPS)


def call_defaults(config: Config, facts: Facts, needs: EvaluationNeeds, spent_calls: int) -> Defaults:
    """The sizes of demonstrations and evaluations. `spent_calls` have gone into the trials and the search."""
    defaults: Defaults = {}
    if config.demonstrations.has_rule:
        steps = within(1, max(_DEMONSTRATION_SHARE * facts.budget_steps, _free_calls(facts) / 2), FUNCTION_STEPS)
        if facts.is_slow or steps < FUNCTION_STEPS:
            defaults["demonstrations"] = {"steps": steps, "updates": within(500, 5 * steps, _USUAL_IMITATION_UPDATES)}
        spent_calls += config.demonstrations.steps or steps
    calls = (1 - _REHEARSAL_SHARE) * budget_of(config, facts, spent_calls).calls
    # Besides the evaluations, the best weights and any rule play at the end, and weights that were given at the start.
    extra_plays = 1 + config.demonstrations.has_rule + needs.ways * facts.starts_trained
    usual = _usual_evaluations(facts, needs, calls)
    episodes = max(
        usual.get("episodes") or _USUAL_EPISODES, needs.copies if needs.has_fixed_copies else needs.deal_size
    )
    least_calls = (2 * needs.ways + extra_plays) * episodes * (needs.longest_steps or 0)
    is_ample = not facts.is_slow and calls >= least_calls
    defaults["evaluation"] = usual if is_ample else _frugal_evaluations(facts, needs, calls, extra_plays)
    written = config.evaluation.model_fields_set
    defaults["evaluation"]["fixed_schedule"] = "every_steps" in written or "episodes" in written
    return defaults


def _free_calls(facts: Facts) -> int:
    return free_calls(facts.step_seconds, facts.is_batched)


def _usual_evaluations(facts: Facts, needs: EvaluationNeeds, calls: float) -> dict[str, int | None]:
    if needs.copies > 1:  # further episodes cost a batched simulator little, and its copies may differ
        all_copies_calls = _AMPLE_EVALUATIONS * needs.ways * needs.copies * (needs.longest_steps or math.inf)
        most = needs.copies if calls >= all_copies_calls else _USUAL_BATCHED_EPISODES
        return {"episodes": within(_USUAL_EPISODES, needs.copies, max(most, _USUAL_EPISODES))}
    episode_steps = facts.episode_steps or 0
    if episode_steps * _USUAL_EPISODES <= _USUAL_EVALUATION_STEPS:
        return {}
    episodes = within(2, _USUAL_EVALUATION_STEPS / episode_steps, _USUAL_EPISODES)
    every_steps = max(within(10_000, facts.steps / 20, _USUAL_EVALUATION_STEPS), episode_steps // 2)
    return {"episodes": episodes, "every_steps": every_steps}


def _frugal_evaluations(facts: Facts, needs: EvaluationNeeds, calls: float, extra_plays: int) -> dict[str, int | None]:
    """Whole episodes come first, since a part may miss what matters."""
    longest_steps, ways, copies = needs.longest_steps, needs.ways, needs.copies * needs.deal_size
    steps = calls / copies  # every copy of a batch steps, and every game of a deal is played
    most = max(_USUAL_EPISODES, 2 * facts.budget_steps // facts.steps)
    whole = int(steps // longest_steps) if longest_steps else 0
    if not longest_steps and needs.needs_whole:
        count, episodes = _USUAL_EPISODES, _FEW_EPISODES
    elif whole >= 2 * ways + extra_plays or needs.needs_whole:
        count = within(2, (whole / _FEW_EPISODES - extra_plays) / ways, most)
        episodes = within(1, whole / (count * ways + extra_plays), _USUAL_EPISODES)
    else:  # a few parts say little of a whole episode, so evaluations are rather few and broad
        count = within(2, facts.budget_steps / _STEPS_BETWEEN_PARTS, most)
        episodes = within(2, steps / (count * ways + extra_plays) / _SHORTEST_PART_STEPS, _PARTS)
    if copies >= _USUAL_EPISODES:
        episodes = 1
    return {
        "every_steps": math.ceil(1.02 * facts.budget_steps / count),  # the last one is that of the final weights
        "episodes": episodes * copies,
        "part_steps": None if needs.needs_whole else max(1, int(steps / (count * ways + extra_plays) / episodes)),
    }
