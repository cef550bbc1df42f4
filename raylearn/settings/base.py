"""The base of every component's settings class."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from raylearn.core.errors import SettingError, suggest


def _as_number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    if isinstance(value, str):
        for parse in (int, float):
            with suppress(ValueError):
                return parse(value)
    return value


def _as_name(value: Any) -> Any:
    if isinstance(value, str) and ":" not in value:
        return value.strip().lower().replace("-", "_")
    return value


Integer = Annotated[int, BeforeValidator(_as_number)]
Number = Annotated[float, BeforeValidator(_as_number)]
LARGEST_COUNT = 2**63 - 1
Count = Annotated[Integer, Field(ge=0, le=LARGEST_COUNT)]
PositiveCount = Annotated[Integer, Field(ge=1, le=LARGEST_COUNT)]
NonNegative = Annotated[Number, Field(ge=0)]
Positive = Annotated[Number, Field(gt=0)]
AtLeastOne = Annotated[Number, Field(ge=1)]
Fraction = Annotated[Number, Field(ge=0, le=1)]
AnyCase = BeforeValidator(_as_name)
FIXED = "fixed"
"""Annotates a setting that gives the stored weights or statistics their meaning, so that a resume cannot change it."""
REFILLS_REPLAY = "refills replay"
"""Annotates a setting that is built into stored transitions. A resume that changes it drops them."""
RESETS_BEST = "resets best"
"""Annotates a setting that scores depend on. A resume that changes it sets the best checkpoint aside."""
IN_REWARD_UNITS = "in the rewards' units"
"""Annotates a setting that is measured against rewards. Its default is on the learned scale of returns, and a value
that the user writes is in the rewards' units."""


def at_most(limit: float) -> Any:
    """Annotates a count or size with a limit, well above what a run could want."""
    return Field(le=limit)


class Settings(BaseModel):
    """Validated and immutable. The docstring under each field is its entry in the reference."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        validate_default=True,
        defer_build=True,
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any], section: str = "") -> Self:
        """Validate `values`; the first fault becomes a SettingError that names its key."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            fault = error.errors()[0]
        path = [str(part) for part in fault["loc"]]
        raised = fault.get("ctx", {}).get("error")
        if isinstance(raised, SettingError):
            path.append(raised.key)
            cause = raised.cause
        elif fault["type"] == "extra_forbidden":
            cause = "unknown key" + cls._suggest_key(path)
        elif fault["type"] == "less_than_equal" and fault["ctx"]["le"] > 1:
            cause = f"should be at most {int(fault['ctx']['le']):,}, got {fault['input']!r:.80}"
        elif fault["type"] == "missing":
            cause = "is required"
        elif fault["type"] == "model_type":
            cause = f"should be a section of keys, got {fault['input']!r:.80}"
        else:
            cause = f"{raised or fault['msg'].removeprefix('Input ')}, got {fault['input']!r:.80}"
        raise SettingError(".".join(filter(None, [section, *path])), cause)

    @classmethod
    def sections(cls) -> dict[str, type["Settings"]]:
        """The fields that are settings classes themselves."""
        sections = {}
        for name, field in cls.model_fields.items():
            for kind in (field.annotation, *get_args(field.annotation)):
                if isinstance(kind, type) and issubclass(kind, Settings):
                    sections[name] = kind
        return sections

    @classmethod
    def marked(cls, mark: str) -> list[str]:
        """The fields that are annotated with a mark, such as FIXED."""
        return [name for name, field in cls.model_fields.items() if mark in field.metadata]

    @classmethod
    def _suggest_key(cls, path: list[str]) -> str:
        owner: type[Settings] = cls
        for part in path[:-1]:
            owner = owner.sections().get(part, owner)
        for name, section in cls.sections().items():
            if path[-1] in section.model_fields:
                return f"; did you mean '{name}.{path[-1]}'?"
        return suggest(path[-1], owner.model_fields)

    def with_defaults(self, **defaults: Any) -> Self:
        """A copy in which the fields that the user left out take these values."""
        return self.parse({**defaults, **self.given()})

    def given(self) -> dict[str, Any]:
        """What was set on purpose, with classes and schedules as they are."""
        return {name: _given(getattr(self, name)) for name in sorted(self.model_fields_set)}


def _given(value: Any) -> Any:
    if type(value) is list:
        return [_given(each) for each in value]
    if isinstance(value, Settings):
        return value.given()
    return value
