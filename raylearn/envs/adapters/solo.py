"""What the adapters with one agent in each copy share: adding up the episodes of an evaluation."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from raylearn.envs.batch import BatchEnv, TimeStep
from raylearn.envs.episodes import NOT_FINITE, EpisodeEnd, EpisodeResult, EpisodeSetup


class SoloEnvs(BatchEnv):
    """A slot is a copy of the env."""

    def __init__(self, envs: gymnasium.vector.VectorEnv[Any, Any, Any]) -> None:
        super().__init__(envs.num_envs)
        self._vector_env = envs
        self.metadata = envs.metadata
        self.observation_space = envs.single_observation_space
        self.action_space = envs.single_action_space
        self._setup = EpisodeSetup({})

    @property
    def closed(self) -> bool:
        return self._vector_env.closed

    def close(self) -> None:
        self._vector_env.close()

    def begin_episodes(self, seeds: Mapping[int, int], setup: EpisodeSetup) -> list[TimeStep]:
        self._setup = setup
        self._scores = np.zeros(self.copies)
        self._lengths = np.full(self.copies, -1)  # the reset counts as a step
        self._first_copys_rewards: list[float] = []
        return self._reset_for_episodes(seeds)

    def take_results(self, steps: list[TimeStep]) -> list[EpisodeResult]:
        (step,) = steps
        slots = step.slots
        lengths = self._lengths[slots] + 1
        if step.valid is not None:
            lengths -= ~step.valid
        self._lengths[slots] = lengths
        if self._setup.notes_rewards and slots[0] == 0 and lengths[0] > len(self._first_copys_rewards):
            self._first_copys_rewards.append(float(step.rewards[0]))
        is_finite = np.isfinite(step.rewards)
        has_ended = step.terminated | step.truncated
        goes_on = is_finite & ~has_ended & (lengths != self._setup.max_steps)
        if np.count_nonzero(goes_on) == len(slots):  # as at most steps
            self._scores[slots] += step.rewards
            return []
        self._scores[slots] += np.where(is_finite, step.rewards, 0)
        rows = np.flatnonzero(~goes_on)
        results = []
        for row, end in zip(rows, self._episode_ends(slots[rows].tolist())):
            if not is_finite[row]:
                end = NOT_FINITE
            result = self._take_result(int(slots[row]), end, is_capped=not has_ended[row])
            results.append(result._replace(is_truncated=bool(step.truncated[row] and not step.terminated[row])))
        return results

    def cut(self, copies: Sequence[int]) -> list[EpisodeResult]:
        return [self._take_result(copy, end, is_capped=True) for copy, end in zip(copies, self._episode_ends(copies))]

    def abandon(self, copy: int, failure: str) -> EpisodeResult:
        length = max(0, int(self._lengths[copy]))
        return EpisodeResult(
            copy, [float(self._scores[copy])], length, is_capped=False, end=EpisodeEnd(failure, {}, {})
        )

    def _take_result(self, copy: int, end: EpisodeEnd, is_capped: bool) -> EpisodeResult:
        if copy == 0 and self._setup.notes_rewards:
            end = end._replace(rewards=np.array(self._first_copys_rewards)[:, None])
            self._first_copys_rewards = []
        result = EpisodeResult(copy, [float(self._scores[copy])], int(self._lengths[copy]), is_capped, end)
        self._scores[copy] = 0
        self._lengths[copy] = 0
        return result

    @abstractmethod
    def _reset_for_episodes(self, seeds: Mapping[int, int]) -> list[TimeStep]:
        """A copy that fails in its reset is shown as terminated."""

    @abstractmethod
    def _episode_ends(self, copies: Sequence[int]) -> Sequence[EpisodeEnd]:
        """Of the episodes that these copies were in at their latest step."""
