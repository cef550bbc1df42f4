"""A single env for evaluation, in which an episode can fail without taking the others along."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from raylearn.core.errors import ContractError, describe
from raylearn.core.seeding import seed_global_generators
from raylearn.envs.constructing import Env, wrong_return
from raylearn.envs.episodes import SOLE_AGENT, EpisodeEnd
from raylearn.envs.factory import EnvCopy
from raylearn.envs.tallies import InfoLog
from raylearn.records.info_numbers import numbers_in


class GuardedEnv(gymnasium.Wrapper[Any, Any, Any, Any]):
    """An exception ends the episode, and the next one gets a new env. Only a reset with a seed begins an episode, so
    that a vector env's own reset after the end costs nothing and leaves `ending` as it is."""

    def __init__(self, make: Callable[[], Env]) -> None:
        super().__init__(make())
        self._make, self._failure = make, ""
        self._observation: Any = None
        self._info: Any = None
        self._trial_seed: int | None = None
        self._info_log: InfoLog | None = None

    def ending(self) -> EpisodeEnd:
        tallies = {}
        if self._info_log is not None:
            tallies[SOLE_AGENT] = self._info_log.tallies()
        has_drawn = False
        if self._trial_seed is not None and isinstance(generator := self.unwrapped._np_random, np.random.Generator):
            has_drawn = generator.bit_generator.state != np.random.default_rng(self._trial_seed).bit_generator.state
        return EpisodeEnd(self._failure, numbers_in(self._info), tallies, has_drawn=has_drawn)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """`options` has the episode's `setup`, which is not passed on."""
        if seed is None:
            return self._observation, {}
        if self._failure:
            with suppress(Exception, SystemExit):
                self.env.close()
            self.env, self._failure = self._make(), ""
        self._info_log = None
        self._trial_seed = seed if options["setup"].notes_rewards else None
        if tallied := options["setup"].tallied:
            self._info_log = InfoLog(tallied)
        seed_global_generators(seed)  # here, since the env may have a process of its own
        try:
            self._observation, self._info = self.env.reset(seed=seed, options=None)
        except (Exception, SystemExit) as error:
            self._fail(error, "reset")
        return self._observation, self._info or {}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        try:
            self._observation, reward, terminated, truncated, self._info = self.env.step(action)
        except (Exception, SystemExit) as error:
            self._fail(error, "step")
            return self._observation, 0.0, True, False, {}
        if self._info_log is not None:
            self._info_log.add(self._info)
        return self._observation, reward, terminated, truncated, self._info or {}

    def _fail(self, error: BaseException, method: str) -> None:
        if isinstance(error, ContractError) or wrong_return(error, method):  # that would be so in every episode
            raise error
        self._observation, self._info, self._failure = self.observation_space.sample(), None, describe(error)


@dataclass(frozen=True)
class GuardedCopy(EnvCopy):
    def __call__(self) -> Env:
        return GuardedEnv(super().__call__)
