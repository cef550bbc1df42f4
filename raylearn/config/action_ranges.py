"""The useful ranges of continuous actions: as stated, as a wrapper hides them, or as steps of the env have shown."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from raylearn.core.actions import UNBOUNDED_FROM, ActionSpec, Ranges
from raylearn.core.errors import SettingError
from raylearn.core.observations import ObservationSpec
from raylearn.envs.action_search import ActionSearch, Bounds, scales_up_to
from raylearn.envs.probe import EnvDescription
from raylearn.envs.settings import EnvSettings

_WIDE_REACH = 30.0
_WORTHWHILE_NARROWING = 9.9  # a learner copes with less, and a range that is too narrow costs more than a wide one
_ROOM_BEYOND_TEACHER = 3.0
_FEWEST_CALLS_PER_SCALE = 60


@dataclass(frozen=True)
class ActionRanges:
    declared: Bounds
    known: Bounds
    """The declared bounds, narrowed by all that has been found."""
    is_open: np.ndarray
    """Flags the entries whose bounds are so wide that steps of the env have to show their useful size."""
    sources: tuple[str, ...] = ()

    @staticmethod
    def before_any_step(settings: EnvSettings, description: EnvDescription) -> "ActionRanges":
        observations = ObservationSpec(description.observation_space)
        actions = ActionSpec(description.action_space, observations, joint=False)
        known = declared = Bounds(actions.low, actions.high)
        if settings.action_range != "auto":
            return ActionRanges(declared, _stated(settings, declared), np.zeros(actions.reals, np.bool_))
        if description.clipped_space is not None:
            hidden = ActionSpec(description.clipped_space, observations, joint=False)
            known = Bounds(hidden.low, hidden.high) if hidden.reals == actions.reals else declared
        is_open = known.reach >= np.maximum(_WIDE_REACH, _WORTHWHILE_NARROWING * np.abs(known.rest))
        return ActionRanges(declared, known, is_open, () if known is declared else ("taken from ClipAction",))

    @property
    def as_setting(self) -> Ranges | None:
        """An entry that is still open counts in the env's own units, so that a teacher's actions lose no digits."""
        lows, highs = self.known.narrowed(np.where(self.is_open, 1.0, np.inf))
        is_declared = (lows == self.declared.low) & (highs == self.declared.high)
        is_declared |= np.maximum(-lows, highs) >= UNBOUNDED_FROM
        pairs = [None if keeps else (float(low), float(high)) for keeps, low, high in zip(is_declared, lows, highs)]
        return pairs if any(pairs) else None

    def from_teacher(self, env_reals: np.ndarray) -> "ActionRanges":
        """An entry that the teacher never moves stays open."""
        sizes = _ROOM_BEYOND_TEACHER * np.abs(env_reals - self.known.rest).max(0)
        return self._settled(self.is_open & (sizes > 0), sizes, "taken from the demonstrations")

    def from_search(self, search: ActionSearch, most_calls: int) -> "ActionRanges":
        """Entries are tried one by one, or else all at one scale if the calls are too few for that."""
        entries = np.flatnonzero(self.is_open)
        scales = sum(len(scales_up_to(reach)) for reach in self.known.reach[entries])
        is_affordable = most_calls >= _FEWEST_CALLS_PER_SCALE * scales
        groups = [np.arange(len(self.is_open)) == entry for entry in entries] if is_affordable else [self.is_open]
        ranges, sizes = self, np.where(self.is_open, 0.0, self.known.reach)
        for number, group in enumerate(groups):
            size = search.useful_size(group, sizes, (most_calls - search.step_calls) // (len(groups) - number))
            sizes[group] = size or 0.0
            ranges = ranges._settled(group, np.full(len(group), size or np.inf), "found by trying several scales")
        return ranges

    def _settled(self, entries: np.ndarray, sizes: np.ndarray, source: str) -> "ActionRanges":
        narrows = entries & np.isfinite(sizes) & (_WORTHWHILE_NARROWING * sizes <= self.known.reach)
        rounded = np.array([float(f"{size:.2g}") for size in np.where(narrows, sizes, np.inf)])
        sources = (*self.sources, source) if narrows.any() and source not in self.sources else self.sources
        return replace(self, known=self.known.narrowed(rounded), is_open=self.is_open & ~entries, sources=sources)


def policy_ranges(settings: EnvSettings, descriptions: Sequence[EnvDescription]) -> list[ActionRanges]:
    """With several agents no scales are tried. A stated range is for each policy that has continuous actions."""
    each = [ActionRanges.before_any_step(settings.model_copy(update={"action_range": "auto"}), d) for d in descriptions]
    if settings.action_range == "auto":
        if any(ranges.is_open.any() for ranges in each):
            cause = "the actions' bounds are very wide, and with several agents their useful range is not searched for"
            raise SettingError("env.action_range", f"{cause}. State it as [low, high], or set null to keep the bounds")
        return each
    has_reals = [bool(len(ranges.is_open)) for ranges in each]
    return [
        ActionRanges.before_any_step(settings, description) if has_own or not any(has_reals) else ranges
        for description, ranges, has_own in zip(descriptions, each, has_reals)
    ]


def _stated(settings: EnvSettings, declared: Bounds) -> Bounds:
    stated, count = settings.action_range, len(declared.low)
    if stated is None or isinstance(stated, str):
        return declared
    if not count:
        raise SettingError("env.action_range", "is for continuous actions, and this env has none")
    pairs = [stated] * count if isinstance(stated, tuple) else stated
    if len(pairs) != count:
        raise SettingError("env.action_range", f"has {len(pairs)} ranges, but the action has {count} real entries")
    low, high = declared.low.copy(), declared.high.copy()
    for entry, pair in enumerate(pairs):
        if pair is not None:
            low[entry], high[entry] = max(pair[0], low[entry]), min(pair[1], high[entry])
            if low[entry] >= high[entry]:
                bounds = f"{declared.low[entry]:g} to {declared.high[entry]:g}"
                cause = f"{pair[0]:g} to {pair[1]:g} leaves nothing of entry {entry}, whose bounds are {bounds}"
                raise SettingError("env.action_range", cause)
    return Bounds(low, high)
