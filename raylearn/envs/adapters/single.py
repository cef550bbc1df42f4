"""The adapter for Gymnasium envs, of which there is a copy in each slot."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from raylearn.core import nest
from raylearn.envs.adapters.solo import SoloEnvs
from raylearn.envs.batch import TimeStep
from raylearn.envs.episodes import EpisodeEnd
from raylearn.envs.infos import final_numbers
from raylearn.envs.vector.hosted import VectorEnv
from raylearn.envs.watch import WATCHED
from raylearn.spaces.observations import ObservationSpec


class SingleEnvs(SoloEnvs):
    """With `ready_envs` the copies step asynchronously, and `receive` waits for that many or for the timeout."""

    def __init__(
        self, envs: VectorEnv, ready_envs: int | None = None, ready_timeout_seconds: float | None = None
    ) -> None:
        super().__init__(envs)
        self._envs, self._spec = envs, ObservationSpec(envs.single_observation_space)
        self._ready_envs, self._ready_timeout_seconds = ready_envs, ready_timeout_seconds
        self.is_asynchronous = self.defers_outcomes = ready_envs is not None
        self._sent: tuple[nest.Nest, np.ndarray] = None, np.arange(0)

    def reset(self, seeds: Sequence[int]) -> list[TimeStep]:
        slots, flags = np.arange(len(seeds)), np.zeros(len(seeds), np.bool_)
        batch, infos = self._envs.reset(seed=list(seeds), ids=slots)
        return self._time_step(slots, batch, np.zeros(len(seeds)), flags, flags, infos)

    def send(self, actions: nest.Nest, slots: np.ndarray) -> None:
        self.step_calls += len(slots)
        if self.is_asynchronous:
            self._envs.send(actions, slots)
        else:  # a whole step at once costs less than its two halves
            self._sent = actions, slots

    def receive(self) -> list[TimeStep]:
        if self._ready_envs is None:
            actions, slots = self._sent
            if len(slots) == self.slots:  # which is quicker without their numbers
                return self._time_step(slots, *self._envs.step(actions))
            return self._time_step(slots, *self._envs.step(actions, slots))
        arrived = self._envs.receive(self._ready_envs, self._ready_timeout_seconds)
        if not len(arrived[0]):
            arrived = self._envs.receive(1)
        return self._time_step(*arrived)

    def latest_numbers(self, slots: np.ndarray) -> Sequence[dict[str, float]]:
        return self._envs._pool.ask(slots, "latest_numbers")

    def set_attribute(self, name: str, value: object) -> None:
        self._envs._pool.set_attribute(name, value)

    def call_method(self, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self._envs._pool.call_method(name, arguments, keywords)

    def rule_actions(self, slots: np.ndarray) -> Sequence[Any]:
        return self._envs.call("rule_action", ids=slots)

    def goal_rewards(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        return self._envs._pool.ask([0], "goal_rewards", achieved, desired)[0]

    def render(self, slot: int) -> np.ndarray:
        return self._envs.call("render", ids=[slot])[0]

    def _reset_for_episodes(self, seeds: Mapping[int, int]) -> list[TimeStep]:
        slots = np.array([*seeds])
        batch, infos = self._envs.reset(seed=[*seeds.values()], options={"setup": self._setup}, ids=slots)
        has_failed = np.array([bool(end.failure) for end in self._envs.call("ending", ids=slots)])
        return self._time_step(slots, batch, np.zeros(len(slots)), has_failed, np.zeros_like(has_failed), infos)

    def _episode_ends(self, copies: Sequence[int]) -> Sequence[EpisodeEnd]:
        return self._envs.call("ending", ids=copies)

    def _time_step(
        self,
        slots: np.ndarray,
        batch: nest.Nest,
        rewards: np.ndarray,
        terminated: np.ndarray,
        truncated: np.ndarray,
        infos: dict[str, Any],
    ) -> list[TimeStep]:
        observations = final = self._spec.flatten(batch)
        if "final_obs" in infos:
            final = {name: array.copy() for name, array in observations.items()}
            for row in infos["_final_obs"].nonzero()[0]:
                for name, value in self._spec.flatten(infos["final_obs"][row]).items():
                    final[name][row] = value
        watched = None
        if WATCHED in infos:
            watched = np.array(infos[WATCHED].tolist())
        step = TimeStep(
            slots=slots,
            observations=observations,
            rewards=rewards,
            terminated=terminated,
            truncated=truncated,
            next_observations=final,
            final_numbers=partial(final_numbers, infos),
            lives=infos.get("lives"),
            watched=watched,
        )
        return [step]
