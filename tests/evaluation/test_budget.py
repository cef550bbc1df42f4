"""All that is not training stays within its budget, and is counted."""

import re
from collections import Counter
from itertools import pairwise
from types import SimpleNamespace

import pytest

from raylearn.evaluation.budget import Allowance, Budget
from raylearn.evaluation.spending import Spender
from raylearn.sweep import main as sweep
from tests.verdict_envs import Reading, verdict


@pytest.fixture(autouse=True)
def _counting(monkeypatch):
    monkeypatch.setattr(Reading, "calls", 0)


@pytest.mark.parametrize(
    ("length", "step_seconds", "overrides"),
    [
        (50, 0.001, []),
        (50, 0.001, ["algorithm=ppo", "stop.score=1000"]),
        (50, 0.001, ["algorithm=ppo", "demonstrations.source=tests.verdict_envs:right", "demonstrations.updates=5"]),
        (5000, 0.001, ["algorithm=ppo"]),
        (10**6, 0.001, ["algorithm=ppo"]),
        (3, 0.004, ["algorithm=ppo"]),
        (60, 0.05, ["algorithm=ppo"]),
    ],
)
def test_all_else_adds_at_most_a_third_and_every_call_is_counted(train, length, step_seconds, overrides):
    env = verdict("Reading", length=length) | {"step_seconds": step_seconds}
    summary = train(env, "stop.steps=20000", "deterministic=true", "model.hidden=[8]", *overrides).summary
    assert summary["simulator_calls"] == sum(summary["calls"].values()) == Reading.calls
    assert Reading.calls <= 4 / 3 * summary["steps"]
    assert summary["best_score_interval"] is not None


def test_further_episodes_go_where_the_comparison_is_close(train):
    overrides = ["algorithm=ppo", "stop.steps=4000", "deterministic=true", "evaluation.every_steps=1000"]
    overrides += ["evaluation.sample=false", "learner.lr=0.01"]
    settled = train(verdict("Diary", length=200), *overrides).summary
    noisy = train(verdict("Lottery"), *overrides).summary
    assert "confirmation" not in settled["calls"] and noisy["calls"]["confirmation"] > noisy["calls"]["evaluation"]


def test_the_closing_lines_account_for_every_second(train, capsys):
    train(verdict("Reading"), "algorithm=ppo", "stop.steps=1000", "evaluation.confirm_steps=100")
    line = re.search(r"Time: .*", capsys.readouterr().err)[0]
    total, *parts = map(float, re.findall(r"\d+\.\d", line))
    assert len(parts) == 4 and sum(parts) == pytest.approx(total, abs=0.26)


def test_the_budget_never_shrinks_and_ends_at_its_share():
    budget = Budget(steps=90_000, share=1 / 3, free_calls=20_000, calls_before=4000)
    earned = [budget.calls_by(steps) for steps in range(0, 90_001, 1000)]
    assert (earned[0], earned[-1]) == (8000, pytest.approx(26_000))
    assert all(before < after for before, after in pairwise(earned))


def test_time_limits_the_calls_where_they_turn_out_slow():
    spender = Spender(SimpleNamespace(), longest_steps=100)
    spender.calls, spender.seconds = Counter(evaluation=1000), 2.0
    assert spender.calls_left(Allowance(calls=5000, seconds=3.0)) == 500
    assert spender.calls_left(Allowance(calls=1200, seconds=3.0)) == 200


@pytest.mark.usefixtures("sweeps_locally")
@pytest.mark.parametrize("asked", [[], ["--episodes", "2"]])
def test_a_sweep_ranks_within_the_budget_and_counts_its_calls(tmp_path, capsys, asked):
    """The two algorithms can afford parts of different lengths, which must not be held against each other."""
    arguments = [
        "--env",
        "tests.verdict_envs:Counted",
        f"env.kwargs.file={tmp_path / 'calls'}",
        "env.step_seconds=0.05",
    ]
    arguments += ["stop.steps=600", "deterministic=true", "algorithm=ppo,dqn", f"output={tmp_path / 'sweep'}"]
    assert sweep([*arguments, *asked]) == 0
    said = capsys.readouterr().out
    calls = (tmp_path / "calls").stat().st_size
    assert f"Simulator calls: {calls:,} " in said
    assert ("score of the first" in said and calls <= 2 * 800) if not asked else "score of the first" not in said
