"""What random play shows of an env's episodes and its clock, from which the discount and the algorithm follow."""

import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from raylearn.core.errors import SettingError, suggest
from raylearn.core.logging import log
from raylearn.envs.factory import EnvFactory
from raylearn.envs.settings import AUTO
from raylearn.envs.simulation import ELAPSED_KEY
from raylearn.evaluation.episodes import Episode

_KEY = "env.elapsed_key"
_LARGE_SHARE = 0.6
_FEWEST_COMPARED_STEPS = 40
_DURATION_NAME = re.compile(r"(.*[_/])?(dt|delta_?t(ime)?|elapsed(_time)?|duration|sojourn(_time)?)", re.IGNORECASE)


@dataclass(frozen=True)
class Timing:
    terminates: bool = False
    """Whether the env ended an episode for good, and not by a time limit."""
    actions_decide_length: bool = False
    pays_at_end: bool = False
    """Whether an episode's last reward was most of what it paid."""
    shared_luck: float = 0.0
    """How the rewards' changes from step to step correlate between episodes with one seed and other actions."""
    elapsed_key: str | None = None
    mean_elapsed: float = 1.0
    """How long a step took, in the units of that key."""


def key_to_follow(env: EnvFactory) -> str | None:
    """The name in `info` that may say how long a step took."""
    if env.settings.elapsed_key != AUTO:
        return env.settings.elapsed_key
    if env.layout.is_simulation:
        return ELAPSED_KEY
    return None


def timing_of(env: EnvFactory, episodes: Sequence[Episode]) -> Timing:
    """Raises SettingError if the steps' durations matter and cannot be read."""
    played = [episode for episode in episodes if not episode.failure]
    whole = [episode for episode in played if episode.is_whole]
    pairs = [(one, other) for one, other in combinations(whole, 2) if one.seed == other.seed]
    lengths_vary = any(one.length != other.length for one, other in pairs or combinations(whole, 2))
    terminates = any(not episode.truncated for episode in whole)
    timing = Timing(
        terminates, lengths_vary, pays_at_end=any(map(_pays_at_end, whole)), shared_luck=_shared_luck(pairs)
    )
    if not (env.layout.is_simulation or any(episode.has_drawn for episode in whole)):
        timing = replace(timing, shared_luck=0.0)  # paired envs share only that generator
    key = key_to_follow(env)
    tallies = [own[key] for episode in played for own in episode.tallies.values() if key in own]
    given_steps = sum(tally.given_steps for tally in tallies)
    if key is not None and (given_steps or env.settings.elapsed_key != AUTO):
        total = sum(tally.total for tally in tallies)
        if fault := next((tally.fault for tally in tallies if tally.fault), ""):
            raise SettingError(_KEY, f"{key!r} is {fault} in the env's info, and should be one number")
        if not given_steps:
            names = sorted({name for episode in played for name in episode.numbers})
            raise SettingError(_KEY, f"{key!r} is not in the env's info{suggest(key, names)}")
        if total <= 0 or any(tally.lowest < 0 for tally in tallies):
            raise SettingError(_KEY, f"{key!r} should say how long a step took, but it was negative or always 0")
        return replace(timing, elapsed_key=key, mean_elapsed=total / given_steps)

    # Where episodes terminate, the discount is too mild to matter. Where steps are counted, so is the score.
    is_ended_by_clock = lengths_vary or not (whole or env.layout.time_limit)
    if env.settings.elapsed_key == AUTO and not terminates and is_ended_by_clock:
        _ask_for_key(env, played, lengths_vary)
    return timing


def _pays_at_end(episode: Episode) -> bool:
    if episode.rewards is None or not len(episode.rewards):
        return False
    sizes = np.abs(episode.rewards).sum(1)
    return bool(sizes[-1] >= _LARGE_SHARE * sizes.sum())


def _shared_luck(pairs: Sequence[tuple[Episode, Episode]]) -> float:
    changes = []
    for one, other in pairs:
        if one.rewards is not None and other.rewards is not None:
            steps = min(len(one.rewards), len(other.rewards))
            changes.append(np.diff([one.rewards[:steps, 0], other.rewards[:steps, 0]]))
    if sum(each.shape[1] for each in changes) < _FEWEST_COMPARED_STEPS:
        return 0.0
    first, second = np.sign(np.concatenate(changes, 1))  # signs, so that no single large reward decides
    return float(first @ second / max(len(first) / 2, np.sqrt((first @ first) * (second @ second))))


def _ask_for_key(env: EnvFactory, episodes: Sequence[Episode], lengths_vary: bool) -> None:
    for name in sorted({name for episode in episodes for name in episode.numbers if _DURATION_NAME.fullmatch(name)}):
        told = [episode for episode in episodes if name in episode.numbers and episode.length]
        values = [episode.numbers[name] for episode in told]
        per_step = [episode.numbers[name] / episode.length for episode in told]  # these are equal for a steady clock
        if _differ(values) and _differ(per_step):
            cause = f"the env's {name!r} differs from step to step. If it says how long a step took, add {_KEY}={name}"
            raise SettingError(_KEY, f"{cause}, so that long steps do not look better. If not, add {_KEY}=null")
    if lengths_vary and not env.layout.steps_together:
        log.warning(
            "The env truncates its episodes after unequal numbers of steps. If its steps take unequal times, put each "
            "one's duration into info and name it in env.elapsed_key, or the run learns the best reward for each step "
            "and not for each unit of time. If they do not, add env.elapsed_key=null"
        )


def _differ(values: Sequence[float]) -> bool:
    return len(values) > 1 and max(values) - min(values) > 0.01 * abs(statistics.fmean(values))
