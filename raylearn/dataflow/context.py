"""What a dataflow is given by its run."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from raylearn.dataflow.actor_group import ActorGroup
from raylearn.dataflow.opponent_pool import OpponentPool
from raylearn.learning.demonstrations import Demonstrations
from raylearn.learning.learner import InitialState
from raylearn.records.experience import Experience
from raylearn.records.messages import Report, State
from raylearn.runtime.calls import Placement


@dataclass(frozen=True)
class FlowContext:
    """The run that a dataflow works in."""

    actor_group: ActorGroup
    placements: dict[str, Placement]
    seed: int
    step_limit: float
    time_share: Callable[[], float]
    """Returns the share of the run's budget of time that is spent."""
    record: Callable[[Report], None]
    saved: State | None
    """The checkpoint that the run resumes from."""
    replay_snapshot: Callable[[int], Iterator[State]]
    """Takes a shard's index, and yields its snapshot's header and then its pieces. It yields nothing without one."""
    starts: Sequence[InitialState] = ()
    """What each policy of a new run begins with, in place of random weights."""
    demonstrations: Sequence[Demonstrations] = ()
    """Those of each policy, if the learners keep them for their minibatches."""
    policies: Sequence[str] = ("",)
    """The names of the policies. If there is only one, its name is empty."""
    pool: OpponentPool | None = None
    prices: Callable[[], tuple[float, ...]] = tuple
    """Returns today's price of each bound of the limits."""
    logged_experience: Callable[[], Iterable[Experience]] = tuple
    """Reads the steps that a run without an env learns from, in pieces."""
