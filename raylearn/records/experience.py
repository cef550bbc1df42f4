"""The one record of experience, which workers, rules and datasets all produce."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from raylearn.core import nest
from raylearn.spaces.observations import Observations


def step_discounts(gamma: float, terminated: np.ndarray, elapsed: np.ndarray | None) -> np.ndarray:
    """γ for each step or unit of time, and 0 where the episode terminated."""
    if elapsed is None:
        return gamma * ~terminated
    return gamma ** elapsed.astype(np.float64) * ~terminated


def charged(rewards: np.ndarray, costs: np.ndarray, prices: Sequence[float]) -> np.ndarray:
    """The Lagrangian's rewards, r − λ·c. The costs have a last axis for the bounds."""
    return rewards - costs @ np.array(prices, np.float32)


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
    watched: np.ndarray | None = None
    """[row, name]: the numbers from `info` that the run follows, or NaN where one was missing."""
    costs: np.ndarray | None = None
    """[row, bound]: what the step adds towards each bound of the run's limits. The rewards do not include its price."""
    elapsed: np.ndarray | None = None
    """How long the step took, if the discount is for each unit of time."""
    luck: np.ndarray | None = None
    """With paired envs: the part of the step's TD error that the others of its group had too, in the rewards' units."""

    def discounts(self, gamma: float) -> np.ndarray:
        return step_discounts(gamma, self.terminated, self.elapsed)

    def charged(self, prices: Sequence[float]) -> "Experience":
        """The same steps, with rewards that have paid for their costs."""
        if self.costs is None or not prices:
            return self
        return replace(self, rewards=charged(self.rewards, self.costs, prices), costs=None)

    @staticmethod
    def unplayed(
        observations: Observations, actions: nest.Nest, states: np.ndarray | None, outputs: np.ndarray
    ) -> "Experience":
        """Steps of one slot that no worker has played, in which nothing happens. Any other column holds zeros."""
        count = len(outputs)
        return Experience(
            env_ids=np.zeros(count, np.int64),
            observations=observations,
            mask=None,
            states=states,
            outputs=outputs,
            behaviour_outputs=outputs,
            actions=actions,
            log_probs=np.zeros(count, np.float32),
            rewards=np.zeros(count, np.float32),
            terminated=np.zeros(count, np.bool_),
            ended=np.zeros(count, np.bool_),
            next_observations=observations,
            next_states=states,
            next_outputs=outputs,
            versions=np.zeros(count, np.int64),
        )

    def __len__(self) -> int:
        return len(self.rewards)

    def take(self, rows: np.ndarray) -> "Experience":
        return Experience(**nest.take(vars(self), rows))

    @staticmethod
    def concatenate(parts: Sequence["Experience"]) -> "Experience":
        return Experience(**nest.concatenate([vars(part) for part in parts]))

    @staticmethod
    def slot_order(env_ids: np.ndarray) -> np.ndarray:
        """The rows of slot 0, then those of slot 1, and so on. Each slot's rows keep their order."""
        return np.argsort(env_ids, kind="stable")

    def sorted_by_slot(self) -> "Experience":
        return self.take(self.slot_order(self.env_ids))

    def sequence_rows(self, sequence_steps: int) -> tuple[np.ndarray, np.ndarray]:
        """Cuts each slot's steps into sequences of this length. Returns their rows as [time, sequence], and which of
        those are valid: a slot's last sequence is padded by repeating its last step."""
        order = self.slot_order(self.env_ids)
        counts = np.bincount(self.env_ids)
        if not np.count_nonzero(counts % sequence_steps):
            rows = np.ascontiguousarray(order.reshape(-1, sequence_steps).T)
            return rows, np.ones(rows.shape, np.bool_)
        slots = self.env_ids[order]
        slot_ends = np.cumsum(counts)[slots]
        slot_starts = slot_ends - counts[slots]
        firsts = np.flatnonzero((np.arange(len(order)) - slot_starts) % sequence_steps == 0)
        places = firsts + np.arange(sequence_steps)[:, None]
        ends = slot_ends[firsts]
        return order[np.minimum(places, ends - 1)], places < ends
