"""One policy in a worker: it acts with the learner's weights and an exploration strategy, and measures what it saw."""

from dataclasses import replace

import numpy as np

from raylearn.core import nest
from raylearn.core.errors import DivergenceError
from raylearn.envs.batch import BatchEnv
from raylearn.exploration.distributions import from_outputs
from raylearn.models.network import ActingNetwork, make_network
from raylearn.records.experience import Experience
from raylearn.records.messages import NormalizerStats, Report, RewardSizes, State, Weights
from raylearn.rollout.accountant import Accountant
from raylearn.rollout.behaviours import Behaviour, Choice, Situation
from raylearn.rollout.meter import ExperienceMeter
from raylearn.rollout.pairing import Pairing
from raylearn.rollout.recorder import Recorder
from raylearn.rollout.task import Task
from raylearn.spaces.observations import Observations
from raylearn.units.returns import (
    PLAIN,
    RewardScale,
    ValueScale,
    in_reward_units,
    no_returns,
    reward_limit,
    two_largest,
)
from raylearn.units.scales import Standardizer


class Explorer(Behaviour):
    def __init__(self, task: Task, envs: BatchEnv, index: int, stream: int, pairing: Pairing | None = None) -> None:
        super().__init__(task.model)
        self._pairing = pairing
        self.task = task
        self.slots = task.slots
        self.network = make_network(task.model, task.rollout.device)
        self.exploration = task.make_exploration(index, stream)
        self.exploration._layer_noise(self.network.last_layers)
        self._perturbed: ActingNetwork | None = None
        counts_lives = task.env.is_atari and task.env.settings.atari.terminal_on_life_loss
        self.recorder = Recorder(envs, task.env.name, self, counts_lives)
        self._meter, self._rewards = ExperienceMeter(task), RewardSizes()
        self._accountant = Accountant(task, self.slots)
        self.prices: tuple[float, ...] = ()
        """What the costs of the limits are charged at."""
        self._version, self._learners_returns = 0, no_returns()
        self._standardizer: Standardizer | None = None
        self._value_scale: ValueScale | None = None
        self.on_episode_start(np.arange(self.slots))

    def load(self, weights: Weights) -> None:
        self.network.load(weights)
        self.exploration.load_shared_state(weights["shared"]["exploration"])
        self._version, self._value_scale = weights["version"], weights["value_scale"]
        self._standardizer, self._learners_returns = weights["standardizer"], weights["shared"]["scales"]["returns"]
        parameters = self.exploration.perturb(weights["parameters"])
        if parameters is None:
            self._perturbed = None
        else:
            self._perturbed = self._perturbed or make_network(self.task.model, self.task.rollout.device)
            self._perturbed.load({**weights, "parameters": parameters})

    def take_experience(self, timestep: int) -> Experience | None:
        """As `Recorder.finish`, with the rewards that are learned from."""
        if (experience := self.recorder.finish(timestep, self._version)) is None:
            return None
        experience = self.exploration.process_rollout(self._accountant.booked(experience), timestep)
        charged = experience.charged(self.prices)
        self._meter.add(charged, self._largest_reward_sizes())
        self._rewards.add(charged.rewards, experience.ended & ~experience.terminated)
        if self._pairing is None:
            return experience
        if self._pairing.is_on:
            return self._pairing.with_luck(experience, self._td_errors(charged))
        return replace(experience, luck=np.zeros(len(experience), np.float32))  # as other workers' blocks have it

    def _td_errors(self, steps: Experience) -> np.ndarray:
        """They are in the rewards' units, and 0 until the values have a scale."""
        if self._value_scale is None and self.task.normalizes_returns:
            return np.zeros(len(steps))
        values, next_values = (
            in_reward_units(self.spec.read(outputs).value.astype(np.float64), self._value_scale)
            for outputs in (steps.outputs, steps.next_outputs)
        )
        limit = reward_limit(self._largest_reward_sizes())
        return steps.rewards.clip(-limit, limit) + steps.discounts(self.task.gamma) * next_values - values

    def forward(self, observations: Observations, states: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
        return self.network.forward(observations, states)

    def choose(self, situation: Situation, timestep: int) -> Choice:
        model, ops = self.spec, self.exploration.ops
        slots, observations, mask, states, outputs = situation
        if self._perturbed:
            outputs, _ = self._perturbed.forward(observations, states)
        logits = model.head.for_strategies(model.actions, outputs, mask, (self._value_scale or PLAIN)["unit"])
        legal = None
        if mask is not None:
            legal = ops.constant(mask)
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
        return RewardScale(scale, reward_limit(self._largest_reward_sizes()), self.prices)

    def take_report(self, timestep: int) -> tuple[Report, NormalizerStats]:
        """Returns all that has happened since the last report."""
        report = self.recorder.take_report()
        report.version, report.rewards, self._rewards = self._version, self._rewards, RewardSizes()
        report.metrics = dict(self.exploration.metrics(timestep))
        for samples in self._accountant.take_samples():
            if (is_calm := self.exploration._calmest_envs()[samples.slots]).any():
                report.cost_samples.append(nest.take(samples, is_calm))
        if self._pairing is not None:
            report.metrics["cancelled_noise"] = self._pairing.explained_share * self._pairing.is_on
        stats = self._meter.take(self._standardizer)
        stats = stats._replace(exploration=self.exploration.contribution(), episodes=len(report.scores))
        parts = (stats.observations, stats.returns, stats.exploration)
        report.has_stats = stats.mask_restricts_rows or any(part is not None for part in parts)
        return report, stats

    def state_dict(self) -> State:
        return self.exploration.state_dict()

    def load_state_dict(self, state: State) -> None:
        self.exploration.load_state_dict(state)
        self.on_episode_start(np.arange(self.slots))  # envs are not saved, so their episodes are new

    def _largest_reward_sizes(self) -> list[float]:
        return two_largest([*self._learners_returns["largest_sizes"], *self._meter.returns["largest_sizes"]])
