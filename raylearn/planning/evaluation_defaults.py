"""All defaults of the `evaluation` section that follow the env and the budget."""

import math
from typing import NamedTuple

from raylearn.algorithms.base import Facts
from raylearn.algorithms.sizing import within
from raylearn.config.schema import Config
from raylearn.evaluation.budget import FREE_SECONDS, FREE_SECONDS_WITH_GOAL, Budget
from raylearn.evaluation.fixtures import deal_size_of, matches_against, opponent_names
from raylearn.evaluation.player import MOST_REHEARSAL_STEPS
from raylearn.evaluation.settings import EvaluationSettings
from raylearn.models.heads import Head
from raylearn.trial.allowance import RunSize

Values = dict[str, object]

_USUAL = EvaluationSettings()
_EVALUATIONS = 20
_MOST_STEPS_BETWEEN = 50_000
_LONG_RUN_STEPS = 400_000
_ATARI_STEPS_BETWEEN = 250_000
_ATARI_EPISODE_STEPS = 27_000
_CONFIRM_STEPS_WITH_LIMITS = 40_000
_OPENING_MOVES = 2
_STEPS_OF_GAMES = 5000

_REHEARSAL_SHARE = 0.05  # of the evaluations' calls
_REHEARSED_TRACES = 4
_FEWEST_REHEARSAL_STEPS = 2
_USUAL_BATCHED_EPISODES = 128
_USUAL_EVALUATION_STEPS = 50_000
_AMPLE_EVALUATIONS = 8
_FEW_EPISODES = 3
_PARTS = 10
_SHORTEST_PART_STEPS = 100
_STEPS_BETWEEN_PARTS = 25_000


class _Demands(NamedTuple):
    """What the evaluations ask of the budget."""

    longest_steps: int | None
    """No episode should be longer, if that is known."""
    ways: int
    """In how many ways an evaluation plays each episode: greedily, sampling, or both."""
    extra_plays: int
    """Besides the evaluations, the best weights and any rule play at the end, and given weights at the start."""
    needs_whole: bool
    """Parts of episodes would be of no use."""
    copies: int
    """How many copies step together."""
    deal_size: int
    """With several teams, how many games are played with each seed."""


def evaluation_defaults(config: Config, size: RunSize, facts: Facts, head: Head) -> Values:
    """`config` has the algorithm's defaults, and every other section's. Each later line wins over those before it."""
    written = size.config.evaluation.model_fields_set
    most_steps_between = max(_MOST_STEPS_BETWEEN, 500 * (facts.envs_per_worker or 0))
    values: Values = {
        "every_steps": within(_USUAL.every_steps, facts.steps / _EVALUATIONS, most_steps_between),
        "confirm_steps": min(_USUAL.confirm_steps, facts.steps),
    }
    if config.evaluation.require:  # the fewer episodes judge a limit, the further inside it a policy has to stay
        values["confirm_steps"] = min(_CONFIRM_STEPS_WITH_LIMITS, facts.steps)
        values["every_steps"] = within(_USUAL.every_steps, 2 * facts.steps / _EVALUATIONS, 2 * most_steps_between)
    values |= config.evaluation.given()
    values["fixed_schedule"] = "every_steps" in written or "episodes" in written
    cut_steps = _USUAL.max_episode_steps
    if size.info.env.is_atari:
        cut_steps = _ATARI_EPISODE_STEPS
        values["every_steps"] = _ATARI_STEPS_BETWEEN
    values["max_episode_steps"] = max(cut_steps, longest_episode_steps(size) or facts.episode_steps or 0)
    if (
        facts.steps >= _LONG_RUN_STEPS
        and not config.evaluation.require
        and not facts.is_slow
        and "every_steps" not in written
    ):
        values["early"] = 3
    if config.agents.are_opposed:
        values |= _for_opposed_teams(facts, head)
    if facts.is_slow and facts.has_continuous_actions:  # noise on a real action hardly ever scores better
        values["sample"] = False
    ways = len(size.config.evaluation.with_defaults(**values).ways_of_acting(head))
    return values | _within_budget(config, size, facts, ways)


def longest_episode_steps(size: RunSize) -> int | None:
    """Without a time limit, a trained policy's episodes may well be longer than the one that was seen."""
    seen = size.config.env.episode_steps
    return size.info.evaluation_env.layout.time_limit or (seen and 2 * seen)


def budget_of(config: Config, size: RunSize, further_calls: int = 0) -> Budget:
    seconds = FREE_SECONDS
    if config.stop.score is not None:
        seconds = FREE_SECONDS_WITH_GOAL
    spent_calls = size.info.trial_calls + size.info.search_calls + further_calls
    return Budget(size.budget_steps, config.evaluation.budget_share, size.free_calls(seconds), spent_calls, seconds)


def rehearsal_steps(budget: Budget, size: RunSize) -> int:
    """How far an env is played to find its habits."""
    affordable = _REHEARSAL_SHARE * budget.calls / _REHEARSED_TRACES / size.copies_per_evaluation_step
    return within(_FEWEST_REHEARSAL_STEPS, affordable, MOST_REHEARSAL_STEPS)


def _for_opposed_teams(facts: Facts, head: Head) -> Values:
    values: Values = {"episodes": within(10, _STEPS_OF_GAMES / (facts.episode_steps or _STEPS_OF_GAMES), 100)}
    if not facts.has_hidden_information and (facts.episode_steps or math.inf) > 2 * _OPENING_MOVES:
        values["opening_moves"] = _OPENING_MOVES  # or else all games would be the same
    if facts.is_competitive:
        values["every_steps"] = max(_USUAL.every_steps, facts.steps // _EVALUATIONS)
        # Greedy play may score better against the same opponents, but others could exploit it.
        values["sample"] = facts.has_hidden_information and True in head.sampling_choices
    return values


def _within_budget(config: Config, size: RunSize, facts: Facts, ways: int) -> Values:
    env, teacher = size.info.evaluation_env, config.demonstrations
    demands = _Demands(
        longest_steps=longest_episode_steps(size) or facts.episode_steps,
        ways=ways,
        extra_plays=1 + teacher.has_rule + ways * facts.starts_trained,
        # A part's score cannot be held against that of an episode, and a part may lack a number that has a limit.
        needs_whole=config.stop.score is not None or bool(size.info.limits.names_at_end_only),
        copies=size.copies_per_evaluation_step,
        deal_size=deal_size_of(matches_against(env.roster, opponent_names(env.roster, config.evaluation.opponents))),
    )
    teachers_calls = 0
    if teacher.has_rule:
        teachers_calls = teacher.rule_steps
    calls = (1 - _REHEARSAL_SHARE) * budget_of(config, size, teachers_calls).calls
    usual = _usual_sizes(facts, demands, calls)
    episodes = max(usual.get("episodes", _USUAL.episodes), size.fewest_evaluation_episodes or demands.deal_size)
    least_calls = (2 * ways + demands.extra_plays) * episodes * (demands.longest_steps or 0)
    if facts.is_slow or calls < least_calls:
        return _frugal_sizes(facts, demands, calls)
    return dict(usual)


def _usual_sizes(facts: Facts, demands: _Demands, calls: float) -> dict[str, int]:
    if demands.copies > 1:  # further episodes cost a batched simulator little, and its copies may differ
        all_copies_calls = _AMPLE_EVALUATIONS * demands.ways * demands.copies * (demands.longest_steps or math.inf)
        episodes = demands.copies
        if calls < all_copies_calls:
            episodes = min(episodes, _USUAL_BATCHED_EPISODES)
        return {"episodes": max(_USUAL.episodes, episodes)}
    episode_steps = facts.episode_steps or 0
    if episode_steps * _USUAL.episodes <= _USUAL_EVALUATION_STEPS:
        return {}
    usual_steps_between = within(_USUAL.every_steps, facts.steps / _EVALUATIONS, _MOST_STEPS_BETWEEN)
    return {
        "episodes": within(2, _USUAL_EVALUATION_STEPS / episode_steps, _USUAL.episodes),
        "every_steps": max(usual_steps_between, episode_steps // 2),
    }


def _frugal_sizes(facts: Facts, demands: _Demands, calls: float) -> Values:
    """Whole episodes come first, since a part may miss what matters."""
    ways, extra_plays = demands.ways, demands.extra_plays
    copies = demands.copies * demands.deal_size  # every copy of a batch steps, and every game of a deal is played
    steps = calls / copies
    most_evaluations = max(10, 2 * facts.budget_steps // facts.steps)
    whole_episodes = int(steps // (demands.longest_steps or math.inf))
    if not demands.longest_steps and demands.needs_whole:
        evaluations, episodes = 10, _FEW_EPISODES
    elif whole_episodes >= 2 * ways + extra_plays or demands.needs_whole:
        evaluations = within(2, (whole_episodes / _FEW_EPISODES - extra_plays) / ways, most_evaluations)
        episodes = within(1, whole_episodes / (evaluations * ways + extra_plays), _USUAL.episodes)
    else:  # a few parts say little of a whole episode, so evaluations are rather few and broad
        evaluations = within(2, facts.budget_steps / _STEPS_BETWEEN_PARTS, most_evaluations)
        episodes = within(2, steps / (evaluations * ways + extra_plays) / _SHORTEST_PART_STEPS, _PARTS)
    if copies >= _USUAL.episodes:
        episodes = 1
    part_steps = None
    if not demands.needs_whole:
        part_steps = max(1, int(steps / (evaluations * ways + extra_plays) / episodes))
    return {
        "every_steps": math.ceil(1.02 * facts.budget_steps / evaluations),  # the last is that of the final weights
        "episodes": episodes * copies,
        "part_steps": part_steps,
    }
