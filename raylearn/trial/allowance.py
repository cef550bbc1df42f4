"""How many steps a run will take, and how many of the simulator's calls may go into finding out about its env."""

import math
from dataclasses import dataclass

from raylearn.algorithms.sizing import FEWEST_STEPS_PER_ENV, within
from raylearn.config.schema import DEFAULT_STEPS, Config
from raylearn.evaluation.budget import FREE_SECONDS, free_calls
from raylearn.records.messages import LONG_EPISODE_STEPS
from raylearn.trial.info import EnvInfo

_USUAL_STEPS_PER_SECOND = 10_000
_FIRST_MINUTES_SECONDS = 600
_USUAL_MOST_WORKERS = 8

# These are shares of the training's steps.
_TRIAL_SHARE = 0.02
_SEARCH_SHARE = 0.06

_MOST_TRIAL_CALLS = 60_000  # more than a year of ten-minute steps
_RARE_EVENT_CALLS = 2000
_MOST_SEARCH_CALLS = 30_000


def default_steps(config: Config) -> int:
    """The budget of a run that has none. Each of many envs should still get through some episodes."""
    stated = config.rollout.given()
    envs = stated.get("workers", 1) * stated.get("envs_per_worker", 1)
    return max(DEFAULT_STEPS, FEWEST_STEPS_PER_ENV * envs)


@dataclass(frozen=True)
class RunSize:
    """`config` has the findings of `info`, and no other defaults."""

    config: Config
    info: EnvInfo
    cores: int

    @property
    def step_seconds(self) -> float:
        return self.config.env.step_seconds or 0.0

    @property
    def budget_steps(self) -> int:
        """The steps of the whole run, or what its time allows."""
        stop = self.config.stop
        limits: list[float] = []
        if stop.steps:
            limits.append(stop.steps)
        if stop.seconds:
            speedup = within(1, self.config.rollout.envs_per_worker / 100, 10)
            limits.append(stop.seconds * _USUAL_STEPS_PER_SECOND * speedup)
            if self.config.env.is_costly:
                limits.append(self._costly_steps_in(stop.seconds))
        return math.ceil(min(limits, default=default_steps(self.config)))

    @property
    def learning_steps(self) -> int:
        """Within these the run should have learned: its budget, or what a costly env gives in its first minutes."""
        if self.config.env.is_costly:
            return min(self.budget_steps, math.ceil(self._costly_steps_in(_FIRST_MINUTES_SECONDS)))
        return self.budget_steps

    @property
    def episode_steps(self) -> int | None:
        if self.config.env.episode_steps or self.info.measured is None:
            return self.config.env.episode_steps
        return self.info.measured.endless_steps

    @property
    def copies_per_step(self) -> int:
        """How many copies each step of the training env moves, even if only one is wanted."""
        if self.info.env.layout.steps_together:
            return self.config.rollout.envs_per_worker
        return 1

    @property
    def copies_per_evaluation_step(self) -> int:
        layout = self.info.evaluation_env.layout
        if layout.steps_together and self.info.env.layout.steps_together and not layout.fixed_copies:
            return self.copies_per_step
        return layout.own_copies or 1

    @property
    def fewest_evaluation_episodes(self) -> int | None:
        """An env that cannot be asked for fewer copies plays an episode in each."""
        return self.info.evaluation_env.layout.fixed_copies

    def free_calls(self, seconds: float = FREE_SECONDS) -> int:
        """So many calls take too little time to be worth saving."""
        return free_calls(self.step_seconds, self.info.env.layout.steps_together, seconds)

    def trial_calls(self) -> int:
        """The most that the trial spends on seeing episodes end."""
        share = _TRIAL_SHARE * self.budget_steps
        if self.config.env.is_costly:
            return min(int(share), 2 * LONG_EPISODE_STEPS)
        return int(min(max(share, self.free_calls() / 2), self.budget_steps / 2, _MOST_TRIAL_CALLS))

    def limit_calls(self) -> int:
        """The most that it spends on looking for the numbers that have limits. One may come only at an episode's end,
        so there is room for an episode wherever that is not dear."""
        episode_steps = self.episode_steps or 0
        calls = min(self.trial_calls(), _RARE_EVENT_CALLS + 2 * episode_steps)
        has_seen_end = self.info.measured is not None and self.info.measured.has_ended
        if has_seen_end or episode_steps <= _TRIAL_SHARE * self.budget_steps:
            return max(calls, 2 * episode_steps)
        return calls

    def search_calls(self) -> int:
        """The most that is spent on finding the actions' useful ranges."""
        share = _SEARCH_SHARE * self.budget_steps
        if self.config.env.is_costly:
            return int(min(share, _MOST_SEARCH_CALLS))
        return int(min(max(share, self.free_calls() / 2), _MOST_SEARCH_CALLS * self.copies_per_step))

    def _costly_steps_in(self, seconds: float) -> float:
        if self.config.runtime == "local":
            at_once = 1
        elif "workers" in self.config.rollout.model_fields_set:
            at_once = self.config.rollout.workers
        else:
            at_once = min(self.cores, _USUAL_MOST_WORKERS)
        return at_once * seconds / self.step_seconds
