"""The one record of experience, which workers, rules and datasets all produce."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from raylearn.core import nest
from raylearn.spaces.observations import Observations


class SlotTable(NamedTuple):
    """An `Experience` laid out as [time, sequence], where a sequence is consecutive steps of one slot."""

    rows: np.ndarray
    valid: np.ndarray
    """False where a slot has played fewer steps than the table has room for. There `rows` repeats its last step."""


@dataclass
class Experience:
    """The steps that a batch of slots has played, with a row for each. A slot's rows are in the order that it played
    them. Slots may have unequal numbers of steps, as when they step asynchronously or spend steps on their resets."""

    env_ids: np.ndarray
    """The slot that played the step."""
    observations: Observations
    mask: np.ndarray | None
    """The actions that were legal."""
    states: np.ndarray | None
    """The recurrent state with which the model read the observation."""
    outputs: np.ndarray
    """The model's outputs for the observation, in learned units."""
    behaviour_outputs: np.ndarray
    """The outputs that the action was chosen from. They are the same, unless the strategy perturbs the weights."""
    actions: nest.Nest
    """The action as the model sees it."""
    log_probs: np.ndarray
    """The action's log-probability under the exploration strategy."""
    rewards: np.ndarray
    terminated: np.ndarray
    """Nothing after this step counts towards its return. A time limit does not set it."""
    ended: np.ndarray
    """The slot's next step belongs to another episode."""
    next_observations: Observations
    """What the step led to. At an episode's end that is its final observation, never the next one's first."""
    next_states: np.ndarray | None
    """The recurrent state with which the model would read the next observation."""
    next_outputs: np.ndarray
    """The model's outputs for the next observation. They mean nothing where the episode terminated."""
    versions: np.ndarray
    """The version of the weights that played the step."""

    def __len__(self) -> int:
        return len(self.rewards)

    def take(self, rows: np.ndarray) -> "Experience":
        return Experience(**nest.take(vars(self), rows))

    @staticmethod
    def concatenate(parts: Sequence["Experience"]) -> "Experience":
        return Experience(**nest.concatenate([vars(part) for part in parts]))

    def by_slot(self, sequence_steps: int) -> SlotTable:
        """Cuts each slot's steps into sequences of this length, and pads its last one."""
        order, counts = np.argsort(self.env_ids, kind="stable"), np.bincount(self.env_ids)
        if not np.count_nonzero(counts % sequence_steps):
            rows = np.ascontiguousarray(order.reshape(-1, sequence_steps).T)
            return SlotTable(rows, np.ones(rows.shape, np.bool_))
        ends = np.cumsum(counts)[self.env_ids[order]]
        firsts = np.flatnonzero((np.arange(len(order)) - ends + counts[self.env_ids[order]]) % sequence_steps == 0)
        places = firsts + np.arange(sequence_steps)[:, None]
        return SlotTable(order[np.minimum(places, ends[firsts] - 1)], places < ends[firsts])
