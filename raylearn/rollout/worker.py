"""The rollout worker: it plays its envs with the learners' weights, and sends what it played."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar, cast

import numpy as np

from raylearn.core.seeding import derive_seed
from raylearn.envs.batch import BatchEnv
from raylearn.envs.opening import open_envs
from raylearn.records.experience import Experience
from raylearn.records.messages import Clock, NormalizerStats, Report, Snapshot, State, Weights
from raylearn.rollout.collector import Collector
from raylearn.rollout.curriculum import Curriculum
from raylearn.rollout.explorer import Explorer
from raylearn.rollout.pairing import Pairing
from raylearn.rollout.sparring import Sparring
from raylearn.rollout.task import Task
from raylearn.runtime.calls import Payload
from raylearn.units.returns import RewardScale

Block = TypeVar("Block")


class RolloutResult(NamedTuple, Generic[Block]):
    report: Report
    block: Payload[Block]
    stats: Payload[NormalizerStats]


class PolicyOutput(NamedTuple, Generic[Block]):
    """What a worker has made of one policy's experience."""

    block: Block | None
    samples: int = 0
    metrics: dict[str, float] = {}  # noqa: RUF012


class Worker(ABC, Generic[Block]):
    """It has a task for each policy. `stream` tells its randomness from that of the workers that it replaces."""

    def __init__(self, tasks: Sequence[Task], index: int, stream: int) -> None:
        self.task = task = tasks[0]
        self.index = index
        seed = derive_seed(task.seed, "global", index, stream)
        identities = task.rollout.identities(index, task.rollout.envs_per_worker, seed)
        pairing = next_seed = None
        if task.rollout.paired_envs > 1:
            pairing = Pairing(task.slots, task.rollout.paired_envs, derive_seed(seed, "pairs"))
            next_seed = pairing.next_seed
        envs = self._envs = open_envs(
            task.env, identities, task.env_options, rule=task.sparring_rule, watch=task.watch, next_seed=next_seed
        )
        self.explorers = [Explorer(each, envs, index, stream, pairing) for each in tasks]
        self._sparring = None
        if task.pool_share or task.sparring_rule is not None:
            self._sparring = Sparring(envs, tasks, derive_seed(seed, "sparring"))
        self._collector = Collector(envs, [explorer.recorder for explorer in self.explorers], self._sparring)
        self._env_seed = derive_seed(task.seed, "envs", index, stream)
        self._collector.reset(self._env_seed)
        self._curriculum = Curriculum(envs, task.env.settings.schedules, task.env.layout.whole_number_schedules)
        self._has_played, self._steps = False, 0

    @abstractmethod
    def play(self, weights: list[Weights], steps: int, clock: Clock) -> list[PolicyOutput[Block]]:
        """Plays `steps` steps, or fewer if they take long, and makes of them what each policy's learner needs."""

    def work(
        self, weights: list[Payload[Weights]], steps: int, clock: Clock, opponent: Snapshot | None = None
    ) -> list[RolloutResult[Block]]:
        """Returns a result for each policy. The first one's report also has what is not about any one policy."""
        self._follow(clock)
        for explorer in self.explorers:
            explorer.prices = clock.prices
        if opponent is not None and self._sparring is not None:
            self._sparring.meet(opponent)
        outputs = self.play([each.content for each in weights], steps, clock)
        results = [self._result(explorer, output, clock) for explorer, output in zip(self.explorers, outputs)]
        report = results[0].report
        report.steps, self._steps = self._steps, 0
        report.metrics |= self._curriculum.metrics()
        if self._sparring is not None:
            report.pool_games = self._sparring.take_results()
        return results

    def collect(
        self, steps: int, timestep: int, seconds: float = np.inf, quotas: Sequence[np.ndarray | None] = ()
    ) -> list[Experience | None]:
        """Each policy's experience. It is None if none of that policy's agents has completed a step."""
        self._steps += self._collector.play(steps, timestep, seconds, quotas)
        return [explorer.take_experience(timestep) for explorer in self.explorers]

    def state_dict(self) -> State:
        return {"explorations": [explorer.state_dict() for explorer in self.explorers]}

    def load_state_dict(self, state: State) -> None:
        for explorer, own in zip(self.explorers, state["explorations"]):
            explorer.load_state_dict(own)

    def close(self) -> None:
        self._envs.close()

    def _follow(self, clock: Clock) -> None:
        """Brings the envs to where the run's curriculum is. A new worker's first episodes start again, under it."""
        if self._curriculum.follow(clock) and not self._has_played:
            self._collector.reset(self._env_seed)
        self._has_played = True

    def _result(self, explorer: Explorer, output: PolicyOutput[Any], clock: Clock) -> RolloutResult[Block]:
        report, stats = explorer.take_report(clock.step)
        report.samples, report.is_empty = output.samples, output.block is None
        report.metrics |= output.metrics
        return RolloutResult(report, Payload(cast(Block, output.block)), Payload(stats))


class Adder(ABC, Generic[Block]):
    """Turns a policy's experience into blocks for the learner or replay. It may keep steps back for a later block."""

    def begin(self, envs: BatchEnv) -> None:
        """Its steps will come from these envs."""

    def quotas(self, steps: int) -> np.ndarray | None:
        """Returns how many of the next `steps` each env may play, to be counted down. None allows any share."""
        return None

    @abstractmethod
    def add(self, experience: Experience, scale: RewardScale) -> PolicyOutput[Block]: ...

    def add_nothing(self) -> PolicyOutput[Block]:
        """The envs have played, but none of this policy's agents has completed a step."""
        return PolicyOutput(None)


class AddingWorker(Worker[Block]):
    def __init__(self, tasks: Sequence[Task], index: int, stream: int, adders: Sequence[Adder[Block]]) -> None:
        super().__init__(tasks, index, stream)
        self._adders = adders
        for adder in adders:
            adder.begin(self._envs)

    def play(self, weights: list[Weights], steps: int, clock: Clock) -> list[PolicyOutput[Block]]:
        for explorer, own in zip(self.explorers, weights):
            explorer.load(own)
        played = self.collect(
            steps, clock.step, self.task.call_seconds, [adder.quotas(steps) for adder in self._adders]
        )
        outputs = []
        for explorer, adder, experience in zip(self.explorers, self._adders, played):
            if experience is None:
                outputs.append(adder.add_nothing())
            else:
                outputs.append(adder.add(experience, explorer.reward_scale()))
        return outputs
