"""From rollouts to overlapping sequences for replay, each with its recurrent state (Kapturowski et al. 2019)."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from raylearn.core import nest
from raylearn.core.errors import require_finite
from raylearn.core.interfaces import Experience
from raylearn.core.observations import Observations
from raylearn.envs.wrappers import ADDED_KEYS
from raylearn.replay.frames import FramePacker
from raylearn.replay.packing import ObservationPacking
from raylearn.replay.shard import Inserts, ItemLayout, StackedFrames
from raylearn.rollout.collector import Units
from raylearn.rollout.task import Task
from raylearn.rollout.transitions import FRAME_NUMBER_BYTES
from raylearn.rollout.worker import Adder, AdderOutput

_WEIGHT_OF_MAX = 0.9  # η
_STEP_BYTES = 9  # the action, the reward and a flag


class SequenceLengths(NamedTuple):
    """How an episode is cut for a recurrent model. A sequence begins half-way through the one before, and never goes
    beyond its episode."""

    steps: int = 32
    """That are learned from."""
    burn_in_steps: int = 8
    """Before those."""

    @property
    def stride(self) -> int:
        return max(1, self.steps // 2)

    @property
    def observation_count(self) -> int:
        return self.burn_in_steps + self.steps + 1


def sequence_errors(errors: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """From [time, sequence]: η·max + (1 − η)·mean of the sizes, over each sequence's real steps (section 2.3)."""
    sizes = np.abs(errors) * (np.arange(len(errors))[:, None] < lengths)
    return _WEIGHT_OF_MAX * sizes.max(0) + (1 - _WEIGHT_OF_MAX) * sizes.sum(0) / lengths


def packing_of(task: Task) -> ObservationPacking:
    """What is added to a stack of frames, such as a mask, is small and stays with each sequence."""
    leaves, depth = task.model.observations.leaves, task.env.settings.frame_stack
    return ObservationPacking([leaf for leaf in leaves if depth == 1 or not ADDED_KEYS & {*leaf.path}], depth)


def sequence_layout(task: Task, sequencing: SequenceLengths) -> ItemLayout:
    packing = packing_of(task)
    rest_bytes = task.model.observations.bytes_each - packing.depth * packing.frame_bytes
    item_bytes = sequencing.observation_count * (packing.depth * FRAME_NUMBER_BYTES + rest_bytes)
    item_bytes += sequencing.steps * _STEP_BYTES + 2 * 4 * (task.model.settings.lstm or 0)
    capacity_steps = max(1, sequencing.stride // 2)  # short episodes make more sequences
    frames = StackedFrames([("frames",)], (packing.frame_bytes,), np.dtype(np.uint8))
    return ItemLayout(packing.frame_bytes + item_bytes // capacity_steps, frames, sequencing.steps, capacity_steps)


class _Seen(NamedTuple):
    frames: np.ndarray
    """Their numbers."""
    rest: Observations


class _Steps(NamedTuple):
    before: _Seen
    after: _Seen
    states: np.ndarray | None
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    errors: np.ndarray
    """In the rewards' units."""


@dataclass
class _Episode:
    """The steps of an env's episode that later sequences need."""

    steps: _Steps
    start: int = 0
    """Where in those the next sequence's learned steps begin."""
    covered: int = 0
    """How many of them are in a sequence already."""


class _Cut(NamedTuple):
    item: nest.Nest
    errors: np.ndarray
    new_steps: int


class OverlappingAdder(Adder[Inserts]):
    """The first priorities are from the one-step errors of the Q-values that acting has computed anyway."""

    def __init__(self, task: Task, sequencing: SequenceLengths, stream: int) -> None:
        self._model, self._gamma, self._sequencing = task.model, task.gamma, sequencing
        self._packing, self._packer = packing_of(task), FramePacker(stream)
        self._open: dict[int, _Episode] = {}

    def add(self, rollout: Experience, version: int, units: Units) -> AdderOutput[Inserts]:
        steps, cuts = self._steps_of(rollout, units), []
        require_finite("the Q-values", steps.errors, version)
        for env in np.unique(rollout.env_ids).tolist():
            own = np.flatnonzero(rollout.env_ids == env)
            for rows in np.split(own, np.flatnonzero(rollout.ended[own[:-1]]) + 1):
                cuts += self._extend(env, nest.take(steps, rows), bool(rollout.ended[rows[-1]]))
        waiting = [episode.steps for episode in self._open.values()]
        parcel = self._packer.parcel(*(seen.frames for each in waiting for seen in (each.before, each.after)))
        unit = units.reward_unit
        if not cuts:
            return AdderOutput(Inserts({"frames": np.zeros((0, 1), np.int64)}, np.zeros(0), unit, parcel), 0)
        items = nest.map_leaves(lambda *leaves: np.stack(leaves), *(cut.item for cut in cuts))
        errors = sequence_errors(np.stack([cut.errors for cut in cuts], 1), items["steps"]) / (unit or 1.0)
        return AdderOutput(Inserts(items, errors, unit, parcel), sum(cut.new_steps for cut in cuts))

    def _steps_of(self, rollout: Experience, units: Units) -> _Steps:
        model, packing = self._model, self._packing
        q_tm1 = model.read(rollout.outputs, rollout.mask).q_of(rollout.actions)
        v_t = model.read(rollout.next_outputs, model.actions.mask(rollout.next_observations)).value
        stacks, next_stacks = packing.stacks(rollout.observations), packing.stacks(rollout.next_observations)
        numbers, next_numbers = self._packer.number(rollout.env_ids, stacks, next_stacks, rollout.ended)
        # 1, once the model acts on the learner's scale.
        to_reward_units = (units.reward_unit or 1.0) / units.outputs["unit"]
        rewards = rollout.rewards.clip(-units.reward_limit, units.reward_limit)
        return _Steps(
            before=_Seen(numbers, packing.rest(rollout.observations)),
            after=_Seen(next_numbers, packing.rest(rollout.next_observations)),
            states=rollout.states,
            actions=rollout.actions.astype(np.int32),
            rewards=rollout.rewards,
            terminated=rollout.terminated,
            errors=rewards + to_reward_units * (self._gamma * ~rollout.terminated * v_t - q_tm1),
        )

    def _extend(self, env: int, steps: _Steps, has_ended: bool) -> list[_Cut]:
        """Returns the sequences that these steps of one episode complete."""
        if episode := self._open.pop(env, None):
            episode.steps = nest.concatenate([episode.steps, steps])
        else:
            episode = _Episode(steps)
        count, cuts = len(episode.steps.actions), []
        while episode.start + self._sequencing.steps <= count or (has_ended and episode.covered < count):
            cuts.append(self._cut(episode))
            episode.covered += cuts[-1].new_steps
            episode.start += self._sequencing.stride
        if not has_ended:
            unneeded = max(0, episode.start - self._sequencing.burn_in_steps)
            kept = nest.take(episode.steps, np.s_[unneeded:])
            self._open[env] = _Episode(kept, episode.start - unneeded, episode.covered - unneeded)
        return cuts

    def _cut(self, episode: _Episode) -> _Cut:
        """Padded on both sides, by repeating the nearest real step."""
        steps, start, sequencing = episode.steps, episode.start, self._sequencing
        end = min(start + sequencing.steps, len(steps.actions))
        first = max(0, start - sequencing.burn_in_steps)
        seen = nest.concatenate([nest.take(steps.before, np.s_[:end]), nest.take(steps.after, np.s_[end - 1 : end])])
        seen = nest.take(seen, np.arange(start - sequencing.burn_in_steps, start + sequencing.steps + 1).clip(0, end))
        learned = np.minimum(np.arange(start, start + sequencing.steps), end - 1)
        item = {
            "frames": seen.frames.ravel(),
            "rest": seen.rest,
            "state": nest.take(steps.states, first),
            "burn_in_steps": np.array(start - first, np.int32),
            "steps": np.array(end - start, np.int32),
            "actions": steps.actions[learned],
            "rewards": steps.rewards[learned],
            "terminated": steps.terminated[learned],
        }
        return _Cut(item, steps.errors[learned], end - episode.covered)
