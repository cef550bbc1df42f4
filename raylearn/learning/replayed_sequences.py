"""Reading replayed sequences as n-step transitions."""

from typing import NamedTuple

import numpy as np

from raylearn.core import nest
from raylearn.learning.batches import BurnIn, Inputs, TransitionSequences
from raylearn.learning.replayed_items import Items
from raylearn.learning.trajectories import as_rows
from raylearn.models.network import initial_state
from raylearn.rollout.overlapping import OverlappingAdder, SequenceLengths, packing_of, sequence_errors, sequence_layout
from raylearn.rollout.task import Task


class _Windows(NamedTuple):
    returns: np.ndarray
    discounts: np.ndarray
    next_times: np.ndarray


class OverlappingSequences(Items):
    def __init__(self, task: Task, n_step: int, sequencing: SequenceLengths) -> None:
        self._task, self._n_step, self._sequencing = task, n_step, sequencing
        self._packing = packing_of(task)
        self.layout = sequence_layout(task, sequencing)

    def make_adder(self, stream: int) -> OverlappingAdder:
        return OverlappingAdder(self._task, self._sequencing, stream)

    def batch(
        self, items: nest.Nest, weights: np.ndarray, reward_unit: float, generator: np.random.Generator
    ) -> TransitionSequences:
        """Only as long as the longest sequence, with one more time for the observation that it led to."""
        lengths, columns = items["steps"].astype(np.int64), np.arange(len(weights))
        every_time = np.arange(lengths.max() + 1)[:, None]
        times = np.minimum(every_time, lengths - 1)
        windows = self._windows(items, times)
        return TransitionSequences(
            observations=self._inputs(items, len(every_time)),
            times=times.ravel(),
            actions=items["actions"][columns, times].astype(np.int64).ravel(),
            returns=(windows.returns / reward_unit).astype(np.float32).ravel(),
            discounts=windows.discounts.astype(np.float32).ravel(),
            next_times=windows.next_times.ravel(),
            weights=(weights * (every_time < lengths)).astype(np.float32).ravel(),
        )

    def limited(self, items: nest.Nest, reward_limit: float) -> nest.Nest:
        return {**items, "rewards": items["rewards"].clip(-reward_limit, reward_limit)}

    def errors(self, items: nest.Nest, by_row: np.ndarray) -> np.ndarray:
        return sequence_errors(by_row.reshape(-1, len(items["steps"])), items["steps"])

    def trial_batch(self) -> TransitionSequences:
        model, count, sequencing = self._task.model, 2, self._sequencing
        blank = model.observations.blank(1)
        rows = np.zeros((count, sequencing.observation_count), np.int64)
        zeros = np.zeros((count, sequencing.steps), np.float32)
        items = {"frames": self._packing.stacks(blank)[rows], "rest": nest.take(self._packing.rest(blank), rows)}
        items |= {"state": initial_state(model, count), "burn_in_steps": np.zeros(count), "steps": np.ones(count)}
        items |= {"actions": zeros, "rewards": zeros, "terminated": zeros > 0}
        return self.batch(items, np.ones(count), 1.0, np.random.default_rng(0))

    def _windows(self, items: nest.Nest, times: np.ndarray) -> _Windows:
        """Each of up to n steps. Near a sequence's end they are shorter."""
        rewards, discounts = items["rewards"].astype(np.float64), self._task.gamma * ~items["terminated"]
        columns, last = np.arange(len(rewards)), times.copy()
        returns, products = rewards[columns, last], discounts[columns, last]
        for _ in range(min(self._n_step, len(times)) - 1):
            growing = last + 1 < items["steps"]
            last += growing
            returns += np.where(growing, products * rewards[columns, last], 0)
            products *= np.where(growing, discounts[columns, last], 1)
        return _Windows(returns, products, last + 1)

    def _inputs(self, items: nest.Nest, times: int) -> Inputs:
        count, first_learned = len(items["steps"]), self._sequencing.burn_in_steps
        stacks = items["frames"].reshape(count, self._sequencing.observation_count, self._packing.depth, -1)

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
