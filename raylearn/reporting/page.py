"""What a report holds, and its HTML. All that is put into it is text, and is escaped."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import resources
from typing import Literal, NamedTuple

from raylearn.core.errors import import_extra
from raylearn.core.privacy import redacted

Tone = Literal["good", "bad", "open", ""]
_FOLDERS = re.compile(r"""(?<![\w.)\]])(?:\w+://|~?/)(?:[^\s/:'"]+(?: [^\s/:'"]+)?/)+""")


class Statement(NamedTuple):
    text: str
    tone: Tone = ""


class Chart(NamedTuple):
    address: str
    """A data URI."""
    description: str


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    tones: Sequence[Tone] = ()


@dataclass
class Section:
    title: str
    paragraphs: list[str] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    code: str = ""


@dataclass
class Page:
    title: str
    headline: Statement = Statement("")  # noqa: RUF009
    findings: list[str] = field(default_factory=list)
    limits: list[Statement] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)

    def html(self) -> str:
        jinja2 = import_extra("jinja2", "report", "A report")
        environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
        environment.filters["public"] = public
        template = resources.files("raylearn.reporting").joinpath("page.html").read_text(encoding="utf-8")
        return str(environment.from_string(template).render(page=self))


def public(text: str) -> str:
    """The text without secrets, and with only the last part of each path."""
    return _FOLDERS.sub("", redacted(text))
