"""The useful ranges of continuous actions: as stated, as a wrapper hides them, or as steps of the env have shown."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from raylearn.core.errors import SettingError
from raylearn.envs.layout import View
from raylearn.envs.settings import EnvSettings
from raylearn.spaces.actions import UNBOUNDED_FROM, ActionSpec, Ranges
from raylearn.spaces.observations import ObservationSpec
from raylearn.trial.action_search import ActionSearch, Bounds, scales_up_to

_WIDE_REACH = 30.0
_WORTHWHILE_NARROWING = 9.9  # a learner copes with less, and a range that is too narrow costs more than a wide one
_ROOM_BEYOND_TEACHER = 3.0
_FEWEST_CALLS_PER_SCALE = 60
_GAUSSIAN_OVERREACH = 3.5  # a little more than one step of the search
_NO_REALS = "is for continuous actions, and this env has none"
_INHERITED = "taken from init_from"


class InheritedRanges(NamedTuple):
    """Those that the policy of a warm start was trained in. It acts as it did only for as long as they stay."""

    bounds: Bounds
    are_limits: bool
    """The policy cannot act beyond them, as a squashed one cannot. To any other they are only a unit."""

    def suit(self, useful_sizes: np.ndarray, rest: np.ndarray) -> np.ndarray:
        """Flags the entries whose range is neither too narrow for these sizes, nor so wide that a new run would narrow
        it. A size that is infinite is not known, and says nothing against a range."""
        reach = np.maximum(self.bounds.high - rest, rest - self.bounds.low)
        farthest = reach
        if not self.are_limits:
            farthest = _GAUSSIAN_OVERREACH * reach
        return np.isinf(useful_sizes) | ((useful_sizes <= farthest) & (reach < _WORTHWHILE_NARROWING * useful_sizes))


@dataclass(frozen=True)
class ActionRanges:
    declared: Bounds
    known: Bounds
    """The declared bounds, narrowed by all that has been found."""
    is_open: np.ndarray
    """Flags the entries whose bounds are so wide that steps of the env have to show their useful size."""
    sources: tuple[str, ...] = ()
    inherited: InheritedRanges | None = None

    @staticmethod
    def before_any_step(settings: EnvSettings, view: View) -> "ActionRanges":
        observations = ObservationSpec(view.observation_space)
        actions = ActionSpec(view.action_space, observations, joint=False)
        known = declared = Bounds(actions.low, actions.high)
        if settings.action_range != "auto":
            return ActionRanges(declared, _stated(settings, declared), np.zeros(actions.reals, np.bool_))
        sources: tuple[str, ...] = ()
        if view.clipped_space is not None:
            hidden = ActionSpec(view.clipped_space, observations, joint=False)
            if hidden.reals == actions.reals:
                known = Bounds(hidden.low, hidden.high)
                sources = ("taken from ClipAction",)
        is_open = known.reach >= np.maximum(_WIDE_REACH, _WORTHWHILE_NARROWING * np.abs(known.rest))
        return ActionRanges(declared, known, is_open, sources)

    @property
    def as_setting(self) -> Ranges | None:
        """An entry that is still open counts in the env's own units, so that a teacher's actions lose no digits."""
        lows, highs = self.known.narrowed(np.where(self.is_open, 1.0, np.inf))
        is_declared = (lows == self.declared.low) & (highs == self.declared.high)
        is_declared |= np.maximum(-lows, highs) >= UNBOUNDED_FROM
        pairs = [None if keeps else (float(low), float(high)) for keeps, low, high in zip(is_declared, lows, highs)]
        if any(pairs):
            return pairs
        return None

    def from_warm_start(self, trained: Ranges | None, are_limits: bool, is_same_env: bool) -> "ActionRanges":
        """In another env the open entries stay open, since the same spaces do not make for the same useful sizes."""
        low, high = self.declared.low.copy(), self.declared.high.copy()
        for entry, pair in enumerate(trained or ()):
            if pair is not None:
                low[entry], high[entry] = pair
        ranges = replace(self, inherited=InheritedRanges(Bounds(low, high), are_limits))
        unknown_sizes = np.full(len(low), np.inf)
        if is_same_env:
            return replace(ranges, sources=())._settled(np.ones_like(self.is_open), unknown_sizes, _INHERITED)
        is_clipped = self.known.reach < self.declared.reach
        return ranges._keeping_inherited(~self.is_open, np.where(is_clipped, self.known.reach, unknown_sizes))

    def from_teacher(self, env_reals: np.ndarray) -> "ActionRanges":
        """An entry that the teacher never moves stays open."""
        sizes = _ROOM_BEYOND_TEACHER * np.abs(env_reals - self.known.rest).max(0)
        return self._settled(self.is_open & (sizes > 0), sizes, "taken from the demonstrations")

    def from_search(self, search: ActionSearch, most_calls: int) -> "ActionRanges":
        """Entries are tried one by one, or else all at one scale if the calls are too few for that."""
        entries = np.flatnonzero(self.is_open)
        scales = sum(len(scales_up_to(reach)) for reach in self.known.reach[entries])
        is_affordable = most_calls >= _FEWEST_CALLS_PER_SCALE * scales
        if is_affordable:
            groups = [np.arange(len(self.is_open)) == entry for entry in entries]
        else:
            groups = [self.is_open]
        ranges, sizes = self, np.where(self.is_open, 0.0, self.known.reach)
        for number, group in enumerate(groups):
            size = search.useful_size(group, sizes, (most_calls - search.step_calls) // (len(groups) - number))
            sizes[group] = size or 0.0
            ranges = ranges._settled(group, np.full(len(group), size or np.inf), "found by trying several scales")
        return ranges

    def _settled(self, entries: np.ndarray, sizes: np.ndarray, source: str) -> "ActionRanges":
        narrows = entries & np.isfinite(sizes) & (_WORTHWHILE_NARROWING * sizes <= self.known.reach)
        narrows &= ~self._inherited_suit(sizes)
        rounded = _rounded(np.where(narrows, sizes, np.inf))
        settled = replace(self, known=self.known.narrowed(rounded), is_open=self.is_open & ~entries)
        if narrows.any():
            settled = settled._with_source(source)
        return settled._keeping_inherited(entries, sizes)

    def _inherited_suit(self, sizes: np.ndarray) -> np.ndarray:
        if self.inherited is None:
            return np.zeros(len(sizes), np.bool_)
        return self.inherited.suit(_rounded(sizes), self.declared.rest)

    def _keeping_inherited(self, entries: np.ndarray, sizes: np.ndarray) -> "ActionRanges":
        """These entries take their inherited ranges, where those suit their useful sizes."""
        keeps = entries & self._inherited_suit(sizes)
        if self.inherited is None or not keeps.any():
            return self
        low = np.where(keeps, self.inherited.bounds.low, self.known.low)
        high = np.where(keeps, self.inherited.bounds.high, self.known.high)
        return replace(self, known=Bounds(low, high))._with_source(_INHERITED)

    def _with_source(self, source: str) -> "ActionRanges":
        if source in self.sources:
            return self
        return replace(self, sources=(*self.sources, source))


def _rounded(sizes: np.ndarray) -> np.ndarray:
    return np.array([float(f"{size:.2g}") for size in sizes])


def policy_ranges(settings: EnvSettings, views: Sequence[View]) -> list[ActionRanges]:
    """With several agents no scales are tried. A stated range is for each policy that has continuous actions."""
    each = [ActionRanges.before_any_step(settings.model_copy(update={"action_range": "auto"}), view) for view in views]
    if settings.action_range == "auto":
        if any(ranges.is_open.any() for ranges in each):
            cause = "the actions' bounds are very wide, and with several agents their useful range is not searched for"
            raise SettingError("env.action_range", f"{cause}. State it as [low, high], or set null to keep the bounds")
        return each
    if settings.action_range is not None and not any(len(ranges.is_open) for ranges in each):
        raise SettingError("env.action_range", _NO_REALS)
    for number, view in enumerate(views):
        if len(each[number].is_open):
            each[number] = ActionRanges.before_any_step(settings, view)
    return each


def _stated(settings: EnvSettings, declared: Bounds) -> Bounds:
    stated, count = settings.action_range, len(declared.low)
    if stated is None or isinstance(stated, str):
        return declared
    if not count:
        raise SettingError("env.action_range", _NO_REALS)
    pairs: Sequence[tuple[float, float] | None]
    if isinstance(stated, tuple):
        pairs = [stated] * count
    else:
        pairs = stated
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
