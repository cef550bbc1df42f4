"""The copies of an env that one process hosts: making them, reaching into them, and naming their failures."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Generic, Protocol, TypeVar

from raylearn.core.errors import ContractError, EnvError, describe
from raylearn.envs.factory import EnvCopy
from raylearn.process import heartbeat
from raylearn.settings.serialization import own_copy

_SHARING_ADVICE = (
    ". If it cannot share a process, set rollout.vector=subprocess, and rollout.processes to rollout.envs_per_worker. "
    "If each copy needs a port or file of its own, let the constructor take env_index"
)


class _Closable(Protocol):
    def close(self) -> None: ...


Hosted = TypeVar("Hosted", bound=_Closable)


def error_class(error: BaseException) -> type[EnvError]:
    """The class under which an env's error is reported."""
    if isinstance(error, ContractError):
        return ContractError
    return EnvError


class CopyGroup(ABC, Generic[Hosted]):
    """Hosts the copies from `first_id` on. A request names them by their `rows` here, and gets an answer for each."""

    def __init__(self, makers: Sequence[Callable[[], Any]], first_id: int) -> None:
        self._first_id = first_id
        self._envs: list[Hosted] = []
        try:
            for maker in makers:
                self._envs.append(self._make(maker))
                heartbeat.beat()
        except BaseException:
            self.close()
            raise

    @abstractmethod
    def descriptions(self) -> Sequence[object]:
        """What the pool is told of each copy once it is made."""

    def call(self, rows: Sequence[int], name: str, arguments: tuple[Any, ...] | None, kwargs: Any) -> list[Any]:
        """Each env's attribute, or with `arguments` what calling it returns."""
        results = []
        for row in rows:
            try:
                attribute = self._attribute(self._envs[row], name)
                if arguments is None:
                    results.append(attribute)
                else:
                    results.append(attribute(*arguments, **kwargs))
            except (Exception, SystemExit) as error:
                raise self._failure(row, f"in {name}", error) from error
        return results

    def run_method(self, rows: Sequence[int], name: str, arguments: tuple[Any, ...], kwargs: Any) -> list[None]:
        for row in rows:
            self.call([row], name, own_copy(arguments), own_copy(kwargs))
        return [None] * len(rows)

    def set_attribute(self, rows: Sequence[int], values: Sequence[Any], name: str) -> list[None]:
        for row, value in zip(rows, values):
            try:
                self._set_attribute(self._envs[row], name, value)
            except (Exception, SystemExit) as error:  # from a property
                raise self._failure(row, f"in setting {name}", error) from error
        return [None] * len(rows)

    def close(self) -> None:
        while self._envs:
            with suppress(Exception, SystemExit):  # the others still deserve closing
                self._envs.pop().close()

    def _made(self, maker: Callable[[], Any]) -> Hosted:
        return maker()

    @abstractmethod
    def _users_env(self, env: Hosted) -> object:
        """The object inside all wrappers."""

    @abstractmethod
    def _attribute(self, env: Hosted, name: str) -> Any: ...

    @abstractmethod
    def _set_attribute(self, env: Hosted, name: str, value: object) -> None: ...

    def _make(self, maker: Callable[[], Any]) -> Hosted:
        name = f"env {self._first_id + len(self._envs)}"
        if isinstance(maker, EnvCopy):
            name += f" ({maker.name})"
        try:
            env = self._made(maker)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            message = f"{name} could not be made: {describe(error)}"
            if self._envs:
                message += _SHARING_ADVICE
            raise EnvError(message) from error
        if any(self._users_env(env) is self._users_env(other) for other in self._envs):
            cure = "give a class, or a function that makes a new env"
            raise ContractError(f"{name} is the same object as another; {cure}")
        return env

    def _failure(self, row: int, when: str, error: BaseException) -> EnvError:
        name = type(self._users_env(self._envs[row])).__name__
        return error_class(error)(f"env {self._first_id + row} ({name}) failed {when}: {describe(error)}")


GroupMaker = Callable[[Sequence[Callable[[], Any]], int], CopyGroup[Any]]
"""From the makers of a host's copies, and the first one's number, to their group."""
