"""Changing a worker's envs as the run goes."""

from collections.abc import Mapping

from raylearn.envs.batch import BatchEnv
from raylearn.records.messages import Clock
from raylearn.settings.schedules import Schedule


class Curriculum:
    def __init__(self, envs: BatchEnv, schedules: Mapping[str, Schedule], whole_numbers: frozenset[str]) -> None:
        self._envs, self._schedules, self._whole_numbers = envs, schedules, whole_numbers
        self._values: dict[str, float] = {}
        self._latest_change = 0

    def follow(self, clock: Clock) -> bool:
        """Returns whether anything was changed."""
        changes = [change for change in clock.env_changes if change.number > self._latest_change]
        for change in changes:
            if change.keywords is None:
                self._envs.set_attribute(change.name, change.arguments[0])
            else:
                self._envs.call_method(change.name, change.arguments, change.keywords)
            self._latest_change = change.number
        before, self._values = self._values, self._values_at(clock.step)
        for name, value in self._values.items():
            if before.get(name) != value:
                self._envs.set_attribute(name, value)
        return bool(changes) or before != self._values

    def metrics(self) -> dict[str, float]:
        return {f"schedule/{name}": value for name, value in self._values.items()}

    def _values_at(self, step: int) -> dict[str, float]:
        values = {name: schedule(step) for name, schedule in self._schedules.items()}
        return values | {name: round(values[name]) for name in self._whole_numbers}
