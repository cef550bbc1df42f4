"""The rollout worker: it acts with the learner's weights and an exploration strategy, and sends what it played."""

from abc import ABC, abstractmethod
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from raylearn.core import nest
from raylearn.core.calls import Payload
from raylearn.core.errors import DivergenceError
from raylearn.core.experience import Experience
from raylearn.core.interfaces import Clock, NormalizerStats, Report, RewardSizes, State, Weights
from raylearn.core.observations import Observations
from raylearn.core.returns import PLAIN, RewardScale, ValueScale, no_returns, reward_limit, two_largest
from raylearn.core.scales import Standardizer
from raylearn.core.seeding import derive_seed
from raylearn.envs.opening import open_envs
from raylearn.exploration.distributions import from_outputs
from raylearn.models.network import ActingNetwork, make_network
from raylearn.rollout.collector import Choice, Collector, Situation
from raylearn.rollout.curriculum import Curriculum
from raylearn.rollout.meter import ExperienceMeter
from raylearn.rollout.task import Task

Block = TypeVar("Block")


class RolloutResult(NamedTuple, Generic[Block]):
    report: Report
    block: Payload[Block]
    stats: Payload[NormalizerStats]


class Worker(ABC, Generic[Block]):
    """`stream` tells its randomness from that of the workers that it replaces or resumes."""

    def __init__(self, task: Task, index: int, stream: int) -> None:
        self.task, self.index, self.slots = task, index, task.rollout.envs_per_worker
        self.network = make_network(task.model)
        self.exploration = task.make_exploration(index, stream)
        self.exploration._layer_noise(self.network.last_layers)
        self._perturbed: ActingNetwork | None = None
        identities = task.rollout.identities(index, self.slots, derive_seed(task.seed, "global", index, stream))
        self._envs = open_envs(task.env, identities, task.env_options)
        counts_lives = task.env.is_atari and task.env.settings.atari.terminal_on_life_loss
        self._collector = Collector(self._envs, task.env.name, task.model, self, counts_lives)
        self._env_seed = derive_seed(task.seed, "envs", index, stream)
        self._collector.reset(self._env_seed)
        self._curriculum = Curriculum(self._envs, task.env.settings.schedules, task.env.whole_number_schedules)
        self._has_played = False
        self._meter, self._rewards = ExperienceMeter(task), RewardSizes()
        self._version, self._learners_returns = 0, no_returns()
        self._standardizer: Standardizer | None = None
        self._value_scale: ValueScale | None = None
        self.on_episode_start(np.arange(self.slots))

    @abstractmethod
    def work(self, weights: Payload[Weights], steps: int, clock: Clock) -> RolloutResult[Block]:
        """Plays `steps` steps, or fewer if they take long, and makes of them what the learner needs."""

    def follow(self, clock: Clock) -> None:
        """Brings the envs to where the run's curriculum is. A new worker's first episodes start again, under it."""
        if self._curriculum.follow(clock) and not self._has_played:
            self._collector.reset(self._env_seed)
        self._has_played = True

    def load(self, weights: Weights) -> None:
        self.network.load(weights)
        self.exploration.load_shared_state(weights["shared"]["exploration"])
        self._version, self._value_scale = weights["version"], weights["value_scale"]
        self._standardizer, self._learners_returns = weights["standardizer"], weights["shared"]["scales"]["returns"]
        parameters = self.exploration.perturb(weights["parameters"])
        if parameters is None:
            self._perturbed = None
        else:
            self._perturbed = self._perturbed or make_network(self.task.model)
            self._perturbed.load({**weights, "parameters": parameters})

    def collect(
        self, steps: int, timestep: int, seconds: float = np.inf, quotas: np.ndarray | None = None
    ) -> Experience:
        """As `Collector.collect`, with the rewards that are learned from."""
        experience = self._collector.collect(steps, timestep, self._version, seconds, quotas)
        experience.rewards = self.task.env.settings.learned_rewards(experience.rewards)
        experience = self.exploration.process_rollout(experience, timestep)
        self._meter.add(experience, self._largest_reward_sizes())
        self._rewards.add(experience.rewards, experience.ended & ~experience.terminated)
        return experience

    def forward(self, observations: Observations, states: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
        return self.network.forward(observations, states)

    def choose(self, situation: Situation, timestep: int) -> Choice:
        model, ops, (slots, observations, mask, states, outputs) = self.task.model, self.exploration.ops, situation
        if self._perturbed:
            outputs, _ = self._perturbed.forward(observations, states)
        logits = model.head.for_strategies(model.actions, outputs, mask, (self._value_scale or PLAIN)["unit"])
        legal = None if mask is None else ops.constant(mask)
        distribution = from_outputs(model.actions.model_space, ops.constant(logits), legal, self.exploration.framework)
        if len(slots) < self.slots:
            distribution.env_ids = slots
        actions, log_probs = self.exploration.get_exploration_action(
            action_distribution=distribution, timestep=timestep
        )
        actions = nest.map_leaves(ops.to_numpy, actions)
        if model.actions.reals and not np.isfinite(outputs).all():
            raise DivergenceError("the model's outputs turned NaN or infinite; try a lower learner.lr")
        return Choice(actions, model.actions.to_env(actions), ops.to_numpy(log_probs), outputs)

    def on_episode_start(self, slots: np.ndarray) -> None:
        self.exploration.on_episode_start(slots)

    def reward_scale(self) -> RewardScale:
        """The learner's scale. Until it has one, this is the scale of the returns that it is about to hear of."""
        scale = self._value_scale or self.task.model.head.value_scale(self._meter.returns)
        return RewardScale(scale, reward_limit(self._largest_reward_sizes()))

    def take_report(self, timestep: int) -> tuple[Report, NormalizerStats]:
        """Returns all that has happened since the last report."""
        report = self._collector.take_report()
        report.version, report.rewards, self._rewards = self._version, self._rewards, RewardSizes()
        report.metrics = {**self.exploration.metrics(timestep), **self._curriculum.metrics()}
        stats = self._meter.take(self._standardizer)
        stats = stats._replace(exploration=self.exploration.contribution(), episodes=len(report.scores))
        parts = (stats.observations, stats.returns, stats.exploration)
        report.has_stats = stats.has_telling_mask or any(part is not None for part in parts)
        return report, stats

    def state_dict(self) -> State:
        return {"exploration": self.exploration.state_dict()}

    def load_state_dict(self, state: State) -> None:
        self.exploration.load_state_dict(state["exploration"])
        self.on_episode_start(np.arange(self.slots))  # envs are not saved, so their episodes are new

    def close(self) -> None:
        self._envs.close()

    def _largest_reward_sizes(self) -> list[float]:
        return two_largest([*self._learners_returns["largest_sizes"], *self._meter.returns["largest_sizes"]])


class AdderOutput(NamedTuple, Generic[Block]):
    block: Block
    samples: int


class Adder(ABC, Generic[Block]):
    """Turns a worker's experience into blocks for the learner or replay. It may keep steps back for a later block."""

    def quotas(self, steps: int) -> np.ndarray | None:
        """Returns how many of the next `steps` each slot may play, to be counted down. None allows any share."""
        return None

    @abstractmethod
    def add(self, experience: Experience, scale: RewardScale) -> AdderOutput[Block]: ...


class AddingWorker(Worker[Block]):
    def __init__(self, task: Task, index: int, stream: int, adder: Adder[Block]) -> None:
        super().__init__(task, index, stream)
        self._adder = adder

    def work(self, weights: Payload[Weights], steps: int, clock: Clock) -> RolloutResult[Block]:
        self.follow(clock)
        self.load(weights.content)
        experience = self.collect(steps, clock.step, self.task.call_seconds, self._adder.quotas(steps))
        added = self._adder.add(experience, self.reward_scale())
        report, stats = self.take_report(clock.step)
        report.samples = added.samples
        return RolloutResult(report, Payload(added.block), Payload(stats))
