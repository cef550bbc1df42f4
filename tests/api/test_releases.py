"""Every name, parameter, setting and flag that a release supported is still there."""

import json
from pathlib import Path

import pytest

from tests.api.surface import parameters, surface

RELEASES = sorted(Path(__file__).parent.glob("*.json"))


def accepts_every_call(now, before):
    def positional(listed):
        return [each["name"] for each in listed if each["kind"].startswith("POSITIONAL")]

    def required(listed):
        return {each["name"] for each in listed if each["required"] and not each["kind"].startswith("VAR")}

    keeps_names = {each["name"] for each in before} <= {each["name"] for each in now}
    keeps_order = positional(now)[: len(positional(before))] == positional(before)
    return keeps_names and keeps_order and required(now) <= required(before)


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_nothing_that_was_released_breaks(release):
    before, now = json.loads(release.read_text()), surface()
    assert before.keys() - now.keys() == set()
    assert [name for name in before if before[name] and not accepts_every_call(now[name] or [], before[name])] == []


@pytest.mark.parametrize(
    ("now", "is_compatible"),
    [
        (lambda a, b=2, c=3, *, d=4: None, True),
        (lambda a: None, False),
        (lambda a, b: None, False),
        (lambda a, c=3, b=1: None, False),
        (lambda a, *, b=1: None, False),
        (lambda a, b=1, *, c: None, False),
    ],
)
def test_the_comparison_notices_a_break(now, is_compatible):
    assert accepts_every_call(parameters(now), parameters(lambda a, b=1: None)) == is_compatible
