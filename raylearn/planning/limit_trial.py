"""Seeing how an env gives the numbers that have limits, so that a limit which cannot be judged is refused at once."""

import difflib
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

from raylearn.core.errors import ContractError, EnvError, SettingError
from raylearn.core.logging import log
from raylearn.core.seeding import OwnGenerators
from raylearn.evaluation.episodes import Episode
from raylearn.evaluation.fixtures import Contestant, Fixture
from raylearn.evaluation.limits import NEEDS_OVER, Limit, Sighting, over_of, with_sightings
from raylearn.evaluation.player import Attempt, EpisodePlayer
from raylearn.models.spec import ModelSpec
from raylearn.process.machine import keeping_directory
from raylearn.process.watchdog import watching_for_hangs
from raylearn.rollout.selectors import RandomSelector

_FIRST_STEPS = 20
_MOST_EPISODES = 200
_LISTED_NAMES = 20


@dataclass
class LimitFindings:
    sightings: dict[str, Sighting] = field(default_factory=dict)
    step_calls: int = 0
    episodes: list[Episode] = field(default_factory=list)

    @property
    def names_at_end_only(self) -> list[str]:
        """A flag is left out, since one that ends the episode is in a part too."""
        return [name for name, seen in self.sightings.items() if seen.is_at_end_only and not seen.is_flag]

    @property
    def has_seen_end(self) -> bool:
        return any(not episode.capped and not episode.failure for episode in self.episodes)


def try_limits(
    limits: dict[str, Limit], player: EpisodePlayer, specs: Sequence[ModelSpec], most_calls: int, start_seconds: float
) -> LimitFindings:
    """Plays at random: the beginning of an episode, and then whole ones for as long as a name has not been seen."""
    findings, contestant = LimitFindings(), Contestant([*map(RandomSelector, specs)])
    fixture = Fixture(first_seed=0, max_steps=_FIRST_STEPS, tallied=tuple(limits))
    try:
        with keeping_directory(), OwnGenerators().in_use(), watching_for_hangs(start_seconds), closing(player):
            while fixture.max_steps >= _FIRST_STEPS and len(findings.episodes) < _MOST_EPISODES:
                attempt = Attempt(contestant, fixture)
                for _ in player.play([attempt], 1):
                    pass
                findings.episodes += attempt.episodes
                _refuse_other_than_numbers(attempt.episodes)
                findings.sightings = with_sightings(findings.sightings, limits, attempt.episodes, cuts_parts=True)
                if findings.sightings.keys() == limits.keys() or attempt.has_hung:
                    break
                steps_left = (most_calls - player.step_calls) // player.unit(fixture)
                fixture = replace(fixture, first_seed=len(findings.episodes), max_steps=steps_left)
    except (ContractError, EnvError) as error:
        raise SettingError("env", str(error)) from error
    findings.step_calls = player.step_calls
    return findings


def _refuse_other_than_numbers(episodes: list[Episode]) -> None:
    for episode in episodes:
        for tallies in episode.tallies.values():
            for name, tally in tallies.items():
                if tally.fault:
                    cause = f"is {tally.fault} in the env's info, and a limit needs one number or flag"
                    raise SettingError(f"evaluation.require.{name}", cause)


def check_limits(limits: dict[str, Limit], findings: LimitFindings, plays_parts: bool) -> None:
    """A name that the trial has not seen may still come at an episode's end, or with a rare event."""
    found = [*dict.fromkeys(name for episode in findings.episodes for name in episode.numbers)]
    listed = ", ".join(found[:_LISTED_NAMES]) + ", …" * (len(found) > _LISTED_NAMES) or "no numbers"
    for name, limit in limits.items():
        key = f"evaluation.require.{name}"
        if name in findings.sightings:
            if over_of(name, limit, findings.sightings[name]) is None:
                raise SettingError(key, NEEDS_OVER)
            if plays_parts and name in findings.names_at_end_only:
                cause = "comes only at an episode's end, and evaluations play only parts; give it at every step"
                raise SettingError(key, f"{cause}, or set evaluation.part_steps=null")
            continue
        cause = f"is not in the env's info, which has {listed}"
        if plays_parts and not findings.has_seen_end:
            raise SettingError(key, f"{cause}. Evaluations play only parts of episodes, so give it at every step")
        is_misspelt = difflib.get_close_matches(name, found, cutoff=0.8)
        if findings.has_seen_end and (is_misspelt or (not found and limit.over is None)):
            hint = "" if is_misspelt else ". If it comes only with a rare event, say so by adding over: max or sum"
            raise SettingError(key, cause + hint)
        log.warning("%s %s. The limit is not judged until it has been there", key, cause.replace("is", "was", 1))
