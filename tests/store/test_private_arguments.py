"""Whatever a variable brings into an env's arguments stays out of the files, whatever its name and length."""

import json
import re
from contextlib import closing

import pytest

from raylearn.__main__ import main
from raylearn.core import privacy
from raylearn.core.errors import describe
from raylearn.settings.variables import substituted
from raylearn.store.metrics_log import MetricsLog
from tests.case_envs import Sign
from tests.helpers import BRIEFEST, rows

ENV = ["--env", "tests.store.test_private_arguments:Leaky", "env.kwargs.login=${env:LOGIN}", *BRIEFEST]


@pytest.fixture(autouse=True)
def _nothing_private_yet(monkeypatch):
    monkeypatch.setattr(privacy, "_private", {})


class Leaky(Sign):
    def __init__(self, login, fails_at=None):
        super().__init__()
        self.login, self.fails_at, self.calls = login, fails_at, 0

    def step(self, action):
        self.calls += 1
        if self.calls == self.fails_at:
            raise PermissionError(f"the server refuses {self.login!r}")
        *result, _ = super().step(action)
        return *result, {f"cost_of_{self.login}": 1.0} if self.fails_at is None else {}


def holders(secret, folder):
    """The files that have it as a word. Weights may hold any few bytes by chance."""
    word = re.compile(rb"(?<![A-Za-z0-9.])" + secret.encode() + rb"(?![A-Za-z0-9])")
    return [path.name for path in folder.rglob("*") if path.is_file() and word.search(path.read_bytes())]


@pytest.mark.parametrize(("secret", "vector"), [("x7Qp2", "inline"), ("zebra", "inline"), ("zebra", "subprocess")])
def test_an_error_that_quotes_it_is_stored_without_it(tmp_path, monkeypatch, capsys, secret, vector):
    monkeypatch.setenv("LOGIN", secret)
    words = [
        "env.kwargs.fails_at=100",
        "faults.max_restarts=0",
        "rollout.envs_per_worker=1",
        f"rollout.vector={vector}",
    ]
    assert main(["train", *ENV, *words, "runtime=local", "evaluation.episodes=0", f"output={tmp_path}"]) == 1
    assert "the server refuses '***'" in json.loads((tmp_path / "summary.json").read_text())["error"]
    assert holders(secret, tmp_path) == []
    assert secret not in capsys.readouterr().err


def test_the_names_of_numbers_hide_ordinary_values_and_stay_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("LOGIN", "zebra")
    monkeypatch.setenv("PIN", "482193")
    substituted({"env": {"kwargs": {"login": "${env:LOGIN}", "pin": "${env:PIN}"}}})
    with closing(MetricsLog(tmp_path, 0)) as metrics:
        metrics.write({"steps": 1, "train_info/cost_of_zebra": 1.0, "train_info/cost_of_482193": 2.0})
        metrics.write({"steps": 2, "train_info/cost_of_482193": 3.0})
    costs = [(row.get("train_info/cost_of_***"), row["train_info/cost_of_****"]) for row in rows(tmp_path)]
    assert costs == [(1, 2), (None, 3)]
    assert holders("zebra", tmp_path) == holders("482193", tmp_path) == []
    assert "SystemExit('no ***')" in describe(SystemExit("no zebra"))


def test_a_sweep_stores_it_neither_in_errors_nor_in_the_names_of_numbers(tmp_path, monkeypatch, sweeps_locally):
    monkeypatch.setenv("LOGIN", "x7Qp2")
    words = ["env.kwargs.fails_at=null,100", "faults.max_restarts=0", "rollout.envs_per_worker=1"]
    assert main(["sweep", *ENV, *words, f"output={tmp_path}"]) == 0
    good, bad = json.loads((tmp_path / "sweep.json").read_text())["trials"]
    assert "the server refuses '***'" in bad["error"]
    assert any("train_info/cost_of_***" in row for row in rows(tmp_path / good["folder"]))
    assert holders("x7Qp2", tmp_path) == []


@pytest.mark.parametrize(
    ("written", "value", "quoted", "public"),
    [
        ("${env:X}", "3", "level 3 of 0.3, 3.5, 13 and int3.", "level *** of 0.3, 3.5, 13 and int3."),
        ("${env:X}", "4821", "pin4821 is not 48210", "pin*** is not 48210"),
        ("${env:X}", "in", "'in' is invalid", "'***' is invalid"),
        ("user${env:X}", "ab", "userab is absent", "*** is absent"),
        ("${env:X}", "a b/c\\d", "'a b/c\\\\d' at ?x=a%20b%2Fc%5Cd", "'***' at ?x=***"),
        ("${env:X}", "first-1\nsecond-2", "second-2 is wrong", "*** is wrong"),
    ],
)
def test_no_more_is_hidden_than_need_be(monkeypatch, written, value, quoted, public):
    monkeypatch.setenv("X", value)
    substituted({"seed": written})
    assert describe(ValueError(quoted)) == f"ValueError: {quoted}"
    substituted({"env": {"wrappers": [{"kwargs": {"x": written}}]}})
    assert describe(ValueError(quoted)) == f"ValueError: {public}"
    own = "worker-3 made 3 steps in 4821 s"
    assert privacy.redacted(own) == own
