"""Acting in one player's slots, and recording what comes of it."""

import time
from collections import deque
from collections.abc import Callable
from functools import partial

import numpy as np

from raylearn.core import nest
from raylearn.core.errors import ContractError, EnvError
from raylearn.envs.batch import BatchEnv, TimeStep
from raylearn.models.network import initial_state
from raylearn.records.experience import Experience
from raylearn.records.messages import LONG_EPISODE_STEPS, RECENT_EPISODES, EpisodeStats, Report
from raylearn.rollout.behaviours import Behaviour, Situation
from raylearn.spaces.observations import Observations
from raylearn.spaces.packer import FaultyObservationError

_LONG_EPISODE_SECONDS = 5.0
_ONGOING_EPISODES = 16

Columns = dict[str, nest.Nest]
"""Some of the fields of `Experience`, by their names."""


class Recorder:
    """A step is recorded in two halves: the decision when the action is sent, and the outcome when it is known. With
    `counts_lives`, a lost life ends the return but not the episode."""

    def __init__(self, envs: BatchEnv, env_name: str, behaviour: Behaviour, counts_lives: bool = False) -> None:
        self._envs = envs
        self._env_name = env_name
        self._behaviour = behaviour
        self._model = behaviour.spec
        self._counts_lives = counts_lives
        self._all_slots = np.arange(envs.slots)
        self._all_valid = np.ones(envs.slots, np.bool_)

        self._states = initial_state(self._model, envs.slots)
        """For each slot, the recurrent state from before its current observation."""
        self._next_states = initial_state(self._model, envs.slots)
        self._scores = np.zeros(envs.slots)
        self._lengths = np.zeros(envs.slots, np.int64)
        self._began_at = np.zeros(envs.slots)
        self._lives = np.zeros(envs.slots)

        self._waiting_slots = self._all_slots
        self._observations: Observations = {}
        self._waiting: Situation | None = None
        self._steps_left = np.zeros(0, np.int64)

        self._decisions: list[Columns] = []
        self._outcomes: list[Columns] = []
        self._open_versions = np.zeros(0, np.int64)
        """For each of the first decisions, which were still waiting for their outcomes, its weights' version."""
        self._report = Report()
        self._recent_episodes: deque[tuple[float, int, Callable[[], dict[str, float]]]] = deque(maxlen=RECENT_EPISODES)

    def reset(self, first: TimeStep | None) -> None:
        """Takes this player's part of the envs' reset, if it has one."""
        self._restart_counts(self._all_slots)
        self._forget_steps()
        if first is None:
            self._waiting_slots = self._all_slots[:0]
            return
        self._waiting_slots = first.slots
        self._observations = self._packed(first.observations, first.slots)
        if self._counts_lives:
            self._lives[:] = first.lives

    def begin(self, quotas: np.ndarray) -> None:
        """Reads the waiting slots' observations anew, since the weights may have changed. No env plays more than its
        entry of `quotas`, which is counted down."""
        self._steps_left = quotas
        self._waiting = None
        if len(self._waiting_slots):
            self._waiting = self._situation(self._waiting_slots, self._observations)
        if self._envs.is_asynchronous:  # its rows are about to be overwritten
            self._observations = {name: array.copy() for name, array in self._observations.items()}

    def act(self, timestep: int) -> int:
        """Sends an action for each slot that waits, and returns how many those were."""
        situation, self._waiting = self._waiting, None
        if not self._envs.is_asynchronous:
            self._steps_left -= 1
            self._waiting_slots = self._all_slots[:0]
        elif situation is not None:
            situation = nest.take(situation, self._steps_left[situation.env_ids] > 0)
            self._steps_left[situation.env_ids] -= 1
        if situation is None or not len(situation.env_ids):
            return 0
        choice = self._behaviour.choose(situation, timestep)
        self._decisions.append(
            {
                "env_ids": situation.env_ids,
                "observations": situation.observations,
                "mask": situation.mask,
                "states": situation.states,
                "outputs": situation.outputs,
                "behaviour_outputs": choice.behaviour_outputs,
                "actions": choice.actions,
                "log_probs": choice.log_probs,
            }
        )
        self._envs.send(choice.env_actions, situation.env_ids)
        return len(situation.env_ids)

    def observe(self, step: TimeStep) -> None:
        """Records what came of some actions, and notes what to act on next."""
        slots = step.slots
        ended = step.terminated | step.truncated
        terminated = self._count(step, ended)
        observations = next_observations = self._packed(step.observations, slots)
        next_states = final_outputs = None
        if self._states is not None and self._next_states is not None:
            self._states[slots] = next_states = self._next_states[slots]
        if np.count_nonzero(ended):
            next_observations = self._with_final(observations, step, ended)
            if np.count_nonzero(step.truncated):
                self._report.has_time_limit = True
                final_outputs, _ = self._behaviour.forward(*nest.take((next_observations, next_states), ended))
            self._end_episodes(step, ended.nonzero()[0])
        valid = self._all_valid[: len(slots)]
        if step.valid is not None:
            valid = step.valid
            self._start_episodes(slots[~valid])
        if step.has_acted is not None and not step.has_acted.all():
            self._start_episodes(slots[~step.has_acted])

        situation = self._situation(slots, observations)
        next_outputs = situation.outputs
        if final_outputs is not None:
            next_outputs = next_outputs.copy()
            next_outputs[ended] = final_outputs
        outcome = {
            "env_ids": slots,
            "valid": valid,
            "rewards": step.rewards if step.team_rewards is None else step.team_rewards,
            "terminated": terminated,
            "ended": ended,
            "next_observations": next_observations,
            "next_states": next_states,
            "next_outputs": next_outputs,
        }
        if step.watched is not None:
            outcome["watched"] = step.watched
        self._outcomes.append(_rows_where(step.has_acted, outcome))
        self._waiting = situation = _rows_where(step.must_act, situation)
        if self._envs.is_asynchronous:
            for name, array in observations.items():
                self._observations[name][slots] = array
        else:
            self._waiting_slots = situation.env_ids
            self._observations = situation.observations

    def finish(self, timestep: int, version: int) -> Experience | None:
        """The steps that are complete, if there are any. An agent that waits for its next turn has begun one more."""
        decided = sum(len(decision["env_ids"]) for decision in self._decisions)
        versions = np.append(self._open_versions, np.full(decided - len(self._open_versions), version))
        if not any(len(outcome["env_ids"]) for outcome in self._outcomes):
            self._outcomes = []
            self._open_versions = versions
            return None
        decisions = nest.concatenate(self._decisions) | {"versions": versions}
        outcomes = nest.concatenate(self._outcomes)
        self._forget_steps()
        if self._envs.defers_outcomes:
            decisions, outcomes = self._paired(decisions, outcomes)
        valid = outcomes.pop("valid")
        experience = Experience(**decisions | outcomes)
        if np.count_nonzero(valid) < len(valid):
            experience = experience.take(valid)
        self._require_finite_rewards(experience, timestep)
        self._report.raw_rewards += float(experience.rewards.sum())
        return experience

    def take_report(self) -> Report:
        """Returns the steps and episodes since the last report."""
        report, self._report = self._report, Report()
        report.episodes = [EpisodeStats(score, length, numbers()) for score, length, numbers in self._recent_episodes]
        report.longest_episode = max(report.longest_episode, int(self._lengths.max()))
        self._recent_episodes.clear()
        is_old = (self._began_at < time.monotonic() - _LONG_EPISODE_SECONDS) & (self._lengths > 0)
        long_slots = np.flatnonzero(is_old | (self._lengths > LONG_EPISODE_STEPS))[:_ONGOING_EPISODES]
        if len(long_slots):
            report.ongoing_numbers = list(self._envs.latest_numbers(long_slots))
        return report

    def _paired(self, decisions: Columns, outcomes: Columns) -> tuple[Columns, Columns]:
        """Sorting by slot lines up each slot's k-th decision with its k-th outcome, whenever that came. A decision
        whose outcome is still to come is kept for the next experience."""
        order = Experience.slot_order(decisions["env_ids"])
        slots = decisions["env_ids"][order]
        decided = np.bincount(slots, minlength=self._envs.slots)
        answered = np.bincount(outcomes["env_ids"], minlength=self._envs.slots)
        is_last_of_slot = np.append(np.diff(slots) != 0, True)
        is_open = is_last_of_slot & (decided > answered)[slots]
        if is_open.any():
            still_open = nest.take(decisions, order[is_open])
            self._open_versions = still_open.pop("versions")
            self._decisions = [still_open]
        return nest.take(decisions, order[~is_open]), nest.take(outcomes, Experience.slot_order(outcomes["env_ids"]))

    def _require_finite_rewards(self, experience: Experience, timestep: int) -> None:
        is_finite = np.isfinite(experience.rewards)
        if not is_finite.all():
            row = is_finite.argmin()
            where = f"{self._envs.slot_name(experience.env_ids[row])} ({self._env_name})"
            raise EnvError(f"{where} gave the reward {experience.rewards[row]} near step {timestep + row} of the run")

    def _count(self, step: TimeStep, ended: np.ndarray) -> np.ndarray:
        """Adds the step to its episodes' scores and lengths. Returns where it ends the return that is learned."""
        rows: np.ndarray | slice = step.slots
        if len(step.slots) == self._envs.slots:
            rows = slice(None)  # which is quicker
        self._scores[rows] += step.rewards
        if step.has_acted is None:
            self._lengths[rows] += 1
        else:
            self._lengths[rows] += step.has_acted
        if not self._counts_lives or step.lives is None:
            return step.terminated
        has_lost_life = (step.lives < self._lives[rows]) & ~ended
        self._lives[rows] = step.lives
        return step.terminated | has_lost_life

    def _situation(self, slots: np.ndarray, observations: Observations) -> Situation:
        states = None
        if self._states is not None:
            states = self._states[slots]
        outputs, next_states = self._behaviour.forward(observations, states)
        if self._next_states is not None:
            self._next_states[slots] = next_states
        return Situation(slots, observations, self._model.actions.mask(observations), states, outputs)

    def _end_episodes(self, step: TimeStep, rows: np.ndarray) -> None:
        slots = step.slots[rows]
        scores = self._scores[slots].tolist()
        lengths = self._lengths[slots].tolist()
        self._report.scores += scores
        self._report.longest_episode = max(self._report.longest_episode, max(lengths))
        recent = slice(-RECENT_EPISODES, None)
        numbers = [partial(step.final_numbers, row) for row in rows[recent].tolist()]  # read only if they stay recent
        self._recent_episodes.extend(zip(scores[recent], lengths[recent], numbers))
        self._start_episodes(slots)

    def _start_episodes(self, slots: np.ndarray) -> None:
        self._restart_counts(slots)
        if self._states is not None:
            self._states[slots] = 0
        self._behaviour.on_episode_start(slots)

    def _restart_counts(self, slots: np.ndarray) -> None:
        self._scores[slots] = 0
        self._lengths[slots] = 0
        self._began_at[slots] = time.monotonic()

    def _forget_steps(self) -> None:
        self._decisions = []
        self._outcomes = []
        self._open_versions = self._open_versions[:0]

    def _packed(self, observations: Observations, slots: np.ndarray) -> Observations:
        try:
            return self._model.packer.pack(observations)
        except FaultyObservationError as error:
            slot = slots[error.fault.row]
            where = f"{self._envs.slot_name(slot)} ({self._env_name}), step {self._lengths[slot]} of its episode"
            if error.fault.breaks_contract:
                raise ContractError(f"{where}: {error}") from None
            raise EnvError(f"{where}: {error}") from None

    def _with_final(self, observations: Observations, step: TimeStep, ended: np.ndarray) -> Observations:
        """What the actions led to. Where an episode goes on, its sets are the very same bytes as the next step's, so
        they are sent and stored once."""
        if not self._model.observations.sets:
            return self._packed(step.next_observations, step.slots)
        final = {name: array.copy() for name, array in observations.items()}
        for name, values in self._packed(nest.take(step.next_observations, ended), step.slots[ended]).items():
            final[name][ended] = values
        return final


def _rows_where(flags: np.ndarray | None, rows: nest.Nest) -> nest.Nest:
    if flags is None or flags.all():
        return rows
    return nest.take(rows, flags)
