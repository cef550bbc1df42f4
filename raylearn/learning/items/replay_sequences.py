"""Overlapping sequences for replay, each with its recurrent state (Kapturowski et al. 2019)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from raylearn.core import nest
from raylearn.core.errors import require_finite
from raylearn.envs.wrappers import ADDED_KEYS
from raylearn.learning.batches import BurnIn, Inputs, Transitions, as_rows, blank_steps, carried
from raylearn.learning.equations import td_target
from raylearn.learning.items.replayed import FRAME_NUMBER_BYTES, Items
from raylearn.records.experience import Experience, charged, step_discounts
from raylearn.replay.frames import FramePacker
from raylearn.replay.n_step import n_step_windows
from raylearn.replay.packing import ObservationPacking
from raylearn.replay.shard import Inserts, ItemLayout, StackedFrames
from raylearn.rollout.task import Task
from raylearn.rollout.worker import Adder, PolicyOutput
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

    def start_times(self, played: np.ndarray) -> np.ndarray:
        """When the earliest sequence begins that holds the last of an episode's first `played` steps."""
        return -(-np.maximum(played - self.steps, 0) // self.stride) * self.stride


def sequence_errors(errors: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """From [time, sequence]: η·max + (1 − η)·mean of the sizes, over each sequence's real steps (section 2.3)."""
    sizes = np.abs(errors) * (np.arange(len(errors))[:, None] < lengths)
    return _WEIGHT_OF_MAX * sizes.max(0) + (1 - _WEIGHT_OF_MAX) * sizes.sum(0) / lengths


def packing_of(task: Task) -> ObservationPacking:
    """Chooses the leaves that make up a frame. What is added to a stack of frames, such as a mask, is small and stays
    with each sequence. So do sets, whose bytes overlapping sequences share anyway."""
    depth = task.env.settings.frame_stack
    leaves = [leaf for leaf in task.model.observations.leaves if leaf.kind != "set"]
    if depth > 1:
        leaves = [leaf for leaf in leaves if ADDED_KEYS.isdisjoint(leaf.path)]
    return ObservationPacking(leaves, depth)


def sequence_layout(task: Task, lengths: SequenceLengths) -> ItemLayout:
    packing = packing_of(task)
    observation_bytes = sum(leaf.size * leaf.dtype.itemsize for leaf in task.model.observations.leaves)
    rest_bytes = observation_bytes - packing.depth * packing.frame_bytes
    item_bytes = lengths.observation_count * (packing.depth * FRAME_NUMBER_BYTES + rest_bytes)
    item_bytes += lengths.steps * (_STEP_BYTES + 4 * len(task.watch.names)) + 2 * 4 * (task.model.settings.lstm or 0)
    capacity_steps = max(1, lengths.stride // 2)  # short episodes make more sequences
    return ItemLayout(
        bytes_each=packing.frame_bytes + item_bytes // capacity_steps,
        stacked=StackedFrames(paths=[("frames",)], shape=(packing.frame_bytes,), dtype=np.dtype(np.uint8)),
        item_steps=lengths.steps,
        capacity_steps=capacity_steps,
    )


class SequenceAdder(Adder[Inserts]):
    """The first priorities are from the one-step errors of the Q-values that acting has computed anyway."""

    def __init__(self, task: Task, lengths: SequenceLengths, stream: int) -> None:
        self._model = task.model
        self._gamma = task.gamma
        self._lengths = lengths
        self._packing = packing_of(task)
        self._packer = FramePacker(stream, task.slots, self._packing.depth)
        self._kept: Experience | None = None
        """The steps that later sequences still need, in their stored form."""
        self._kept_errors = np.zeros(0)
        self._first_times = np.zeros(task.slots, np.int64)
        """For each slot: the time in its episode of its first kept step, or of its next step if none is kept."""

    def add(self, experience: Experience, scale: RewardScale) -> PolicyOutput[Inserts]:
        errors = self._one_step_errors(experience, scale)
        require_finite("the Q-values", errors, int(experience.versions[-1]))
        steps = self._in_stored_form(experience)
        if self._kept is not None:
            steps = Experience.concatenate([self._kept, steps])
            errors = np.concatenate([self._kept_errors, errors])
        order = Experience.slot_order(steps.env_ids)
        steps = steps.take(order)
        errors = errors[order]
        is_new = order >= len(steps) - len(experience)
        times = self._episode_times(steps)

        # A step ends a sequence if it completes one of full length, or if it ends its episode.
        lengths = self._lengths
        played = times + 1
        start_times = lengths.start_times(played)
        last = np.flatnonzero(is_new & (steps.ended | (played == start_times + lengths.steps)))
        start_times = start_times[last]
        items, item_errors = self._cut(steps, errors, last, start_times, played[last] - start_times)
        sent_before = np.where(start_times, start_times - lengths.stride + lengths.steps, 0)
        newly_sent = int((played[last] - sent_before).sum())

        kept_rows = self._keep_rows(steps, times)
        self._kept = steps.take(kept_rows)
        self._kept_errors = errors[kept_rows]
        parcel = self._packer.parcel(self._kept.observations["frames"], self._kept.next_observations["frames"])
        inserts = Inserts(items=items, errors=item_errors / (scale.unit or 1.0), unit=scale.unit, frames=parcel)
        return PolicyOutput(inserts, newly_sent)

    def _one_step_errors(self, steps: Experience, scale: RewardScale) -> np.ndarray:
        """They are in the rewards' units, since the scale may move before a sequence is whole."""
        model = self._model
        unit = scale.unit or 1.0
        q_tm1 = model.read(steps.outputs, steps.mask).q_of(steps.actions)
        v_t = model.read(steps.next_outputs, model.actions.mask(steps.next_observations)).value
        rewards = steps.charged(scale.prices).rewards.clip(-scale.limit, scale.limit)
        return td_target(rewards, steps.discounts(self._gamma), unit * v_t) - unit * q_tm1

    def _in_stored_form(self, steps: Experience) -> Experience:
        """An observation becomes the numbers of its `frames`, and the `rest` of its leaves."""
        packing = self._packing
        numbers, next_numbers = self._packer.number(
            steps.env_ids, packing.stacks(steps.observations), packing.stacks(steps.next_observations), steps.ended
        )
        observations: nest.Nest = {"frames": numbers, "rest": packing.rest(steps.observations)}
        next_observations: nest.Nest = {"frames": next_numbers, "rest": packing.rest(steps.next_observations)}
        return replace(
            steps,
            observations=observations,
            actions=steps.actions.astype(np.int32),
            next_observations=next_observations,
            # No sequence needs these, and the kept steps are copied at every call.
            mask=None,
            next_states=None,
            outputs=steps.outputs[:, :0],
            behaviour_outputs=steps.behaviour_outputs[:, :0],
            next_outputs=steps.next_outputs[:, :0],
        )

    def _episode_times(self, steps: Experience) -> np.ndarray:
        """Each step's place in its episode. The steps are sorted by slot."""
        rows = np.arange(len(steps))
        begins_slot = np.append(True, steps.env_ids[1:] != steps.env_ids[:-1])
        follows_end = np.append(False, steps.ended[:-1])
        began_at = np.maximum.accumulate(np.where(begins_slot | follows_end, rows, 0))
        return rows - began_at + np.where(begins_slot[began_at], self._first_times[steps.env_ids], 0)

    def _keep_rows(self, steps: Experience, times: np.ndarray) -> np.ndarray:
        """Returns the rows from the burn-in of each slot's next sequence on, and notes the time at which they begin."""
        slot_ends = np.cumsum(np.bincount(steps.env_ids))[steps.env_ids]
        last = slot_ends - 1
        episode_steps = np.where(steps.ended[last], 0, times[last] + 1)
        first_times = np.maximum(self._lengths.start_times(episode_steps + 1) - self._lengths.burn_in_steps, 0)
        self._first_times[steps.env_ids] = first_times
        return np.flatnonzero(slot_ends - np.arange(len(steps)) <= episode_steps - first_times)

    def _cut(
        self, steps: Experience, errors: np.ndarray, last: np.ndarray, start_times: np.ndarray, counts: np.ndarray
    ) -> tuple[nest.Nest, np.ndarray]:
        """Returns the items of `counts` steps that end at the rows `last`, and their errors. Each is padded by
        repeating its nearest real step."""
        lengths = self._lengths
        first = last + 1 - counts
        burn_in_counts = np.minimum(start_times, lengths.burn_in_steps)
        learned = np.minimum(first[:, None] + np.arange(lengths.steps), last[:, None])
        offsets = np.arange(-lengths.burn_in_steps, lengths.steps + 1)
        observed = first[:, None] + np.maximum(offsets, -burn_in_counts[:, None])
        # Beyond the last step stands the observation that it led to.
        observed = np.where(observed > last[:, None], len(steps) + last[:, None], observed)
        observations = nest.take(nest.concatenate([steps.observations, steps.next_observations]), observed)
        items = {
            "frames": observations["frames"].reshape(len(last), lengths.observation_count * self._packing.depth),
            "rest": observations["rest"],
            "state": nest.take(steps.states, first - burn_in_counts),
            "burn_in_steps": burn_in_counts.astype(np.int32),
            "steps": counts.astype(np.int32),
            **nest.take(carried(vars(steps)), learned),
            "rewards": steps.rewards[learned],
            "terminated": steps.terminated[learned],
        }
        if steps.costs is not None:
            items["costs"] = steps.costs[learned]
        if steps.elapsed is not None:
            items["elapsed"] = steps.elapsed[learned]
        return items, sequence_errors(errors[learned].T, counts)


class OverlappingSequences(Items):
    def __init__(self, task: Task, n_step: int, lengths: SequenceLengths) -> None:
        self._task, self._n_step, self._lengths = task, n_step, lengths
        self._packing = packing_of(task)
        self.layout = sequence_layout(task, lengths)

    def make_adder(self, stream: int) -> SequenceAdder:
        return SequenceAdder(self._task, self._lengths, stream)

    def batch(
        self, items: nest.Nest, weights: np.ndarray, reward_unit: float, generator: np.random.Generator
    ) -> Transitions:
        """The rows are [time, sequence], flattened. There are only as many times as the longest sequence has steps,
        and one more for the observation that it led to."""
        counts = items["steps"].astype(np.int64)
        sequences = np.arange(len(weights))
        every_time = np.arange(counts.max() + 1)[:, None]
        times = np.minimum(every_time, counts - 1)
        first_rows = sequences * self._lengths.steps
        windows = n_step_windows(
            rewards=items["rewards"].ravel(),
            discounts=step_discounts(self._task.gamma, items["terminated"], items.get("elapsed")).ravel(),
            continues=(np.arange(1, self._lengths.steps + 1) < counts[:, None]).ravel(),
            first=first_rows + times,
            n=min(self._n_step, len(times)),
        )
        columns = as_rows(nest.take(carried(items), (sequences, times)))
        columns["actions"] = columns["actions"].astype(np.int64)
        return Transitions(
            observations=self._inputs(items, len(every_time))._replace(times=times.ravel()),
            **columns,
            returns=(windows.returns / reward_unit).astype(np.float32).ravel(),
            discounts=windows.discounts.astype(np.float32).ravel(),
            next_observations=Inputs(leaves={}, mask=None, times=(windows.last - first_rows + 1).ravel()),
            weights=(weights * (every_time < counts)).astype(np.float32).ravel(),
        )

    def as_learned(self, items: nest.Nest, prices: Sequence[float], reward_limit: float) -> nest.Nest:
        rewards = items["rewards"]
        if prices:
            rewards = charged(rewards, items["costs"], prices)
        return {**items, "rewards": rewards.clip(-reward_limit, reward_limit)}

    def errors(self, items: nest.Nest, by_row: np.ndarray) -> np.ndarray:
        return sequence_errors(by_row.reshape(-1, len(items["steps"])), items["steps"])

    def trial_batch(self) -> Transitions:
        count = 2
        steps = blank_steps(self._task.model, count)
        observed = np.zeros((count, self._lengths.observation_count), np.int64)
        learned = np.zeros((count, self._lengths.steps), np.int64)
        items = {
            "frames": self._packing.stacks(steps.observations)[observed],
            "rest": nest.take(self._packing.rest(steps.observations), observed),
            "state": steps.states,
            "burn_in_steps": np.zeros(count),
            "steps": np.ones(count),
            **nest.take(carried(vars(steps)), learned),
            "rewards": steps.rewards[learned],
            "terminated": steps.terminated[learned],
        }
        return self.batch(items, weights=np.ones(count), reward_unit=1.0, generator=np.random.default_rng(0))

    def _inputs(self, items: nest.Nest, time_count: int) -> Inputs:
        count = len(items["steps"])
        first_learned = self._lengths.burn_in_steps
        stacks = items["frames"].reshape(count, self._lengths.observation_count, self._packing.depth, -1)

        def by_time(span: slice) -> nest.Nest:
            rest = nest.map_leaves(lambda leaf: leaf[:, span].swapaxes(0, 1), items["rest"])
            return {**self._packing.leaves(stacks[:, span].swapaxes(0, 1)), **rest}

        burn_in = None
        if longest := int(items["burn_in_steps"].max()):
            # A shorter burn-in begins with its episode, so the state is zeroed after its padding.
            ended = np.arange(longest)[:, None] == longest - items["burn_in_steps"] - 1
            burn_in = BurnIn(by_time(slice(first_learned - longest, first_learned)), ended)
        inputs = Inputs.of(self._task.model, as_rows(by_time(slice(first_learned, first_learned + time_count))))
        ended = np.zeros((time_count, count), np.bool_)
        return inputs._replace(first_states=items["state"], ended=ended, burn_in=burn_in)
