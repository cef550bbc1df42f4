"""Acting in a batch of environments, the same way for every algorithm."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from raylearn.core import nest, returns, scales
from raylearn.core.errors import DivergenceError, EnvError
from raylearn.core.interfaces import Clock, EpisodeStats, Experience, NormalizerStats, Report, State, Weights
from raylearn.core.observations import Observations
from raylearn.core.seeding import derive_seed
from raylearn.envs.vector.hosted import Step, VectorEnv
from raylearn.envs.vector.infos import final_numbers
from raylearn.exploration.distributions import from_outputs
from raylearn.models.network import ActingNetwork, initial_state, make_network
from raylearn.rollout.curriculum import Curriculum
from raylearn.rollout.input_meter import InputMeter
from raylearn.rollout.task import Task


class Units(NamedTuple):
    """What brings a rollout to the scale that is learned."""

    rewards: returns.ValueScale | None
    """The learner's scale; until it has one, the scale of the returns that it is about to hear of."""
    outputs: returns.ValueScale
    """The one that the model acted with."""
    reward_limit: float = math.inf
    """The largest size with which a reward is learned."""

    @property
    def reward_unit(self) -> float | None:
        return self.rewards["unit"] if self.rewards else None

    def scaled_values(self, values: np.ndarray) -> np.ndarray:
        return (values - self.outputs["shift"]) / self.outputs["unit"]


class _Sight(NamedTuple):
    """Envs that wait for an action, and what the model makes of them."""

    env_ids: np.ndarray
    observations: Observations
    outputs: np.ndarray


class _Decision(NamedTuple):
    env_ids: np.ndarray
    observations: Observations
    outputs: np.ndarray
    behaviour_outputs: np.ndarray
    actions: nest.Nest
    log_probs: np.ndarray
    states: np.ndarray | None
    mask: np.ndarray | None


class _Outcome(NamedTuple):
    env_ids: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    ended: np.ndarray
    next_observations: Observations
    next_outputs: np.ndarray
    next_states: np.ndarray | None


class Collector:
    """Plays rollouts. `stream` tells its randomness from that of those it replaces or resumes."""

    def __init__(self, task: Task, index: int, stream: int) -> None:
        self.task, self.index = task, index
        self.envs_count = count = task.rollout.envs_per_worker
        self.network: ActingNetwork = make_network(task.model)
        self.exploration = task.make_exploration(index, stream)
        self.exploration._layer_noise(self.network.last_layers)
        # By env: the recurrent state from before its current observation, and from after it.
        self._states = initial_state(task.model, count)
        self._next_states = initial_state(task.model, count)
        self._perturbed: ActingNetwork | None = None
        self._spec, self._actions = task.model.observations, task.model.actions
        self._envs = task.make_training_envs(index, stream)
        self._env_seed = derive_seed(task.seed, "envs", index, stream)
        self._all_ids = np.arange(count)
        self._scores, self._lengths = np.zeros(count), np.zeros(count, np.int64)
        self._counts_lives = task.env.is_atari and task.env.settings.atari.terminal_on_life_loss
        self._observations, self._lives = self._reset()
        self._curriculum = None
        if isinstance(self._envs, VectorEnv):
            self._curriculum = Curriculum(self._envs, task.env.settings.schedules, task.env.whole_number_schedules)
        self._has_played = False
        self._decisions: list[_Decision] = []
        self._outcomes: list[_Outcome] = []
        self._report = Report()
        self._input_meter = InputMeter(task.model)
        self._standardizer: scales.Standardizer | None = None
        self._learners_returns = returns.no_returns()
        self._returns_seen = returns.no_returns()
        self._return_meter = returns.ReturnMeter(count, task.gamma) if task.normalizes_returns else None
        self.exploration.on_episode_start(self._all_ids)

    def follow(self, clock: Clock) -> None:
        """Bring the envs to where the run's curriculum is. A new worker's first episodes start again, under it."""
        if self._curriculum is not None and self._curriculum.follow(clock) and not self._has_played:
            self._observations, self._lives = self._reset()
        self._has_played = True

    def load(self, weights: Weights) -> None:
        self.network.load(weights)
        self.exploration.load_shared_state(weights["shared"]["exploration"])
        self._report.version = weights["version"]
        self._standardizer, self._learners_returns = weights["standardizer"], weights["shared"]["scales"]["returns"]
        parameters = self.exploration.perturb(weights["parameters"])
        if parameters is None:
            self._perturbed = None
        else:
            self._perturbed = self._perturbed or make_network(self.task.model)
            self._perturbed.load({**weights, "parameters": parameters})

    def play(self, steps: int, timestep: int, seconds: float = np.inf, quotas: np.ndarray | None = None) -> Experience:
        """At least `steps` steps over all envs, unless `seconds` pass first. Envs that step asynchronously
        get unequal shares, but none more than its entry of `quotas`."""
        deadline = time.monotonic() + seconds

        def wants_more(sent: int) -> bool:
            return sent < steps and (not sent or time.monotonic() < deadline)

        if self.task.rollout.ready_envs:
            steps_left = np.full(self.envs_count, steps) if quotas is None else quotas.copy()
            self._play_asynchronously(wants_more, timestep, self.task.rollout.ready_envs, steps_left)
        else:
            self._play_together(wants_more, timestep)
        return self._finish(timestep)

    def units(self, weights: Weights) -> Units:
        scale, is_centred = weights["value_scale"], self.task.model.head.is_on_policy
        rewards = scale or returns.value_scale(self._returns_seen, is_centred)
        return Units(rewards, scale or returns.PLAIN, returns.reward_limit(self._largest_reward_sizes()))

    def _largest_reward_sizes(self) -> list[float]:
        return returns.merge_returns(self._learners_returns, self._returns_seen)["largest_sizes"]

    def take_report(self, timestep: int) -> tuple[Report, NormalizerStats]:
        """All since the last report."""
        report, self._report = self._report, Report()
        report.metrics = {
            **self.exploration.metrics(timestep),
            **(self._curriculum.metrics() if self._curriculum else {}),
        }
        report.longest_episode = max([int(self._lengths.max()), *(episode.length for episode in report.episodes)])
        sizes = self._returns_seen if self._return_meter else None
        seen = self._input_meter.take(self._standardizer)
        stats = NormalizerStats(seen, sizes, self.exploration.contribution(), len(report.episodes))
        self._returns_seen = returns.no_returns()
        report.has_stats = any(note is not None for note in (stats.observations, stats.returns, stats.exploration))
        return report, stats

    def state_dict(self) -> State:
        return {"exploration": self.exploration.state_dict()}

    def load_state_dict(self, state: State) -> None:
        self.exploration.load_state_dict(state["exploration"])
        self.exploration.on_episode_start(self._all_ids)  # envs are not saved, so their episodes are new

    def close(self) -> None:
        self._envs.close()

    def _reset(self) -> tuple[Observations, np.ndarray]:
        """Returns the first observations and lives."""
        first, infos = self._envs.reset(seed=self._env_seed)
        lives = np.array(infos["lives"]) if self._counts_lives else np.zeros(self.envs_count)
        return self._checked(self._spec.flatten(first), self._all_ids), lives

    def _play_together(self, wants_more: Callable[[int], bool], timestep: int) -> None:
        sight = self._look(self._all_ids, self._observations)
        sent = 0
        while wants_more(sent):
            actions = self._decide(sight, timestep + sent)
            sight = self._observe(self._all_ids, self._envs.step(actions))
            sent += self.envs_count
        self._observations = sight.observations

    def _play_asynchronously(
        self, wants_more: Callable[[int], bool], timestep: int, ready_envs: int, steps_left: np.ndarray
    ) -> None:
        envs = self._envs
        assert isinstance(envs, VectorEnv)
        sight = self._look(self._all_ids, self._observations)
        latest = {name: array.copy() for name, array in self._observations.items()}
        sent = received = 0
        while True:
            may_step = steps_left[sight.env_ids] > 0
            if may_step.any() and wants_more(sent):
                sight = sight if may_step.all() else nest.take(sight, may_step)
                envs.send(self._decide(sight, timestep + sent), sight.env_ids)
                steps_left[sight.env_ids] -= 1
                sent += len(sight.env_ids)
            if received == sent:
                break
            arrived = envs.receive(ready_envs, self.task.rollout.ready_timeout_seconds)
            if not len(arrived[0]):
                arrived = envs.receive(1)
            sight = self._observe(arrived[0], arrived[1:])
            received += len(sight.env_ids)
            for name, array in sight.observations.items():
                latest[name][sight.env_ids] = array
        self._observations = latest

    def _look(self, ids: np.ndarray, observations: Observations) -> _Sight:
        outputs, next_states = self.network.forward(observations, nest.take(self._states, ids))
        if self._next_states is not None:
            self._next_states[ids] = next_states
        return _Sight(ids, observations, outputs)

    def _decide(self, sight: _Sight, timestep: int) -> nest.Nest:
        """Record a decision. Returns the actions as the envs take them."""
        ids, observations, outputs = sight
        states = None if self._states is None else self._states[ids]
        behaviour = self._perturbed.forward(observations, states)[0] if self._perturbed else outputs
        ops, mask = self.exploration.ops, self._actions.mask(observations)
        distribution = from_outputs(
            self._actions.model_space,
            ops.constant(self.task.model.head.for_strategies(self._actions, behaviour, mask)),
            None if mask is None else ops.constant(mask),
            self.exploration.framework,
        )
        if len(ids) < self.envs_count:
            distribution.env_ids = ids
        actions, log_probs = self.exploration.get_exploration_action(
            action_distribution=distribution, timestep=timestep
        )
        actions = nest.map_leaves(ops.to_numpy, actions)
        if self._actions.reals and not np.isfinite(behaviour).all():
            raise DivergenceError("the model's outputs turned NaN or infinite; try a lower learner.lr")
        self._decisions.append(
            _Decision(ids, observations, outputs, behaviour, actions, ops.to_numpy(log_probs), states, mask)
        )
        return self._actions.to_env(actions)

    def _observe(self, ids: np.ndarray, step: Step) -> _Sight:
        """Record a step's outcome. Returns what to act on next."""
        batch, rewards, terminated, truncated, infos = step
        rows = slice(None) if len(ids) == self.envs_count else ids
        self._scores[rows] += rewards
        self._lengths[rows] += 1
        observations = next_observations = self._checked(self._spec.flatten(batch), ids)
        ended = terminated | truncated
        if self._counts_lives:
            terminated = terminated | ((infos["lives"] < self._lives[rows]) & ~ended)
            self._lives[rows] = infos["lives"]
        next_states = None
        if self._states is not None and self._next_states is not None:
            self._states[ids] = next_states = self._next_states[ids]
        final_outputs = None
        if np.count_nonzero(ended):
            done = ended.nonzero()[0]
            next_observations = self._checked(self._with_final(observations, done, infos), ids)
            if np.count_nonzero(truncated):
                self._report.has_time_limit = True
                final_outputs, _ = self.network.forward(*nest.take((next_observations, next_states), done))
            self._end_episodes(ids[done], [final_numbers(infos, row) for row in done.tolist()])
        sight = self._look(ids, observations)
        next_outputs = sight.outputs
        if final_outputs is not None:
            next_outputs = next_outputs.copy()
            next_outputs[ended] = final_outputs
        self._outcomes.append(_Outcome(ids, rewards, terminated, ended, next_observations, next_outputs, next_states))
        return sight

    def _with_final(self, observations: Observations, done: np.ndarray, infos: dict[str, Any]) -> Observations:
        """With the last observation of each episode that ended, in place of the next one's first."""
        final = {name: array.copy() for name, array in observations.items()}
        for row in done:
            for name, value in self._spec.flatten(infos["final_obs"][row]).items():
                final[name][row] = value
        return final

    def _end_episodes(self, ids: np.ndarray, numbers: list[dict[str, float]]) -> None:
        self._report.episodes += map(EpisodeStats, self._scores[ids].tolist(), self._lengths[ids].tolist(), numbers)
        self._scores[ids], self._lengths[ids] = 0, 0
        if self._states is not None:
            self._states[ids] = 0
        self.exploration.on_episode_start(ids)

    def _checked(self, observations: Observations, ids: np.ndarray) -> Observations:
        if fault := self._spec.find_fault(observations):
            env = ids[fault[0]]
            raise EnvError(f"env {env} ({self.task.env.name}), step {self._lengths[env]} of its episode: {fault[1]}")
        return observations

    def _finish(self, timestep: int) -> Experience:
        decisions, outcomes = nest.concatenate(self._decisions), nest.concatenate(self._outcomes)
        self._decisions, self._outcomes = [], []
        if self.task.rollout.ready_envs:
            # Sorting by env lines up each env's k-th decision with its k-th outcome, whenever that came.
            decisions = nest.take(decisions, np.argsort(decisions.env_ids, kind="stable"))
            outcomes = nest.take(outcomes, np.argsort(outcomes.env_ids, kind="stable"))
        rollout, settings = Experience(**decisions._asdict() | outcomes._asdict()), self.task.env.settings
        if not np.isfinite(rollout.rewards).all():
            row = np.flatnonzero(~np.isfinite(rollout.rewards))[0]
            raise EnvError(
                f"env {rollout.env_ids[row]} ({self.task.env.name}) gave the reward {rollout.rewards[row]} "
                f"near step {timestep + row} of the run"
            )
        rollout.rewards = settings.learned_rewards(rollout.rewards)
        self._report.steps += len(rollout)
        rollout = self.exploration.process_rollout(rollout, timestep)
        self._measure(rollout)
        return rollout

    def _measure(self, rollout: Experience) -> None:
        report, reward_sizes = self._report, np.abs(rollout.rewards)
        report.largest_reward = max(report.largest_reward, float(reward_sizes.max()))
        report.reward_sizes += float(reward_sizes.sum())
        report.truncated_reward_sizes += float(reward_sizes[rollout.ended & ~rollout.terminated].sum())
        self._input_meter.add(rollout.observations)
        if self._return_meter is not None:
            sizes = self._return_meter.measure(
                rollout.env_ids, rollout.rewards, rollout.terminated, rollout.ended, self._largest_reward_sizes()
            )
            self._returns_seen = returns.merge_returns(self._returns_seen, sizes)
