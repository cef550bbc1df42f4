"""What a callback may do to its run."""

from typing import Any

from raylearn.core.errors import InputError
from raylearn.dataflow.flow import Flow
from raylearn.envs.probe import unknown_attribute
from raylearn.planning.planner import ResolvedConfig
from raylearn.records.info_numbers import MOST_NAMES, as_number, plain_text
from raylearn.settings.serialization import decode, encode, find_unsaved
from raylearn.store.rows import Row


class RunControl:
    """A callback gets it in `on_training_start`, and may use it in any of its hooks.

    Changes reach every training env before its next block of steps, in their order, and no evaluation env. A worker
    that is replaced or resumed goes through them all again. So their values must be of the kinds that a checkpoint can
    hold: plain values, tuples, sets, paths, NumPy arrays, and importable classes or functions."""

    def __init__(self, flow: Flow[Any, Any], resolved: ResolvedConfig) -> None:
        self._flow = flow
        self._resolved = resolved
        self._names: set[str] = set()
        self._logged: Row = {}

    @property
    def steps(self) -> int:
        """Env steps so far, resumes included."""
        return self._flow.steps

    @property
    def env_attrs(self) -> dict[str, Any]:
        """What `set_env_attr` has set, also before a resume."""
        return self._flow.env_changes.attributes()

    def log(self, name: str, value: float) -> None:
        """Write `custom/NAME` to metrics.jsonl and TensorBoard. A value that is NaN or infinite is left out."""
        key = f"custom/{plain_text(name)}"
        if key not in self._names and len(self._names) == MOST_NAMES:
            raise InputError(f"callbacks may log {MOST_NAMES} names, and {name!r} is one more")
        self._names.add(key)
        if (number := as_number(float(value))) is not None:
            self._logged[key] = number

    def set_env_attr(self, name: str, value: Any) -> None:
        """Sets the attribute on each training env, or on the wrapper that has it."""
        if name in self._resolved.config.env.schedules:
            raise InputError(f"{name!r} follows env.schedules, so a callback cannot set it too")
        self._change(name, (value,), None)

    def call_env_method(self, name: str, /, *arguments: Any, **keywords: Any) -> None:
        """Calls the method on each training env. What it returns is dropped."""
        self._change(name, arguments, keywords)

    def _change(self, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any] | None) -> None:
        resolved = self._resolved
        if resolved.plan.task.steps_native_twin:
            raise InputError("with rollout.vector: native a callback cannot change the envs")
        if name not in resolved.info.env.layout.attributes:
            raise InputError(unknown_attribute(name, resolved.plan.task.env.name, resolved.info.env.layout.attributes))
        copies = decode(encode([arguments, keywords]))
        if unsaved := list(find_unsaved(copies).values()):
            raise InputError(f"{name} was given a {unsaved[0].kind}, which a checkpoint cannot hold")
        self._flow.env_changes.add(name, *copies)

    def _take_logged(self) -> Row:
        logged, self._logged = self._logged, {}
        return logged
