"""What callbacks have asked of the training envs, kept so that any new worker can catch up."""

from typing import Any

from raylearn.dataflow.managed_actor import ManagedActor
from raylearn.records.messages import EnvChange
from raylearn.settings.serialization import decode, encode


class EnvChanges:
    def __init__(self, stored: list[Any]) -> None:
        self._changes = [EnvChange(*decode(change)) for change in stored]
        self._made: dict[tuple[str, int], int] = {}
        """By a worker's name and incarnation: the number of the latest change that it has made."""

    @property
    def _latest_number(self) -> int:
        if not self._changes:
            return 0
        return self._changes[-1].number

    def add(self, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any] | None) -> None:
        """A value replaces the attribute's earlier one, unless a method has been called that may have read that."""
        change = EnvChange(number=self._latest_number + 1, name=name, arguments=arguments, keywords=keywords)
        if change.sets_attribute:
            last_call = max((each.number for each in self._changes if not each.sets_attribute), default=0)
            self._changes = [each for each in self._changes if each.name != name or each.number <= last_call]
        self._changes.append(change)

    def attributes(self) -> dict[str, Any]:
        return {change.name: change.arguments[0] for change in self._changes if change.sets_attribute}

    def due(self, worker: ManagedActor[Any]) -> tuple[EnvChange, ...]:
        """The changes that this worker has yet to make."""
        made = self._made.get((worker.name, worker.incarnation), 0)
        if made == self._latest_number:
            return ()
        return tuple(change for change in self._changes if change.number > made)

    def mark_made(self, worker: ManagedActor[Any], changes: tuple[EnvChange, ...]) -> None:
        if changes:
            self._made[worker.name, worker.incarnation] = changes[-1].number

    def stored(self) -> list[Any]:
        return [encode(list(change)) for change in self._changes]
