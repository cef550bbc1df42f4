"""The guides' commands, as printed but with small budgets. test_examples.py runs the rule of thumb's in full."""

import re
import shlex

import pytest

from raylearn.__main__ import main
from tests.helpers import ROOT

BRIEF = ["runtime=local", "stop.steps=300", "evaluation.episodes=1", "evaluation.confirm_steps=0"]
BRIEF += ["evaluation.max_episode_steps=20"]
FURTHER = {"simulators": ["rollout.envs_per_worker=4"], "cluster": ["stop.steps=1000"]}
FURTHER |= {"gpu": ["stop.steps=128", "rollout.workers=1", "rollout.envs_per_worker=2", "learner.device=cpu"]}
FURTHER |= {"slow-simulator": ["stop.steps=150", "demonstrations.updates=2", "env.episode_steps=35040"]}
SHORT_EVALUATION = ["--episodes", "4", "--max-episode-steps", "20"]
GUIDES = [page for page in sorted(ROOT.glob("docs/guides/*.md")) if page.stem != "rule-of-thumb"]


def blocks(page, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)).replace("\\\n", "")


def without_figures(line):
    line = re.sub(r"\S*examples/|, (acting greedily|sampling its actions)|Reached stop\.\w+", "", line)
    line = re.sub(r"^Score: .* episodes( against \w+)?.*", r"Score\1", line)  # a brief run has other kinds of episode
    return re.sub(r"-?\d[\d,.:e+-]*", "", line).strip(" .")


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.stem)
def test_the_commands_run_and_print_lines_like_the_guides(page, tmp_path, monkeypatch, capsys):
    for folder in ("examples", "benchmarks"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    monkeypatch.chdir(tmp_path)
    commands = re.findall(r"python -m raylearn\.(\w+) (.*(?:examples|benchmarks)/.*)", blocks(page, "sh"))
    assert commands
    for command, words in commands:
        brief = [*BRIEF, *FURTHER.get(page.stem, ())]
        if "--logs" in words:
            brief = BRIEF[:2]
        briefer = {"train": brief, "report": ["--episodes", "4", "--no-trees"]}.get(command, SHORT_EVALUATION)
        assert main([command, *shlex.split(words), *briefer]) == 0
    printed = {without_figures(line) for line in "".join(capsys.readouterr()).splitlines()}
    if page.stem not in (
        "gpu",
        "slow-simulator",
        "limits",
        "logs",
        "handover",
    ):  # their lines depend on the device, and on what was learned
        shown = [without_figures(line) for line in blocks(page, "text").splitlines() if "steps/s" not in line]
        assert shown and set(shown) <= printed


def test_the_first_guide_shows_the_examples_env():
    shown = blocks(ROOT / "docs/guides/first-env.md", "python").partition("import raylearn")[0]
    assert shown in (ROOT / "examples/own_environment.py").read_text()
