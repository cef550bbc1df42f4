"""How an env gives the numbers that have limits, so that a limit which cannot be judged is refused at once."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from raylearn.core.errors import SettingError
from raylearn.core.logging import log
from raylearn.evaluation.episodes import Episode
from raylearn.evaluation.limits import NEEDS_OVER, Limit, Sighting, over_of, with_sightings

_LISTED_NAMES = 20


@dataclass(frozen=True)
class LimitFindings:
    sightings: dict[str, Sighting] = field(default_factory=dict)
    names: Sequence[str] = ()
    """All numbers that the episodes' last infos had."""
    has_seen_end: bool = False

    @property
    def names_at_end_only(self) -> list[str]:
        """A flag is left out, since one that ends the episode is in a part too."""
        return [name for name, seen in self.sightings.items() if seen.is_at_end_only and not seen.is_flag]


def findings_in(limits: dict[str, Limit], episodes: Sequence[Episode]) -> LimitFindings:
    """Raises SettingError if something other than a number stands under a name that has a limit."""
    for episode in episodes:
        for tallies in episode.tallies.values():
            for name, tally in tallies.items():
                if tally.fault and name in limits:
                    cause = f"is {tally.fault} in the env's info, and a limit needs one number or flag"
                    raise SettingError(f"evaluation.require.{name}", cause)
    return LimitFindings(
        sightings=with_sightings({}, limits, episodes, cuts_parts=True),
        names=list(dict.fromkeys(name for episode in episodes for name in episode.numbers)),
        has_seen_end=any(episode.is_whole for episode in episodes),
    )


def check_limits(limits: Mapping[str, Limit], findings: LimitFindings, plays_parts: bool) -> None:
    for name, limit in limits.items():
        key = f"evaluation.require.{name}"
        if name not in findings.sightings:
            _check_unseen(name, limit, findings, plays_parts)
        elif over_of(name, limit, findings.sightings[name]) is None:
            raise SettingError(key, NEEDS_OVER)
        elif plays_parts and name in findings.names_at_end_only:
            cause = "comes only at an episode's end, and evaluations play only parts; give it at every step"
            raise SettingError(key, f"{cause}, or set evaluation.part_steps=null")


def _check_unseen(name: str, limit: Limit, findings: LimitFindings, plays_parts: bool) -> None:
    """A name that the trial has not seen may still come at an episode's end, or with a rare event."""
    key = f"evaluation.require.{name}"
    listed = ", ".join(findings.names[:_LISTED_NAMES]) or "no numbers"
    if len(findings.names) > _LISTED_NAMES:
        listed += ", …"
    absence = f"not in the env's info, which has {listed}"
    if not findings.has_seen_end:
        if plays_parts:
            raise SettingError(key, f"is {absence}. Evaluations play only parts of episodes, so give it at every step")
    elif difflib.get_close_matches(name, findings.names, cutoff=0.8):
        raise SettingError(key, f"is {absence}")
    elif not findings.names and limit.over is None:
        raise SettingError(key, f"is {absence}. If it comes only with a rare event, say so by adding over: max or sum")
    log.warning("%s was %s. The limit is not judged until it has been there", key, absence)
