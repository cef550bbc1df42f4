"""Sweeps on real Ray."""

import json
import sys
from contextlib import suppress

import psutil
import pytest

from raylearn.__main__ import main
from tests.helpers import ROOT, background, has_learned, is_alive, latest, rows, until

STAGED = ["--env", f"{ROOT}/tests/applied_envs.py:Staged", "evaluation.episodes=2", "evaluation.confirm_steps=0"]


def trials(folder):
    return json.loads((folder / "sweep.json").read_text())["trials"]


def test_sigterm_to_every_process_saves_the_trials_and_the_sweep_goes_on(tmp_path, monkeypatch, capsys, sweeps_locally):
    words = [*STAGED, "algorithm=a3c", "stop.steps=100,40000", "output=sweep", "ray.dashboard=false"]
    folder = tmp_path / "sweep"
    with background("-m", "raylearn.sweep", *words, cwd=tmp_path) as process:
        until(lambda: any(map(has_learned, folder.glob("001*"))) and trials(folder)[0]["status"] != "open", process)
        family = process.children(recursive=True)
        for member in [*family, process]:
            with suppress(psutil.NoSuchProcess):
                member.terminate()
        assert process.wait() == 143
        short, long = (folder / trial["folder"] for trial in trials(folder))
        finished, reached = (short / "summary.json").read_text(), latest(long)["steps"]
        until(lambda: not any(map(is_alive, family)))
    kept = [row for row in rows(long) if row["steps"] < reached]
    monkeypatch.chdir(tmp_path)
    assert main(["sweep", *(word.replace("40000", "4e4") for word in words)]) == 0
    assert (short / "summary.json").read_text() == finished
    assert "no effect" not in (tmp_path / "log").read_text()
    assert rows(long)[: len(kept)] == kept
    assert latest(long)["steps"] == pytest.approx(40_000, abs=100)


NEVER_REAPING = """
import ctypes, signal, subprocess, sys
ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER: orphans come here, as to a container's first process
command = subprocess.Popen([sys.executable, *sys.argv[1:]])
signal.pause()
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a process adopt orphans")
def test_trials_save_and_exit_after_sigkill_to_a_sweep_that_nobody_reaps(tmp_path):
    words = [*STAGED, "algorithm=a3c", "stop.steps=1e9", "output=sweep", "ray.dashboard=false"]
    run = tmp_path / "sweep/000-seed_0"
    with background("-c", NEVER_REAPING, "-m", "raylearn.sweep", *words, cwd=tmp_path) as parent:
        until(lambda: has_learned(run), parent)
        (sweep,) = parent.children()
        (trial,) = (each for each in sweep.children(recursive=True) if "raylearn.sweeps.trial" in each.cmdline()[:3])
        reached = rows(run)[-1]["steps"]
        sweep.kill()
        until(lambda: not is_alive(trial), parent)
    assert latest(run)["steps"] >= reached


def test_a_trial_may_have_actors_of_its_own(private_ray, tmp_path):
    words = ["algorithm=a3c", "stop.steps=100", "runtime=ray", "rollout.workers=1", "evaluation.episodes=0"]
    assert main(["sweep", *STAGED, *words, "env.kwargs.level=3", f"output={tmp_path}"]) == 0
    assert trials(tmp_path)[0]["scores"][0] == 6
