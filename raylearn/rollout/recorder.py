"""Acting in one player's slots, and recording what comes of it."""

import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from raylearn.core import nest
from raylearn.core.errors import ContractError, EnvError
from raylearn.envs.batch import BatchEnv, TimeStep
from raylearn.models.network import initial_state
from raylearn.models.spec import ModelSpec
from raylearn.records.experience import Experience
from raylearn.records.messages import LONG_EPISODE_STEPS, RECENT_EPISODES, EpisodeStats, Report
from raylearn.spaces.observations import Observations
from raylearn.spaces.packer import FaultyObservationError

_LONG_EPISODE_SECONDS = 5.0
_ONGOING_EPISODES = 16


class Choice(NamedTuple):
    actions: nest.Nest
    """The actions as the model sees them."""
    env_actions: nest.Nest
    """The same actions as the envs take them."""
    log_probs: np.ndarray
    behaviour_outputs: np.ndarray


class Situation(NamedTuple):
    """Slots that wait for an action, and what the model makes of their observations."""

    env_ids: np.ndarray
    observations: Observations
    mask: np.ndarray | None
    states: np.ndarray | None
    outputs: np.ndarray


class Behaviour(Protocol):
    """Whatever chooses the actions."""

    def forward(self, observations: Observations, states: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
        """Returns the model's outputs, and its next recurrent states."""

    def choose(self, situation: Situation, timestep: int) -> Choice: ...

    def on_episode_start(self, slots: np.ndarray) -> None: ...


class Recorder:
    """With `counts_lives`, a lost life ends the return but not the episode."""

    def __init__(
        self, envs: BatchEnv, env_name: str, model: ModelSpec, behaviour: Behaviour, counts_lives: bool = False
    ) -> None:
        self._envs, self._env_name, self._model, self._behaviour = envs, env_name, model, behaviour
        self._counts_lives, self._all_slots = counts_lives, np.arange(envs.slots)
        # For each slot, the recurrent state from before its current observation, and from after it.
        self._states, self._next_states = initial_state(model, envs.slots), initial_state(model, envs.slots)
        self._scores, self._lengths = np.zeros(envs.slots), np.zeros(envs.slots, np.int64)
        self._began_at = np.zeros(envs.slots)
        self._all_valid = np.ones(envs.slots, np.bool_)
        self._observations: Observations = {}
        self._lives = np.zeros(envs.slots)
        # A step is recorded in two halves, each as a tuple of fields of `Experience`, in their order.
        self._decisions: list[tuple[Any, ...]] = []
        self._outcomes: list[tuple[Any, ...]] = []
        self._open_versions = np.zeros(0, np.int64)
        """For each of the first decisions, which were still waiting for their outcomes, its weights' version."""
        self._waiting: Situation | None = None
        self._waiting_slots, self._steps_left = self._all_slots, np.zeros(0, np.int64)
        self._report = Report()
        self._recent_episodes: deque[tuple[float, int, Callable[[], dict[str, float]]]] = deque(maxlen=RECENT_EPISODES)

    def reset(self, first: TimeStep | None) -> None:
        """Takes this player's part of the envs' reset, if it has one."""
        self._scores[:], self._lengths[:], self._began_at[:] = 0, 0, time.monotonic()
        self._decisions, self._outcomes, self._open_versions = [], [], self._open_versions[:0]
        self._waiting_slots = self._all_slots[:0] if first is None else first.slots
        if first is not None:
            self._observations = self._packed(first.observations, first.slots)
            if self._counts_lives:
                self._lives[:] = first.lives

    def begin(self, quotas: np.ndarray) -> None:
        """Reads the waiting slots' observations anew, since the weights may have changed. No env plays more than its
        entry of `quotas`, which is counted down."""
        self._steps_left = quotas
        self._waiting = self._situation(self._waiting_slots, self._observations) if len(self._waiting_slots) else None
        if self._envs.is_asynchronous:  # its rows are about to be overwritten
            self._observations = {name: array.copy() for name, array in self._observations.items()}

    def act(self, timestep: int) -> int:
        """Sends an action for each slot that waits, and returns how many those were."""
        envs, situation, self._waiting = self._envs, self._waiting, None
        if envs.has_agents:
            self._steps_left -= 1
            self._waiting_slots = self._all_slots[:0]
        elif envs.is_asynchronous and situation is not None:
            situation = nest.take(situation, self._steps_left[situation.env_ids] > 0)
        if situation is None or not len(situation.env_ids):
            return 0
        actions, env_actions, log_probs, outputs = self._behaviour.choose(situation, timestep)
        self._decisions.append((*situation, outputs, actions, log_probs))
        envs.send(env_actions, situation.env_ids)
        if not envs.has_agents:
            self._steps_left[self._rows(situation.env_ids)] -= 1
        return len(situation.env_ids)

    def take_report(self) -> Report:
        """Returns the steps and episodes since the last report."""
        report, self._report = self._report, Report()
        report.episodes = [EpisodeStats(score, length, numbers()) for score, length, numbers in self._recent_episodes]
        report.longest_episode = max(report.longest_episode, int(self._lengths.max()))
        self._recent_episodes.clear()
        report.ongoing_numbers = self._ongoing_numbers()
        return report

    def _ongoing_numbers(self) -> list[dict[str, float]]:
        is_old = (self._began_at < time.monotonic() - _LONG_EPISODE_SECONDS) & (self._lengths > 0)
        slots = np.flatnonzero(is_old | (self._lengths > LONG_EPISODE_STEPS))[:_ONGOING_EPISODES]
        return list(self._envs.latest_numbers(slots)) if len(slots) else []

    def _rows(self, slots: np.ndarray) -> np.ndarray | slice:
        return slice(None) if len(slots) == self._envs.slots else slots

    def _situation(self, slots: np.ndarray, observations: Observations) -> Situation:
        states = None if self._states is None else self._states[slots]
        outputs, next_states = self._behaviour.forward(observations, states)
        if self._next_states is not None:
            self._next_states[slots] = next_states
        return Situation(slots, observations, self._model.actions.mask(observations), states, outputs)

    def observe(self, step: TimeStep) -> None:
        """Records what came of some actions, and notes what to act on next."""
        slots, rows, terminated = step.slots, self._rows(step.slots), step.terminated
        self._scores[rows] += step.rewards
        self._lengths[rows] += 1 if step.has_acted is None else step.has_acted
        observations = final = self._packed(step.observations, slots)
        ended = terminated | step.truncated
        if self._counts_lives and step.lives is not None:
            terminated = terminated | ((step.lives < self._lives[rows]) & ~ended)
            self._lives[rows] = step.lives
        next_states = final_outputs = None
        if self._states is not None and self._next_states is not None:
            self._states[slots] = next_states = self._next_states[slots]
        if np.count_nonzero(ended):
            final = self._with_final(observations, step, ended)
            if np.count_nonzero(step.truncated):
                self._report.has_time_limit = True
                final_outputs, _ = self._behaviour.forward(*nest.take((final, next_states), ended))
            self._end_episodes(step, ended.nonzero()[0])
        if step.valid is not None:
            self._start_episodes(slots[~step.valid])
        if step.has_acted is not None and not step.has_acted.all():
            self._start_episodes(slots[~step.has_acted])
        situation = self._situation(slots, observations)
        next_outputs = situation.outputs
        if final_outputs is not None:
            next_outputs = next_outputs.copy()
            next_outputs[ended] = final_outputs
        valid = self._all_valid[: len(slots)] if step.valid is None else step.valid
        outcome = slots, valid, step.rewards, terminated, ended, final, next_states, next_outputs
        self._outcomes.append(_rows_where(step.has_acted, outcome))
        self._waiting = situation = _rows_where(step.must_act, situation)
        if self._envs.is_asynchronous:
            for name, array in observations.items():
                self._observations[name][slots] = array
        else:
            self._waiting_slots, self._observations = situation.env_ids, situation.observations

    def _end_episodes(self, step: TimeStep, rows: np.ndarray) -> None:
        slots = step.slots[rows]
        scores, lengths = self._scores[slots].tolist(), self._lengths[slots].tolist()
        self._report.scores += scores
        self._report.longest_episode = max(self._report.longest_episode, max(lengths))
        recent = slice(-RECENT_EPISODES, None)
        numbers = [partial(step.final_numbers, row) for row in rows[recent].tolist()]  # read only if they stay recent
        self._recent_episodes.extend(zip(scores[recent], lengths[recent], numbers))
        self._start_episodes(slots)

    def _start_episodes(self, slots: np.ndarray) -> None:
        self._scores[slots], self._lengths[slots], self._began_at[slots] = 0, 0, time.monotonic()
        if self._states is not None:
            self._states[slots] = 0
        self._behaviour.on_episode_start(slots)

    def _packed(self, observations: Observations, slots: np.ndarray) -> Observations:
        try:
            return self._model.packer.pack(observations)
        except FaultyObservationError as error:
            slot, kind = slots[error.fault.row], ContractError if error.fault.breaks_contract else EnvError
            where = f"{self._envs.slot_name(slot)} ({self._env_name}), step {self._lengths[slot]} of its episode"
            raise kind(f"{where}: {error}") from None

    def _with_final(self, observations: Observations, step: TimeStep, ended: np.ndarray) -> Observations:
        """What the actions led to. Where an episode goes on, its sets are the very same bytes as the next step's, so
        they are sent and stored once."""
        if not self._model.observations.sets:
            return self._packed(step.next_observations, step.slots)
        final = {name: array.copy() for name, array in observations.items()}
        for name, values in self._packed(nest.take(step.next_observations, ended), step.slots[ended]).items():
            final[name][ended] = values
        return final

    def finish(self, timestep: int, version: int) -> Experience | None:
        """The steps that are complete, if there are any. An agent that waits for its next turn has begun one more."""
        versions = self._note_versions(version)
        if not any(len(outcome[0]) for outcome in self._outcomes):
            self._outcomes = []
            return None
        decisions, outcomes = (tuple(map(nest.concatenate, zip(*half))) for half in (self._decisions, self._outcomes))
        self._decisions, self._outcomes, self._open_versions = [], [], versions[:0]
        if self._envs.is_asynchronous or self._envs.has_agents:
            # Sorting by slot lines up each slot's k-th decision with its k-th outcome, whenever that came.
            order = np.argsort(slots := decisions[0], kind="stable")
            is_last = np.append(np.diff(slots[order]) != 0, True)
            counts = [np.bincount(half[0], minlength=self._envs.slots) for half in (decisions, outcomes)]
            if (is_open := is_last & (counts[0] > counts[1])[slots[order]]).any():
                self._decisions, self._open_versions = [nest.take(decisions, order[is_open])], versions[order[is_open]]
            decisions, versions = nest.take((decisions, versions), order[~is_open])
            outcomes = nest.take(outcomes, np.argsort(outcomes[0], kind="stable"))
        _, valid, *outcome = outcomes
        fields: tuple[Any, ...] = (*decisions, *outcome, versions)
        experience = Experience(*fields)
        if np.count_nonzero(valid) < len(valid):
            experience = experience.take(valid)
        if not (is_finite := np.isfinite(experience.rewards)).all():
            row = is_finite.argmin()
            where = f"{self._envs.slot_name(experience.env_ids[row])} ({self._env_name})"
            raise EnvError(f"{where} gave the reward {experience.rewards[row]} near step {timestep + row} of the run")
        self._report.raw_rewards += float(experience.rewards.sum())
        return experience

    def _note_versions(self, version: int) -> np.ndarray:
        """For each decision that is held, the version of the weights that made it."""
        count = sum(len(decision[0]) for decision in self._decisions) - len(self._open_versions)
        self._open_versions = np.append(self._open_versions, np.full(count, version))
        return self._open_versions


def _rows_where(flags: np.ndarray | None, rows: nest.Nest) -> nest.Nest:
    return rows if flags is None or flags.all() else nest.take(rows, flags)
