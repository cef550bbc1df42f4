"""Acting in a batch of environments, the same way for every algorithm."""

import time
from typing import Any, NamedTuple

import numpy as np

from raylearn.core import moments, nest
from raylearn.core.errors import EnvError, TrainingError
from raylearn.core.interfaces import Report, Rollout, State, Weights
from raylearn.core.observations import Observations
from raylearn.core.seeding import derive_seed
from raylearn.exploration.distributions import from_outputs
from raylearn.models.network import Network, initial_state, make_network
from raylearn.rollout.task import Task


class _Decision(NamedTuple):
    env_ids: np.ndarray
    observations: Observations
    outputs: np.ndarray
    behaviour_outputs: np.ndarray
    actions: nest.Nest
    log_probs: np.ndarray


class _Outcome(NamedTuple):
    env_ids: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    ended: np.ndarray
    next_observations: Observations
    next_outputs: np.ndarray


class RolloutWorker:
    """Plays rollouts. An algorithm's worker adds `work`, which makes them into what its learner needs.

    `stream` tells this worker's randomness from that of those it replaces or resumes.
    """

    def __init__(self, task: Task, index: int, stream: int) -> None:
        self.task, self.index = task, index
        self.envs_count = count = task.rollout.envs_per_worker
        self.network: Network = make_network(task.model)
        self.exploration = task.make_exploration(index, stream)
        self.state = initial_state(task.model, count)
        """The recurrent state from before the current observations."""
        self._state_after = self.state
        self._perturbed: Network | None = None
        self._spec, self._actions = task.model.observations, task.model.actions
        self._envs: Any = task.make_training_envs()
        first, infos = self._envs.reset(seed=derive_seed(task.seed, "envs", index, stream))
        self._all_ids = np.arange(count)
        self._scores, self._lengths = np.zeros(count), np.zeros(count, np.int64)
        self._observations = self._checked(self._spec.flatten(first), self._all_ids)
        self._counts_lives = task.env.is_atari and task.env.settings.atari.terminal_on_life_loss
        self._lives = np.array(infos["lives"]) if self._counts_lives else np.zeros(count)
        self._report = Report()
        self._seen: moments.Moments | None = None
        self.exploration.on_episode_start(self._all_ids)

    def load(self, weights: Weights) -> None:
        self.network.load(weights)
        self.exploration.load_shared_state(weights["shared"]["exploration"])
        self._report.version = weights["version"]
        parameters = self.exploration.perturb(weights["parameters"])
        if parameters is None:
            self._perturbed = None
        else:
            self._perturbed = self._perturbed or make_network(self.task.model)
            self._perturbed.load({**weights, "parameters": parameters})

    def play(self, steps: int, timestep: int, seconds: float = float("inf")) -> Rollout:
        """At least `steps` steps over all envs, unless `seconds` pass first."""
        deadline = time.monotonic() + seconds
        ready_envs = self.task.rollout.ready_envs
        decisions: list[_Decision] = []
        outcomes: list[_Outcome] = []
        ids, observations = self._all_ids, self._observations
        outputs = self._think(observations)
        sent = received = 0
        while sent < steps and (not sent or time.monotonic() < deadline):
            decisions.append(self._decide(ids, observations, outputs, timestep + sent))
            env_actions = self._actions.to_env(decisions[-1].actions)
            sent += len(ids)
            if ready_envs:
                self._envs.send(env_actions, ids)
                ids, *step = self._envs.receive(ready_envs, self.task.rollout.ready_timeout_seconds)
                if not len(ids):
                    ids, *step = self._envs.receive(1)
            else:
                step = self._envs.step(env_actions)
            observations, outputs = self._observe(outcomes, ids, *step)
            received += len(ids)
        if received < sent:
            last_ids, *step = self._envs.receive(self.envs_count)
            last_observations, _ = self._observe(outcomes, last_ids, *step)
            order = np.argsort(np.concatenate([ids, last_ids]))
            observations = nest.take(nest.concatenate([observations, last_observations]), order)
        self._observations = observations
        return self._finish(_join(decisions, bool(ready_envs)), _join(outcomes, bool(ready_envs)), timestep)

    def take_report(self, timestep: int, **metrics: float) -> tuple[Report, State | None]:
        """All since the last report, and notes for the learner if there are any."""
        report, self._report = self._report, Report()
        report.metrics = {**self.exploration.metrics(timestep), **metrics}
        notes = {"observations": self._seen, "exploration": self.exploration.contribution()}
        self._seen = None
        report.has_notes = any(note is not None for note in notes.values())
        return report, notes if report.has_notes else None

    def state_dict(self) -> State:
        return {"exploration": self.exploration.state_dict()}

    def load_state_dict(self, state: State) -> None:
        self.exploration.load_state_dict(state["exploration"])
        self.exploration.on_episode_start(self._all_ids)  # envs are not saved, so their episodes are new

    def close(self) -> None:
        self._envs.close()

    def _think(self, observations: Observations) -> np.ndarray:
        outputs, self._state_after = self.network.forward(observations, self.state)
        return outputs

    def _decide(self, ids: np.ndarray, observations: Observations, outputs: np.ndarray, timestep: int) -> _Decision:
        behaviour = self._perturbed.forward(observations, None)[0] if self._perturbed else outputs
        ops, mask = self.exploration.ops, self._actions.mask(observations)
        distribution = from_outputs(
            self._actions.model_space,
            ops.constant(behaviour),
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
            raise TrainingError("the model's outputs turned NaN or infinite; try a lower learner.lr")
        return _Decision(ids, observations, outputs, behaviour, actions, ops.to_numpy(log_probs))

    def _observe(
        self,
        outcomes: list[_Outcome],
        ids: np.ndarray,
        batch: Any,
        rewards: np.ndarray,
        terminated: np.ndarray,
        truncated: np.ndarray,
        infos: dict[str, Any],
    ) -> tuple[Observations, np.ndarray]:
        """Record a step's outcome. Returns the observations to act on next, and their outputs."""
        rows = slice(None) if len(ids) == self.envs_count else ids
        self._scores[rows] += rewards
        self._lengths[rows] += 1
        observations = next_observations = self._checked(self._spec.flatten(batch), ids)
        ended = terminated | truncated
        if self._counts_lives:
            terminated = terminated | ((infos["lives"] < self._lives[rows]) & ~ended)
            self._lives[rows] = infos["lives"]
        self.state = self._state_after
        final_outputs = None
        if np.count_nonzero(ended):
            done = ended.nonzero()[0]
            next_observations = {name: array.copy() for name, array in observations.items()}
            for row in done:
                for name, value in self._spec.flatten(infos["final_obs"][row]).items():
                    next_observations[name][row] = value
            self._checked(next_observations, ids)
            if np.count_nonzero(truncated):
                state = None if self.state is None else self.state[done]
                final_outputs, _ = self.network.forward(nest.take(next_observations, done), state)
            self._end_episodes(ids[done])
        outputs = next_outputs = self._think(observations)
        if final_outputs is not None:
            next_outputs = outputs.copy()
            next_outputs[ended] = final_outputs
        outcomes.append(_Outcome(ids, rewards, terminated, ended, next_observations, next_outputs))
        return observations, outputs

    def _end_episodes(self, ids: np.ndarray) -> None:
        self._report.episodes += zip(self._scores[ids].tolist(), self._lengths[ids].tolist())
        self._scores[ids], self._lengths[ids] = 0, 0
        if self.state is not None:
            self.state = self.state.copy()
            self.state[ids] = 0
        self.exploration.on_episode_start(ids)

    def _checked(self, observations: Observations, ids: np.ndarray) -> Observations:
        if fault := self._spec.find_fault(observations):
            env = ids[fault[0]]
            raise EnvError(f"env {env} ({self.task.env.name}), step {self._lengths[env]} of its episode: {fault[1]}")
        return observations

    def _finish(self, decisions: dict[str, Any], outcomes: dict[str, Any], timestep: int) -> Rollout:
        rollout, settings = Rollout(**{**decisions, **outcomes}), self.task.env.settings
        if not np.isfinite(rollout.rewards).all():
            row = np.flatnonzero(~np.isfinite(rollout.rewards))[0]
            raise EnvError(
                f"env {rollout.env_ids[row]} ({self.task.env.name}) gave the reward {rollout.rewards[row]} "
                f"near step {timestep + row} of the run"
            )
        rewards = rollout.rewards.clip(-1, 1) if settings.clip_rewards else rollout.rewards
        rollout.rewards = (rewards * settings.reward_scale).astype(np.float32)
        self._report.steps += len(rollout)
        if self.task.model.settings.normalize_observations:
            seen = moments.measure(self._spec.features(rollout.observations)[:, : self._spec.number_width])
            self._seen = seen if self._seen is None else moments.merge(self._seen, seen)
        return self.exploration.process_rollout(rollout, timestep)


def _join(records: list[Any], by_env: bool) -> dict[str, Any]:
    """Sorting by env lines up each env's k-th decision with its k-th outcome, whenever that came."""
    joined = nest.concatenate(records)
    return (nest.take(joined, np.argsort(joined.env_ids, kind="stable")) if by_env else joined)._asdict()
