"""Overlapping sequences for replay, each with its recurrent state (Kapturowski et al. 2019)."""

from typing import NamedTuple

import numpy as np

from raylearn.core import nest
from raylearn.core.errors import require_finite
from raylearn.envs.wrappers import ADDED_KEYS
from raylearn.learning.batches import BurnIn, Inputs, TransitionSequences, as_rows
from raylearn.learning.equations import td_target
from raylearn.learning.items.replayed import FRAME_NUMBER_BYTES, Items
from raylearn.models.network import initial_state
from raylearn.records.experience import Experience
from raylearn.replay.frames import FramePacker
from raylearn.replay.n_step import n_step_returns
from raylearn.replay.packing import ObservationPacking
from raylearn.replay.shard import Inserts, ItemLayout, StackedFrames
from raylearn.rollout.task import Task
from raylearn.rollout.worker import Adder, PolicyOutput
from raylearn.spaces.observations import Observations
from raylearn.units.returns import RewardScale

_WEIGHT_OF_MAX = 0.9  # η
_STEP_BYTES = 9  # the action, the reward and a flag


class SequenceLengths(NamedTuple):
    """How an episode is cut for a recurrent model. A sequence begins half-way through the one before, and never goes
    beyond its episode."""

    steps: int = 32
    """The steps that are learned from."""
    burn_in_steps: int = 8
    """Steps that only warm up the LSTM's state, before the steps that are learned from."""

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
    """What is added to a stack of frames, such as a mask, is small and stays with each sequence. So do sets, whose
    bytes overlapping sequences share as it is."""
    leaves, depth = (
        [leaf for leaf in task.model.observations.leaves if leaf.kind != "set"],
        task.env.settings.frame_stack,
    )
    return ObservationPacking([leaf for leaf in leaves if depth == 1 or not ADDED_KEYS & {*leaf.path}], depth)


def sequence_layout(task: Task, lengths: SequenceLengths) -> ItemLayout:
    packing = packing_of(task)
    rest_bytes = (
        sum(leaf.size * leaf.dtype.itemsize for leaf in task.model.observations.leaves)
        - packing.depth * packing.frame_bytes
    )
    item_bytes = lengths.observation_count * (packing.depth * FRAME_NUMBER_BYTES + rest_bytes)
    item_bytes += lengths.steps * _STEP_BYTES + 2 * 4 * (task.model.settings.lstm or 0)
    capacity_steps = max(1, lengths.stride // 2)  # short episodes make more sequences
    frames = StackedFrames([("frames",)], (packing.frame_bytes,), np.dtype(np.uint8))
    return ItemLayout(packing.frame_bytes + item_bytes // capacity_steps, frames, lengths.steps, capacity_steps)


class _StoredObservations(NamedTuple):
    frames: np.ndarray
    """The numbers of their frames."""
    rest: Observations
    """The leaves that are no part of a frame."""


class _Steps(NamedTuple):
    env_ids: np.ndarray
    times: np.ndarray
    """The step's place in its episode."""
    before: _StoredObservations
    after: _StoredObservations
    states: np.ndarray | None
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    errors: np.ndarray
    """The one-step TD errors. They are in the rewards' units, since the scale may move before a sequence is whole."""


class SequenceAdder(Adder[Inserts]):
    """The first priorities are from the one-step errors of the Q-values that acting has computed anyway."""

    def __init__(self, task: Task, lengths: SequenceLengths, stream: int) -> None:
        self._model, self._gamma, self._lengths = task.model, task.gamma, lengths
        self._packing = packing_of(task)
        self._packer = FramePacker(stream, task.slots, self._packing.depth)
        self._episode_steps = np.zeros(task.slots, np.int64)
        self._kept: list[_Steps] = []
        """The steps that later sequences still need."""

    def add(self, experience: Experience, scale: RewardScale) -> PolicyOutput[Inserts]:
        new = self._steps_of(experience, scale)
        require_finite("the Q-values", new.errors, int(experience.versions[-1]))
        steps = nest.concatenate([*self._kept, new])
        order = np.argsort(steps.env_ids, kind="stable")
        steps, first_new = nest.take(steps, order), len(order) - len(experience)
        ended = np.append(np.zeros(first_new, np.bool_), experience.ended)[order]

        # A step ends a sequence if it completes one of full length, or if it ends its episode.
        length, stride, played = self._lengths.steps, self._lengths.stride, steps.times + 1
        start_times = -(-np.maximum(played - length, 0) // stride) * stride
        last = np.flatnonzero((order >= first_new) & (ended | (played == start_times + length)))
        starts = start_times[last]
        new_steps = played[last] - np.where(starts, starts - stride + length, 0)

        next_starts = -(-np.maximum(self._episode_steps + 1 - length, 0) // stride) * stride
        slot_ends = np.cumsum(np.bincount(steps.env_ids))[steps.env_ids]
        needed_counts = self._episode_steps - np.maximum(next_starts - self._lengths.burn_in_steps, 0)
        kept = nest.take(steps, slot_ends - np.arange(len(order)) <= needed_counts[steps.env_ids])
        self._kept, parcel = [kept], self._packer.parcel(kept.before.frames, kept.after.frames)
        items, errors = self._cut(steps, last, starts)
        return PolicyOutput(Inserts(items, errors / (scale.unit or 1.0), scale.unit, parcel), int(new_steps.sum()))

    def _steps_of(self, experience: Experience, scale: RewardScale) -> _Steps:
        model, packing, unit = self._model, self._packing, scale.unit or 1.0
        q_tm1 = model.read(experience.outputs, experience.mask).q_of(experience.actions)
        v_t = model.read(experience.next_outputs, model.actions.mask(experience.next_observations)).value
        stacks, next_stacks = packing.stacks(experience.observations), packing.stacks(experience.next_observations)
        numbers, next_numbers = self._packer.number(experience.env_ids, stacks, next_stacks, experience.ended)
        rewards, discounts = experience.rewards.clip(-scale.limit, scale.limit), self._gamma * ~experience.terminated
        return _Steps(
            env_ids=experience.env_ids,
            times=self._episode_times(experience),
            before=_StoredObservations(numbers, packing.rest(experience.observations)),
            after=_StoredObservations(next_numbers, packing.rest(experience.next_observations)),
            states=experience.states,
            actions=experience.actions.astype(np.int32),
            rewards=experience.rewards,
            terminated=experience.terminated,
            errors=td_target(rewards, discounts, unit * v_t) - unit * q_tm1,
        )

    def _episode_times(self, experience: Experience) -> np.ndarray:
        order = np.argsort(experience.env_ids, kind="stable")
        slots, ended, places = experience.env_ids[order], experience.ended[order], np.arange(len(order))
        is_first = np.append(True, slots[1:] != slots[:-1])
        began_at = np.maximum.accumulate(places * (is_first | np.roll(ended, 1)))
        times = places - began_at + self._episode_steps[slots] * is_first[began_at]
        is_last = np.roll(is_first, -1)
        self._episode_steps[slots[is_last]] = ((times + 1) * ~ended)[is_last]
        return times[np.argsort(order)]

    def _cut(self, steps: _Steps, last: np.ndarray, start_times: np.ndarray) -> tuple[nest.Nest, np.ndarray]:
        """The items that end at these rows, and their errors. Each is padded by repeating its nearest real step."""
        lengths, counts = self._lengths, steps.times[last] + 1 - start_times
        starts, burn_in_counts = last + 1 - counts, np.minimum(start_times, lengths.burn_in_steps)
        learned = np.minimum(starts[:, None] + np.arange(lengths.steps), last[:, None])
        observed = starts[:, None] + np.maximum(
            np.arange(-lengths.burn_in_steps, lengths.steps + 1), -burn_in_counts[:, None]
        )
        # Beyond the last step stands the observation that it led to.
        observed = np.where(observed > last[:, None], len(steps.times) + last[:, None], observed)
        observations = nest.take(nest.concatenate([steps.before, steps.after]), observed)
        items = {
            "frames": observations.frames.reshape(len(last), lengths.observation_count * self._packing.depth),
            "rest": observations.rest,
            "state": nest.take(steps.states, starts - burn_in_counts),
            "burn_in_steps": burn_in_counts.astype(np.int32),
            "steps": counts.astype(np.int32),
            "actions": steps.actions[learned],
            "rewards": steps.rewards[learned],
            "terminated": steps.terminated[learned],
        }
        return items, sequence_errors(steps.errors[learned].T, counts)


class OverlappingSequences(Items):
    def __init__(self, task: Task, n_step: int, lengths: SequenceLengths) -> None:
        self._task, self._n_step, self._lengths = task, n_step, lengths
        self._packing = packing_of(task)
        self.layout = sequence_layout(task, lengths)

    def make_adder(self, stream: int) -> SequenceAdder:
        return SequenceAdder(self._task, self._lengths, stream)

    def batch(
        self, items: nest.Nest, weights: np.ndarray, reward_unit: float, generator: np.random.Generator
    ) -> TransitionSequences:
        """Only as long as the longest sequence, with one more time for the observation that it led to."""
        counts, columns = items["steps"].astype(np.int64), np.arange(len(weights))
        every_time = np.arange(counts.max() + 1)[:, None]
        times = np.minimum(every_time, counts - 1)
        first_rows, discounts = columns * self._lengths.steps, self._task.gamma * ~items["terminated"].ravel()
        continues = (np.arange(1, self._lengths.steps + 1) < counts[:, None]).ravel()
        n_step = min(self._n_step, len(times))
        windows = n_step_returns(items["rewards"].ravel(), discounts, continues, first_rows + times, n_step)
        return TransitionSequences(
            observations=self._inputs(items, len(every_time)),
            times=times.ravel(),
            actions=items["actions"][columns, times].astype(np.int64).ravel(),
            returns=(windows.returns / reward_unit).astype(np.float32).ravel(),
            discounts=windows.discounts.astype(np.float32).ravel(),
            next_times=(windows.last - first_rows + 1).ravel(),
            weights=(weights * (every_time < counts)).astype(np.float32).ravel(),
        )

    def limited(self, items: nest.Nest, reward_limit: float) -> nest.Nest:
        return {**items, "rewards": items["rewards"].clip(-reward_limit, reward_limit)}

    def errors(self, items: nest.Nest, by_row: np.ndarray) -> np.ndarray:
        return sequence_errors(by_row.reshape(-1, len(items["steps"])), items["steps"])

    def trial_batch(self) -> TransitionSequences:
        model, count, lengths = self._task.model, 2, self._lengths
        blank = model.observations.blank(1)
        rows = np.zeros((count, lengths.observation_count), np.int64)
        zeros = np.zeros((count, lengths.steps), np.float32)
        items = {"frames": self._packing.stacks(blank)[rows], "rest": nest.take(self._packing.rest(blank), rows)}
        items |= {"state": initial_state(model, count), "burn_in_steps": np.zeros(count), "steps": np.ones(count)}
        items |= {"actions": zeros, "rewards": zeros, "terminated": zeros > 0}
        return self.batch(items, np.ones(count), 1.0, np.random.default_rng(0))

    def _inputs(self, items: nest.Nest, times: int) -> Inputs:
        count, first_learned = len(items["steps"]), self._lengths.burn_in_steps
        stacks = items["frames"].reshape(count, self._lengths.observation_count, self._packing.depth, -1)

        def by_time(span: slice) -> nest.Nest:
            rest = nest.map_leaves(lambda leaf: leaf[:, span].swapaxes(0, 1), items["rest"])
            return {**self._packing.leaves(stacks[:, span].swapaxes(0, 1)), **rest}

        burn_in = None
        if longest := int(items["burn_in_steps"].max()):
            # A shorter burn-in begins with its episode, so the state is zeroed after its padding.
            ended = np.arange(longest)[:, None] == longest - items["burn_in_steps"] - 1
            burn_in = BurnIn(by_time(slice(first_learned - longest, first_learned)), ended)
        inputs = Inputs.of(self._task.model, as_rows(by_time(slice(first_learned, first_learned + times))))
        return inputs._replace(first_states=items["state"], ended=np.zeros((times, count), np.bool_), burn_in=burn_in)
