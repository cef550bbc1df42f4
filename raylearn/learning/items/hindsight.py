"""Hindsight replay (Andrychowicz et al. 2017): a step is also stored as if a goal that came later had been its aim."""

from dataclasses import replace

import numpy as np

from raylearn.core import nest
from raylearn.envs.batch import BatchEnv
from raylearn.envs.goals import ACHIEVED_KEY, DESIRED_KEY
from raylearn.learning.items.transitions import TransitionAdder
from raylearn.records.experience import Experience
from raylearn.records.messages import LONG_EPISODE_STEPS
from raylearn.replay.shard import Inserts
from raylearn.rollout.task import Task
from raylearn.rollout.worker import Adder, PolicyOutput
from raylearn.units.returns import RewardScale


class HindsightAdder(Adder[Inserts]):
    """The ordinary adder gets the steps as they were played, and again with other goals once their episode is over."""

    def __init__(self, task: Task, goals: int, n_step: int, stream: int) -> None:
        self._settings = task.env.settings
        self._goals = goals
        self._played = TransitionAdder(task, n_step, stream)
        self._relabelled = TransitionAdder(task, 1, stream)
        self._generator = np.random.default_rng([task.seed, stream])
        self._open: Experience | None = None
        """The steps of the episodes that are still going."""

    def begin(self, envs: BatchEnv) -> None:
        self._envs = envs

    def add(self, experience: Experience, scale: RewardScale) -> PolicyOutput[Inserts]:
        """Only the played steps count as samples, so that `replay.samples_per_insert` stays one for each step."""
        output = self._played.add(experience, scale)
        relabelled = self._with_later_goals(*self._whole_episodes(experience))
        if relabelled is None:
            return output
        first, second = output.block, self._relabelled.add(relabelled, scale).block
        assert first is not None and second is not None
        items, errors = nest.concatenate([first.items, second.items]), np.concatenate([first.errors, second.errors])
        return output._replace(block=first._replace(items=items, errors=errors))

    def _whole_episodes(self, experience: Experience) -> tuple[Experience, np.ndarray]:
        """Returns the steps of the episodes that are over or very long, and for each the row of its episode's last."""
        if self._open is not None:
            experience = Experience.concatenate([self._open, experience])
        steps = experience.sorted_by_slot()
        is_last_of_slot = np.diff(steps.env_ids, append=-1) != 0
        ends = np.flatnonzero(steps.ended | is_last_of_slot)
        lengths = np.diff(ends, prepend=-1)
        is_whole = np.repeat(steps.ended[ends] | (lengths >= LONG_EPISODE_STEPS), lengths)
        self._open = steps.take(~is_whole)
        steps_to_end = np.repeat(ends, lengths) - np.arange(len(steps))
        return steps.take(is_whole), np.arange(np.count_nonzero(is_whole)) + steps_to_end[is_whole]

    def _with_later_goals(self, steps: Experience, last_rows: np.ndarray) -> Experience | None:
        """A step that terminated is left out, since it may not have done so with another goal."""
        rows = np.repeat(np.flatnonzero(~steps.terminated), self._goals)
        if not len(rows):
            return None
        # The observation after a termination may be blank, so it is no goal.
        later_rows = self._generator.integers(rows, last_rows[rows] - steps.terminated[last_rows[rows]] + 1)
        goals = steps.next_observations[ACHIEVED_KEY][later_rows]
        steps = steps.take(rows)
        achieved = steps.next_observations[ACHIEVED_KEY]
        with_new, with_old = (
            self._settings.learned_rewards(self._envs.goal_rewards(achieved, each))
            for each in (goals, steps.observations[DESIRED_KEY])
        )
        return replace(
            steps,
            observations={**steps.observations, DESIRED_KEY: goals},
            next_observations={**steps.next_observations, DESIRED_KEY: goals},
            rewards=steps.rewards + with_new - with_old,  # which keeps what the env pays for anything else
        )
